#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "autodiff/leaf.hpp"
#include "core/fork.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {

/// Where `nn::parameters` found a cell.
struct Listing {
  /// The `ModuleTag::id` of what it was given, or 0 if that was no module.
  std::uint64_t module = 0;
  /// That object at the time.
  const void* address = nullptr;
  std::size_t bytes = 0;
  std::string path;
};

/// What is known of the cell of a module's field: who holds it, who trains it, and what it was copied from.
class Provenance final : public CellListener, public std::enable_shared_from_this<Provenance> {
 public:
  /// Null unless a field holds the cell, or has held it.
  static std::shared_ptr<Provenance> of(const AnyCell& cell);
  static Provenance* of(autodiff::Node& node);

  void on_store(const AnyTensor& value, bool is_update) override;
  /// A copy that nothing has changed was only another name for its original, which now gets its gradient.
  void on_end(const AnyTensor& value) override;

  void note_copy_of(const AnyCell& original);
  /// From now on it counts as a parameter in its own right.
  void forget_original();
  /// The leaf of the parameter that this is an unchanged copy of, or null.
  Ref<autodiff::Node> original() const;

  Listing listing() const;
  void set_listing(Listing listing);

  /// By the `graph_clock`.
  const std::uint64_t creation_time = autodiff::graph_clock.fetch_add(1, std::memory_order_relaxed);
  /// How many of each have the cell.
  std::atomic<int> fields{0};
  std::atomic<int> optimizers{0};
  /// Whether `nn::quantize` made it int8, and so froze it. A load may do so without the application's
  /// knowledge.
  std::atomic<bool> was_quantized{false};
  /// Whether the ranks are meant to differ in it.
  std::atomic<bool> is_rank_local{false};
  /// Whether a copy that passed its gradient on to this took an update of a buffer with it when it ended.
  std::atomic<bool> has_lost_buffers{false};

 private:
  struct Siblings;

  void skip_ended_originals();

  std::atomic<std::uint64_t> updates_{0};
  std::atomic<bool> is_copy_{false};

  mutable Mutex mutex_;
  Ref<autodiff::Node> original_;
  std::uint64_t updates_of_original_ = 0;
  /// Set, before another thread can see the cell, if it is a copy.
  std::shared_ptr<Siblings> siblings_;
  Listing listing_;
};

}  // namespace kiln::detail
