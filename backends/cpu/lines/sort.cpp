#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/shape_math.hpp"
#include "cpu/lines/lines.hpp"
#include "kiln/runtime/settings.hpp"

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
  /// Each pass over a line is cut into `parts`, which threads share.
  /// It has room to sort `room` entries, from the pool, since fresh pages would cost as much as the sort.
  Sorter(runtime::Engine& engine, std::int64_t length, std::int64_t room, std::int64_t parts)
      : position_bits_(64 - std::countl_zero(static_cast<std::uint64_t>(length))),
        parts_(parts),
        ranges_(parts),
        memory_(engine.allocate(2 * room * sizeof(std::uint64_t))),
        entries_(reinterpret_cast<std::uint64_t*>(memory_->address()), room),
        spare_(entries_.data() + room, room) {}

  /// Writes the positions of the first `count` entries.
  void write(Line<std::int64_t> positions, std::int64_t count) const {
    for_parts([&, positions](std::int64_t /*part*/, std::int64_t begin, std::int64_t end) {
      const std::uint64_t mask = (std::uint64_t{1} << position_bits_) - 1;
      const std::uint64_t* const entries = entries_.data();
      for (std::int64_t i = begin, last = std::min(end, count); i < last; ++i)
        positions[i] = static_cast<std::int64_t>(entries[i] & mask);
    });
  }

  /// `key_at` takes a position.
  void sort(std::int64_t length, const auto& key_at) {
    for_parts([&](std::int64_t part, std::int64_t begin, std::int64_t end) {
      std::uint64_t least = ~std::uint64_t{0};
      std::uint64_t most = 0;
      for (std::int64_t i = begin; i < end; ++i) {
        entries_[i] = key_at(i);
        least = std::min(least, entries_[i]);
        most = std::max(most, entries_[i]);
      }
      ranges_[part] = {least, most};
    });
    const std::uint64_t least = std::ranges::min(ranges_ | std::views::keys);
    const std::uint64_t most = std::ranges::max(ranges_ | std::views::values);
    constexpr int most_key_bits = 33;
    const int all_bits = 64 - std::countl_zero(most - least);
    const int bits = std::min({all_bits, most_key_bits, 64 - position_bits_});
    for_parts([&](std::int64_t /*part*/, std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        entries_[i] =
            (entries_[i] - least) >> (all_bits - bits) << position_bits_ | static_cast<std::uint64_t>(i);
    });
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
    for (std::int64_t rank = 0; rank < count; ++rank) entries_[rank] = candidates_[rank].second;
  }

 private:
  void for_parts(const auto& body) const {
    const std::int64_t length = std::ssize(entries_);
    if (parts_ == 1) return body(0, 0, length);
    parallel_for(parts_, 1, [&](std::int64_t part, std::int64_t end) {
      for (; part < end; ++part) body(part, part * length / parts_, (part + 1) * length / parts_);
    });
  }

  std::int64_t position_of(std::uint64_t entry) const {
    return static_cast<std::int64_t>(entry & ((std::uint64_t{1} << position_bits_) - 1));
  }

  /// A radix sort from the lowest digit up. A short line has narrow digits, since each pass clears their
  /// counts.
  void sort_by_digits(int bits) {
    if (bits == 0) return;
    const int width = ceil_div(bits, ceil_div(bits, position_bits_ > 12 ? 11 : 8));
    for (int shift = position_bits_; shift < position_bits_ + bits; shift += width) {
      const auto digit = [=](std::uint64_t entry) { return entry >> shift & ((1U << width) - 1); };
      places_.assign(parts_ << width, 0);
      for_parts([&](std::int64_t part, std::int64_t begin, std::int64_t end) {
        std::size_t* const counts = &places_[part << width];
        for (const std::uint64_t entry : entries_.subspan(begin, end - begin)) ++counts[digit(entry)];
      });
      std::size_t total = 0;
      for (std::size_t value = 0, digits = std::size_t{1} << width, end = places_.size(); value < digits;
           ++value) {
        for (std::size_t i = value; i < end; i += digits) total += std::exchange(places_[i], total);
      }
      for_parts([&](std::int64_t part, std::int64_t begin, std::int64_t end) {
        std::size_t* const places = &places_[part << width];
        for (const std::uint64_t entry : entries_.subspan(begin, end - begin))
          spare_[places[digit(entry)]++] = entry;
      });
      std::swap(entries_, spare_);
    }
  }

  /// Sorts each run of entries whose leading bits are equal by their whole keys.
  void break_ties(const auto& key_at) {
    const auto ties = [shift = position_bits_](std::uint64_t a, std::uint64_t b) {
      return (a ^ b) >> shift == 0;
    };
    const auto whole = [&](std::uint64_t entry) { return std::pair(key_at(position_of(entry)), entry); };
    const auto end = entries_.end();
    for (auto first = entries_.begin(); (first = std::adjacent_find(first, end, ties)) != end;) {
      const auto last = std::find_if(first, end, [&](std::uint64_t entry) { return !ties(entry, *first); });
      if (!std::ranges::is_sorted(first, last, {}, whole)) std::ranges::sort(first, last, {}, whole);
      first = last;
    }
  }

  int position_bits_;
  std::int64_t parts_;
  /// The least and the greatest key of each part.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges_;
  Ref<runtime::Allocation> memory_;
  std::span<std::uint64_t> entries_;
  std::span<std::uint64_t> spare_;
  std::vector<std::size_t> places_;
  std::vector<std::pair<std::uint64_t, std::int64_t>> candidates_;
};

template <class T>
void sort_lines(runtime::Engine& engine, const ops::Argsort& op, const Lines<const T>& x,
                const Lines<std::int64_t>& positions) {
  const std::int64_t length = x.shape()[1];
  const std::int64_t inner = x.shape()[2];
  const decltype(key_of(T{})) flips = op.descending ? -1 : 0;
  // Threads share each of a few long lines, and otherwise take whole ones.
  const std::int64_t lines = x.shape()[0] * inner;
  const std::int64_t most_parts = std::min<std::int64_t>(get_num_threads(), length >> 14);
  const bool selects = op.count <= length / 32;
  const std::int64_t parts = !selects && most_parts >= 2 * lines ? most_parts : 1;
  parallel_for(lines, parts > 1 ? lines : grain_for(64 * length), [&](std::int64_t begin, std::int64_t end) {
    Sorter sorter(engine, length, selects ? op.count : length, parts);
    for (std::int64_t line = begin; line < end; ++line) {
      const std::int64_t outer = line / inner;
      const std::int64_t j = line % inner;
      const auto key_at = [values = x.line(outer, j), flips](std::int64_t i) {
        return key_of(values[i]) ^ flips;
      };
      selects ? sorter.select(length, op.count, key_at) : sorter.sort(length, key_at);
      sorter.write(positions.line(outer, j), op.count);
    }
  });
}

}  // namespace

runtime::Arrays loop_along(runtime::Engine& engine, const ops::Argsort& op, Inputs inputs) {
  const ArrayRef x = comparable(engine, inputs[0]);
  ArrayRef positions =
      engine.allocate({with_size(x->shape(), op.axis, op.count), DType::i64}, row_major(x->shape().rank()));
  visit_number(x->dtype(), [&]<class T>(std::type_identity<T>) {
    sort_lines<T>(engine, op, {engine, x, op.axis}, {engine, positions, op.axis});
  });
  return runtime::Arrays::of(std::move(positions));
}

}  // namespace kiln::detail::cpu
