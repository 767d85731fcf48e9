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

/// An unsigned number of `value`'s size that is ordered as the values are.
template <class T>
auto key_of(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Key sign = Key{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    // The addition turns -0 into 0. A branch on the sign would be mispredicted half of the time.
    const auto bits = std::bit_cast<Key>(value + T{0});
    return std::isnan(value) ? ~Key{0} : bits ^ (sign | -(bits >> (8 * sizeof(T) - 1)));
  } else {
    return static_cast<Key>(value) ^ sign;
  }
}

/// Sorts lines of one length, one after the other. An entry has an element's position in its low bits, and
/// above them as many of its key's leading bits as fit. No two entries are equal, so any sort is stable.
class Sorter {
 public:
  explicit Sorter(std::int64_t length)
      : position_bits_(64 - std::countl_zero(static_cast<std::uint64_t>(length))) {}

  std::int64_t position(std::int64_t rank) const { return position_of(entries_[rank]); }

  /// `key_at` takes a position.
  void sort(std::int64_t length, const auto& key_at) {
    entries_.resize(length);
    std::uint64_t least = ~std::uint64_t{0};
    std::uint64_t most = 0;
    for (std::int64_t i = 0; i < length; ++i) {
      entries_[i] = key_at(i);
      least = std::min(least, entries_[i]);
      most = std::max(most, entries_[i]);
    }
    constexpr int most_key_bits = 33;
    const int all_bits = 64 - std::countl_zero(most - least);
    const int bits = std::min({all_bits, most_key_bits, 64 - position_bits_});
    for (std::int64_t i = 0; i < length; ++i)
      entries_[i] =
          (entries_[i] - least) >> (all_bits - bits) << position_bits_ | static_cast<std::uint64_t>(i);
    length > 2 * bits ? sort_by_digits(bits) : void(std::ranges::sort(entries_));
    if (bits < all_bits) break_ties(key_at);
  }

  /// Sorts only the first `count`. Most elements are dropped by one comparison with the last of those so far.
  void select(std::int64_t length, std::int64_t count, const auto& key_at) {
    candidates_.clear();
    std::uint64_t bound = 0;
    const auto keep_best = [&] {
      std::ranges::nth_element(candidates_, candidates_.begin() + (count - 1));
      candidates_.resize(count);
      bound = candidates_.back().first;
    };
    for (std::int64_t i = 0; i < count; ++i) candidates_.emplace_back(key_at(i), i);
    keep_best();
    for (std::int64_t i = count; i < length; ++i) {
      const std::uint64_t key = key_at(i);
      if (key >= bound) continue;
      candidates_.emplace_back(key, i);
      if (std::ssize(candidates_) == 2 * count) keep_best();
    }
    std::ranges::sort(candidates_);
    entries_.resize(count);
    for (std::int64_t rank = 0; rank < count; ++rank) entries_[rank] = candidates_[rank].second;
  }

 private:
  std::int64_t position_of(std::uint64_t entry) const {
    return static_cast<std::int64_t>(entry & ((std::uint64_t{1} << position_bits_) - 1));
  }

  /// A radix sort from the lowest digit up. A short line has narrow digits, since each pass clears their
  /// counts.
  void sort_by_digits(int bits) {
    if (bits == 0) return;
    const int width = ceil_div(bits, ceil_div(bits, position_bits_ > 12 ? 11 : 8));
    spare_.resize(entries_.size());
    for (int shift = position_bits_; shift < position_bits_ + bits; shift += width) {
      const auto digit = [=](std::uint64_t entry) { return entry >> shift & ((1U << width) - 1); };
      places_.assign(std::size_t{1} << width, 0);
      for (const std::uint64_t entry : entries_) ++places_[digit(entry)];
      std::exclusive_scan(places_.begin(), places_.end(), places_.begin(), std::size_t{0});
      for (const std::uint64_t entry : entries_) spare_[places_[digit(entry)]++] = entry;
      entries_.swap(spare_);
    }
  }

  /// Sorts each run of entries whose leading bits are equal by their whole keys.
  void break_ties(const auto& key_at) {
    for (auto first = entries_.begin(); first != entries_.end();) {
      const auto differs = [&](std::uint64_t entry) { return (entry ^ *first) >> position_bits_ != 0; };
      const auto last = std::find_if(first + 1, entries_.end(), differs);
      const auto whole = [&](std::uint64_t entry) { return std::pair(key_at(position_of(entry)), entry); };
      if (last - first > 1 && !std::ranges::is_sorted(first, last, {}, whole))
        std::ranges::sort(first, last, {}, whole);
      first = last;
    }
  }

  int position_bits_;
  std::vector<std::uint64_t> entries_;
  std::vector<std::uint64_t> spare_;
  std::vector<std::size_t> places_;
  std::vector<std::pair<std::uint64_t, std::int64_t>> candidates_;
};

template <class T>
void sort_lines(const ops::Argsort& op, const Lines<const T>& x, const Lines<std::int64_t>& positions) {
  const std::int64_t length = x.shape()[1];
  const std::int64_t inner = x.shape()[2];
  const decltype(key_of(T{})) flips = op.descending ? -1 : 0;
  parallel_for(x.shape()[0] * inner, grain_for(64 * length), [&](std::int64_t begin, std::int64_t end) {
    Sorter sorter(length);
    for (std::int64_t line = begin; line < end; ++line) {
      const std::int64_t outer = line / inner;
      const std::int64_t j = line % inner;
      const auto key_at = [values = x.line(outer, j), flips](std::int64_t i) {
        return key_of(values[i]) ^ flips;
      };
      op.count <= length / 32 ? sorter.select(length, op.count, key_at) : sorter.sort(length, key_at);
      for (std::int64_t i = 0; i < op.count; ++i) positions(outer, i, j) = sorter.position(i);
    }
  });
}

}  // namespace

runtime::Arrays loop_along(runtime::Engine& engine, const ops::Argsort& op, Inputs inputs) {
  const ArrayRef x = comparable(engine, inputs[0]);
  ArrayRef positions =
      engine.allocate({with_size(x->shape(), op.axis, op.count), DType::i64}, row_major(x->shape().rank()));
  visit_number(x->dtype(), [&]<class T>(std::type_identity<T>) {
    sort_lines<T>(op, {engine, x, op.axis}, {engine, positions, op.axis});
  });
  return runtime::Arrays::of(std::move(positions));
}

}  // namespace kiln::detail::cpu
