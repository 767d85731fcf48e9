#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "kiln/core/fwd.hpp"

namespace kiln {
namespace checkpointing {

/// A strategy of `Autodiff` that trades time for memory. It keeps the results of products, convolutions,
/// reductions and transfers, and computes element-wise results, views and norms again during backward.
struct Balanced {};

template <class S>
concept Strategy = std::same_as<S, KeepAll> || std::same_as<S, Balanced>;

}  // namespace checkpointing

namespace detail::autodiff {

enum class Strategy : std::uint8_t { keep_all, balanced };

template <class S>
inline constexpr Strategy strategy_of =
    std::same_as<S, checkpointing::Balanced> ? Strategy::balanced : Strategy::keep_all;

}  // namespace detail::autodiff

/// While this guard lives, this thread's ops are recorded with the given strategy, overriding the one in
/// their backend's type: `CheckpointingGuard guard(checkpointing::Balanced{});`.
class CheckpointingGuard {
 public:
  template <checkpointing::Strategy S>
  [[nodiscard]] explicit CheckpointingGuard(S /*strategy*/)
      : CheckpointingGuard(detail::autodiff::strategy_of<S>) {}
  CheckpointingGuard(const CheckpointingGuard&) = delete;
  CheckpointingGuard& operator=(const CheckpointingGuard&) = delete;
  ~CheckpointingGuard();

 private:
  explicit CheckpointingGuard(detail::autodiff::Strategy strategy);

  std::optional<detail::autodiff::Strategy> outer_;
};

}  // namespace kiln
