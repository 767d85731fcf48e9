#include "kernel/grad/refusals.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "kernel/print.hpp"
#include "kernel/ranges.hpp"
#include "kiln/ir/grad.hpp"

namespace kiln::detail::kernel {
namespace {

using kiln::ir::AutodiffError;
using Cause = AutodiffError::Kind;

[[noreturn]] void refuse(const Definition& forward, Cause cause, std::string culprit,
                         const std::string& problem) {
  throw AutodiffError(cause, std::move(culprit), fmt::format("grad of kernel {}: {}", forward.name, problem));
}

[[noreturn]] void refuse_node(const Definition& forward, Cause cause, Id id, std::string_view problem) {
  const std::string quoted = quote_statement(forward, id);
  refuse(forward, cause, quoted.substr(1, quoted.size() - 2), fmt::format("{} {}", quoted, problem));
}

/// An input that reaches the outputs only through integers would get a zero gradient, probably by mistake.
void refuse_if_only_integer(const Definition& forward, Id input, std::span<const Id> outputs) {
  const Activity through_integers = find_activity(forward, {&input, 1}, outputs, Paths::numbers);
  forward.walk(forward.body, [&](Id id, const Node& node) {
    if (!through_integers.nodes[id] || is_floating(node.type)) return;
    refuse_node(
        forward, Cause::not_differentiable, id,
        fmt::format(
            "is an integer, and {0} reaches the outputs only through integers; use floor or round if a "
            "gradient of zero is meant, or do not ask for that of {0}",
            forward.buffers[input].name));
  });
}

}  // namespace

std::vector<Id> find_real_buffers(const Definition& forward, const std::vector<std::string>& names,
                                  Declaration::Kind kind) {
  const std::string_view role = kind == Declaration::Kind::input ? "input" : "output";
  const std::vector<Id> candidates = forward.buffers_of(kind);
  std::vector<std::string> known;
  known.reserve(candidates.size());
  for (const Id buffer : candidates) known.push_back(forward.buffers[buffer].name);
  if (names.empty())
    refuse(forward, Cause::buffer_not_found, "", fmt::format("no {} is named; name some of {}", role, known));

  std::vector<Id> found;
  for (const std::string& name : names) {
    const auto match = std::ranges::find(known, name);
    if (match == known.end())
      refuse(forward, Cause::buffer_not_found, name,
             fmt::format("it has no {} \"{}\"; name some of {}", role, name, known));
    if (std::ranges::count(names, name) > 1)
      refuse(forward, Cause::buffer_not_found, name,
             fmt::format("it has only one {} \"{}\"; name it once", role, name));
    const Declaration& buffer = forward.buffers[found.emplace_back(candidates[match - known.begin()])];
    if (is_floating(buffer.type())) continue;
    refuse(forward, Cause::not_differentiable, name,
           fmt::format("the {} {} is {}, and only reals have gradients; leave it out", role, name,
                       *buffer.dtype));
  }
  return found;
}

void require_reversible(const Checked& checked, const Activity& activity, std::span<const Id> inputs,
                        std::span<const Id> outputs) {
  const Definition& forward = checked.definition;
  if (forward.forward != nullptr) {
    refuse(forward, Cause::unsupported_statement, forward.name,
           "it is itself a derived gradient; for a second derivative, write the first as a kernel or in "
           "tensor ops");
  }
  forward.walk(forward.body, [&](Id id, const Node& node) {
    if (node.kind != Node::Kind::atomic || !activity.buffers[node.buffer]) return;
    if (node.fn != Fn::add) {
      refuse_node(forward, Cause::unsupported_statement, id,
                  "has no gradient, since nothing tells whose value stays; use atomic_add or a store, or "
                  "ir::detach what it writes");
    }
    if (activity.nodes[id]) {
      refuse_node(forward, Cause::unsupported_statement, id,
                  "returns a value that depends on the order of the threads; load the element after a "
                  "barrier instead");
    }
  });
  for (const Id input : inputs) {
    if (!activity.buffers[input]) refuse_if_only_integer(forward, input, outputs);
  }
}

void require_repeatable(const Checked& gradient, const Table& tapes, const Table& recorded_atomics) {
  const Checked& checked = *gradient.definition.forward;
  const Definition& forward = checked.definition;
  for (const auto& [original, copy] : recorded_atomics) {
    if (!gradient.is_used[copy] && !(gradient.is_live[copy] && forward.nodes[original].fn == Fn::copy))
      continue;
    refuse_node(forward, Cause::unsupported_statement, original,
                "depends on the order of the threads, which the gradient needs and cannot repeat; run it in "
                "a kernel of its "
                "own, and pass the result as an input");
  }

  // Whether a bound exists hardly depends on the sizes, so 16 stands in. Each launch computes the real bound.
  Ranges ranges(checked, [](const Node& /*argument*/) { return 16; });
  for (const auto& [access, tape] : tapes) {
    if (!gradient.uses[tape].is_read) continue;
    for (const Id loop : forward.loops_around(access)) {
      if (std::isfinite(ranges.max_trip_count(loop))) continue;
      refuse_node(
          forward, Cause::unsupported_statement, loop,
          fmt::format(
              "has a length that depends on data, and the gradient must keep {} from each trip; hold that in "
              "a variable, or loop to `begin + min(count, limit)`",
              quote(forward, access)));
    }
  }
}

}  // namespace kiln::detail::kernel
