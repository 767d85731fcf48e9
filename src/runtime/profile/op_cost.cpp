#include "runtime/profile/profiler.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/fail.hpp"
#include "ops/fused_nests.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/tuning/key.hpp"

namespace kiln::detail::runtime {
namespace {

using Entry = Profile::Kernel;
using Instruction = ir::Nest::Instruction;

double count_of(const Shape& shape) { return static_cast<double>(shape.numel()); }

double bytes_of(const TensorSpec& spec) { return static_cast<double>(spec.bytes()); }

/// An element that a broadcast repeats counts once.
double distinct_bytes(const Array& array) {
  return static_cast<double>(std::min(array.spec().bytes(), array.bytes_reached()));
}

std::string describe(const TensorSpec& spec) { return fmt::format("{}{}", spec.dtype, spec.shape); }

std::string_view name_of(const Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::apply) return ir::info(instruction.fn).name;
  if (instruction.fn == ir::Fn::add) return "sum";
  return instruction.fn == ir::Fn::mul ? "prod" : instruction.fn == ir::Fn::maximum ? "amax" : "amin";
}

/// The returned cost excludes the bytes of the results.
Entry cost_of_nests(const FusedNests& nests, std::span<const ArrayRef> inputs) {
  Entry entry;
  std::vector<std::string_view> words{"fused"};
  // An input that is read through several slices counts each slice, up to its own size.
  std::map<const std::byte*, double> read;
  auto input = inputs.begin();
  for (const FusedNests::Member& member : nests.members) {
    const double points = count_of(member.space);
    for (const FusedNests::Access& access : member.inputs) {
      if (access.index) continue;
      const Array& array = **input++;
      double& bytes = read[array.data()];
      bytes = std::max(bytes, std::min(bytes + points * static_cast<double>(size_of(array.dtype())),
                                       distinct_bytes(array)));
    }
    for (std::size_t i = 0; i < member.nest->body.size(); ++i) {
      const Instruction& instruction = member.nest->body[i];
      const bool reduces = instruction.kind == Instruction::Kind::reduce;
      if (!reduces && instruction.kind != Instruction::Kind::apply) continue;
      if (reduces || !member.nest->per_row[i]) entry.operations += points;
      if (std::ranges::count(words, name_of(instruction)) == 0) words.push_back(name_of(instruction));
    }
  }
  for (const auto& [address, bytes] : read) entry.bytes += bytes;
  entry.name = words.size() > 1 ? fmt::to_string(fmt::join(words, " ")) : "copy";
  entry.problem = nests.members.size() == 1 ? to_string(nests.members[0].space)
                                            : fmt::format("{} tensors", nests.members.size());
  return entry;
}

Entry cost_of_op(const ops::Call& call, std::span<const ArrayRef> inputs) {
  constexpr std::size_t most_shown = 3;
  Entry entry{std::string(ops::name(call.op)), inputs.empty() ? describe(call.results[0]) : ""};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i < most_shown) entry.problem += (i == 0 ? "" : ", ") + describe(inputs[i]->spec());
    entry.bytes += distinct_bytes(*inputs[i]);
  }

  if (is_tuned(call) || std::holds_alternative<ops::Composite>(call.op)) {
    entry.operations = 2 * multiply_adds(call, inputs, call.results[0].shape);
    entry.is_product = entry.operations > 0;
  } else if (std::holds_alternative<ops::Map>(call.op)) {
    entry.operations = count_of(call.results[0].shape);
  } else if (std::holds_alternative<ops::Reduce>(call.op) || std::holds_alternative<ops::Scan>(call.op)) {
    entry.operations = count_of(inputs[0]->shape());
  } else if (std::holds_alternative<ops::Gather>(call.op)) {
    entry.bytes -= std::max(distinct_bytes(*inputs[0]) - bytes_of(call.results[0]), 0.0);
  }
  return entry;
}

/// Whether the op will scatter its last input into its first input in place.
bool updates_in_place(const ops::Call& call, std::span<const ArrayRef> inputs) {
  const bool scatters = std::holds_alternative<ops::SliceScatter>(call.op) ||
                        std::holds_alternative<ops::Scatter>(call.op) ||
                        std::holds_alternative<ops::ScatterAdd>(call.op);
  return scatters && is_exclusive(inputs[0]);
}

}  // namespace

Profile::Kernel cost_of(const ops::Call& call, std::span<const ArrayRef> inputs) {
  const auto* const fused = std::get_if<Fused>(&call.op);
  Entry entry = fused != nullptr ? cost_of_nests(*fused->nests, inputs) : cost_of_op(call, inputs);
  if (updates_in_place(call, inputs)) {
    entry.bytes += bytes_of(inputs.back()->spec()) - distinct_bytes(*inputs[0]);
  } else {
    for (const TensorSpec& result : call.results) entry.bytes += bytes_of(result);
  }
  if (!call.results.empty()) entry.dtype = call.results[0].dtype;
  return entry;
}

}  // namespace kiln::detail::runtime
