#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "autodiff/data_parallel.hpp"
#include "core/fork.hpp"
#include "kiln/data/loader.hpp"

namespace kiln::detail {

/// Makes any batch of any epoch from its number alone. Its const functions are thread-safe.
class Batches {
 public:
  Batches(const AnyLoader::Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target);

  const AnyLoader::Plan& plan() const { return plan_; }
  std::int64_t per_epoch() const;
  AnyLoader::Portion portion_of(std::int64_t number) const;
  /// Requires that `seed()` is set.
  AnyTensors make(std::int64_t number) const;
  /// Calls `get` with a random stream that depends only on `epoch_seed` and `index`.
  AnyTensors sample(std::int64_t index, std::uint64_t epoch_seed) const;

  /// The plan's seed, unless `reseed` has replaced it.
  std::optional<std::uint64_t> seed() const { return seed_; }
  /// Must not be called while `make` is running.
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
  /// The shuffled order of each epoch. Near the end of an epoch, workers use two orders at once.
  mutable std::map<std::int64_t, Order> orders_;
};

}  // namespace kiln::detail
