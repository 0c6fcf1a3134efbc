/* Running operators, which is otherwise declared in stepwell/ascend.h. */
#ifndef SW_DEVICE_ASCEND_OPERATORS_H
#define SW_DEVICE_ASCEND_OPERATORS_H

/* From one to the other, sw_ascend_finalize is refused. They nest. */
void sw_ascend_operators_hold(void);
void sw_ascend_operators_let_go(void);

#endif
