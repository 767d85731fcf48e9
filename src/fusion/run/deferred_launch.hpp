#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>

#include "fusion/plan.hpp"

namespace kiln::detail::fusion {

/// The last launch of a step that `is_prologue`, which waits for the next step's product. Its results have no
/// values until then. While it lives, it is the work's `deferred`.
class DeferredLaunch {
 public:
  /// Gives each of the group's remaining results its value or its failure, after the launch has failed.
  using Salvage = std::function<void(const std::exception_ptr& cause)>;

  /// A call of one nest, its slots, and the positions in the queue of the views that follow it.
  struct Launch {
    ops::Call call;
    Slots inputs;
    Slots results;
    Slots views;
  };

  DeferredLaunch(Work& work, Executor& below, const Plan::Step& group, const Plan::Step& product,
                 Salvage salvage);
  DeferredLaunch(const DeferredLaunch&) = delete;
  DeferredLaunch& operator=(const DeferredLaunch&) = delete;
  ~DeferredLaunch();

  /// Whether the first two steps are to run as one launch.
  static bool suits(std::span<const Plan::Step> steps, const Work& work);

  /// Takes the launch and moves from its inputs, unless the factor is neither one of its results nor a
  /// reshape of one.
  bool defer(Launch launch, std::span<ops::Handle> inputs);
  bool is_waiting() const { return is_waiting_; }

  /// `run_launch` for the product, whose input for the factor is null. If the two fail together, they run
  /// apart.
  Handles run_with(const ops::Call& product, std::span<ops::Handle> inputs,
                   std::span<const std::size_t> slots);

  /// Runs the launch by itself if it still waits.
  void run_alone();

 private:
  Handles run_joined(const ops::Call& product, std::span<ops::Handle> inputs, std::size_t place,
                     std::span<const std::size_t> slots);
  bool keeps_factor() const;
  void run_view(std::size_t op);
  void store(std::span<ops::Handle> values);
  void give_up(const std::exception_ptr& cause);

  Work& work_;
  Executor& below_;
  const Plan::Step& group_;
  const Plan::Step& product_;
  Salvage salvage_;
  std::size_t factor_slot_;

  std::optional<Launch> launch_;
  SmallVector<ops::Handle, 8> inputs_;
  /// The factor's position among the launch's results.
  std::size_t factor_ = 0;
  bool is_waiting_ = false;
  bool has_dropped_factor_ = false;
};

}  // namespace kiln::detail::fusion
