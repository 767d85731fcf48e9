#pragma once

#include <cstdint>
#include <span>

#include "common/attention_call.hpp"

namespace kiln::detail::common {

/// The arrays of an `Attention` or a `CachedAttention` with so few queries that its time is that of reading
/// the keys and values. They keep their dtype, and their features are contiguous and aligned to 16 bytes.
struct FewQueries {
  static bool takes(const ops::Composite& op, Specs inputs);

  /// A cache and its lengths are taken over if nothing else can see them, and copied otherwise.
  FewQueries(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs);

  Arrays results() const {
    return lengths ? Arrays{result, key, value, lengths} : Arrays{result, peak, log_total};
  }

  double scale = 1;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t queries;
  /// Without `lengths`, query `i` sees the keys below `keys` and up to `diagonal + i`. With them, `keys` is
  /// the capacity.
  std::int64_t keys = 0;
  std::int64_t diagonal = 0;

  ArrayRef query, key, value, result;
  /// Set for a `CachedAttention`. The kernel appends the first two, and advances the dense lengths.
  ArrayRef new_key, new_value, lengths;
  /// Set for an `Attention`, as in `AttentionCall`.
  ArrayRef mask, peak, log_total;
};

/// Runs such an op on a GPU.
Arrays attend_in_splits(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs);

}  // namespace kiln::detail::common
