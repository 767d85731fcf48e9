#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/shape_math.hpp"
#include "cpu/lines/lines.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;

/// An element's key and its position. No two entries are equal, so any sort of them is stable.
using Entry = std::pair<std::uint64_t, std::int64_t>;

/// An unsigned number of `value`'s size that is ordered as the values are.
template <class T>
auto key_of(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Key sign = Key{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~Key{0};
    const auto bits = std::bit_cast<Key>(value == 0 ? T{0} : value);
    return (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return static_cast<Key>(value) ^ sign;
  }
}

void radix_sort(std::vector<Entry>& entries, std::vector<Entry>& spare, std::size_t key_bytes) {
  spare.resize(entries.size());
  for (std::size_t shift = 0; shift < 8 * key_bytes; shift += 8) {
    const auto digit = [shift](const Entry& entry) { return (entry.first >> shift) & 255U; };
    std::array<std::size_t, 256> places{};
    for (const Entry& entry : entries) ++places[digit(entry)];
    if (places[digit(entries[0])] == entries.size()) continue;
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const Entry& entry : entries) spare[places[digit(entry)]++] = entry;
    entries.swap(spare);
  }
}

void sort_first(std::int64_t count, std::vector<Entry>& entries, std::vector<Entry>& spare,
                std::size_t key_bytes) {
  if (count <= std::ssize(entries) / 64) {
    std::partial_sort(entries.begin(), entries.begin() + count, entries.end());
  } else if (entries.size() > 32 * key_bytes) {
    radix_sort(entries, spare, key_bytes);
  } else {
    std::sort(entries.begin(), entries.end());
  }
}

template <class T>
void sort_lines(const ops::Argsort& op, const Lines<const T>& x, const Lines<std::int64_t>& positions) {
  const std::int64_t length = x.shape()[1];
  const std::int64_t inner = x.shape()[2];
  parallel_for(x.shape()[0] * inner, grain_for(64 * length), [&](std::int64_t begin, std::int64_t end) {
    std::vector<Entry> entries(length);
    std::vector<Entry> spare;
    for (std::int64_t line = begin; line < end; ++line) {
      const std::int64_t outer = line / inner;
      const std::int64_t j = line % inner;
      for (std::int64_t i = 0; i < length; ++i) {
        const auto key = key_of(x(outer, i, j));
        entries[i] = {op.descending ? ~key : key, i};
      }
      sort_first(op.count, entries, spare, sizeof(T));
      for (std::int64_t i = 0; i < op.count; ++i) positions(outer, i, j) = entries[i].second;
    }
  });
}

}  // namespace

runtime::Arrays loop_along(runtime::Engine& engine, const ops::Argsort& op, Inputs inputs) {
  ArrayRef x = inputs[0];
  const AxisOrder order = row_major(x->shape().rank());
  if (size_of(x->dtype()) < 4) x = engine.densify(x, order, DType::f32);
  ArrayRef positions = engine.allocate({with_size(x->shape(), op.axis, op.count), DType::i64}, order);
  const auto sort_as = [&]<class T>(std::type_identity<T>) {
    sort_lines<T>(op, {engine, x, op.axis}, {engine, positions, op.axis});
  };
  switch (x->dtype()) {
    case DType::i32: sort_as(std::type_identity<std::int32_t>{}); break;
    case DType::i64: sort_as(std::type_identity<std::int64_t>{}); break;
    case DType::f32: sort_as(std::type_identity<float>{}); break;
    default: sort_as(std::type_identity<double>{});
  }
  return runtime::Arrays::of(std::move(positions));
}

}  // namespace kiln::detail::cpu
