#include "kiln/fusion/registry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/hash.hpp"
#include "fusion/plan_cache.hpp"

namespace kiln::fusion {
namespace {

using detail::fusion::Providers;
using Checksum = std::array<std::byte, 8>;

Checksum checksum_of(std::string_view name, std::uint32_t version, std::span<const std::byte> bytes) {
  return std::bit_cast<Checksum>(
      detail::stable_hash(bytes, detail::stable_hash(fmt::format("{} {}", name, version))));
}

auto find_named(auto& providers, std::string_view name) {
  return std::ranges::find_if(
      providers, [&](const std::shared_ptr<Provider>& provider) { return provider->name() == name; });
}

}  // namespace

State save(const Provider& provider, const Optimization& optimization) {
  State state{provider.name(), provider.version(), optimization.save()};
  for (const std::byte byte : checksum_of(state.name, state.version, state.bytes))
    state.bytes.push_back(byte);
  return state;
}

Registry::Registry(const std::vector<std::shared_ptr<Provider>>& providers)
    : cache_(std::make_unique<detail::fusion::PlanCache>()) {
  for (const std::shared_ptr<Provider>& provider : providers) add(provider);
}

Registry::~Registry() = default;

void Registry::add(std::shared_ptr<Provider> provider) {
  if (!provider) throw RegistryError("fusion registry: cannot add a null provider");
  cache_->edit([&](Providers& providers) {
    if (find_named(providers, provider->name()) != providers.end()) {
      throw RegistryError(
          fmt::format("fusion registry: there is a provider named \"{}\" already", provider->name()));
    }
    providers.push_back(std::move(provider));
    return true;
  });
}

std::shared_ptr<Provider> Registry::remove(std::string_view name) {
  std::shared_ptr<Provider> removed;
  cache_->edit([&](Providers& providers) {
    const auto found = find_named(providers, name);
    if (found == providers.end()) return false;
    removed = std::move(*found);
    providers.erase(found);
    return true;
  });
  return removed;
}

std::vector<std::string> Registry::names() const {
  std::vector<std::string> names;
  for (const std::shared_ptr<Provider>& provider : cache_->providers()) names.push_back(provider->name());
  return names;
}

std::vector<State> Registry::states() const {
  std::vector<State> states;
  for (const std::shared_ptr<const detail::fusion::Plan>& plan : cache_->plans()) {
    for (const detail::fusion::Plan::Step& step : plan->steps) {
      if (step.fused) states.push_back(save(*step.fused->match->provider, *step.fused->match->optimization));
    }
  }
  return states;
}

std::unique_ptr<Optimization> Registry::restore(const State& state) const {
  const auto refusal = [&](std::string_view problem) {
    return RegistryError(
        fmt::format("fusion registry: cannot restore a state of \"{}\": {}", state.name, problem));
  };
  const Providers providers = cache_->providers();
  const auto provider = find_named(providers, state.name);
  if (provider == providers.end()) throw refusal("there is no provider of that name");
  if (state.version > (*provider)->version()) {
    throw refusal(
        fmt::format("its version {} is newer than the provider's {}", state.version, (*provider)->version()));
  }

  const std::span<const std::byte> bytes = state.bytes;
  const std::span<const std::byte> saved =
      bytes.first(bytes.size() - std::min(bytes.size(), sizeof(Checksum)));
  if (!std::ranges::equal(bytes.subspan(saved.size()), checksum_of(state.name, state.version, saved))) {
    throw refusal("its bytes are damaged");
  }
  return (*provider)->restore(state.version, saved);
}

RegistryStats Registry::stats() const { return {cache_->plans_made, cache_->recoveries}; }

}  // namespace kiln::fusion
