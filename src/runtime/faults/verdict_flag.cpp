#include "runtime/faults/verdict_flag.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/engine.hpp"
#include "runtime/graph/graph_build.hpp"
#include "runtime/modes.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {
namespace {

using ir::Expr;
using ir::Exprs;

/// A single-thread program. Its optional input is the verdict so far. Its outputs are the verdict, the flags
/// of adjacent slots and, in a command graph, the graph's launch counter.
///
/// A failing kernel sets its flag to 1, and only the host clears it. A graph reuses its slots in every
/// launch, so there the 1 is replaced by a number that names this launch, and later launches disregard it.
ir::DeviceProgram lower_verdict(const GridSignature& signature) {
  Grid grid("verdict", signature);
  const bool is_in_graph = signature.operands.size() - signature.input_count == 3;
  const Expr advance = grid.builder().convert(grid.number("advance"), DType::i64);
  return grid.finish([&](const Exprs& /*at*/) {
    ir::ProgramBuilder& builder = grid.builder();
    const Grid::Operand& flags = grid.output(1);
    Expr this_launch;
    if (is_in_graph) {
      this_launch = grid.output(2).load({}) + advance;
      grid.output(2).store({}, this_launch);
    }
    const Expr failures = grid.sum(flags.size(0), DType::i32, [&](const Expr& i) {
      const Expr flag = flags.load({i});
      if (!is_in_graph) return builder.convert(!(flag == 0), DType::i32);
      const Expr has_failed = (flag == 1) | (flag == this_launch + 1);
      builder.branch(has_failed, [&] { flags.store({i}, this_launch + 1); });
      return builder.convert(has_failed, DType::i32);
    });
    const Expr passed = failures == 0;
    grid.output(0).store({}, signature.input_count > 0 ? passed & grid.input(0).load({}) : passed);
  });
}

/// A view of the flags for each run of neighbouring slots.
std::vector<ArrayRef> flags_of(std::span<const FaultLog::Pending> checks) {
  std::vector<std::int64_t> offsets;
  for (const FaultLog::Pending& check : checks) offsets.push_back(check.slot->offset());
  std::ranges::sort(offsets);
  offsets.erase(std::ranges::unique(offsets).begin(), offsets.end());
  std::vector<ArrayRef> runs;
  for (std::size_t first = 0, end = 1; first < offsets.size(); first = end++) {
    while (end < offsets.size() && offsets[end] == offsets[end - 1] + 2) ++end;
    const Layout layout{{static_cast<std::int64_t>(end - first)}, {2}, offsets[first]};
    runs.push_back(ArrayRef::make(checks[0].slot->buffer(), layout, DType::i64));
  }
  return runs;
}

const TensorSpec flag_spec{{}, DType::boolean};

/// Writes to `target` whether all `flags` are clear and `so_far`, if given, is true.
void launch_verdict(Engine& engine, const ArrayRef& so_far, const ArrayRef& flags, const ArrayRef& target) {
  // This index is past the last op's, so the program's cache key cannot collide with an op's.
  constexpr std::size_t key = std::variant_size_v<ops::Op>;
  SmallVector<ArrayRef, 3> outputs{target, flags};
  std::int64_t advance = 0;
  if (GraphBuild* const graph = thread_modes.graph) {
    outputs.push_back(graph->launch_number);
    advance = std::exchange(graph->counts_launches, true) ? 0 : 1;
  }
  engine.launcher().launch({key, {}, lower_verdict, {&so_far, so_far ? 1U : 0U}, outputs, {}, 1, {advance}});
}

}  // namespace

ArrayRef verdict_flag(Engine& engine, CheckRange range, ArrayRef target) {
  const GraphBuild* const graph = thread_modes.graph;
  ArrayRef flag =
      graph != nullptr && range.first == GraphBuild::entry_check ? graph->entry_passed : ArrayRef();
  engine.faults().with_open_checks(range, [&](std::span<const FaultLog::Pending> checks) {
    const bool has_failed = engine.faults().has_failed(range);
    if (has_failed || (checks.empty() && !flag)) {
      flag = run_op(engine, {ops::Full{flag_spec, !has_failed}, {flag_spec}}, {})[0];
      return;
    }
    const std::vector<ArrayRef> runs = flags_of(checks);
    for (const ArrayRef& run : runs) {
      ArrayRef next = target && &run == &runs.back() ? target : engine.allocate(flag_spec, {});
      launch_verdict(engine, flag, run, next);
      flag = std::move(next);
    }
  });
  if (!target || flag == target) return flag;
  engine.copy(*flag, *target);
  return target;
}

}  // namespace kiln::detail::runtime
