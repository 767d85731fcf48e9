#include "runtime/op_cost.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "ops/fused_nests.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/attention_call.hpp"
#include "runtime/tuning_key.hpp"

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

/// Without the results' bytes.
Entry cost_of_nests(const FusedNests& nests, std::span<const ArrayRef> inputs) {
  Entry entry;
  std::vector<std::string_view> words{"fused"};
  // An input that is read through several slices counts for all of them, but at most whole.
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

/// Forward has two products. Backward computes the scores again, and has four more.
double attention_multiply_adds(const Attention& op, bool is_backward, std::span<const ArrayRef> inputs) {
  const Shape& query = inputs[0]->shape();
  const Shape& value = inputs[2]->shape();
  double pairs = 0;
  for (std::int64_t row = 0; row < query[2]; ++row) {
    pairs += static_cast<double>(op.diagonal ? std::clamp<std::int64_t>(row + *op.diagonal + 1, 0, value[2])
                                             : value[2]);
  }
  const std::int64_t features = is_backward ? 3 * query[3] + 2 * value[3] : query[3] + value[3];
  return pairs * static_cast<double>(query[0] * query[1] * features);
}

Entry cost_of_op(const ops::Call& call, std::span<const ArrayRef> inputs) {
  constexpr std::size_t most_shown = 3;
  Entry entry{std::string(ops::name(call.op)), inputs.empty() ? describe(call.results[0]) : ""};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i < most_shown) entry.problem += (i == 0 ? "" : ", ") + describe(inputs[i]->spec());
    entry.bytes += distinct_bytes(*inputs[i]);
  }

  const Attention* const attention = attention_in(call.op);
  entry.is_product =
      attention != nullptr || std::holds_alternative<ops::Matmul>(call.op) || conv_of(call) != nullptr;
  if (attention != nullptr) {
    const bool is_backward = std::ssize(inputs) > attention->input_count();
    entry.operations = 2 * attention_multiply_adds(*attention, is_backward, inputs);
  } else if (entry.is_product) {
    entry.operations = 2 * multiply_adds(call, inputs, call.results[0].shape);
  } else if (std::holds_alternative<ops::Map>(call.op)) {
    entry.operations = count_of(call.results[0].shape);
  } else if (std::holds_alternative<ops::Reduce>(call.op) || std::holds_alternative<ops::Scan>(call.op)) {
    entry.operations = count_of(inputs[0]->shape());
  } else if (std::holds_alternative<ops::Gather>(call.op)) {
    entry.bytes -= std::max(distinct_bytes(*inputs[0]) - bytes_of(call.results[0]), 0.0);
  }
  return entry;
}

/// Whether the op will write only its last input into its first, where that is.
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
