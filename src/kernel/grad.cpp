#include "kiln/kernel/grad.hpp"

#include <algorithm>
#include <functional>
#include <memory>

#include "core/bounded_cache.hpp"
#include "kernel/access.hpp"
#include "kernel/print.hpp"
#include "kernel/refusals.hpp"
#include "kernel/reverse.hpp"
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
  /// It owns the forward program, whose address is in the `Request`.
  CheckedRef gradient;
  /// As `write_reverse_pass` returns them.
  Table consumed;
};

/// All under their own ids. The variables' places stay empty, and leave their names to those of the gradient.
void declare_forward_buffers(const Definition& forward, Writer& writer) {
  for (const Buffer& buffer : forward.buffers) {
    Buffer same{buffer.name, buffer.is_tensor() ? Buffer::Kind::input : buffer.kind, buffer.dtype};
    if (buffer.kind == Buffer::Kind::shared)
      same.size = writer.constant(forward.nodes[buffer.size].value(), DType::i32);
    if (buffer.kind == Buffer::Kind::variable) same.name.clear();
    writer.declare(std::move(same));
  }
}

/// An output's gradient changes as the stores are undone, so a given one is copied.
Table declare_gradients(const Request& request, const Activity& activity, Writer& writer) {
  const Definition& forward = request.forward->definition;
  Table gradients;
  const auto like = [&](Id id, std::string_view prefix, Buffer::Kind kind) {
    const Buffer& buffer = forward.buffers[id];
    Buffer gradient{
        .name = std::string(prefix) + buffer.name, .kind = kind, .dtype = buffer.dtype, .like = id};
    if (!gradient.is_tensor()) gradient.dtype = declared_as(buffer.type());
    return gradient;
  };
  for (const Id input : request.inputs)
    gradients[input] = writer.declare(like(input, "grad_", Buffer::Kind::output));
  for (const Id output : request.outputs) {
    Buffer scratch =
        like(output, request.seed == Seed::ones ? "grad_" : "rest_of_grad_", Buffer::Kind::scratch);
    scratch.start = request.seed == Seed::ones ? Buffer::Start::ones : Buffer::Start::copy;
    if (request.seed == Seed::given)
      scratch.like = writer.declare(like(output, "grad_", Buffer::Kind::input));
    gradients[output] = writer.declare(std::move(scratch));
  }
  for (Id id = 0; id < std::ssize(forward.buffers); ++id) {
    if (!activity.buffers[id] || gradients.contains(id) || forward.is_variable(id)) continue;
    const bool is_shared = forward.buffers[id].kind == Buffer::Kind::shared;
    gradients[id] =
        writer.declare(like(id, "grad_", is_shared ? Buffer::Kind::shared : Buffer::Kind::scratch));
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

  // Pruning keeps barriers, so whether a recording is needed is found out without one.
  if (!records) {
    const Checked trial(writer.definition());
    const auto is_read = [&](const auto& tape) { return trial.uses[tape.second].is_read; };
    if (std::ranges::any_of(replay.tapes(), is_read)) return derive(request, activity, true);
  }
  CheckedRef gradient = check(writer.finish());
  require_repeatable(*gradient, replay.tapes(), replay.recorded_atomics());
  return {std::move(gradient), std::move(consumed)};
}

// Each `backward` through a launch asks again.
std::shared_ptr<const Derived> gradient_of(const Program& program, const std::vector<std::string>& outputs,
                                           const std::vector<std::string>& inputs, Seed seed) {
  constexpr std::size_t most_bytes = std::size_t{16} << 20;
  static Immortal<BoundedCache<Request, const Derived>> gradients(most_bytes);
  const Checked& checked = Access::checked(program);
  const Definition& forward = checked.definition;
  const Request request{&checked, find_real_buffers(forward, outputs, Buffer::Kind::output),
                        find_real_buffers(forward, inputs, Buffer::Kind::input), seed};

  return gradients->find_or_make(request, std::hash<const Checked*>{}(&checked), [&] {
    const Activity activity = find_activity(forward, request.inputs, request.outputs);
    require_reversible(checked, activity, request.inputs, request.outputs);
    const auto derived = std::make_shared<const Derived>(derive(request, activity, false));
    return Weighed<const Derived>{derived, bytes_of(*derived->gradient)};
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
