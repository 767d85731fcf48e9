#include "fusion/epilogues.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "fusion/analysis.hpp"
#include "fusion/plan_cache.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::fusion {
namespace {

/// A group moves up by at most this many steps, most of which are views. Its results take memory from then
/// on.
constexpr std::size_t farthest_move = 32;

bool intersect(std::span<const std::size_t> a, std::span<const std::size_t> b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// How much a group gains as the epilogue of its input `product`, whose columns are the axis `across`.
enum class Gain : std::uint8_t { none, first_stores, first_sweep };

Gain gain_of(const Group& group, std::size_t product, int across) {
  const Rows rows = *rows_of(group);
  std::vector<bool> follows(group.values.size());
  follows[product] = true;
  bool is_stored_early = false;
  bool sweeps_again = false;
  for (const Group::Node& node : group.nodes) {
    const ops::Op& op = node.call.op;
    if (!fits_in_nest(op) || has_table(op)) return Gain::none;
    const std::size_t result = node.results[0];
    follows[result] = std::ranges::any_of(node.inputs, [&](std::size_t input) { return follows[input]; });
    if (follows[result] && std::holds_alternative<ops::Slice>(op)) return Gain::none;
    sweeps_again = sweeps_again || rows.roles[result] == Rows::Role::point;
    is_stored_early =
        is_stored_early || (follows[result] && !is_view(op) && rows.roles[result] == Rows::Role::before &&
                            group.values[result].is_output());
  }
  // A kernel of its own keeps such rows in registers or in the cache, and so has no pass to save.
  if (sweeps_again && rows.axes.contains(across < 0 ? rows.space.rank() + across : across))
    return is_stored_early ? Gain::first_stores : Gain::none;
  return Gain::first_sweep;
}

class Joiner {
 public:
  Joiner(std::vector<Plan::Step>& steps, const Work& work) : steps_(steps), work_(work) {}

  void join(std::size_t product) {
    std::optional<Move> best;
    const std::size_t end = std::min(steps_.size(), product + 1 + farthest_move);
    std::vector<std::size_t> aliases{op_of(product).first_result};
    for (std::size_t step = product + 1; step < end; ++step) {
      if (reshapes(step, aliases)) {
        aliases.push_back(op_of(step).first_result);
      } else if (std::optional<Move> move = move_of(product, step, aliases);
                 move && (!best || move->gain > best->gain)) {
        best = std::move(move);
      }
    }
    if (best) apply(product, *best);
  }

 private:
  /// A group's way up to a product.
  struct Move {
    std::size_t group;
    /// The group's input that has the product's elements.
    std::size_t value;
    Gain gain;
    /// The steps in between that it needs: reshapes of the product, and others, which go ahead of the
    /// product.
    std::vector<std::size_t> reshapes = {};
    std::vector<std::size_t> ahead = {};
  };

  const Work::Op& op_of(std::size_t step) const { return work_.ops[steps_[step].ops[0]]; }

  bool reshapes(std::size_t step, std::span<const std::size_t> aliases) const {
    return !steps_[step].fused && std::holds_alternative<ops::Reshape>(op_of(step).call.op) &&
           intersect(op_of(step).inputs, aliases);
  }

  std::optional<Move> move_of(std::size_t product, std::size_t step,
                              std::span<const std::size_t> aliases) const {
    const FusedGroup* const fused = steps_[step].fused.get();
    const auto* const provider =
        fused != nullptr ? dynamic_cast<const BuiltinProvider*>(fused->match->provider.get()) : nullptr;
    if (provider == nullptr || !provider->traits.follows_products || !steps_[step].head.empty())
      return std::nullopt;
    const Group& group = fused->match->group;
    std::vector<std::size_t> values;
    for (std::size_t value = 0; value < group.values.size(); ++value) {
      const std::size_t slot = fused->slots[value];
      if (!group.values[value].producer && std::ranges::count(aliases, slot) > 0) values.push_back(value);
      // An optimizer's update could not be in place before the steps that still read the parameter.
      if (work_.slots[slot].update != nullptr &&
          group.values[value].spec.shape == op_of(product).call.results[0].shape)
        return std::nullopt;
    }
    if (values.size() != 1) return std::nullopt;
    const bool is_matmul = std::holds_alternative<ops::Matmul>(op_of(product).call.op);
    Move move{step, values[0], gain_of(group, values[0], is_matmul ? -1 : 1)};
    if (move.gain == Gain::none) return std::nullopt;

    Slots needed = inputs_of(steps_[step], work_);
    while (--step > product) {
      if (!intersect(results_of(steps_[step], work_), needed)) continue;
      const Slots inputs = inputs_of(steps_[step], work_);
      if (intersect(inputs, aliases) && !reshapes(step, aliases)) return std::nullopt;
      std::vector<std::size_t>& list = intersect(inputs, aliases) ? move.reshapes : move.ahead;
      list.insert(list.begin(), step);
      for (const std::size_t input : inputs) needed.push_back(input);
    }
    return move;
  }

  void apply(std::size_t product, const Move& move) {
    Plan::Step& group = steps_[move.group];
    group.head = {steps_[product].ops[0]};
    for (const std::size_t step : move.reshapes) group.head.push_back(steps_[step].ops[0]);
    group.head_value = move.value;

    std::vector<Plan::Step> order;
    const auto take = [&](std::size_t step) { order.push_back(std::exchange(steps_[step], {})); };
    std::ranges::for_each(move.ahead, take);
    take(move.group);
    for (std::size_t step = product + 1; step < move.group; ++step) {
      if (!steps_[step].ops.empty() && std::ranges::count(move.reshapes, step) == 0) take(step);
    }
    const auto first = steps_.begin() + static_cast<std::ptrdiff_t>(product);
    steps_.erase(std::ranges::move(order, first).out,
                 steps_.begin() + static_cast<std::ptrdiff_t>(move.group) + 1);
  }

  std::vector<Plan::Step>& steps_;
  const Work& work_;
};

}  // namespace

bool takes_epilogue(const ops::Call& call) {
  return (std::holds_alternative<ops::Matmul>(call.op) || std::holds_alternative<ops::Conv>(call.op) ||
          std::holds_alternative<ops::ConvDataGrad>(call.op)) &&
         is_half(call.results[0].dtype);
}

bool repays_fusing(const TensorSpec& spec) {
  constexpr std::size_t least_bytes = std::size_t{32} << 20;
  return spec.bytes() >= least_bytes || !runtime::Precision::current().forced(TunedOp::epilogue).empty();
}

void join_epilogues(std::vector<Plan::Step>& steps, const Work& work) {
  Joiner joiner(steps, work);
  // Going backwards gives a group that reads two products to the later one, which needs no other step moved.
  for (std::size_t step = steps.size(); step-- > 0;) {
    if (!steps[step].fused && takes_epilogue(work.ops[steps[step].ops[0]].call)) joiner.join(step);
  }
}

}  // namespace kiln::detail::fusion
