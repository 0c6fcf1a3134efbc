#include "memory/staging.h"

#include "base/error.h"

static sw_status allocate_pinned(sw_ledger *host, sw_device *device, size_t bytes, void **base) {
    SW_TRY(sw_ledger_charge(host, bytes));
    sw_status status = device->ops->allocate_pinned(device, bytes, base);
    if (status == SW_OK)
        return SW_OK;
    sw_ledger_refund(host, bytes);
    return sw_fail_errno(status, sw_last_errno(),
                         "cannot pin %s: %s; or set enable_pinned_mem to false",
                         sw_size_text(bytes).text, sw_last_error());
}

sw_status sw_staging_create(sw_staging *staging, sw_ledger *host, sw_device *device, bool pinned,
                            size_t bytes) {
    *staging = (sw_staging){0};
    bytes = sw_region_cost(bytes);
    void *base;
    if (pinned) {
        SW_TRY(allocate_pinned(host, device, bytes, &base));
        staging->pinned_by = device;
    } else {
        sw_status status = sw_region_reserve(&staging->region, bytes);
        if (status == SW_OK)
            status = sw_region_grow(&staging->region, host, bytes);
        if (status != SW_OK) {
            sw_region_release(&staging->region, host);
            return status;
        }
        base = staging->region.base;
    }
    staging->base = base;
    staging->bytes = bytes;
    return SW_OK;
}

void sw_staging_destroy(sw_staging *staging, sw_ledger *host) {
    sw_device *device = staging->pinned_by;
    if (device) {
        (void)device->ops->free_pinned(device, staging->base, staging->bytes);
        sw_ledger_refund(host, staging->bytes);
    }
    sw_region_release(&staging->region, host);
    *staging = (sw_staging){0};
}
