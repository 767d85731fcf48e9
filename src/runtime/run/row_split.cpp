#include "runtime/run/row_split.hpp"

#include <algorithm>
#include <map>

#include "codegen/nest_geometry.hpp"
#include "core/arithmetic.hpp"
#include "ir/stages.hpp"

namespace kiln::detail::runtime {
namespace {

using Binding = ir::Stage::Binding;

/// Consecutive parts of equal length along the outermost reduced axis.
struct Run {
  std::int64_t first_part;
  std::int64_t parts;
  std::int64_t start;
  std::int64_t length;
};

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

class Splitter {
 public:
  Splitter(const NestLaunch& whole, std::int64_t length, MemoryPool& pool)
      : whole_(whole),
        cut_(whole.kept_rank),
        length_(length),
        parts_(ceil_div(whole.sizes[cut_], length)),
        pool_(pool) {}

  void run(const ir::Stage& stage, const std::function<void(const NestLaunch&)>& launch) {
    const std::int64_t size = whole_.sizes[cut_];
    if (stage.space != ir::Stage::Space::parts) return launch(bind(stage, {0, 1, 0, size}));
    launch(bind(stage, {0, size / length_, 0, length_}));
    if (size % length_ != 0) launch(bind(stage, {parts_ - 1, 1, size - size % length_, size % length_}));
  }

 private:
  /// A stage's launch has the axes of the unsplit nest, plus a last axis that indexes the parts.
  int part_axis() const { return whole_.rank; }

  NestLaunch bind(const ir::Stage& stage, const Run& run) {
    NestLaunch launch;
    launch.nest = stage.nest.get();
    launch.arguments = whole_.arguments;
    launch.rank = whole_.rank + 1;
    std::copy_n(whole_.sizes.begin(), whole_.rank, launch.sizes.begin());
    launch.sizes[cut_] = run.length;
    launch.sizes[part_axis()] = run.parts;

    AxisSet reduced;
    if (stage.space == ir::Stage::Space::combine) {
      std::fill(&launch.sizes[cut_], &launch.sizes[part_axis()], 1);
      launch.sizes[part_axis()] = parts_;
      reduced.insert(part_axis());
    } else if (stage.space == ir::Stage::Space::parts) {
      for (int axis = cut_; axis < whole_.rank; ++axis) reduced.insert(axis);
    }
    for (const Binding& binding : stage.operands) {
      const bool is_scratch = binding.kind == Binding::Kind::partial || binding.kind == Binding::Kind::total;
      launch.operands.push_back(is_scratch ? scratch(binding, run) : original(binding, run));
    }
    arrange(launch, reduced, memory_order(launch));
    return launch;
  }

  NestLaunch::Operand original(const Binding& binding, const Run& run) const {
    const ir::Nest& nest = *whole_.nest;
    const std::size_t number =
        binding.index + (binding.kind == Binding::Kind::input ? 0 : nest.inputs.size());
    NestLaunch::Operand operand = whole_.operands[number];
    operand.strides[part_axis()] = run.parts > 1 ? operand.strides[cut_] * run.length : 0;
    operand.advance(cut_, run.start, nest.dtype_of(number));
    return operand;
  }

  /// A scratch buffer laid out as [rows], or as [parts, rows] for partial results.
  NestLaunch::Operand scratch(const Binding& binding, const Run& run) {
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

  const NestLaunch& whole_;
  int cut_;
  std::int64_t length_;
  std::int64_t parts_;
  MemoryPool& pool_;
  std::map<int, Ref<Allocation>> partials_;
  std::map<int, Ref<Allocation>> totals_;
};

}  // namespace

bool launch_in_parts(const NestLaunch& whole, std::int64_t parts, MemoryPool& pool,
                     const std::function<void(const NestLaunch&)>& launch) {
  const std::int64_t size = whole.sizes[whole.kept_rank];
  const std::int64_t length = part_length(size, parts, whole.kept_rank == whole.inner_axis());
  if (length >= size || whole.rank == NestLaunch::max_axes) return false;

  Splitter splitter(whole, length, pool);
  for (const ir::Stage& stage : ir::stages_of(*whole.nest)) splitter.run(stage, launch);
  return true;
}

}  // namespace kiln::detail::runtime
