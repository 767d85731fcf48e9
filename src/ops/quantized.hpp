#pragma once

#include <span>

#include "kiln/ops/functions.hpp"

namespace kiln::detail {

/// The handle of a quantized tensor. It lies above all backends, which see only its two parts. Its dtype is
/// that of their product.
struct Quantized final : ops::Value {
  Quantized(AnyTensor integers, AnyTensor factors, DType dtype);

  static AnyTensor make(AnyTensor integers, AnyTensor factors, DType dtype);
  static const Quantized& of(const AnyTensor& tensor) {
    return static_cast<const Quantized&>(*tensor.stored());
  }

  /// The same tensor with `stands_for_leaf` set or cleared.
  AnyTensor marked(bool for_leaf) const;

  /// The tensor with both parts passed through `change`.
  AnyTensor with_each_part(const auto& change) const { return make(change(values), change(scales), dtype()); }

  /// i8.
  AnyTensor values;
  /// f32, with as many axes as the values, to which they broadcast.
  AnyTensor scales;
  /// In a cell: whether reals that replace it are to be a leaf.
  bool stands_for_leaf = false;
};

/// Runs a checked call that has a quantized input. A view or a change of floating dtype stays quantized.
Handles run_quantized(Executor& executor, const ops::Call& call, std::span<AnyTensor> inputs);

}  // namespace kiln::detail
