#include "fusion/dependencies.hpp"

#include <algorithm>

#include "fusion/analysis.hpp"

namespace kiln::detail::fusion {
namespace {

/// Whether the op, which is no view, must find that input in memory.
bool reads_from_memory(const Work::Op& op, std::size_t input) {
  if (input == 0 && has_table(op.call.op)) return true;
  return !fits_in_nest(op.call.op) && !ends_nest(op.call, op.inputs.size());
}

}  // namespace

Dependencies::Dependencies(const Work& queued)
    : work(queued),
      producer(work.slots.size(), none),
      reads(work.slots.size()),
      is_pending(work.ops.size()),
      must_exist(work.ops.size()) {
  std::vector<bool> is_stored(work.slots.size());
  for (std::size_t index = work.ops.size(); index-- > 0;) {
    const Work::Op& op = work.ops[index];
    bool stores = !is_cheap(op.call.op);
    is_pending[index] = checks_indices(op.call.op);
    for (std::size_t slot = op.first_result; slot < op.first_result + op.call.results.size(); ++slot) {
      producer[slot] = index;
      is_pending[index] = is_pending[index] || work.slots[slot].is_held || reads[slot] > 0;
      stores = stores || work.slots[slot].is_held || is_stored[slot];
    }
    if (!is_pending[index]) continue;
    must_exist[index] = stores;
    for (std::size_t i = 0; i < op.inputs.size(); ++i) {
      ++reads[op.inputs[i]];
      if (is_view(op.call.op) ? stores : reads_from_memory(op, i)) is_stored[op.inputs[i]] = true;
    }
  }
}

std::vector<std::size_t> Dependencies::with_ancestors(std::size_t op,
                                                      const std::vector<bool>& is_excluded) const {
  // Taking the newest op first brings the repeats of an op together.
  std::vector<std::size_t> found;
  for (std::vector<std::size_t> heap{op}; !heap.empty();) {
    std::ranges::pop_heap(heap);
    const std::size_t newest = heap.back();
    heap.pop_back();
    if (!found.empty() && found.back() == newest) continue;
    found.push_back(newest);
    for (const std::size_t input : work.ops[newest].inputs) {
      const std::size_t source = pending_producer(input);
      if (source == none || is_excluded[source]) continue;
      heap.push_back(source);
      std::ranges::push_heap(heap);
    }
  }
  std::ranges::reverse(found);
  return found;
}

}  // namespace kiln::detail::fusion
