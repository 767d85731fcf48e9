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

  /// Takes back the last `append` if it has failed, and says whether it did.
  bool undo_failure(Wait wait) const;
  void add_cell(const AnyTensor& value);

  std::int64_t capacity_;
  Setting length_;
  /// The length up to which the positions are known to be good.
  Setting good_length_;
  /// The keys and the values, from the first `append` on.
  std::vector<AnyCell> cells_;
};

}  // namespace detail

namespace nn {

/// One attention layer's keys and values for the positions so far, up to a fixed capacity. It takes its
/// memory at the first `append`, and is written in place from then on. A copy is independent. An `append`
/// of keys or values that fail, as those of a bad token do, is taken back.
template <class B = Default>
class KvCache : public detail::AnyKvCache {
 public:
  explicit KvCache(std::int64_t capacity) : AnyKvCache(capacity) {}

  /// The most positions that it takes.
  std::int64_t capacity() const { return AnyKvCache::capacity(); }
  /// The positions so far.
  std::int64_t length() const { return AnyKvCache::length(); }
  /// Forgets all positions from `length` on, and keeps the memory.
  void truncate(std::int64_t length) { AnyKvCache::truncate(length); }
  void clear() { truncate(0); }

  /// Adds keys and values [..., T, features], and returns views of all so far. Drop those before the next
  /// call, or it must copy the cache to leave them as they are.
  std::pair<Tensor<B>, Tensor<B>> append(const Tensor<B>& keys, const Tensor<B>& values) {
    auto [all_keys, all_values] = AnyKvCache::append(detail::erase(keys), detail::erase(values));
    return {detail::typed<B>(std::move(all_keys)), detail::typed<B>(std::move(all_values))};
  }
};

}  // namespace nn
}  // namespace kiln
