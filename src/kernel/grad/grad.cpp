#include "kiln/ir/grad.hpp"

#include <algorithm>
#include <functional>
#include <memory>

#include "core/bounded_cache.hpp"
#include "kernel/access.hpp"
#include "kernel/grad/refusals.hpp"
#include "kernel/grad/reverse.hpp"
#include "kernel/print.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln {
namespace detail::kernel {
namespace {

using kiln::ir::Seed;

struct Request {
  const Checked* forward;
  std::vector<Id> outputs;
  std::vector<Id> inputs;
  Seed seed;

  friend bool operator==(const Request&, const Request&) = default;
};

struct Derived {
  /// Keeps alive the forward program, whose address is in the cache key.
  CheckedRef gradient;
  /// The result of `write_reverse_pass`.
  Table consumed;
};

/// Buffers keep their forward ids. Variables become unnamed placeholders, to free their names.
void declare_forward_buffers(const Definition& forward, Writer& writer) {
  for (const Declaration& buffer : forward.buffers) {
    Declaration same{buffer.name, buffer.is_tensor() ? Declaration::Kind::input : buffer.kind, buffer.dtype};
    if (buffer.kind == Declaration::Kind::shared)
      same.size = writer.constant(forward.nodes[buffer.size].value(), DType::i32);
    if (buffer.kind == Declaration::Kind::variable) same.name.clear();
    writer.declare(std::move(same));
  }
}

/// Undoing stores modifies an output's gradient, so a gradient given by the caller is copied to scratch.
Table declare_gradients(const Request& request, const Activity& activity, Writer& writer) {
  const Definition& forward = request.forward->definition;
  Table gradients;
  const auto like = [&](Id id, std::string_view prefix, Declaration::Kind kind) {
    const Declaration& buffer = forward.buffers[id];
    Declaration gradient{
        .name = std::string(prefix) + buffer.name, .kind = kind, .dtype = buffer.dtype, .like = id};
    if (!gradient.is_tensor()) gradient.dtype = declared_as(buffer.type());
    return gradient;
  };
  for (const Id input : request.inputs)
    gradients[input] = writer.declare(like(input, "grad_", Declaration::Kind::output));
  for (const Id output : request.outputs) {
    Declaration scratch =
        like(output, request.seed == Seed::ones ? "grad_" : "rest_of_grad_", Declaration::Kind::scratch);
    scratch.start = request.seed == Seed::ones ? Declaration::Start::ones : Declaration::Start::copy;
    if (request.seed == Seed::given)
      scratch.like = writer.declare(like(output, "grad_", Declaration::Kind::input));
    gradients[output] = writer.declare(std::move(scratch));
  }
  for (Id id = 0; id < std::ssize(forward.buffers); ++id) {
    if (!activity.buffers[id] || gradients.contains(id) || forward.is_variable(id)) continue;
    const bool is_shared = forward.buffers[id].kind == Declaration::Kind::shared;
    gradients[id] =
        writer.declare(like(id, "grad_", is_shared ? Declaration::Kind::shared : Declaration::Kind::scratch));
  }
  return gradients;
}

Derived derive(const Request& request, const Activity& activity, bool records) {
  const Definition& forward = request.forward->definition;
  Writer writer({.name = "grad_" + forward.name,
                 .workgroup_size = forward.workgroup_size,
                 .forward = request.forward->shared_from_this(),
                 .scalars = forward.scalars});
  declare_forward_buffers(forward, writer);
  const Table gradients = declare_gradients(request, activity, writer);
  Replay replay(forward, writer);
  if (records) replay.record();
  Table consumed = write_reverse_pass(*request.forward, activity, gradients, replay, writer);

  // Pruning cannot remove a recording's barriers, so first try without recording and see if a tape is read.
  if (!records) {
    const Checked trial(writer.definition());
    const auto is_read = [&](const auto& tape) { return trial.uses[tape.second].is_read; };
    if (std::ranges::any_of(replay.tapes(), is_read)) return derive(request, activity, true);
  }
  CheckedRef gradient = check(writer.finish());
  require_repeatable(*gradient, replay.tapes(), replay.recorded_atomics());
  return {std::move(gradient), std::move(consumed)};
}

// The result is cached, because every `backward` through a launch asks for it.
std::shared_ptr<const Derived> gradient_of(const Program& program, const std::vector<std::string>& outputs,
                                           const std::vector<std::string>& inputs, Seed seed) {
  constexpr std::size_t most_bytes = std::size_t{16} << 20;
  static Immortal<BoundedCache<Request, const Derived>> gradients(most_bytes);
  const Checked& checked = Access::checked(program);
  const Definition& forward = checked.definition;
  const Request request{&checked, find_real_buffers(forward, outputs, Declaration::Kind::output),
                        find_real_buffers(forward, inputs, Declaration::Kind::input), seed};

  return gradients->find_or_make(request, std::hash<const Checked*>{}(&checked), [&] {
    const Activity activity = find_activity(forward, request.inputs, request.outputs);
    require_reversible(checked, activity, request.inputs, request.outputs);
    const auto derived = std::make_shared<const Derived>(derive(request, activity, false));
    return CacheEntry<const Derived>{derived, bytes_of(*derived->gradient)};
  });
}

}  // namespace
}  // namespace detail::kernel

namespace ir {

using namespace detail::kernel;

Program grad(const Program& program, const std::vector<std::string>& outputs,
             const std::vector<std::string>& inputs, const GradOptions& options) {
  return Access::program(gradient_of(program, outputs, inputs, options.seed)->gradient);
}

GradWithPullback grad_with_pullback(const Program& program, const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& inputs, const GradOptions& options) {
  const Derived derived = *gradient_of(program, outputs, inputs, options.seed);
  const Definition& forward = Access::checked(program).definition;
  const Listing statements(forward);
  const Listing adjoints(derived.gradient->definition);
  std::vector<Pullback> pullbacks;
  forward.walk(forward.body, [&](Id id, const Node& node) {
    if (!node.writes()) return;
    const auto adjoint = derived.consumed.find(id);
    const bool has_one = adjoint != derived.consumed.end() && derived.gradient->is_live[adjoint->second];
    pullbacks.push_back({static_cast<int>(pullbacks.size()), statements.statement(id),
                         has_one ? adjoints.expression(adjoint->second) : "0"});
  });
  std::ranges::reverse(pullbacks);
  return {Access::program(derived.gradient), std::move(pullbacks)};
}

}  // namespace ir
}  // namespace kiln
