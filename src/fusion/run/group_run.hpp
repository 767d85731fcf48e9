#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <atomic>
#include <optional>
#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

/// One run of a fused step on a queue's tensors. It implements `Context`.
class GroupRun {
 public:
  /// `misfits` is the plan's counter if the plan was made for other sizes, and else null.
  GroupRun(Work& work, const Plan::Step& step, Executor& below, std::atomic<std::size_t>* misfits);

  static GroupRun& of(Context& context) { return context.run_; }

  /// The group with this run's sizes, and with those that it was planned for.
  const Group& group() const { return resized_ ? *resized_ : fused_.match->group; }
  const Group& planned_group() const { return fused_.match->group; }
  bool is_resized() const { return resized_.has_value(); }
  const Structure& structure() const { return fused_.match->structure; }
  const Provider& provider() const { return *fused_.match->provider; }
  Executor& below() const { return below_; }
  const ops::Call& call(std::size_t node) const;

  /// Null if the value has not been computed or has been released.
  ops::Handle& handle(std::size_t value) const;
  /// Like `handle`, but throws instead of returning null.
  const ops::Handle& present(std::size_t value) const;

  /// Whether the value is to become a cell's.
  bool updates_cell(std::size_t value) const { return work_.slots[fused_.slots[value]].update != nullptr; }

  /// Whether the value is a product's that has yet to run; see `Plan::Step::head`.
  bool awaits_head(std::size_t value) const {
    return !step_.head.empty() && value == step_.head_value && !handle(value);
  }
  /// Runs the head's ops by themselves, unless their result is there.
  void run_head();
  /// Drops their results again.
  void forget_head() { forget(step_.head); }

  /// Runs the optimization, and checks that it gave every output a value.
  void run_fused();

  void run_unfused(std::size_t node);

  /// A node, and for each of its inputs whether this is the last use among the remaining nodes.
  struct Remaining {
    std::size_t node;
    std::vector<bool> is_last_use;
  };

  /// The nodes that must still run to produce the outputs, in order.
  std::vector<Remaining> remaining() const;

  /// Runs the remaining nodes unfused. Returns false and runs nothing if a needed input was overwritten.
  bool complete_unfused();

  /// Runs a resized group unfused, since its sizes break an equality that the optimization relies on.
  void run_misfit();

  /// Runs an op on the backend below. An input that the optimization is done with and that nothing needs
  /// after the group is handed over, so that its memory can be reused.
  void run_below(const ops::Call& call, std::span<const std::size_t> inputs,
                 const std::vector<bool>& is_last_use, std::span<const std::size_t> results);

  /// `run_below` for one nest, as the epilogue of the head.
  void run_after_head(ops::Call call, std::span<const std::size_t> inputs,
                      const std::vector<bool>& is_last_use, std::span<const std::size_t> results);

  /// Leaves the group's last launch, and the views that follow it, to the next step's product. Returns false
  /// if they must run now.
  bool defer(const ops::Call& call, std::span<const std::size_t> inputs, const std::vector<bool>& is_last_use,
             std::span<const std::size_t> results, std::span<const std::size_t> views);

 private:
  struct Input {
    std::size_t slot;
    bool is_handed_over = false;
  };

  Input input_of(std::size_t value, bool is_last_use) const;
  SmallVector<ops::Handle, 8> take(std::span<const Input> inputs);
  void put_back(std::span<const Input> inputs, std::span<ops::Handle> handles);
  Slots slots_of(std::span<const std::size_t> values) const;
  void run_on_slots(const ops::Call& call, std::span<const Input> inputs,
                    std::span<const std::size_t> results);
  /// These take ops of the head.
  void run_ops(std::span<const std::size_t> ops);
  void forget(std::span<const std::size_t> ops);

  Work& work_;
  const Plan::Step& step_;
  const FusedGroup& fused_;
  Executor& below_;
  std::atomic<std::size_t>* misfits_;
  std::optional<Group> resized_;
};

}  // namespace kiln::detail::fusion
