#include "codegen/batch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace kiln::detail {
namespace {

/// Stays within the 4 KiB of kernel parameters that CUDA allows on every GPU.
constexpr std::size_t most_parameters = 400;
/// A kernel has the code of each nest, so a longer list takes longer to compile.
constexpr std::size_t most_nests = 24;

bool has_room(const Batch& batch, const NestLaunch& nest) {
  const std::size_t for_each_operand = nest.rank + (nest.nest->has_tables ? 4 : 1);
  const std::size_t most_needed = nest.arguments.size() + (nest.operands.size() + 1) * for_each_operand;
  const std::size_t used = batch.parameters.buffers.size() + batch.parameters.arguments.size();
  return batch.schedules.size() < most_nests && used + most_needed <= most_parameters;
}

void add(Batch& batch, const NestLaunch& nest, const Schedule& schedule, std::int64_t workgroups) {
  batch.schedules.push_back(schedule);
  batch.workgroups += workgroups;
  batch.parameters.arguments.push_back(static_cast<ir::Word>(batch.workgroups));
  append_parameters(nest, schedule, batch.parameters);
}

/// Nests with the same schedule.
struct Kind {
  Schedule schedule;
  std::vector<const NestLaunch*> nests;
};

std::vector<Kind> kinds_of(std::span<const NestLaunch> nests) {
  std::vector<Kind> kinds;
  for (const NestLaunch& nest : nests) {
    Schedule schedule = choose_schedule(nest);
    auto kind = std::ranges::find(kinds, schedule, &Kind::schedule);
    if (kind == kinds.end()) kind = kinds.insert(kind, {std::move(schedule), {}});
    kind->nests.push_back(&nest);
  }
  return kinds;
}

void append_to_batches(const Kind& kind, std::vector<Batch>& batches) {
  for (const NestLaunch* const nest : kind.nests) {
    if (!batches.back().schedules.empty() && !has_room(batches.back(), *nest)) batches.emplace_back();
    add(batches.back(), *nest, kind.schedule, count_workgroups(*nest, kind.schedule));
  }
}

}  // namespace

ir::DeviceProgram Batch::program() const {
  ir::ProgramBuilder builder("batch", Schedule::usual_workgroup_size);
  const ir::Expr workgroup = builder.workgroup();
  ir::Expr start = 0;
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const std::string prefix = fmt::format("nest{}_", i);
    const ir::Expr end = builder.argument(prefix + "end", DType::i32);
    builder.branch((workgroup >= start) & (workgroup < end),
                   [&] { emit_schedule(builder, schedules[i], 1, prefix, workgroup - start); });
    start = end;
  }
  return builder.finish();
}

std::vector<Batch> form_batches(std::span<const NestLaunch> nests) {
  const std::vector<Kind> kinds = kinds_of(nests);
  std::vector<Batch> batches(1);
  for (auto kind = kinds.begin(); kind != kinds.end() && batches.size() == 1; ++kind)
    append_to_batches(*kind, batches);
  if (batches.size() == 1) return batches;

  batches.clear();
  for (const Kind& kind : kinds) {
    batches.emplace_back();
    append_to_batches(kind, batches);
    // Pad the batch to its full length with copies of a nest that get no workgroups.
    const NestLaunch& filler = *kind.nests.back();
    while (kind.nests.size() > 1 && has_room(batches.back(), filler))
      add(batches.back(), filler, kind.schedule, 0);
  }
  return batches;
}

}  // namespace kiln::detail
