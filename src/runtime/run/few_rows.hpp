#pragma once

#include <span>

#include "runtime/engine.hpp"

namespace kiln::detail::runtime {

/// Whether `run_products` reads these weights [depth, columns] where they lie.
bool suits_few_rows(std::span<const Array* const> weights);

/// Runs a `Fused` op that has products.
Arrays run_products(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
                    std::span<const ArrayRef> inputs);

inline Binding binding_of(const Array& array) { return {array.data(), array.bytes_reached()}; }

/// The GPU's multiprocessors, or what its maker has in their place.
inline std::int64_t compute_units_of(const DeviceTraits& traits) {
  constexpr std::int64_t most_threads_per_unit = 2048;
  return (traits.resident_threads + most_threads_per_unit - 1) / most_threads_per_unit;
}

}  // namespace kiln::detail::runtime
