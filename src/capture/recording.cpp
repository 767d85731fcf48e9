#include "capture/recording.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "fusion/queue.hpp"
#include "kiln/autodiff/graph.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "ops/complex.hpp"
#include "ops/scopes.hpp"
#include "runtime/log.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::capture {
namespace {

using autodiff::Node;
using autodiff::Variable;

/// On CUDA each recording keeps the memory of a whole call, so the least recently used is evicted.
constexpr std::size_t most_recordings = 8;

const Node* node_of(const AnyTensor& tensor) {
  const auto* const variable = dynamic_cast<const Variable*>(tensor.stored().get());
  return variable != nullptr ? variable->edge.node.get() : nullptr;
}

class Barrier final : public Node {
 public:
  /// One empty edge keeps the barrier from being taken for a leaf.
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
          tensor.is_encoded() ? TensorWatch(tensor.stored()) : TensorWatch()};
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

bool Recording::is_outdated() {
  const std::uint64_t rebindings = all_rebindings;
  const bool is_any_rebound = std::exchange(checked_rebindings, rebindings) != rebindings;
  const auto is_rebound = [&](const CellUse& use) {
    return use.cell.is_last_reference() ||
           (is_any_rebound && LockedCell(use.cell).rebindings() != use.rebindings);
  };
  const auto is_retired = [](const auto& entry) { return entry.first->load() == Setting::retired; };
  return module_parts != living_module_parts || std::ranges::any_of(watches, &TensorWatch::has_changed) ||
         std::ranges::any_of(cells, is_rebound) || std::ranges::any_of(constants, is_rebound) ||
         std::ranges::any_of(settings, is_retired);
}

bool Recording::fits_state() const {
  const auto stands = [](const auto& entry) {
    const std::int64_t value = entry.first->load();
    return value == entry.second.before.value_or(value) && value <= entry.second.most;
  };
  const auto fits = [](const CellUse& use) {
    return use.signature.executor == nullptr || LockedCell::version_of(use.cell) == use.checked_version ||
           use.fits(LockedCell(use.cell));
  };
  return std::ranges::all_of(settings, stands) && std::ranges::all_of(constants, fits) &&
         (is_verified || std::ranges::all_of(cells, fits));
}

bool Recording::repeats(const Recording& other) const {
  const auto is_same_use = [](const CellUse& a, const CellUse& b) {
    return a.cell.identity() == b.cell.identity() && a.signature == b.signature && a.state == b.state &&
           a.result == b.result && a.result_executor == b.result_executor;
  };
  return settings == other.settings && ports == other.ports && returned == other.returned &&
         std::ranges::equal(cells, other.cells, is_same_use) && trace.repeats(other.trace);
}

struct Recordings::Impl {
  Returned call(const Conditions& conditions, std::span<AnyTensor> arguments, const Body& body,
                const PointerWatch::Roots& roots) {
    const std::scoped_lock lock(mutex);
    if (!is_repeatable) return body(arguments);
    fusion::flush_thread();
    for (auto next = recordings.begin(); next != recordings.end();) {
      const auto recording = next++;
      if (recording->conditions != conditions) continue;
      if (recording->is_outdated()) {
        recordings.erase(recording);
      } else if (recording->fits_state()) {
        if (!recording->is_verified || recording->pointers.has_changed())
          return record_call(conditions, arguments, body, roots, recording);
        if (std::optional<Returned> returned = replay(*recording, arguments)) {
          recordings.splice(recordings.begin(), recordings, recording);
          return std::move(*returned);
        }
      }
    }
    return record_call(conditions, arguments, body, roots, recordings.end());
  }

  /// Runs the function and keeps its recording, which replaces the `earlier` one if there is one.
  Returned record_call(const Conditions& conditions, std::span<AnyTensor> arguments, const Body& body,
                       const PointerWatch::Roots& roots, std::list<Recording>::iterator earlier) {
    std::list<Recording> fresh(1);
    Recording& recording = fresh.front();
    recording.conditions = conditions;
    Returned returned = record(recording, arguments, body);
    if (recording.trace.is_abandoned()) return returned;
    if (earlier != recordings.end()) {
      earlier->is_verified ? judge_after_change(*earlier, recording, roots)
                           : judge(*earlier, recording, roots);
      recordings.erase(earlier);
    }
    recording.holders.clear();
    recordings.splice(recordings.begin(), fresh);
    if (recordings.size() > most_recordings) recordings.pop_back();
    if (!is_repeatable) recordings.clear();
    return returned;
  }

  /// A function that has once differed for no observable reason may do so again, so it is never replayed.
  void judge(const Recording& earlier, Recording& later, const PointerWatch::Roots& roots) {
    if (later.has_leaked) {
      if (earlier.has_leaked) give_up("it stores a tensor outside; return that, or keep it in a Cell");
    } else if (!earlier.has_leaked) {
      later.is_verified = later.repeats(earlier);
      if (later.is_verified) later.pointers.search(roots, later.holders);
      const bool has_only_set_up = earlier.has_made_cell && !later.has_made_cell;
      if (!later.is_verified && !has_only_set_up)
        give_up("two calls differed; pass the numbers that change as tensors");
    }
  }

  /// A watched pointer has changed since `earlier`. If the function did the same, that pointer does not
  /// matter.
  static void judge_after_change(Recording& earlier, Recording& later, const PointerWatch::Roots& roots) {
    later.is_verified = !later.has_leaked && later.repeats(earlier);
    if (!later.is_verified) return;
    later.pointers = std::move(earlier.pointers);
    later.pointers.excuse_changes(roots, later.holders);
  }

  void give_up(std::string_view reason) {
    is_repeatable = false;
    runtime::write_log(fmt::format("capture: a function is not replayed, since {}\n", reason));
  }

  Mutex mutex;
  /// The most recently used first.
  std::list<Recording> recordings;
  bool is_repeatable = true;
};

Recordings::Recordings() : impl_(std::make_unique<Impl>()) {}
Recordings::Recordings(Recordings&& other) noexcept = default;
Recordings& Recordings::operator=(Recordings&& other) noexcept = default;
Recordings::~Recordings() = default;

Returned Recordings::call(std::span<AnyTensor> arguments, const Body& body,
                          std::span<const std::byte> function) {
  if (!impl_) fail("capture: the function has been moved from");
  // A nested capture's ops become part of the outer one. A replay would miss what a transform or
  // `functional_call` adds.
  if (cell_observer != nullptr || transform_depth > 0) return body(arguments);

  struct Shell {
    std::shared_ptr<const void> inner;
    std::vector<bool> was_complex;
  };
  RealParts given(arguments);
  std::ranges::fill(arguments, AnyTensor());
  Conditions conditions = Conditions::of(given.tensors);
  conditions.was_complex = given.was_complex;
  const auto on_parts = [&](std::span<AnyTensor> parts) {
    AnyTensors whole = RealParts::join(given.was_complex, parts);
    std::ranges::fill(parts, AnyTensor());
    const Returned inner = body(whole);
    const RealParts results(inner.tensors);
    return Returned{{results.tensors.begin(), results.tensors.end()},
                    std::make_shared<Shell>(Shell{inner.shell, results.was_complex})};
  };
  const Returned returned =
      impl_->call(conditions, given.tensors, on_parts, {function, __builtin_frame_address(0)});
  const auto& shell = *static_cast<const Shell*>(returned.shell.get());
  const AnyTensors results = RealParts::join(shell.was_complex, returned.tensors);
  return {{results.begin(), results.end()}, shell.inner};
}

}  // namespace kiln::detail::capture
