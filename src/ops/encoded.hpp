#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "kiln/ops/functions.hpp"

namespace kiln::detail {

/// The handle of a tensor that is stored as other tensors, its parts: quantized values and their scales, real
/// and imaginary parts, or what a transform carries. Backends see only the parts, and higher layers only this
/// interface.
class Encoded : public ops::Value {
 public:
  /// Of an op's inputs, the one with the highest level handles it, in ops on parts of lower levels. The
  /// levels between these two are those of transforms, in the order in which they began.
  using Level = std::uint64_t;
  static constexpr Level quantized_level = 0;
  static constexpr Level complex_level = ~Level{0};

  /// A rule from the gradient of a value to those of its inputs, as `custom_gradient` takes it.
  using GradientRule = std::function<AnyTensors(AnyTensor)>;

  static const Encoded& of(const AnyTensor& tensor) { return static_cast<const Encoded&>(*tensor.stored()); }
  /// Null if all are plain.
  static const Encoded* highest_among(std::span<const AnyTensor> tensors);

  Level level() const { return level_; }
  const AnyTensors& parts() const { return parts_; }

  /// Whether a plain tensor that replaces this one in a `Cell` becomes an autodiff leaf.
  bool stands_for_leaf() const { return stands_for_leaf_; }
  AnyTensor marked(bool for_leaf) const;

  /// The tensor with each part passed through `change`, which must keep its meaning.
  AnyTensor with_each_part(const std::function<AnyTensor(const AnyTensor&)>& change) const;

  /// The elements in an encoding of a lower level.
  virtual AnyTensor decode() const { refuse_handle(); }
  /// Runs an op with this tensor among its inputs. No results request decoding.
  virtual AnyTensors run(const ops::Op& op, std::span<const AnyTensor> inputs) const = 0;
  /// Whether this is the first part along with a derivative.
  virtual bool has_derivative() const { return false; }
  virtual AnyTensor with_gradient_rule(const AnyTensor& value, const AnyTensors& inputs,
                                       const GradientRule& rule) const;
  /// Throws the `Error` for a use that needs a plain tensor.
  [[noreturn]] void refuse_handle() const;

 protected:
  Encoded(const TensorSpec& spec, AnyTensors parts, Level level)
      : Value(spec), parts_(std::move(parts)), level_(level) {}

  /// Why the tensor is not plain, and what to do. It continues "the tensor of shape [2]".
  virtual std::string_view limits() const = 0;
  static constexpr std::string_view limits_of_quantized =
      "is quantized, so it has no gradient and no memory of its own, and cannot enter or leave a capture; "
      "dequantize it";

  static AnyTensor as_tensor(Ref<Encoded> encoded);
  virtual Ref<Encoded> with_parts(const AnyTensors& parts) const = 0;

 private:
  AnyTensors parts_;
  Level level_;
  bool stands_for_leaf_ = false;
};

/// The tensors that hold x's elements: its parts, or x itself.
inline AnyTensors parts_of(const AnyTensor& x) {
  return x.is_encoded() ? Encoded::of(x).parts() : AnyTensors{x};
}

AnyTensors run_encoded(Executor& executor, const ops::Op& op, std::span<AnyTensor> inputs);

}  // namespace kiln::detail
