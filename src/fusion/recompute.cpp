#include "fusion/recompute.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "fusion/analysis.hpp"

namespace kiln::detail::fusion {
namespace {

constexpr std::size_t none = Dependencies::none;
/// A GPU does about this much arithmetic in the time that it moves an element.
constexpr std::size_t most_ops = 48;
/// Each source costs a load for every element, even one that a broadcast finds in the cache.
constexpr std::size_t most_sources = 12;
/// Below this size a launch costs more than the traffic.
constexpr std::size_t least_bytes = std::size_t{64} << 10;

/// The slot whose memory `slot` is a view of, or `slot` itself.
std::size_t base_of(const Dependencies& dependencies, std::size_t slot) {
  const std::size_t op = dependencies.producer[slot];
  if (op == none || !is_view(dependencies.work.ops[op].call.op)) return slot;
  return base_of(dependencies, dependencies.work.ops[op].inputs[0]);
}

std::size_t bytes_of(const Work& work, std::size_t slot) { return work.slots[slot].tensor->spec().bytes(); }

/// The ops that compute a value, and the slots in memory that they read.
struct Formula {
  std::set<std::size_t> ops;
  std::set<std::size_t> sources;
};

/// The formula of a pending op's result, if running it again costs less than storing the result.
std::optional<Formula> formula_of(const Dependencies& dependencies, std::size_t op,
                                  const std::function<bool(std::size_t)>& is_source) {
  const Work& work = dependencies.work;
  const std::size_t base = base_of(dependencies, work.ops[op].first_result);
  const auto is_at_hand = [&](std::size_t slot) {
    const std::size_t source = dependencies.pending_producer(slot);
    return source == none || dependencies.must_exist[source] || is_source(slot);
  };
  const std::size_t bytes = bytes_of(work, base);
  if (dependencies.must_exist[op] || bytes < least_bytes ||
      (base != work.ops[op].first_result && is_at_hand(base)))
    return std::nullopt;

  Formula formula;
  for (std::vector<std::size_t> open{op}; !open.empty();) {
    const std::size_t next = open.back();
    open.pop_back();
    if (!formula.ops.insert(next).second) continue;
    if (formula.ops.size() > most_ops || std::holds_alternative<ops::Random>(work.ops[next].call.op))
      return std::nullopt;
    for (const std::size_t input : work.ops[next].inputs) {
      if (is_at_hand(input)) {
        formula.sources.insert(input);
      } else {
        open.push_back(dependencies.producer[input]);
      }
    }
  }
  if (formula.sources.size() > most_sources) return std::nullopt;
  // A source stays in memory whole, however little of it is read.
  std::set<std::size_t> bases;
  std::size_t source_bytes = 0;
  for (const std::size_t source : formula.sources) {
    if (const std::size_t whole = base_of(dependencies, source); bases.insert(whole).second)
      source_bytes += bytes_of(work, whole);
  }
  return 2 * source_bytes < 3 * bytes ? std::optional(std::move(formula)) : std::nullopt;
}

}  // namespace

bool is_better_recomputed(const Dependencies& dependencies, std::size_t op) {
  return formula_of(dependencies, op, [](std::size_t /*slot*/) { return false; }).has_value();
}

Recomputation choose_recomputed(const Dependencies& dependencies, std::span<const std::size_t> members,
                                std::size_t due) {
  const Work& work = dependencies.work;
  std::map<std::size_t, int> inner_reads;
  for (const std::size_t op : members) {
    for (const std::size_t input : work.ops[op].inputs) ++inner_reads[input];
  }

  std::set<std::size_t> stored;
  std::set<std::size_t> pending;
  for (const std::size_t op : members) {
    const std::size_t slot = work.ops[op].first_result;
    const int reads = dependencies.reads[slot];
    if (op != due && !dependencies.must_exist[op] && reads > 0 && reads == inner_reads[slot]) continue;
    // A small value, such as a norm's scale, is stored so that each element need not compute it.
    const auto is_source = [&](std::size_t source) {
      const Work::Op& maker = work.ops[dependencies.producer[source]];
      const bool is_small = std::holds_alternative<ops::Map>(maker.call.op) &&
                            bytes_of(work, source) <= bytes_of(work, slot) / 64;
      return stored.contains(source) || (is_small && maker.call.results[0].shape.numel() > 1);
    };
    const std::optional<Formula> formula =
        op != due && reads > 0 ? formula_of(dependencies, op, is_source) : std::nullopt;
    if (formula) {
      pending.insert(formula->ops.begin(), formula->ops.end());
      stored.insert(formula->sources.begin(), formula->sources.end());
    } else {
      stored.insert({slot, base_of(dependencies, slot)});
    }
  }

  // A value that one formula passes through may have been stored for another.
  Recomputation choice;
  std::set<std::size_t> needed = stored;
  std::set<std::size_t> read_later;
  for (const std::size_t op : std::views::reverse(members)) {
    const Work::Op& member = work.ops[op];
    const std::size_t slot = member.first_result;
    const bool has_later_reader = dependencies.reads[slot] > inner_reads[slot] || read_later.contains(slot);
    if (pending.contains(op) && !stored.contains(slot) && has_later_reader) {
      choice.pending.push_back(op);
      read_later.insert(member.inputs.begin(), member.inputs.end());
    }
    if (!needed.contains(slot)) continue;
    choice.run.push_back(op);
    needed.insert(member.inputs.begin(), member.inputs.end());
  }
  std::ranges::reverse(choice.run);
  std::ranges::sort(choice.pending);
  return choice;
}

}  // namespace kiln::detail::fusion
