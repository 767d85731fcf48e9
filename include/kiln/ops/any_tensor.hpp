#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "kiln/core/host_data.hpp"
#include "kiln/core/scalar.hpp"
#include "kiln/ops/executor.hpp"

namespace kiln::detail {

/// A tensor of any backend. Composite ops and gradient rules are ordinary functions over these.
class AnyTensor {
 public:
  AnyTensor() = default;
  AnyTensor(ops::Handle handle, Executor& executor) : handle_(std::move(handle)), executor_(&executor) {}

  /// False after default construction and after a move. The other members then throw.
  bool defined() const { return static_cast<bool>(handle_); }

  const AnyTensor& checked() const {
    if (!handle_) refuse_undefined();
    return *this;
  }

  /// Whether the handle is an `Encoded`, such as a complex or a quantized tensor's, which backends never see.
  bool is_encoded() const { return checked().executor_ == nullptr; }
  bool is_quantized() const;
  /// The handle, whether plain or encoded.
  const ops::Handle& stored() const { return checked().handle_; }
  /// Whether the tensor is defined, not encoded, and on `executor`.
  bool is_plain_on(const Executor& executor) const { return executor_ == &executor && handle_; }

  const ops::Handle& handle() const& {
    if (is_encoded()) refuse_encoded();
    return handle_;
  }
  ops::Handle handle() && {
    if (is_encoded()) refuse_encoded();
    return std::move(handle_);
  }
  Executor& executor() const { return is_encoded() ? executor_of_parts() : *executor_; }

  const TensorSpec& spec() const { return stored()->spec(); }
  const Shape& shape() const { return spec().shape; }
  DType dtype() const { return spec().dtype; }
  int rank() const { return shape().rank(); }

  /// Tells any `TensorWatch` that the user's variable is about to be given another value.
  void note_reassignment() const noexcept {
    if (handle_ && handle_->watches_.load(std::memory_order_relaxed) != 0) ++handle_->reassignments_;
  }

 private:
  friend class Encoded;

  [[noreturn]] static void refuse_undefined();
  [[noreturn]] void refuse_encoded() const;
  Executor& executor_of_parts() const;

  ops::Handle handle_;
  /// Null for an encoded tensor, so that the same-device check of an op's inputs also detects it.
  Executor* executor_ = nullptr;
};

/// An operand of an element-wise op: a tensor or a number.
struct Operand {
  Operand(AnyTensor value) : tensor(std::move(value)) {}
  template <class Number>
    requires std::is_convertible_v<Number, Scalar>
  Operand(Number number) : scalar(number) {}

  AnyTensor tensor;
  std::optional<Scalar> scalar;
};

/// Checks `op` against `inputs` and runs it on `executor`, which must be their device. Moves from the inputs.
AnyTensors run(Executor& executor, ops::Op op, std::span<AnyTensor> inputs);

/// Checks and runs an op that has one result, and fills in `call.results`.
AnyTensor run(Executor& executor, ops::Call& call, std::span<AnyTensor> inputs);

/// The first result of `op` on the device of its first input.
template <class... Rest>
AnyTensor run(ops::Op op, AnyTensor first, Rest... rest) {
  Executor& executor = first.executor();
  AnyTensor inputs[] = {std::move(first), std::move(rest)...};
  return std::move(run(executor, std::move(op), inputs)[0]);
}

/// x without the derivatives that `grad` and `jvp` carry along.
AnyTensor without_derivatives(const AnyTensor& x);

/// A tensor of `spec` from row-major elements of `source_dtype`.
AnyTensor upload(Executor& executor, const TensorSpec& spec, DType source_dtype,
                 std::span<const std::byte> source);

/// Writes the elements, row-major and converted to `dtype`, to `target`.
void download(const AnyTensor& tensor, DType dtype, std::span<std::byte> target);
HostData download(const AnyTensor& tensor);

}  // namespace kiln::detail
