# The PTX as a C array: it is longer than a string literal may portably be.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cuda/kernels.ptx)
file(READ cuda/kernels.ptx ptx HEX)
string(REGEX REPLACE "(..)" "0x\\1," ptx "${ptx}")
file(CONFIGURE OUTPUT cuda_ptx.c CONTENT "const unsigned char sw_cuda_ptx[] = {${ptx}0};\n")

stepwell_layer(device
  ascend/arguments.c
  ascend/ascend_device.c
  ascend/libraries.c
  ascend/operators.c
  ascend/piece.c
  ascend/root.c
  ascend/rounding.c
  ascend/rows.c
  ascend/runtime.c
  ascend/search.c
  ascend/steps.c
  cuda/cuda_device.c
  cuda/driver.c
  cuda/launch.c
  device.c
  ${CMAKE_CURRENT_BINARY_DIR}/cuda_ptx.c
)
