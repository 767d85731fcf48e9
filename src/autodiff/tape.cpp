#include "autodiff/tape.hpp"

#include <mutex>
#include <utility>

#include "autodiff/modes.hpp"
#include "core/scoped_value.hpp"
#include "kiln/autodiff/recompute.hpp"

namespace kiln::detail::autodiff {

std::size_t Tape::slot_of(const Variable& input) {
  if (input.taped.tape == id_) return input.taped.slot;
  constants_.push_back(input.value);
  return constants_.size() - 1;
}

void Tape::add_op(Executor& below, const ops::Call& call, std::span<const ops::Handle> inputs,
                  Ref<OpNode> node) {
  Op op{&below, call, {}, 0, std::move(node)};
  for (const ops::Handle& input : inputs) op.inputs.push_back(slot_of(static_cast<const Variable&>(*input)));
  op.first_result = constants_.size();
  constants_.resize(constants_.size() + call.results.size());
  ops_.push_back(std::move(op));
}

void Tape::stamp(const Handles& results) const {
  std::size_t slot = ops_.back().first_result;
  for (const ops::Handle& result : results) static_cast<Variable&>(*result).taped = {id_, slot++};
}

void Tape::finish(const Ref<Tape>& tape) {
  const auto slots_of = [](const SmallVector<Saved, 2>& saved, const auto& slot_at) {
    std::vector<std::optional<std::size_t>> slots(saved.size());
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (saved[i].value.defined() || saved[i].recipe) slots[i] = slot_at(i);
    }
    return slots;
  };
  // Go backwards, so that a node that leads to no result has lost its last consumer when it is visited.
  for (std::size_t index = tape->ops_.size(); index-- > 0;) {
    Op& op = tape->ops_[index];
    const Ref<OpNode> node = std::move(op.node);
    if (!node || node.unique()) continue;
    const SavedTensors saved = node->give_up_saved(tape, tape->requests_.size());
    if (saved.empty()) continue;
    tape->requests_.push_back({slots_of(saved.inputs, [&](std::size_t i) { return op.inputs[i]; }),
                               slots_of(saved.results, [&](std::size_t i) { return op.first_result + i; })});
  }
  tape->answers_.resize(tape->requests_.size());
  tape->prune();
}

void Tape::prune() {
  std::vector<bool> is_needed(constants_.size());
  for (const Request& request : requests_) {
    for (const auto* const slots : {&request.inputs, &request.results}) {
      for (const std::optional<std::size_t>& slot : *slots) {
        if (slot) is_needed[*slot] = true;
      }
    }
  }
  std::vector<Op> kept;
  for (; !ops_.empty(); ops_.pop_back()) {
    Op& op = ops_.back();
    for (std::size_t slot = op.first_result; slot < op.first_result + op.call.results.size(); ++slot) {
      if (!is_needed[slot]) op.dead_after.push_back(slot);
    }
    if (op.dead_after.size() == op.call.results.size()) continue;
    for (const std::size_t slot : op.inputs) {
      if (!is_needed[slot]) op.dead_after.push_back(slot);
      is_needed[slot] = true;
    }
    kept.push_back(std::move(op));
  }
  ops_.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  for (std::size_t slot = 0; slot < constants_.size(); ++slot) {
    if (!is_needed[slot]) constants_[slot] = {};
  }
}

void Tape::run() {
  std::vector<AnyTensor> values = constants_;
  for (const Op& op : ops_) {
    SmallVector<ops::Handle, 8> inputs;
    for (const std::size_t slot : op.inputs) inputs.push_back(values[slot].handle());
    std::size_t slot = op.first_result;
    for (ops::Handle& result : op.below->run(op.call, inputs))
      values[slot++] = {std::move(result), *op.below};
    for (const std::size_t dead : op.dead_after) values[dead] = {};
  }
  const auto saved_at = [&](const std::vector<std::optional<std::size_t>>& slots) {
    SmallVector<Saved, 2> saved;
    for (const std::optional<std::size_t>& slot : slots)
      saved.push_back({slot ? values[*slot] : AnyTensor(), {}});
    return saved;
  };
  for (std::size_t i = 0; i < requests_.size(); ++i)
    answers_[i] = {saved_at(requests_[i].inputs), saved_at(requests_[i].results)};
}

SavedTensors Tape::recompute(std::size_t position) {
  const std::scoped_lock lock(mutex_);
  if (answers_[position].empty()) run();
  return std::move(answers_[position]);
}

void run_checkpointed(const std::function<void()>& function) {
  // A nested checkpoint's ops become part of the outer one.
  if (!grad_enabled || open_tape != nullptr) return function();
  const auto tape = Ref<Tape>::make();
  {
    const ScopedValue<Tape*> taping(open_tape, tape.get());
    function();
  }
  Tape::finish(tape);
}

}  // namespace kiln::detail::autodiff
