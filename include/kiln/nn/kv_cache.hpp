#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/tensor/cell.hpp"
#include "kiln/tensor/setting.hpp"

namespace kiln {
namespace detail {

/// `nn::KvCache` for any backend.
class AnyKvCache {
 public:
  explicit AnyKvCache(std::int64_t capacity);
  AnyKvCache(const AnyKvCache& other);
  AnyKvCache(AnyKvCache&& other) noexcept;
  AnyKvCache& operator=(const AnyKvCache& other) { return *this = AnyKvCache(other); }
  AnyKvCache& operator=(AnyKvCache&& other) noexcept;
  ~AnyKvCache() = default;

  std::int64_t capacity() const { return capacity_; }
  std::int64_t length() const;
  void truncate(std::int64_t length);
  void truncate_rows(const std::vector<std::int64_t>& lengths);

  std::pair<AnyTensor, AnyTensor> append(const AnyTensor& keys, const AnyTensor& values);
  AnyTensor attend(AnyTensor query, AnyTensor keys, AnyTensor values, std::optional<double> scale);
  AnyTensor positions(const AnyTensor& tokens) const;

 private:
  enum class Wait : bool { no, yes };

  /// Rolls back the last `append` if it has failed, and returns whether it did.
  bool undo_failure(Wait wait) const;
  void add_cell(const AnyTensor& value);
  void add_lengths();
  /// Checks the new keys and values, and makes the cells that they fit.
  void prepare(const AnyTensor& keys, const AnyTensor& values);
  /// Counts `count` more positions, which `write_cells` fills.
  void extend(std::int64_t count, const std::function<void()>& write_cells);
  /// Cuts the longest row to `length`, and others only if they are longer than that.
  void shorten(std::int64_t length) const;
  /// Gives the device the host's lengths.
  void upload_lengths() const;

  std::int64_t capacity_;
  /// The length of the longest row, and how much shorter each row is if they differ.
  Setting length_;
  Setting is_ragged_;
  mutable std::vector<std::int64_t> shortfalls_;
  /// How many of the last positions are not yet known to come from successful appends.
  Setting unconfirmed_;
  /// The keys and the values, from the first `append` on, and the rows' lengths from the first `attend` on.
  std::vector<AnyCell> cells_;
};

}  // namespace detail

namespace nn {

/// One attention layer's keys and values for the positions so far, up to a fixed capacity. It allocates at
/// the first `append`, and is written in place from then on. A copy is independent. An `append` is rolled
/// back if computing its keys or values fails, as after an out-of-range token.
template <class B = Default>
class KvCache : public detail::AnyKvCache {
 public:
  explicit KvCache(std::int64_t capacity) : AnyKvCache(capacity) {}

  std::int64_t capacity() const { return AnyKvCache::capacity(); }
  /// The number of cached positions, in the longest row.
  std::int64_t length() const { return AnyKvCache::length(); }
  /// Forgets all positions from `length` on, and keeps the memory.
  void truncate(std::int64_t length) { AnyKvCache::truncate(length); }
  void clear() { truncate(0); }
  /// Truncates each row of the batch to its own length, as after prompts that were padded on the right. While
  /// the lengths differ, only `attend` can append.
  void truncate_rows(const std::vector<std::int64_t>& lengths) { AnyKvCache::truncate_rows(lengths); }

  /// The i64 positions [N, T] that the next tokens [N, T] will take.
  Tensor<B> positions(const Tensor<B>& tokens) const {
    return detail::typed<B>(AnyKvCache::positions(detail::erase(tokens)));
  }

  /// Appends keys and values [N, G, T, features], and returns the causal attention of the query [N, H, T,
  /// features] over the cache. G divides H. This and `positions` find the length on the device, so a step
  /// that uses no other member can be captured once for all positions.
  Tensor<B> attend(const Tensor<B>& query, const Tensor<B>& keys, const Tensor<B>& values,
                   std::optional<double> scale = {}) {
    return detail::typed<B>(
        AnyKvCache::attend(detail::erase(query), detail::erase(keys), detail::erase(values), scale));
  }

  /// Appends keys and values [..., T, features], and returns views of all cached positions. Release the views
  /// before the next call, which must otherwise copy the cache to preserve them.
  std::pair<Tensor<B>, Tensor<B>> append(const Tensor<B>& keys, const Tensor<B>& values) {
    auto [all_keys, all_values] = AnyKvCache::append(detail::erase(keys), detail::erase(values));
    return {detail::typed<B>(std::move(all_keys)), detail::typed<B>(std::move(all_values))};
  }
};

}  // namespace nn
}  // namespace kiln
