#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "autodiff/op_node.hpp"
#include "core/fork.hpp"

namespace kiln::detail::autodiff {

/// The ops of a checkpointed function. Its nodes are recorded as usual, but give up their saved tensors, and
/// get them back from a rerun of these ops. Values are numbered by slots.
class Tape final : public Recomputer {
 public:
  /// Appends an op, whose inputs are `Variable`s. The op's node may be null.
  void add_op(Executor& below, const ops::Call& call, std::span<const ops::Handle> inputs, Ref<OpNode> node);
  /// Gives the `Variable`s that the last op returned their slots.
  void stamp(const Handles& results) const;

  /// Frees the nodes' saved tensors, and drops the ops and constants that are not needed to recompute them.
  static void finish(const Ref<Tape>& tape);

  /// Moves the tensors out, rerunning if needed, so that a retained graph holds no more than before backward.
  SavedTensors recompute(std::size_t position) override;

 private:
  struct Op {
    Executor* below;
    ops::Call call;
    SmallVector<std::size_t, 3> inputs;
    std::size_t first_result = 0;
    /// Null once the tape is finished.
    Ref<OpNode> node;
    /// The slots that no later op reads and no node saved.
    std::vector<std::size_t> dead_after = {};
  };

  /// The slots of what one node saved, at their positions in `SavedTensors`.
  struct Request {
    std::vector<std::optional<std::size_t>> inputs;
    std::vector<std::optional<std::size_t>> results;
  };

  std::size_t slot_of(const Variable& input);
  void prune();
  void run();

  const std::uint64_t id_ = graph_clock.fetch_add(1, std::memory_order_relaxed) + 1;
  /// By slot: the tensors from outside the function, and undefined ones for the ops' results.
  std::vector<AnyTensor> constants_;
  std::vector<Op> ops_;
  std::vector<Request> requests_;
  Mutex mutex_;
  std::vector<SavedTensors> answers_;
};

/// The tape of the checkpointed function that this thread is running.
inline constinit thread_local Tape* open_tape = nullptr;

}  // namespace kiln::detail::autodiff
