#include "runtime/run/row_split.hpp"

#include <algorithm>

#include "codegen/nest_geometry.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail::runtime {
namespace {

using Binding = ir::Stage::Binding;

/// The length of a part. One that divides the axis saves the launch for a shorter last part.
std::int64_t part_length(std::int64_t size, std::int64_t parts, bool is_inner_axis) {
  // Parts of the inner axis must start on whole vectors.
  const std::int64_t step = is_inner_axis ? 32 : 1;
  const std::int64_t shortest = round_up(ceil_div(size, parts), step);
  for (std::int64_t count = size / shortest; count > 1 && size <= 2 * shortest * count; --count) {
    if (size % (count * step) == 0) return size / count;
  }
  return shortest;
}

}  // namespace

NestLaunch RowSplit::bind(const ir::Stage& stage, const Run& run) {
  NestLaunch launch;
  launch.nest = stage.nest.get();
  launch.arguments = whole_.arguments;
  launch.rank = whole_.rank + 1;
  std::copy_n(whole_.sizes.begin(), whole_.rank, launch.sizes.begin());
  launch.sizes[cut_] = run.length;
  launch.sizes[part_axis()] = run.parts;

  if (stage.space == ir::Stage::Space::combine) {
    std::fill(&launch.sizes[cut_], &launch.sizes[part_axis()], 1);
    launch.sizes[part_axis()] = parts_;
  }
  for (const Binding& binding : stage.operands) {
    const bool is_scratch = binding.kind == Binding::Kind::partial || binding.kind == Binding::Kind::total;
    launch.operands.push_back(is_scratch ? scratch(binding, run) : original(binding, run));
  }
  return launch;
}

NestLaunch RowSplit::arranged(const ir::Stage& stage, const Run& run) {
  AxisSet reduced;
  if (stage.space == ir::Stage::Space::combine) {
    reduced.insert(part_axis());
  } else if (stage.space != ir::Stage::Space::points) {
    for (int axis = cut_; axis < whole_.rank; ++axis) reduced.insert(axis);
  }
  NestLaunch launch = bind(stage, run);
  arrange(launch, reduced, memory_order(launch));
  return launch;
}

NestLaunch::Operand RowSplit::original(const Binding& binding, const Run& run) const {
  const ir::Nest& nest = *whole_.nest;
  const std::size_t number = binding.index + (binding.kind == Binding::Kind::input ? 0 : nest.inputs.size());
  NestLaunch::Operand operand = whole_.operands[number];
  operand.strides[part_axis()] = run.parts > 1 ? operand.strides[cut_] * run.length : 0;
  operand.advance(cut_, run.start, nest.dtype_of(number));
  return operand;
}

/// A scratch buffer laid out as [rows], or as [parts, rows] for partial results.
NestLaunch::Operand RowSplit::scratch(const Binding& binding, const Run& run) {
  const bool is_partial = binding.kind == Binding::Kind::partial;
  const auto bytes =
      whole_.rows() * static_cast<std::int64_t>(size_of(whole_.nest->body[binding.index].dtype));
  Ref<Allocation>& buffer = (is_partial ? partials_ : totals_)[binding.index];
  if (!buffer) buffer = pool_.allocate(static_cast<std::size_t>(bytes * (is_partial ? parts_ : 1)));

  NestLaunch::Operand operand(buffer->address() + (is_partial ? run.first_part * bytes : 0));
  operand.strides = {};
  std::int64_t stride = 1;
  for (int axis = whole_.kept_rank - 1; axis >= 0; --axis) {
    operand.strides[axis] = whole_.sizes[axis] > 1 ? stride : 0;
    stride *= whole_.sizes[axis];
  }
  operand.strides[part_axis()] = is_partial ? stride : 0;
  return operand;
}

bool launch_in_parts(const NestLaunch& whole, std::int64_t parts, MemoryPool& pool,
                     const std::function<void(const NestLaunch&)>& launch) {
  const std::int64_t size = whole.sizes[whole.kept_rank];
  const std::int64_t length = part_length(size, parts, whole.kept_rank == whole.inner_axis());
  if (length >= size || whole.rank == NestLaunch::max_axes) return false;

  RowSplit split(whole, ceil_div(size, length), pool);
  for (const ir::Stage& stage : ir::stages_of(*whole.nest)) {
    if (stage.space != ir::Stage::Space::parts) {
      launch(split.arranged(stage, split.everything()));
      continue;
    }
    launch(split.arranged(stage, {0, size / length, 0, length}));
    if (size % length != 0)
      launch(split.arranged(stage, {size / length, 1, size - size % length, size % length}));
  }
  return true;
}

}  // namespace kiln::detail::runtime
