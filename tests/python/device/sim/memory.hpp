// Device and pinned memory, cached as PyTorch caches them.
//
// A freed device block goes at once to the next request on the stream that it was made for, unless
// another stream was recorded on it. It is filled with NaNs in its own stream's order, so work that
// uses it too late, or on a stream that was not recorded, gets wrong values.
#pragma once

#include <algorithm>
#include <map>

#include <c10/core/Allocator.h>

#include "streams.hpp"

namespace sim {

constexpr size_t BLOCK_UNIT = 512;
constexpr size_t SEGMENT_BYTES = size_t{8} << 20;
constexpr unsigned POISON = 0xffffffff;

struct Block {
    char *start;
    size_t bytes;
    c10::Stream stream;
    std::vector<c10::Stream> others;
    std::atomic<int> queued_uses{0};
};

// The block is not used again until `stream` has done the work that it has now.
inline void hold(Block *block, c10::Stream stream) {
    block->queued_uses++;
    enqueue(stream, [block] { block->queued_uses--; });
}

inline Block *take_unused(std::vector<Block *> &blocks) {
    auto found = std::find_if(blocks.rbegin(), blocks.rend(),
                              [](const Block *block) { return block->queued_uses == 0; });
    if (found == blocks.rend())
        return nullptr;
    Block *block = *found;
    blocks.erase(std::next(found).base());
    return block;
}

struct DeviceMemory final : c10::Allocator {
    // The double changes the protection of each allocation at every wait, so they must be few.
    struct Pool {
        std::vector<sw_cuda_address> segments;
        char *next = nullptr;
        size_t left = 0;
        int64_t allocated = 0;
        int64_t peak = 0;
        std::map<std::pair<c10::StreamId, size_t>, std::vector<Block *>> cached;
    };
    std::mutex lock;
    std::array<Pool, DEVICES> pools;

    static Block *carve(Pool &pool, c10::Stream stream, size_t bytes) {
        if (bytes > pool.left) {
            InContext context(stream.device_index());
            sw_cuda_address segment = 0;
            check(cuMemAlloc_v2(&segment, std::max(bytes, SEGMENT_BYTES)));
            pool.segments.push_back(segment);
            pool.next = reinterpret_cast<char *>(segment);
            pool.left = std::max(bytes, SEGMENT_BYTES);
        }
        pool.left -= bytes;
        return new Block{std::exchange(pool.next, pool.next + bytes), bytes, stream, {}};
    }

    c10::DataPtr allocate(size_t wanted) override {
        c10::Stream stream = current_stream(c10::Device(TYPE));
        if (wanted == 0)
            return c10::DataPtr(nullptr, stream.device());
        size_t bytes = (wanted + BLOCK_UNIT - 1) / BLOCK_UNIT * BLOCK_UNIT;
        std::lock_guard held(lock);
        Pool &pool = pools[stream.device_index()];
        Block *block = take_unused(pool.cached[{stream.id(), bytes}]);
        block = block ? block : carve(pool, stream, bytes);
        pool.allocated += static_cast<int64_t>(bytes);
        pool.peak = std::max(pool.peak, pool.allocated);
        return {block->start, block, release, stream.device()};
    }

    static void release(void *context);

    void copy_data(void *to, const void *from, size_t bytes) const override {
        InContext context(current_device);
        check(cuMemcpyDtoDAsync_v2(reinterpret_cast<sw_cuda_address>(to),
                                   reinterpret_cast<sw_cuda_address>(from), bytes,
                                   current_streams[current_device]));
    }
};
inline DeviceMemory &device_memory = *new DeviceMemory;

inline void DeviceMemory::release(void *context) {
    if (runtime.closed)
        return;
    auto *block = static_cast<Block *>(context);
    if (block->others.empty()) {
        InContext in(block->stream.device_index());
        check(cuMemsetD32Async(reinterpret_cast<sw_cuda_address>(block->start), POISON,
                               block->bytes / sizeof POISON, handle(block->stream)));
    }
    for (c10::Stream other : std::exchange(block->others, {}))
        hold(block, other);
    std::lock_guard held(device_memory.lock);
    Pool &pool = device_memory.pools[block->stream.device_index()];
    pool.allocated -= static_cast<int64_t>(block->bytes);
    pool.cached[{block->stream.id(), block->bytes}].push_back(block);
}

inline void Guard::recordDataPtrOnStream(const c10::DataPtr &data,
                                         const c10::Stream &stream) const {
    std::lock_guard held(device_memory.lock);
    if (auto *block = data.cast_context<Block>(DeviceMemory::release))
        if (stream != block->stream)
            block->others.push_back(stream);
}

// A block waits for PyTorch's own copies of it, and for nobody else's.
struct PinnedMemory final : c10::Allocator {
    std::mutex lock;
    std::vector<Block *> blocks;
    std::map<size_t, std::vector<Block *>> cached;

    c10::DataPtr allocate(size_t wanted) override {
        size_t bytes = BLOCK_UNIT;
        while (bytes < wanted)
            bytes *= 2;
        std::lock_guard held(lock);
        Block *block = take_unused(cached[bytes]);
        if (!block) {
            InContext context(0);
            void *start = nullptr;
            check(cuMemHostAlloc(&start, bytes, 0));
            block = new Block{static_cast<char *>(start), bytes, stream_of(0, nullptr), {}};
            blocks.push_back(block);
        }
        return {block->start, block, release, c10::Device(c10::kCPU)};
    }

    static void release(void *context);

    Block *find(const void *address) {
        std::lock_guard held(lock);
        for (Block *block : blocks)
            if (address >= block->start && address < block->start + block->bytes)
                return block;
        return nullptr;
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }
};
inline PinnedMemory &pinned_memory = *new PinnedMemory;

inline void PinnedMemory::release(void *context) {
    auto *block = static_cast<Block *>(context);
    std::lock_guard held(pinned_memory.lock);
    pinned_memory.cached[block->bytes].push_back(block);
}

} // namespace sim
