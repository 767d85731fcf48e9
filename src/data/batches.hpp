#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "autodiff/data_parallel.hpp"
#include "core/fork.hpp"
#include "kiln/data/loader.hpp"

namespace kiln::detail {

/// Makes any batch of any epoch from its number alone. Several threads may call.
class Batches {
 public:
  Batches(const AnyLoader::Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target);

  const AnyLoader::Plan& plan() const { return plan_; }
  std::int64_t per_epoch() const;
  AnyLoader::Portion portion_of(std::int64_t number) const;
  /// There must be a seed.
  AnyTensors make(std::int64_t number) const;
  /// What `get` returns with the random numbers of `epoch_seed`.
  AnyTensors sample(std::int64_t index, std::uint64_t epoch_seed) const;

  /// The plan's, or the one that has replaced it.
  std::optional<std::uint64_t> seed() const { return seed_; }
  /// No `make` may be running.
  void reseed(std::optional<std::uint64_t> seed);

 private:
  using Order = std::vector<std::int64_t>;

  std::vector<std::int64_t> samples_of(std::int64_t number) const;

  AnyLoader::Plan plan_;
  std::optional<std::uint64_t> seed_ = plan_.seed;
  std::function<AnyTensors(std::int64_t)> get_;
  Executor& target_;
  std::optional<autodiff::Counted> as_sharded_;

  mutable Mutex mutex_;
  /// By epoch. Workers are in two at once when one ends.
  mutable std::map<std::int64_t, Order> orders_;
};

}  // namespace kiln::detail
