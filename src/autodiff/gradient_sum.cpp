#include "autodiff/gradient_sum.hpp"

#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "ops/operators.hpp"

namespace kiln::detail::autodiff {

void GradientSum::require_spec(const TensorSpec& spec) {
  if ((total_.defined() || !parts_.empty()) && spec != spec_) {
    fail("backward: a parameter was used both as {} {} and as {} {}", spec_.dtype, spec_.shape, spec.dtype,
         spec.shape);
  }
  spec_ = spec;
}

void GradientSum::add(AnyTensor gradient) {
  require_spec(gradient.spec());
  total_ = total_.defined() ? std::move(total_) + std::move(gradient) : std::move(gradient);
}

void GradientSum::add(const TensorSpec& whole, const ops::Slice& slice, AnyTensor gradient) {
  if (slice.length == 0) return add(full(gradient.executor(), whole, 0));
  require_spec(whole);
  Part part{slice, std::move(gradient)};
  if (!has_room_for(part)) join_parts();
  parts_.emplace(slice.start, std::move(part));
}

bool GradientSum::has_room_for(const Part& part) const {
  if (parts_.empty()) return true;
  const auto next = parts_.lower_bound(part.slice.start);
  return parts_.begin()->second.slice.axis == part.slice.axis &&
         (next == parts_.end() || part.end() <= next->first) &&
         (next == parts_.begin() || std::prev(next)->second.end() <= part.slice.start);
}

void GradientSum::join_parts() {
  if (parts_.empty()) return;
  const int axis = parts_.begin()->second.slice.axis;
  std::int64_t covered = 0;
  for (const auto& [start, part] : parts_) covered += part.slice.length;

  AnyTensor joined;
  if (covered == spec_.shape[axis]) {
    std::vector<AnyTensor> gradients;
    gradients.reserve(parts_.size());
    for (auto& [start, part] : parts_) gradients.push_back(std::move(part.gradient));
    joined = gradients.size() == 1 ? std::move(gradients[0]) : cat(gradients, axis);
  } else {
    joined = full(parts_.begin()->second.gradient.executor(), spec_, 0);
    for (auto& [start, part] : parts_)
      joined = run(ops::SliceScatter{part.slice}, std::move(joined), std::move(part.gradient));
  }
  parts_.clear();
  add(std::move(joined));
}

AnyTensor GradientSum::take() {
  join_parts();
  return std::move(total_);
}

}  // namespace kiln::detail::autodiff
