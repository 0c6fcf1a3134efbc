// Every operator, as the CPU's kernel queued on the current stream.
//
// One that writes into given tensors, as most do beneath their functional forms, runs only when
// something waits for it. One that makes its results must run at once to learn their shapes; it
// finishes its own stream and no other, and its results still arrive late.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>

#include "memory.hpp"

namespace sim {

using at::Tensor;
using c10::IValue;
using torch::jit::Stack;

constexpr c10::DispatchKeySet DEVICE_KEYS(c10::DispatchKey::PrivateUse1);
constexpr c10::DispatchKeySet HOST_KEYS(c10::DispatchKey::CPU);

inline bool on_device(const Tensor &tensor) {
    return tensor.defined() && tensor.device().type() == TYPE;
}

// A host tensor on the same memory, which it does not keep alive.
inline Tensor host_alias(const Tensor &tensor) {
    c10::DataPtr data(const_cast<void *>(tensor.storage().data()), c10::Device(c10::kCPU));
    c10::Storage storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                         std::move(data));
    Tensor alias =
        at::detail::make_tensor<c10::TensorImpl>(std::move(storage), HOST_KEYS, tensor.dtype());
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                       tensor.storage_offset());
    return alias;
}

inline Tensor empty_on(c10::Device device, const Tensor &like) {
    c10::DeviceGuard guard(device);
    return at::detail::empty_strided_generic(like.sizes(), like.strides(), &device_memory,
                                             DEVICE_KEYS, like.scalar_type());
}

// `from` is a host tensor that nobody else has, or an alias.
inline void queue_copy(const Tensor &to, Tensor from) {
    enqueue(current_stream(to.device()),
            [to = host_alias(to), from = std::move(from)] { to.copy_(from); });
}

// Both have one dtype and one dense layout.
inline void transfer(const Tensor &to, const Tensor &from, bool non_blocking) {
    c10::Stream stream = current_stream(on_device(to) ? to.device() : from.device());
    InContext context(stream.device_index());
    void *target = to.data_ptr();
    const void *source = from.const_data_ptr();
    check(on_device(to) ? cuMemcpyHtoDAsync_v2(reinterpret_cast<sw_cuda_address>(target), source,
                                               to.nbytes(), handle(stream))
                        : cuMemcpyDtoHAsync_v2(target, reinterpret_cast<sw_cuda_address>(source),
                                               to.nbytes(), handle(stream)));
    runtime.copied_bytes += static_cast<int64_t>(to.nbytes());
    if (!non_blocking)
        wait_for(stream);
    else if (Block *block = pinned_memory.find(on_device(to) ? source : target))
        hold(block, stream);
}

inline void copy(const Tensor &to, const Tensor &from, bool non_blocking) {
    if (to.numel() == 0)
        return;
    if (to.device() == from.device())
        return queue_copy(to, host_alias(from.expand(to.sizes())));
    if (on_device(to) && on_device(from))
        return copy(to, from.cpu(), true);
    if (to.dtype() == from.dtype() && to.sizes() == from.sizes() &&
        to.strides() == from.strides() && to.is_non_overlapping_and_dense())
        return transfer(to, from, non_blocking);
    Tensor near = to.new_empty(to.sizes(), to.options().device(from.device())).copy_(from);
    Tensor far = to.new_empty(to.sizes());
    transfer(far, near, non_blocking && on_device(to));
    to.copy_(far);
}

inline void resize_storage(const c10::Storage &storage, size_t bytes) {
    c10::DeviceGuard guard(storage.device());
    c10::DataPtr data = device_memory.allocate(bytes);
    if (size_t kept = std::min(bytes, storage.nbytes()))
        device_memory.copy_data(data.get(), storage.data(), kept);
    storage.set_data_ptr_noswap(std::move(data));
    storage.unsafeGetStorageImpl()->set_nbytes(bytes);
}

// Leaves the CPU's kernel only the shape to change.
inline void make_room(const Tensor &tensor, c10::IntArrayRef sizes) {
    size_t bytes = at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(),
                                                              tensor.storage_offset());
    if (bytes > tensor.storage().nbytes())
        resize_storage(tensor.storage(), bytes);
}

