#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/elements.hpp"
#include "kiln/ir/functions.hpp"

namespace kiln::detail::cpu {

template <class T>
T combined(ir::Fn fn, T old, T value) {
  // The comparisons propagate NaN.
  if (fn == ir::Fn::minimum)
    return old < value || old != old ? old : value;  // NOLINT(misc-redundant-expression)
  if (fn == ir::Fn::maximum)
    return old > value || old != old ? old : value;  // NOLINT(misc-redundant-expression)
  if (fn == ir::Fn::copy) return value;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::make_unsigned_t<T>>(old) +
                          static_cast<std::make_unsigned_t<T>>(value));
  } else {
    return old + value;
  }
}

/// Runs `ir::Statement::Kind::atomic` for the active lanes, in order. If `olds` is null, adjacent lanes with
/// the same position are combined into one update.
template <class Position>
void update_atomically(ir::Fn fn, DType dtype, std::int64_t lanes, const std::uint8_t* active,
                       std::byte* memory, const Position& position, const void* values, void* olds) {
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (sizeof(T) >= 4) {
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        if (active[lane] == 0) continue;
        const std::int64_t at = position(lane);
        T value = static_cast<const T*>(values)[lane];
        while (olds == nullptr && lane + 1 < lanes && (active[lane + 1] == 0 || position(lane + 1) == at)) {
          if (active[++lane] != 0) value = combined(fn, value, static_cast<const T*>(values)[lane]);
        }
        const std::atomic_ref element(reinterpret_cast<T*>(memory)[at]);
        T old = element.load(std::memory_order_relaxed);
        while (!element.compare_exchange_weak(old, combined(fn, old, value), std::memory_order_relaxed)) {
        }
        if (olds != nullptr) static_cast<T*>(olds)[lane] = old;
      }
    }
  });
}

}  // namespace kiln::detail::cpu
