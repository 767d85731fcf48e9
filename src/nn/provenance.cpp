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

/// State shared by the field copies that one thread makes in a row, as when it copies a module.
struct Provenance::Siblings {
  std::atomic<bool> takes_more{true};
  Mutex mutex;
  bool has_ended_with_update = false;
  std::weak_ptr<Provenance> original_in_use;
};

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
  if (siblings_) siblings_->takes_more = false;
  forget_original();
}

void Provenance::on_end(const AnyTensor& value) {
  if (!siblings_) return;
  const Ref<autodiff::Node> source = original();
  autodiff::Leaf* const leaf = leaf_of(value);
  const bool forwards = source && leaf != nullptr && of(*source)->updates_ == updates_of_original_;
  if (forwards) leaf->forward_to({source});

  const std::scoped_lock lock(siblings_->mutex);
  siblings_->takes_more = false;
  if (forwards && autodiff::variable_of(value).edge.node.use_count() > 1)
    siblings_->original_in_use = of(*source)->weak_from_this();
  siblings_->has_ended_with_update |= leaf == nullptr && updates_ > 0;
  const std::shared_ptr<Provenance> trained = siblings_->original_in_use.lock();
  if (trained && siblings_->has_ended_with_update) trained->has_lost_buffers = true;
}

void Provenance::note_copy_of(const AnyCell& original) {
  static thread_local std::weak_ptr<Siblings> latest;
  siblings_ = latest.lock();
  if (!siblings_ || !siblings_->takes_more) latest = siblings_ = std::make_shared<Siblings>();

  const LockedCell locked(original);
  autodiff::Leaf* const leaf = leaf_of(locked.value());
  if (leaf == nullptr) return;
  of(*leaf)->skip_ended_originals();
  const std::scoped_lock lock(mutex_);
  original_ = autodiff::variable_of(locked.value()).edge.node;
  updates_of_original_ = of(*leaf)->updates_;
  is_copy_ = true;
}

// Without this, a module that is repeatedly replaced by its own copy would keep all its ancestors alive.
void Provenance::skip_ended_originals() {
  for (Ref<autodiff::Node> source = original(); source; source = original()) {
    const Provenance& ended = *of(*source);
    if (ended.fields > 0 || ended.optimizers > 0) return;
    const std::scoped_lock own(mutex_);
    const std::scoped_lock others(ended.mutex_);
    original_ = ended.original_;
    updates_of_original_ = ended.updates_of_original_;
    is_copy_ = static_cast<bool>(original_);
  }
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
