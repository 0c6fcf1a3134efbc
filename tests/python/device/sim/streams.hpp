// PyTorch's devices, streams and events, as those of the CUDA double. A stream's id is its handle.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

extern "C" {
#include "device/cuda/driver.h"

#define DECLARE(name, symbol, ...) sw_cuda_result symbol(__VA_ARGS__);
SW_CUDA_FUNCTIONS(DECLARE)
DECLARE(, cuMemHostAlloc, void **, size_t, unsigned)
DECLARE(, cuMemFreeHost, void *)
DECLARE(, cuLaunchHostFunc, sw_cuda_stream, void (*)(void *), void *)
#undef DECLARE
}

namespace sim {

constexpr c10::DeviceType TYPE = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex DEVICES = 2;

inline void check(sw_cuda_result result) {
    TORCH_CHECK(result == SW_CUDA_SUCCESS, "the CUDA double refused a call with ", result);
}

inline sw_cuda_stream handle(c10::Stream stream) {
    return reinterpret_cast<sw_cuda_stream>(stream.id());
}

inline c10::Stream stream_of(c10::DeviceIndex device, sw_cuda_stream handle) {
    return c10::Stream(c10::Stream::UNSAFE, c10::Device(TYPE, device),
                       reinterpret_cast<c10::StreamId>(handle));
}

// It is never destroyed, since tensors may outlive any destructor. The lock is not held over a call
// of the double, whose queued work takes it too.
struct Runtime {
    std::array<sw_cuda_context, DEVICES> contexts{};
    std::atomic<bool> closed{false};
    std::atomic<int64_t> waits{0};
    std::atomic<int64_t> copied_bytes{0}; // Between host and device.
    std::mutex lock;
    std::vector<c10::Stream> streams;
    std::vector<std::pair<c10::DeviceIndex, sw_cuda_event>> events;
    std::string failure; // Of queued work. The next wait raises it.
};
inline Runtime &runtime = *new Runtime;

inline thread_local c10::DeviceIndex current_device = 0;
inline thread_local std::array<sw_cuda_stream, DEVICES> current_streams{};

inline c10::DeviceIndex index_of(c10::Device device) {
    TORCH_CHECK(device.index() < DEVICES, "there is no ", device);
    return device.has_index() ? device.index() : current_device;
}

inline c10::Stream current_stream(c10::Device device) {
    return stream_of(index_of(device), current_streams[index_of(device)]);
}

// No context stays current, so code that relies on PyTorch's is refused.
struct InContext {
    explicit InContext(c10::DeviceIndex device) {
        check(cuCtxPushCurrent_v2(runtime.contexts[device]));
    }
    ~InContext() {
        sw_cuda_context popped = nullptr;
        cuCtxPopCurrent_v2(&popped);
    }
};

// The work runs on whichever thread waits for it, so it must not depend on that thread's modes.
inline void run_queued(void *data) {
    std::unique_ptr<std::function<void()>> work(static_cast<std::function<void()> *>(data));
    c10::impl::ForceDispatchKeyGuard plain(c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
                                           c10::default_excluded_set |
                                               c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    try {
        (*work)();
    } catch (const std::exception &error) {
        std::lock_guard held(runtime.lock);
        runtime.failure = error.what();
    }
}

inline void enqueue(c10::Stream stream, std::function<void()> work) {
    InContext context(stream.device_index());
    check(cuLaunchHostFunc(handle(stream), run_queued, new std::function<void()>(std::move(work))));
}

inline void raise_failure() {
    std::lock_guard held(runtime.lock);
    std::string failure = std::exchange(runtime.failure, "");
    TORCH_CHECK(failure.empty(), "queued work failed: ", failure);
}

inline void finish(c10::Stream stream) {
    InContext context(stream.device_index());
    check(cuStreamSynchronize(handle(stream)));
    raise_failure();
}

// For where CUDA would block the host as well.
inline void wait_for(c10::Stream stream) {
    runtime.waits++;
    finish(stream);
}

inline void wait_for_device(c10::DeviceIndex device) {
    std::unique_lock held(runtime.lock);
    std::vector<c10::Stream> streams = runtime.streams;
    held.unlock();
    for (c10::Stream stream : streams)
        if (stream.device_index() == device)
            finish(stream);
    wait_for(stream_of(device, nullptr));
}

struct Event {
    c10::DeviceIndex device;
    sw_cuda_event handle;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override {
        return TYPE;
    }
    c10::DeviceIndex deviceCount() const noexcept override {
        return DEVICES;
    }
    c10::Device getDevice() const override {
        return c10::Device(TYPE, current_device);
    }
    c10::Device exchangeDevice(c10::Device device) const override {
        return c10::Device(TYPE, std::exchange(current_device, index_of(device)));
    }
    void setDevice(c10::Device device) const override {
        current_device = index_of(device);
    }
    void uncheckedSetDevice(c10::Device device) const noexcept override {
        current_device = device.has_index() ? device.index() : current_device;
    }
    void synchronizeDevice(c10::DeviceIndex device) const override {
        wait_for_device(index_of(c10::Device(TYPE, device)));
    }

    c10::Stream getStream(c10::Device device) const override {
        return current_stream(device);
    }
    c10::Stream getDefaultStream(c10::Device device) const override {
        return stream_of(index_of(device), nullptr);
    }
    c10::Stream getNewStream(c10::Device device, int) const override {
        InContext context(index_of(device));
        sw_cuda_stream made = nullptr;
        check(cuStreamCreate(&made, SW_CUDA_STREAM_NON_BLOCKING));
        std::lock_guard held(runtime.lock);
        return runtime.streams.emplace_back(stream_of(index_of(device), made));
    }
    c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
        return getNewStream(device, 0);
    }
    c10::Stream exchangeStream(c10::Stream stream) const override {
        c10::DeviceIndex device = stream.device_index();
        return stream_of(device, std::exchange(current_streams[device], handle(stream)));
    }
    void synchronizeStream(const c10::Stream &stream) const override {
        wait_for(stream);
    }
    void recordDataPtrOnStream(const c10::DataPtr &data, const c10::Stream &stream) const override;

    void record(void **event, const c10::Stream &stream, c10::DeviceIndex,
                c10::EventFlag) const override {
        InContext context(stream.device_index());
        if (!*event) {
            sw_cuda_event made = nullptr;
            check(cuEventCreate(&made, SW_CUDA_EVENT_BLOCKING_SYNC | SW_CUDA_EVENT_DISABLE_TIMING));
            *event = new Event{stream.device_index(), made};
            std::lock_guard held(runtime.lock);
            runtime.events.emplace_back(stream.device_index(), made);
        }
        check(cuEventRecord(static_cast<Event *>(*event)->handle, handle(stream)));
    }
    void destroyEvent(void *event, c10::DeviceIndex) const noexcept override {
        std::unique_ptr<Event> dead(static_cast<Event *>(event));
        if (!dead || runtime.closed)
            return;
        InContext context(dead->device);
        cuEventDestroy_v2(dead->handle);
        std::lock_guard held(runtime.lock);
        std::erase(runtime.events, std::pair(dead->device, dead->handle));
    }
    // The double has no waits across devices, so there the host waits.
    void block(void *event, const c10::Stream &stream) const override {
        if (const auto *recorded = static_cast<Event *>(event)) {
            InContext context(recorded->device);
            check(recorded->device == stream.device_index()
                      ? cuStreamWaitEvent(handle(stream), recorded->handle, 0)
                      : cuEventSynchronize(recorded->handle));
        }
    }
    bool queryEvent(void *event) const override {
        const auto *recorded = static_cast<Event *>(event);
        if (!recorded)
            return true;
        InContext context(recorded->device);
        return cuEventQuery(recorded->handle) == SW_CUDA_SUCCESS;
    }
    void synchronizeEvent(void *event) const override {
        if (const auto *recorded = static_cast<Event *>(event)) {
            InContext context(recorded->device);
            check(cuEventSynchronize(recorded->handle));
            raise_failure();
        }
    }
};

} // namespace sim