// Replaces each tensor in a value, which may be a list.
inline IValue map_tensors(const IValue &value, const std::function<Tensor(const Tensor &)> &map) {
    if (value.isTensor())
        return value.toTensor().defined() ? IValue(map(value.toTensor())) : value;
    if (!value.isList())
        return value;
    c10::impl::GenericList mapped(value.toList().elementType());
    for (const IValue &item : value.toListRef())
        mapped.push_back(map_tensors(item, map));
    return mapped;
}

inline bool is_written(const c10::Argument &argument) {
    return argument.alias_info() && argument.alias_info()->isWrite();
}

// One call of a CPU kernel on device tensors.
class Launch {
  public:
    Launch(const c10::OperatorHandle &op, Stack arguments)
        : op_(op), arguments_(std::move(arguments)) {
        for (size_t i = 0; i < arguments_.size(); i++) {
            const c10::Argument &formal = op_.schema().arguments()[i];
            if (arguments_[i].isDevice())
                device_ = arguments_[i].toDevice();
            host_.push_back(arguments_[i].isDevice()
                                ? IValue(c10::Device(c10::kCPU))
                                : map_tensors(arguments_[i], [&](const Tensor &tensor) {
                                      return to_host(tensor, formal);
                                  }));
        }
    }

    Stack run() {
        c10::Stream stream = current_stream(*device_);
        const std::vector<c10::Argument> &returns = op_.schema().returns();
        if (std::all_of(returns.begin(), returns.end(), is_written) && unsized_.empty() &&
            !op_.hasTag(at::Tag::nondeterministic_seeded))
            run_later(stream);
        else
            run_now(stream);
        Stack results;
        for (size_t i = 0; i < returns.size(); i++)
            results.push_back(is_written(returns[i]) ? argument_for(returns[i])
                                                     : to_device(host_[i]));
        return results;
    }

  private:
    Tensor to_host(const Tensor &tensor, const c10::Argument &formal) {
        if (!on_device(tensor))
            return copy_of_host_argument(tensor, formal);
        TORCH_CHECK(!device_ || tensor.device() == *device_, "Expected all tensors of ",
                    op_.schema().name(), " to be on the same device");
        device_ = tensor.device();
        if (!is_written(formal))
            return host_alias(tensor);
        if (tensor.numel() > 0)
            return written_.emplace_back(host_alias(tensor));
        Tensor empty = tensor.new_empty(tensor.sizes(), tensor.options().device(c10::kCPU));
        return unsized_.emplace_back(tensor, empty).second;
    }

    // CUDA takes numbers from the host, and indices at the price of a wait.
    Tensor copy_of_host_argument(const Tensor &tensor, const c10::Argument &formal) {
        bool is_index = formal.type()->str() == "Tensor?[]";
        TORCH_CHECK(is_index || (tensor.dim() == 0 && !is_written(formal)),
                    "Expected all tensors to be on the same device, but ", formal.name(), " of ",
                    op_.schema().name(), " is on the CPU");
        runtime.waits += is_index && tensor.dim() > 0;
        Tensor own = tensor.clone();
        if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
            own.unsafeGetTensorImpl()->set_wrapped_number(true);
        return own;
    }

    void run_later(c10::Stream stream) {
        enqueue(stream, [op = op_, stack = host_, written = written_]() mutable {
            std::vector<std::vector<int64_t>> shapes;
            for (const Tensor &tensor : written)
                shapes.push_back(tensor.sizes().vec());
            op.redispatchBoxed(HOST_KEYS, &stack);
            for (size_t i = 0; i < written.size(); i++)
                TORCH_CHECK(written[i].sizes() == shapes[i], op.schema().name(), " resized");
        });
    }

