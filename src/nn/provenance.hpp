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
  /// The `ModuleTag::id` of the argument of `nn::parameters`, or 0 if the argument was not a module.
  std::uint64_t module = 0;
  /// The argument's address and size at the time of the call.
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
  /// If the cell is an unchanged copy, forwards its gradient to the original.
  void on_end(const AnyTensor& value) override;

  void note_copy_of(const AnyCell& original);
  /// Makes a copy an independent parameter, whose gradient is no longer forwarded.
  void forget_original();
  /// The leaf of the parameter that this is an unchanged copy of, or null.
  Ref<autodiff::Node> original() const;

  Listing listing() const;
  void set_listing(Listing listing);

  /// A reading of `autodiff::graph_clock`.
  const std::uint64_t creation_time = autodiff::graph_clock.fetch_add(1, std::memory_order_relaxed);
  /// How many module fields and how many optimizers hold the cell.
  std::atomic<int> fields{0};
  std::atomic<int> optimizers{0};
  /// Whether `nn::quantize` froze the parameter, as opposed to a load that brought in int8 weights unnoticed.
  std::atomic<bool> was_quantized{false};
  /// Whether the parameter is a matrix [in, out], as in ONNX's `MatMul`, and not [out, in].
  std::atomic<bool> has_outputs_last{false};
  /// Whether `distributed::keep_local` has allowed the value to differ between ranks.
  std::atomic<bool> is_rank_local{false};
  /// Whether a temporary copy of the module forwarded a gradient here, but lost a buffer update when it died.
  std::atomic<bool> has_lost_buffers{false};

 private:
  struct Siblings;

  void skip_ended_originals();

  std::atomic<std::uint64_t> updates_{0};
  std::atomic<bool> is_copy_{false};

  mutable Mutex mutex_;
  Ref<autodiff::Node> original_;
  std::uint64_t updates_of_original_ = 0;
  /// Non-null only for a copy. It is set before another thread can see the cell.
  std::shared_ptr<Siblings> siblings_;
  Listing listing_;
};

}  // namespace kiln::detail
