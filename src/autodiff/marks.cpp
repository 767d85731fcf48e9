#include "autodiff/marks.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "core/fail.hpp"

namespace kiln::detail::autodiff {
namespace {

/// Lets a program without distributed leaves skip the walk through its graphs.
std::atomic<bool> has_made_marks{false};

/// A device's name without its number and its variant.
std::string backend_of(const Executor& executor) {
  const std::string name = executor.name();
  return name.substr(0, name.find_first_of(":-"));
}

}  // namespace

Mark::Mark(std::shared_ptr<Reducer> owner, std::string name, bool is_mean)
    : reducer(std::move(owner)), id(std::move(name)), averages(is_mean) {
  has_made_marks.store(true, std::memory_order_relaxed);
}

MarkedLeaf::MarkedLeaf(const Mark& mark, const AnyTensor& tensor)
    : reducer(mark.reducer),
      id(mark.id),
      averages(mark.averages),
      spec(tensor.spec()),
      executor(tensor.executor()) {}

MarkedLeaves MarkedLeaves::behind(const AnyTensor& root, const Selection* selection) {
  if (!has_made_marks.load(std::memory_order_relaxed)) return {};
  struct Use {
    Ref<MarkedLeaf> leaf;
    std::uint64_t last_consumer;
  };
  std::map<std::uint64_t, Use> uses;
  const auto note = [&](const Ref<Node>& node, std::uint64_t consumer) {
    if (node && node->as_marked() != nullptr)
      uses.insert_or_assign(node->sequence(), Use{Ref<MarkedLeaf>::downcast(node), consumer});
  };
  const Ref<Node>& top = variable_of(root).edge.node;
  note(top, std::numeric_limits<std::uint64_t>::max());
  for (const Node* const node : ancestry(*top)) {
    for (const Edge& input : node->inputs()) note(input.node, node->sequence());
  }

  std::vector<Use> wanted;
  const std::string backend = backend_of(root.executor());
  for (const auto& [sequence, use] : uses) {
    if (&use.leaf->executor != &root.executor() && backend_of(use.leaf->executor) != backend) {
      fail("backward: the distributed leaf '{}' is on {}, but the loss on {}; they must be on one backend",
           use.leaf->id, use.leaf->executor.name(), root.executor().name());
    }
    if (selection == nullptr || selection->names(*use.leaf, 0)) wanted.push_back(use);
  }
  std::ranges::sort(wanted, std::greater(),
                    [](const Use& use) { return std::pair(use.last_consumer, use.leaf->sequence()); });

  MarkedLeaves found;
  std::set<std::string_view> ids;
  for (const auto& [leaf, last_consumer] : wanted) {
    std::shared_ptr<Reducer> reducer = leaf->reducer.lock();
    if (!reducer) fail("backward: the world of the distributed leaf '{}' has ended", leaf->id);
    if (found.reducer && found.reducer != reducer)
      fail("backward: the distributed leaves '{}' and '{}' are of two worlds", found.leaves[0]->id, leaf->id);
    if (!ids.insert(leaf->id).second) fail("backward: two distributed leaves have the id '{}'", leaf->id);
    found.reducer = std::move(reducer);
    found.leaves.push_back(leaf);
    found.last_consumers.push_back(last_consumer);
  }
  return found;
}

}  // namespace kiln::detail::autodiff
