#include "nn/provenance.hpp"

#include <mutex>
#include <utility>

#include "nn/tracking.hpp"

namespace kiln::detail {
namespace {

autodiff::Leaf* leaf_of(const AnyTensor& value) {
  return is_tracked(value) ? autodiff::variable_of(value).edge.node->as_leaf() : nullptr;
}

}  // namespace

std::shared_ptr<Provenance> Provenance::of(const AnyCell& cell) {
  return std::static_pointer_cast<Provenance>(LockedCell(cell).listener());
}

Provenance* Provenance::of(autodiff::Node& node) {
  const autodiff::Leaf* const leaf = node.as_leaf();
  return leaf != nullptr ? static_cast<Provenance*>(leaf->owner.get()) : nullptr;
}

void Provenance::on_store(const AnyTensor& value, bool is_update) {
  if (autodiff::Leaf* const leaf = leaf_of(value); leaf != nullptr && !leaf->owner)
    leaf->owner = shared_from_this();
  if (!is_update) return;
  updates_.fetch_add(1, std::memory_order_relaxed);
  forget_original();
}

void Provenance::on_end(const AnyTensor& value) {
  const Ref<autodiff::Node> source = original();
  autodiff::Leaf* const leaf = leaf_of(value);
  if (source && leaf != nullptr && of(*source)->updates_ == updates_of_original_) leaf->forward_to({source});
}

void Provenance::note_copy_of(const AnyCell& original) {
  const LockedCell locked(original);
  autodiff::Leaf* const leaf = leaf_of(locked.value());
  if (leaf == nullptr) return;
  const std::scoped_lock lock(mutex_);
  original_ = autodiff::variable_of(locked.value()).edge.node;
  updates_of_original_ = of(*leaf)->updates_;
  is_copy_ = true;
}

void Provenance::forget_original() {
  if (!is_copy_) return;
  const std::scoped_lock lock(mutex_);
  original_ = {};
  is_copy_ = false;
}

Ref<autodiff::Node> Provenance::original() const {
  if (!is_copy_) return {};
  const std::scoped_lock lock(mutex_);
  return original_;
}

Listing Provenance::listing() const {
  const std::scoped_lock lock(mutex_);
  return listing_;
}

void Provenance::set_listing(Listing listing) {
  const std::scoped_lock lock(mutex_);
  listing_ = std::move(listing);
}

}  // namespace kiln::detail
