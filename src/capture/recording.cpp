#include "capture/recording.hpp"

#include <list>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "fusion/stream.hpp"
#include "kiln/autodiff/graph.hpp"
#include "kiln/autodiff/no_grad.hpp"

#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::capture {
namespace {

using autodiff::Node;
using autodiff::Variable;

/// On CUDA each recording keeps the memory of a whole call. The one that has gone unused longest makes room.
constexpr std::size_t most_recordings = 8;

const Node* node_of(const AnyTensor& tensor) {
  const auto* const variable = dynamic_cast<const Variable*>(tensor.stored().get());
  return variable != nullptr ? variable->edge.node.get() : nullptr;
}

class Barrier final : public Node {
 public:
  /// With an edge, so that it is not taken for a leaf.
  Barrier() : Node(Edges(1)) {}

  AnyTensors backward(autodiff::Step& /*step*/) override {
    fail(
        "backward: gradients do not flow through a captured call; call backward inside the function, or "
        "detach its result");
  }
};

}  // namespace

Signature Signature::of(const AnyTensor& tensor) {
  const Node* const node = node_of(tensor);
  return {tensor.spec(), &tensor.executor(), node != nullptr, node != nullptr && node->as_marked() != nullptr,
          tensor.is_quantized() ? tensor.stored() : ops::Handle()};
}

Conditions Conditions::of(std::span<const AnyTensor> arguments) {
  Conditions conditions{{}, kiln::is_grad_enabled(), runtime::Precision::current(), autocast_dtype()};
  for (const AnyTensor& argument : arguments) {
    if (const Node* const node = node_of(argument);
        node != nullptr && !node->inputs().empty() && conditions.is_grad_enabled) {
      fail("capture: argument {} has a history, which gradients cannot reach from inside the call; detach it",
           conditions.arguments.size());
    }
    conditions.arguments.push_back(Signature::of(argument));
  }
  return conditions;
}

AnyTensor as_result(const Signature& signature, runtime::ArrayRef array) {
  AnyTensor result = runtime::wrap_array(*signature.executor, std::move(array));
  if (!signature.is_tracked) return result;
  return autodiff::make_variable(result.executor(), autodiff::variable_of(result).value,
                                 {Ref<Barrier>::make()});
}

struct Recordings::Impl {
  Mutex mutex;
  /// The most recently used first.
  std::list<Recording> recordings;
};

Recordings::Recordings() : impl_(std::make_unique<Impl>()) {}
Recordings::Recordings(Recordings&& other) noexcept = default;
Recordings& Recordings::operator=(Recordings&& other) noexcept = default;
Recordings::~Recordings() = default;

Returned Recordings::call(std::span<AnyTensor> arguments, const Body& body) {
  if (!impl_) fail("capture: the function has been moved from");
  // Inside another capture the ops become part of that one.
  if (runtime::thread_modes.trace != nullptr) return body(arguments);

  const Conditions conditions = Conditions::of(arguments);
  const std::scoped_lock lock(impl_->mutex);
  std::list<Recording>& recordings = impl_->recordings;
  fusion::flush_thread();
  for (auto recording = recordings.begin(); recording != recordings.end(); ++recording) {
    if (recording->conditions != conditions) continue;
    if (std::optional<Returned> returned = replay(*recording, arguments)) {
      recordings.splice(recordings.begin(), recordings, recording);
      return std::move(*returned);
    }
  }

  std::list<Recording> fresh(1);
  fresh.front().conditions = conditions;
  Returned returned = record(fresh.front(), arguments, body);
  if (!fresh.front().trace.is_abandoned()) recordings.splice(recordings.begin(), fresh);
  if (recordings.size() > most_recordings) recordings.pop_back();
  return returned;
}

}  // namespace kiln::detail::capture