    void run_now(c10::Stream stream) {
        enqueue(stream, [this] {
            op_.redispatchBoxed(HOST_KEYS, &host_);
            // A result may be an argument, whose memory is about to be out of reach.
            for (IValue &result : host_)
                result = map_tensors(result, [](const Tensor &tensor) {
                    return tensor.storage().resizable() ? tensor : tensor.clone();
                });
        });
        finish(stream);
        runtime.waits += tells_the_host();
        for (const auto &[tensor, filled] : unsized_)
            queue_copy(tensor.resize_(filled.sizes()), filled);
    }

    bool tells_the_host() const {
        if (op_.hasTag(at::Tag::dynamic_output_shape))
            return op_.schema().name() != "aten::index"; // Its masks have been through nonzero.
        return std::any_of(host_.begin(), host_.end(),
                           [](const IValue &result) { return result.isScalar(); });
    }

    IValue to_device(const IValue &result) const {
        return map_tensors(result, [this](const Tensor &tensor) {
            Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
            Tensor made = empty_on(*device_, dense);
            queue_copy(made, dense);
            return made;
        });
    }

    IValue argument_for(const c10::Argument &result) const {
        const std::vector<c10::Argument> &formals = op_.schema().arguments();
        for (size_t i = 0; i < formals.size(); i++)
            if (is_written(formals[i]) && *formals[i].alias_info() == *result.alias_info())
                return arguments_[i];
        TORCH_CHECK(false, op_.schema().name(), " returns none of its arguments");
    }

    c10::OperatorHandle op_;
    Stack arguments_;
    Stack host_; // The arguments, and then the results.
    std::optional<c10::Device> device_;
    std::vector<Tensor> written_;
    std::vector<std::pair<Tensor, Tensor>> unsized_;
};

// The arguments are those of `empty`, or with strides those of `empty_strided`.
inline Tensor make_empty(const Stack &arguments, bool strided) {
    const IValue &dtype = arguments[strided ? 2 : 1];
    at::ScalarType type =
        dtype.isNone() ? c10::get_default_dtype_as_scalartype() : dtype.toScalarType();
    c10::DeviceGuard guard(arguments[strided ? 4 : 3].toDevice());
    at::DimVector sizes = arguments[0].toDimVector();
    if (strided)
        return at::detail::empty_strided_generic(sizes, arguments[1].toDimVector(), &device_memory,
                                                 DEVICE_KEYS, type);
    return at::detail::empty_generic(sizes, &device_memory, DEVICE_KEYS, type,
                                     arguments[5].toOptional<c10::MemoryFormat>());
}

inline bool touches_no_data(const c10::FunctionSchema &schema) {
    const std::string &name = schema.name();
    bool is_view = !schema.returns().empty() && schema.returns()[0].alias_info() &&
                   !is_written(schema.returns()[0]);
    return is_view || name == "aten::resize_" || name == "aten::set_" || name == "aten::is_set_to";
}

inline Stack call(const c10::OperatorHandle &op, Stack arguments) {
    const std::string &name = op.schema().name();
    if (name == "aten::empty" || name == "aten::empty_strided")
        return {make_empty(arguments, name != "aten::empty")};
    if (name == "aten::_copy_from") {
        copy(arguments[1].toTensor(), arguments[0].toTensor(), arguments[2].toBool());
        return {arguments[1]};
    }
    if (name == "aten::record_stream") {
        Guard().recordDataPtrOnStream(arguments[0].toTensor().storage().data_ptr(),
                                      arguments[1].toStream());
        return {};
    }
    if (name == "aten::set_" && arguments.size() == 1)
        return {arguments[0].toTensor().set_(arguments[0].toTensor().new_empty({0}))};
    if (name == "aten::resize_")
        make_room(arguments[0].toTensor(), arguments[1].toDimVector());
    if (!touches_no_data(op.schema()))
        return Launch(op, std::move(arguments)).run();
    op.redispatchBoxed(HOST_KEYS, &arguments);
    return arguments;
}

inline void fallback(const c10::OperatorHandle &op, Stack *stack) {
    for (IValue &result : call(op, torch::jit::pop(*stack, op.schema().arguments().size())))
        stack->push_back(std::move(result));
}

} // namespace sim
