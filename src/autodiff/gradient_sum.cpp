#include "autodiff/gradient_sum.hpp"

#include <utility>
#include <vector>

#include <algorithm>
#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/operators.hpp"

namespace kiln::detail::autodiff {

bool Placement::suits(const ops::Op& op, const TensorSpec& input) {
  if (const auto* const gather = std::get_if<ops::Gather>(&op)) return !gather->distinct;
  if (const auto* const map = std::get_if<ops::Map>(&op))
    return map->fn == ops::Fn::copy && is_half(map->dtype) && input.dtype == DType::f32;
  return std::holds_alternative<ops::Slice>(op);
}

void GradientSum::require_spec(const TensorSpec& spec) {
  if ((total_.defined() || gathered_.defined() || !parts_.empty()) && spec != spec_) {
    fail("backward: a parameter was used both as {} {} and as {} {}", spec_.dtype, spec_.shape, spec.dtype,
         spec.shape);
  }
  spec_ = spec;
}

void GradientSum::add(AnyTensor gradient) {
  require_spec(gradient.spec());
  add_to_total(std::move(gradient));
}

void GradientSum::add(const Placement& placement, AnyTensor gradient) {
  require_spec(*placement.input);
  if (const auto* const slice = std::get_if<ops::Slice>(placement.op)) {
    add_part({*slice, std::move(gradient)});
  } else if (const auto* const gather = std::get_if<ops::Gather>(placement.op)) {
    AnyTensor table = table_for_gathers(gradient.executor());
    gathered_ =
        accumulate({gather->axis, gather->caller}, std::move(table), placement.index, std::move(gradient));
  } else {
    add_to_total(std::move(gradient));
  }
}

void GradientSum::add_to_total(AnyTensor gradient) {
  total_ = total_.defined() ? cast(std::move(total_), dtype()) + cast(std::move(gradient), dtype())
                            : std::move(gradient);
}

// Rows are added one by one, and would be rounded away in a larger total, so they get their own table. A
// total that is still in a half type has lost more than that already, so its widened copy serves instead.
AnyTensor GradientSum::table_for_gathers(Executor& executor) {
  if (gathered_.defined()) return std::exchange(gathered_, {});
  if (total_.defined() && total_.dtype() != dtype()) return cast(std::exchange(total_, {}), dtype());
  return full(executor, spec_, 0);
}

void GradientSum::add_part(Part part) {
  if (part.slice.length == 0) {
    if (!total_.defined()) total_ = full(part.gradient.executor(), spec_, 0);
    return;
  }
  if (!has_room_for(part)) join_parts();
  const std::int64_t start = part.slice.start;
  parts_.emplace(start, std::move(part));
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
  Executor& executor = parts_.begin()->second.gradient.executor();
  AnyTensor joined;
  if (std::ranges::all_of(parts_, [](const auto& entry) {
        return entry.second.end() - entry.first == entry.second.slice.length;
      })) {
    std::vector<AnyTensor> gradients;
    std::int64_t covered = 0;
    const auto fill_up_to = [&](std::int64_t end) {
      if (end > covered)
        gradients.push_back(full(executor, {with_size(spec_.shape, axis, end - covered), spec_.dtype}, 0));
    };
    for (auto& [start, part] : parts_) {
      fill_up_to(start);
      covered = part.end();
      gradients.push_back(std::move(part.gradient));
    }
    fill_up_to(spec_.shape[axis]);
    joined = gradients.size() == 1 ? std::move(gradients[0]) : cat(gradients, axis);
  } else {
    joined = full(executor, spec_, 0);
    for (auto& [start, part] : parts_)
      joined = run(ops::SliceScatter{part.slice}, std::move(joined), std::move(part.gradient));
  }
  parts_.clear();
  add_to_total(std::move(joined));
}

AnyTensor GradientSum::take() {
  AnyTensor total = take_unwidened();
  return total.defined() ? cast(std::move(total), dtype()) : AnyTensor();
}

AnyTensor GradientSum::take_unwidened() {
  join_parts();
  if (gathered_.defined()) add_to_total(std::exchange(gathered_, {}));
  return std::move(total_);
}

}  // namespace kiln::detail::autodiff
