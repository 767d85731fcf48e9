#include "kiln/autodiff/gradients.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "ops/complex.hpp"
#include "ops/operators.hpp"

namespace kiln {

using detail::AnyTensor;
using detail::autodiff::Edge;
using detail::autodiff::variable_of;

namespace {

/// Sorts by the keys' age, not address, so that each iteration queues the same ops and reuses its plan.
auto in_order(auto& entries) {
  std::vector<decltype(&entries.begin()->second)> sorted;
  sorted.reserve(entries.size());
  for (auto& [node, entry] : entries) sorted.push_back(&entry);
  std::ranges::sort(sorted, {},
                    [](auto* entry) { return std::pair(entry->key.node->sequence(), entry->key.result); });
  return sorted;
}

}  // namespace

AnyTensor Gradients::Entry::on(detail::Executor* executor) const {
  AnyTensor value = cast(gradient, dtype);
  return executor != nullptr ? make_variable(*executor, std::move(value), history) : value;
}

void Gradients::Entry::take(AnyTensor value, detail::Executor* executor) {
  history = executor != nullptr ? variable_of(value).edge : Edge();
  dtype = value.dtype();
  top = history.node ? executor : nullptr;
  gradient = executor != nullptr ? AnyTensor(variable_of(value).value) : std::move(value);
}

Gradients::Entry* Gradients::entry_of(const Edge& key) {
  for (auto [next, end] = entries_.equal_range(key.node.get()); next != end; ++next) {
    if (next->second.key.result == key.result) return &next->second;
  }
  return nullptr;
}

const Gradients::Entry* Gradients::entry_of(const AnyTensor& key) const {
  if (!detail::autodiff::Graph::is_tracked(key)) return nullptr;
  if (is_complex(key.dtype())) {
    // The result need not depend on both parts, but one whose gradient was dropped makes the whole unknown.
    const Entry* found = nullptr;
    for (const AnyTensor& part : detail::Encoded::of(key).parts()) {
      const Entry* const entry = entry_of(part);
      const Ref<detail::autodiff::Node>& node = variable_of(part).edge.node;
      if (entry == nullptr && !is_selection_ &&
          !(node && (node->inputs().empty() || node->retains_gradients())))
        return nullptr;
      if (entry != nullptr) found = entry;
    }
    return found;
  }
  return const_cast<Gradients*>(this)->entry_of(variable_of(key).edge);
}

AnyTensor Gradients::find(const AnyTensor& key) const {
  const Entry* const entry = entry_of(key);
  if (entry == nullptr) return {};
  if (!is_complex(key.dtype())) return entry->on(&key.executor());
  return detail::Encoded::of(key).with_each_part([&](const AnyTensor& part) {
    return entry_of(part) != nullptr ? find(part) : full(part.executor(), part.spec(), 0);
  });
}

AnyTensor Gradients::at(const AnyTensor& key) const {
  if (AnyTensor gradient = find(key); gradient.defined()) return gradient;
  const Ref<detail::autodiff::Node>& node =
      variable_of(is_complex(key.dtype()) ? imaginary_part(key) : key).edge.node;
  const char* reason = "the result does not depend on it";
  if (!node) {
    reason = "it is not tracked; see require_grad()";
  } else if (is_selection_) {
    reason = "it is not among backward's inputs, or the result does not depend on it";
  } else if (!node->inputs().empty() && !node->retains_gradients()) {
    reason = "it is not a leaf; see retain_grad()";
  }
  detail::fail("Gradients: there is no gradient for the tensor of shape {}: {}", key.shape(), reason);
}

Gradients::Entry& Gradients::assign(const AnyTensor& key, const AnyTensor& gradient) {
  const Edge& edge = variable_of(key).edge;
  if (!edge.node)
    detail::fail("Gradients: the tensor of shape {} is not tracked; see require_grad()", key.shape());
  if (gradient.spec() != key.spec() || &gradient.executor() != &key.executor()) {
    detail::fail("Gradients: expected a gradient of {} {} on {}, got {} {} on {}", key.dtype(), key.shape(),
                 key.executor().name(), gradient.dtype(), gradient.shape(), gradient.executor().name());
  }
  Entry* entry = entry_of(edge);
  if (entry == nullptr) entry = &entries_.emplace(edge.node.get(), Entry{edge, {}})->second;
  entry->take(gradient, &key.executor());
  return *entry;
}

void Gradients::change_each(const std::function<AnyTensor(AnyTensor)>& change) {
  for (Entry* const entry : in_order(entries_)) entry->take(change(entry->on(entry->top)), entry->top);
}

Gradients& Gradients::operator*=(double factor) {
  change_each([&](AnyTensor gradient) { return std::move(gradient) * factor; });
  return *this;
}

Gradients& Gradients::operator+=(const Gradients& other) {
  using detail::Reduced;
  if (reduced_ != Reduced::none_needed && other.reduced_ != Reduced::none_needed &&
      reduced_ != other.reduced_) {
    detail::fail(
        "Gradients: cannot add those that were reduced over the ranks to those that were not; give every "
        "backward {{.skip_reduction = true}}, and the sum to distributed::reduce_gradients");
  }
  const auto added = in_order(other.entries_);
  for (const Entry* const entry : added) {
    const Entry* const own = entry_of(entry->key);
    if (own == nullptr || (own->dtype == entry->dtype && own->gradient.shape() == entry->gradient.shape()))
      continue;
    detail::fail("Gradients: cannot add a gradient of {} {} to one of {} {}", entry->dtype,
                 entry->gradient.shape(), own->dtype, own->gradient.shape());
  }
  for (const Entry* const entry : added) {
    if (Entry* const own = entry_of(entry->key)) {
      detail::Executor* const top = own->top != nullptr ? own->top : entry->top;
      own->take(own->on(top) + entry->on(top), top);
    } else {
      entries_.emplace(entry->key.node.get(), *entry);
    }
  }
  if (other.is_usable_.defined()) {
    is_usable_ = is_usable_.defined() ? is_usable_ * transfer(other.is_usable_, is_usable_.executor())
                                      : other.is_usable_;
  }
  if (reduced_ == Reduced::none_needed) reduced_ = other.reduced_;
  return *this;
}

namespace detail {

AnyTensor GradientsAccess::find_unwidened(const Gradients& gradients, const AnyTensor& key) {
  const Gradients::Entry* const entry = gradients.entry_of(key);
  if (entry == nullptr) return {};
  // The caller cannot tell a true half gradient from an unwidened f32 one, so the dtype is checked here.
  if (entry->dtype != key.dtype())
    fail("Gradients: the gradient is {}, but its parameter has since become {}", entry->dtype, key.dtype());
  return autodiff::make_variable(key.executor(), entry->gradient);
}

void GradientsAccess::insert(Gradients& gradients, const Edge& key, const AnyTensor& gradient, DType dtype,
                             bool is_recorded) {
  Gradients::Entry& entry = gradients.entries_.emplace(key.node.get(), Gradients::Entry{key, {}})->second;
  entry.take(gradient, is_recorded ? &gradient.executor() : nullptr);
  entry.dtype = dtype;
}

AnyTensor GradientsAccess::of_leaf(Gradients& gradients, const Ref<autodiff::Node>& leaf) {
  const Gradients::Entry* const entry = gradients.entry_of(Edge{leaf});
  if (entry != nullptr && entry->history.node)
    fail("reduce_gradients: the gradients have a history, which it would lose; use all_reduce on them");
  return entry != nullptr ? entry->on(nullptr) : AnyTensor();
}

void GradientsAccess::set_leaf(Gradients& gradients, const Ref<autodiff::Node>& leaf,
                               const AnyTensor& gradient) {
  gradients.entries_.erase(leaf.get());
  insert(gradients, {leaf}, gradient, gradient.dtype(), /*is_recorded=*/false);
}

}  // namespace detail
}  // namespace kiln
