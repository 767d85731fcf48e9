#pragma once

#include <cstdint>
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
  AnyKvCache(AnyKvCache&&) noexcept = default;
  AnyKvCache& operator=(const AnyKvCache& other) { return *this = AnyKvCache(other); }
  AnyKvCache& operator=(AnyKvCache&&) noexcept = default;
  ~AnyKvCache() = default;

  std::int64_t capacity() const { return capacity_; }
  std::int64_t length() const;
  void truncate(std::int64_t length);

  std::pair<AnyTensor, AnyTensor> append(const AnyTensor& keys, const AnyTensor& values);

 private:
  enum class Wait : bool { no, yes };

  /// Rolls back the last `append` if it has failed, and returns whether it did.
  bool undo_failure(Wait wait) const;
  void add_cell(const AnyTensor& value);

  std::int64_t capacity_;
  Setting length_;
  /// The length of the prefix that is known to come from successful appends.
  Setting good_length_;
  /// The keys and the values, from the first `append` on.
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
  /// The number of cached positions.
  std::int64_t length() const { return AnyKvCache::length(); }
  /// Forgets all positions from `length` on, and keeps the memory.
  void truncate(std::int64_t length) { AnyKvCache::truncate(length); }
  void clear() { truncate(0); }

  /// Appends keys and values [..., T, features], and returns views of all cached positions. Release the views
  /// before the next call, which must otherwise copy the cache to preserve them.
  std::pair<Tensor<B>, Tensor<B>> append(const Tensor<B>& keys, const Tensor<B>& values) {
    auto [all_keys, all_values] = AnyKvCache::append(detail::erase(keys), detail::erase(values));
    return {detail::typed<B>(std::move(all_keys)), detail::typed<B>(std::move(all_values))};
  }
};

}  // namespace nn
}  // namespace kiln
