#include <utility>

#include "cpu/kernels/formulas.hpp"
#include "cpu/kernels/install.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <ir::Fn Function, class T>
void map_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  constexpr int operands = ir::info(Function).operands;
  auto* const out = static_cast<Result<Function, T>*>(result);
  const auto* const first = static_cast<const FirstOperand<Function, T>*>(a);
  const auto* const second = static_cast<const Stored<T>*>(b);
  const auto* const third = static_cast<const Stored<T>*>(c);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i) {
    out[i] = evaluate<Function, T>(first[i], operands > 1 ? second[i] : Stored<T>{},
                                   operands > 2 ? third[i] : Stored<T>{});
  }
}

/// `sin`, `cos` and `tan` branch on huge angles, so only a tile without any can use the vectorized loop.
template <ir::Fn Function, float (*Near)(float)>
void angle_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  auto* const out = static_cast<float*>(result);
  const auto* const angles = static_cast<const float*>(a);
  int far = 0;
  for (std::int64_t i = 0; i < lanes; ++i) far |= fabsf(angles[i]) <= near_angle_limit ? 0 : 1;
  if (far != 0) return map_loop<Function, float>(lanes, result, a, b, c);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i) out[i] = Near(angles[i]);
}

template <ir::Fn Function>
void install_function(Kernels& kernels) {
  for_compute_types([&]<class T>(std::type_identity<T>) {
    if constexpr (is_defined<Function, T>)
      kernels.function(Function).map[dtype_of<T>] = map_loop<Function, T>;
  });
}

}  // namespace

void install_functions(Kernels& kernels) {
  [&]<int... Row>(std::integer_sequence<int, Row...>) {
    (install_function<static_cast<ir::Fn>(Row)>(kernels), ...);
  }(std::make_integer_sequence<int, ir::function_count>{});

  kernels.function(ir::Fn::sin).map[DType::f32] = angle_loop<ir::Fn::sin, near_sine<0>>;
  kernels.function(ir::Fn::cos).map[DType::f32] = angle_loop<ir::Fn::cos, near_sine<1>>;
  kernels.function(ir::Fn::tan).map[DType::f32] = angle_loop<ir::Fn::tan, near_tangent>;
  kernels.function(ir::Fn::philox).map[DType::i64] = philox_loop;
}

}  // namespace kiln::detail::cpu::simd
