#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/core/error.hpp"
#include "kiln/core/immortal.hpp"
#include "kiln/fusion/optimization.hpp"

namespace kiln::detail::fusion {
class PlanCache;
}

namespace kiln::fusion {

/// Thrown when a registry rejects a provider or a saved state.
class RegistryError : public Error {
 public:
  using Error::Error;
};

/// An optimization in a form that can be stored.
struct State {
  /// The provider's name and version.
  std::string name;
  std::uint32_t version = 0;
  /// What the optimization saved, and a checksum.
  std::vector<std::byte> bytes;
};

/// The state of an optimization that `provider` made.
State save(const Provider& provider, const Optimization& optimization);

/// A registry's counters since the program started.
struct RegistryStats {
  /// Queues that missed the plan cache.
  std::int64_t plans_made = 0;
  /// Optimizations that failed, so that their groups ran unfused.
  std::int64_t recoveries = 0;
};

/// The providers that plan one backend's queues. The best score wins a group, and the earlier provider a tie.
/// It may be changed at any time and from any thread; a change drops the cached plans.
class Registry {
 public:
  explicit Registry(const std::vector<std::shared_ptr<Provider>>& providers);
  ~Registry();

  /// Appends a provider. A name that is taken is a `RegistryError`.
  void add(std::shared_ptr<Provider> provider);

  /// Takes a provider out and returns it, or null if there is none of that name.
  std::shared_ptr<Provider> remove(std::string_view name);

  /// The providers' names, in order of priority.
  std::vector<std::string> names() const;

  /// The state of each optimization in the cached plans.
  std::vector<State> states() const;

  /// Restores a saved optimization. An unknown name, a newer version or damaged bytes are a `RegistryError`.
  std::unique_ptr<Optimization> restore(const State& state) const;

  RegistryStats stats() const;

 private:
  friend class detail::fusion::PlanCache;

  std::unique_ptr<detail::fusion::PlanCache> cache_;
};

/// The registry of `Fusion<B>`. It starts with `B::fusion_providers()`, if `B` has that function.
template <Backend B>
Registry& registry() {
  static detail::Immortal<Registry> instance([]() -> std::vector<std::shared_ptr<Provider>> {
    if constexpr (requires { B::fusion_providers(); }) return B::fusion_providers();
    return {};
  }());
  return *instance;
}

}  // namespace kiln::fusion
