#include "runtime/profile/profiler.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "ops/composite/composite.hpp"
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
  const auto note = [&](std::string_view word) {
    if (std::ranges::count(words, word) == 0) words.push_back(word);
  };
  auto input = inputs.begin();
  std::size_t results = 0;
  for (const FusedNests::Member& member : nests.members) {
    const double points = count_of(member.space);
    const double rows = points / static_cast<double>(count_along(member.space, member.reduced));
    for (const ir::Nest::Input& declared : member.nest->inputs) {
      if (declared.is_index) continue;
      const Array& array = **input++;
      double& bytes = read[array.data()];
      bytes = std::max(bytes, std::min(bytes + (declared.per_row ? rows : points) *
                                                   static_cast<double>(size_of(array.dtype())),
                                       distinct_bytes(array)));
    }
    for (std::size_t i = 0; i < member.nest->body.size(); ++i) {
      const Instruction& instruction = member.nest->body[i];
      const bool reduces = instruction.kind == Instruction::Kind::reduce;
      if (instruction.kind == Instruction::Kind::gather) note("gather");
      if (!reduces && instruction.kind != Instruction::Kind::apply) continue;
      if (reduces || !member.nest->per_row[i]) entry.operations += points;
      note(name_of(instruction));
    }
    for (const FusedNests::Store& store : member.outputs) {
      if (store.part) note("cat");
      if (store.lookup) note("scatter_add");
      // The table that a result starts from is an input too.
      if (store.lookup && store.result == results) ++input;
      results = std::max(results, store.result + 1);
    }
  }
  for (const auto& [address, bytes] : read) entry.bytes += bytes;
  entry.name = words.size() > 1 ? fmt::to_string(fmt::join(words, " ")) : "copy";
  entry.problem = nests.members.size() == 1 ? to_string(nests.members[0].space)
                                            : fmt::format("{} tensors", nests.members.size());
  return entry;
}

Entry cost_of_products(const FusedProducts& products, std::span<const ArrayRef> inputs) {
  Entry entry{"few_rows", fmt::format("[{}, {}] by", products.rows, products.depth)};
  for (const ArrayRef& input : inputs) entry.bytes += distinct_bytes(*input);
  std::size_t next = products.prologue->inputs.size();
  for (const auto& [weights, epilogue] : products.segments) {
    const std::int64_t columns = weights * inputs[next]->shape()[products.form.bits == 0 ? 1 : 0];
    entry.problem += fmt::format(" {}", columns);
    entry.operations += 2 * static_cast<double>(products.rows * products.depth * columns);
    next += static_cast<std::size_t>(weights) * (products.form.parts - 1) + epilogue->inputs.size();
  }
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

Entry cost_with_epilogue(const FusedEpilogue& op, std::span<const ArrayRef> inputs) {
  Entry entry = cost_of_op({op.product, {op.product_spec}}, inputs.last(op.operands));
  // A single number stands in for the product, which need not pass through memory.
  const auto nothing =
      ArrayRef::make(Ref<Allocation>::make(nullptr), Layout::dense({}), op.product_spec.dtype);
  std::vector<ArrayRef> seen(inputs.begin(), inputs.end() - static_cast<std::ptrdiff_t>(op.operands));
  for (const std::size_t place : op.places)
    seen.insert(seen.begin() + static_cast<std::ptrdiff_t>(place), nothing);
  const Entry nest = cost_of_nests(*op.nest, seen);
  entry.name += ", " + nest.name;
  entry.bytes += nest.bytes;
  return entry;
}

Entry cost_with_prologue(const ops::Call& call, std::span<const ArrayRef> inputs) {
  const FusedPrologue& op = *prologue_in(call.op);
  const ops::Call product = product_of(call);
  // A repeated number stands in for the factor, which need not pass through memory.
  const auto factor = ArrayRef::make(Ref<Allocation>::make(nullptr),
                                     Layout::dense({}).expanded(op.factor_shape), product.results[0].dtype);
  std::vector<ArrayRef> seen(inputs.begin(), inputs.end() - static_cast<std::ptrdiff_t>(op.nest_inputs));
  seen.insert(seen.begin() + static_cast<std::ptrdiff_t>(op.place), factor);
  const FusedEpilogue* const epilogue = epilogue_in(op.product);
  Entry entry = epilogue != nullptr ? cost_with_epilogue(*epilogue, seen) : cost_of_op(product, seen);
  const Entry nest = cost_of_nests(*op.nest, inputs.last(op.nest_inputs));
  entry.name = nest.name + ", " + entry.name;
  entry.bytes += nest.bytes;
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
  Entry entry = fused == nullptr         ? cost_of_op(call, inputs)
                : fused->nests->epilogue ? cost_with_epilogue(*fused->nests->epilogue, inputs)
                : fused->nests->prologue ? cost_with_prologue(call, inputs)
                : fused->nests->products ? cost_of_products(*fused->nests->products, inputs)
                                         : cost_of_nests(*fused->nests, inputs);
  const auto* const composite = std::get_if<ops::Composite>(&call.op);
  if (composite != nullptr && appends_to_cache(*composite)) {
    // Only the device knows how much of the cache is read, so all of it counts, once.
    entry.bytes += bytes_of(call.results[0]);
  } else if (updates_in_place(call, inputs)) {
    entry.bytes += bytes_of(inputs.back()->spec()) - distinct_bytes(*inputs[0]);
  } else {
    for (const TensorSpec& result : call.results) entry.bytes += bytes_of(result);
  }
  if (!call.results.empty()) entry.dtype = call.results[0].dtype;
  if (fused != nullptr && (fused->nests->epilogue || fused->nests->prologue))
    entry.dtype = product_of(call).results[0].dtype;
  return entry;
}

}  // namespace kiln::detail::runtime
