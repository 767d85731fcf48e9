#include "runtime/launcher.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/hash.hpp"
#include "runtime/row_split.hpp"

namespace kiln::detail::runtime {

void Launcher::launch(const NestLaunch& nest, MemoryPool& scratch) {
  if (nest.nest->reduces) {
    const std::int64_t parts = driver_.row_parts(nest, traits_);
    if (parts > 1 &&
        launch_in_parts(nest, parts, scratch, [&](const NestLaunch& stage) { launch(stage, scratch); }))
      return;
  }
  if (driver_.run_nest(nest)) return count_launch();
  launch_scheduled(nest);
}

void Launcher::launch_scheduled(const NestLaunch& nest) {
  const Schedule schedule = choose_schedule(nest);
  const Kernel& kernel = *nest_kernels_.find_or_make(schedule, schedule.hash(), [&] {
    const char* const reduction = schedule.by_columns ? "reduce_columns" : "reduce_rows";
    ir::ProgramBuilder builder(nest.nest->reduces ? reduction : "elementwise", Schedule::workgroup_size);
    emit_schedule(builder, schedule, traits_.subgroup_size, "", builder.workgroup());
    return driver_.compile(builder.finish());
  });
  KernelParameters parameters;
  append_parameters(nest, schedule, parameters);
  launch_kernel(kernel, count_workgroups(nest, schedule), parameters.buffers, parameters.arguments);
}

void Launcher::launch(const GridLaunch& grid) {
  std::int64_t threads = 1;
  for (const std::int64_t axis : grid.thread_axes)
    threads *= grid.outputs[0]->shape()[static_cast<int>(axis)];
  if (threads == 0) return;

  GridKey key{grid.op, grid.constants, {{}, grid.inputs.size(), grid.thread_axes}};
  std::vector<const Layout*> layouts;
  std::vector<std::byte*> buffers;
  std::int64_t largest = 0;
  std::uint64_t hash = grid.op;
  for (const std::span<const ArrayRef> arrays : {grid.inputs, grid.outputs}) {
    for (const ArrayRef& array : arrays) {
      key.signature.operands.push_back({array->dtype(), array->shape().rank()});
      layouts.push_back(&array->layout());
      buffers.push_back(array->data());
      largest = std::max({largest, array->layout().reach(), array->shape().numel()});
      hash = hash_combine(hash, static_cast<std::uint64_t>(array->dtype()));
    }
  }
  // A window's coordinates are sums of products of two constants, or of a constant and a size.
  std::int64_t largest_constant = 0;
  for (const std::int64_t constant : grid.constants) {
    largest_constant = std::max(largest_constant, constant);
    hash = hash_combine(hash, static_cast<std::uint64_t>(constant));
  }
  if (largest > (1 << 30) || largest_constant > (1 << 9)) key.signature.position_type = DType::i64;

  const Kernel& kernel =
      *grid_kernels_.find_or_make(key, hash, [&] { return driver_.compile(grid.lower(key.signature)); });
  launch_kernel(kernel, ceil_div<std::int64_t>(threads, Grid::workgroup_size), buffers,
                grid_arguments(threads, layouts));
}

void Launcher::launch_kernel(const Kernel& kernel, std::int64_t workgroups,
                             std::span<std::byte* const> buffers, std::span<const ir::Word> arguments) {
  if (workgroups > std::numeric_limits<std::int32_t>::max()) {
    fail("{}: the op needs {} workgroups, and a launch has at most 2^31 - 1", traits_.name, workgroups);
  }
  kernel.launch(workgroups, buffers, arguments);
  count_launch();
}

}  // namespace kiln::detail::runtime
