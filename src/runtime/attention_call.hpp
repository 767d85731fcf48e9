#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include "runtime/array.hpp"

namespace kiln::detail::runtime {

class Engine;

/// The order for a new array like this one [N, H, L, E]. Heads that were cut from the features stay side by
/// side, so that joining them again is a view.
AxisOrder heads_as_in(const Array& array);

/// Such an array itself, or a copy if it must be.
ArrayRef with_contiguous_features(Engine& engine, const ArrayRef& array, DType dtype);

/// The most bytes, up to 16, that every row of such arrays can be accessed by. Null arrays do not count.
int access_bytes_of(std::initializer_list<const Array*> arrays);

/// The descriptor of an attention, or of the gradient of its query, key and value. Null for any other op.
const Attention* attention_in(const ops::Op& op);

/// The arrays of such a call, as a device's own kernels take them: each of `dtype`, with contiguous features.
struct AttentionCall {
  AttentionCall(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs, DType dtype);

  bool is_backward() const { return static_cast<bool>(gradient); }
  int access_bytes() const {
    return access_bytes_of({query.get(), key.get(), value.get(), result.get(), gradient.get()});
  }
  /// What the op returns, in the dtypes of `call`.
  Arrays finish(Engine& engine, const ops::Call& call) const;

  Attention op;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t queries;
  std::int64_t keys;
  /// Query `i` sees the keys up to `i + diagonal`.
  std::int64_t diagonal;
  /// A weight is dropped if the top 24 bits of its random word are below this.
  std::uint32_t drop_threshold;

  ArrayRef query, key, value;
  /// Each is null if there is none. The mask has the scores' shape.
  ArrayRef mask, seed, offset;
  /// Forward writes these, and backward reads them. The statistics are dense.
  ArrayRef result, peak, log_total;
  /// Null in a forward call. The last three are uninitialised, and their rows start at multiples of
  /// their features.
  ArrayRef gradient, query_grad, key_grad, value_grad;
};

}  // namespace kiln::detail::runtime
