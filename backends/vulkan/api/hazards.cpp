#include "vulkan/api/hazards.hpp"

#include <algorithm>

namespace kiln::detail::vulkan {

bool Hazards::add(std::span<const Access> accesses) {
  const bool conflicts = std::ranges::any_of(
      accesses, [&](const Access& access) { return (access.writes ? touched_ : written_).overlaps(access); });
  if (conflicts) clear();
  for (const Access& access : accesses) {
    touched_.insert(access);
    if (access.writes) written_.insert(access);
  }
  return conflicts;
}

void Hazards::clear() {
  touched_.clear();
  written_.clear();
}

bool Hazards::Intervals::overlaps(const Access& access) const {
  const auto next = std::ranges::upper_bound(intervals_, access.address, {}, &Interval::end);
  return access.bytes > 0 && next != intervals_.end() && next->begin < access.address + access.bytes;
}

void Hazards::Intervals::insert(const Access& access) {
  if (access.bytes == 0) return;
  Interval joined{access.address, access.address + access.bytes};
  const auto first = std::ranges::lower_bound(intervals_, joined.begin, {}, &Interval::end);
  const auto last = std::ranges::upper_bound(intervals_, joined.end, {}, &Interval::begin);
  if (first != last) joined = {std::min(joined.begin, first->begin), std::max(joined.end, (last - 1)->end)};
  intervals_.insert(intervals_.erase(first, last), joined);
}

}  // namespace kiln::detail::vulkan
