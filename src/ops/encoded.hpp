#pragma once

#include <functional>
#include <span>
#include <utility>

#include "kiln/ops/functions.hpp"

namespace kiln::detail {

/// The handle of a tensor that is stored as several tensors, its parts, such as quantized values and scales.
/// Backends see only the parts, and higher layers only this interface. Such a tensor has no gradient.
class Encoded : public ops::Value {
 public:
  static const Encoded& of(const AnyTensor& tensor) { return static_cast<const Encoded&>(*tensor.stored()); }

  const AnyTensors& parts() const { return parts_; }

  /// Whether a plain tensor that replaces this one in a `Cell` becomes an autodiff leaf.
  bool stands_for_leaf() const { return stands_for_leaf_; }
  AnyTensor marked(bool for_leaf) const;

  /// The tensor with each part passed through `change`, which must keep its meaning.
  AnyTensor with_each_part(const std::function<AnyTensor(const AnyTensor&)>& change) const;

  virtual AnyTensor decode() const = 0;
  /// Runs a checked one-result op with this tensor among its inputs. An undefined result requests decoding.
  virtual AnyTensor run(const ops::Op& op, std::span<const AnyTensor> inputs) const = 0;
  /// Throws the `Error` for a use that needs a plain tensor.
  [[noreturn]] void refuse_handle() const;

 protected:
  Encoded(const TensorSpec& spec, AnyTensors parts) : Value(spec), parts_(std::move(parts)) {}

  static AnyTensor as_tensor(Ref<Encoded> encoded);
  virtual Ref<Encoded> with_parts(const AnyTensors& parts) const = 0;

 private:
  AnyTensors parts_;
  bool stands_for_leaf_ = false;
};

/// The tensors that hold x's elements: its parts, or x itself.
inline AnyTensors parts_of(const AnyTensor& x) {
  return x.is_encoded() ? Encoded::of(x).parts() : AnyTensors{x};
}

AnyTensors run_encoded(Executor& executor, const ops::Op& op, std::span<AnyTensor> inputs);

}  // namespace kiln::detail
