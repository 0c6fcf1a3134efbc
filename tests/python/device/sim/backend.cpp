// Loading this library gives PyTorch a device that is the CUDA double. The parts are headers, since
// each file that includes PyTorch's takes long to compile.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "operators.hpp"

namespace sim {

struct Hooks final : at::PrivateUse1HooksInterface {
    bool isBuilt() const override {
        return true;
    }
    bool isAvailable() const override {
        return true;
    }
    bool hasPrimaryContext(c10::DeviceIndex) const override {
        return true;
    }
    c10::DeviceIndex deviceCount() const override {
        return DEVICES;
    }
    c10::DeviceIndex getCurrentDevice() const override {
        return current_device;
    }
    bool isPinnedPtr(const void *data) const override {
        return pinned_memory.find(data) != nullptr;
    }
    c10::Allocator *getPinnedMemoryAllocator() const override {
        return &pinned_memory;
    }
    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t bytes) const override {
        resize_storage(storage, bytes);
    }
};

struct Backend {
    Backend() {
        check(cuInit(0));
        for (c10::DeviceIndex device = 0; device < DEVICES; device++)
            check(cuDevicePrimaryCtxRetain(&runtime.contexts[device], device));
        c10::impl::DeviceGuardImplRegistrar guard(TYPE, new Guard);
        c10::SetAllocator(TYPE, &device_memory);
        at::RegisterPrivateUse1HooksInterface(new Hooks);
        new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerFallback(
            c10::DispatchKey::PrivateUse1, c10::KernelFunction::makeFromBoxedFunction<&fallback>(),
            "the CUDA double"));
    }

    // Whatever the double then finds alive is Stepwell's leak.
    ~Backend() {
        runtime.closed = true;
        for (c10::Stream stream : runtime.streams) {
            InContext context(stream.device_index());
            cuStreamDestroy_v2(handle(stream));
        }
        for (auto [device, event] : runtime.events) {
            InContext context(device);
            cuEventDestroy_v2(event);
        }
        for (Block *block : pinned_memory.blocks) {
            InContext context(0);
            cuMemFreeHost(block->start);
        }
        for (c10::DeviceIndex device = 0; device < DEVICES; device++) {
            for (sw_cuda_address segment : device_memory.pools[device].segments) {
                InContext context(device);
                cuMemFree_v2(segment);
            }
            cuDevicePrimaryCtxRelease_v2(device);
        }
    }
} backend;

} // namespace sim

extern "C" {

int64_t sim_waits() {
    return sim::runtime.waits;
}

int64_t sim_copied_bytes() {
    return sim::runtime.copied_bytes;
}

int64_t sim_allocated(int device) {
    return sim::device_memory.pools[device].allocated;
}

int64_t sim_peak(int device) {
    return sim::device_memory.pools[device].peak;
}

void sim_reset_peak(int device) {
    sim::device_memory.pools[device].peak = sim_allocated(device);
}
}
