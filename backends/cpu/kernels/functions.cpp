#include <bit>
#include <utility>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/math/formulas.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <ir::Fn Function, class T, class Row = Formula<Function>>
void map_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  constexpr int operands = ir::info(Function).operands;
  auto* const out = static_cast<Result<Function, T>*>(result);
  const auto* const first = static_cast<const FirstOperand<Function, T>*>(a);
  const auto* const second = static_cast<const Stored<T>*>(b);
  const auto* const third = static_cast<const Stored<T>*>(c);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i) {
    out[i] = evaluate<Function, T, Row>(first[i], operands > 1 ? second[i] : Stored<T>{},
                                        operands > 2 ? third[i] : Stored<T>{});
  }
}

/// Only a tile whose operands are all usual can take the vector form.
template <ir::Fn Function, class T, auto IsUsual>
void guarded_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  const auto* const first = static_cast<const T*>(a);
  const auto* const second = static_cast<const T*>(ir::info(Function).operands > 1 ? b : a);
  std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t> unusual = 0;
  for (std::int64_t i = 0; i < lanes; ++i) unusual |= IsUsual(first[i], second[i]) ? 0 : 1;
  (unusual != 0 ? map_loop<Function, T> : map_loop<Function, T, usual::Formula<Function>>)(lanes, result, a,
                                                                                           b, c);
}

template <auto IsUsual, class T, ir::Fn... Functions>
void install_guarded(Kernels& kernels) {
  ((kernels.function(Functions).map[dtype_of<T>] = guarded_loop<Functions, T, IsUsual>), ...);
}

template <class Real, class Integer>
void install_usual_forms(Kernels& kernels) {
  using enum ir::Fn;
  install_guarded<[](Real a, Real) { return is_usual_angle(a); }, Real, sin, cos, tan>(kernels);
  install_guarded<is_usual_division<Real>, Real, floor_divide, fmod, remainder>(kernels);
  install_guarded<is_usual_division<Integer>, Integer, trunc_divide, floor_divide, fmod, remainder>(kernels);
  install_guarded<[](Integer, Integer b) { return is_usual_exponent(b); }, Integer, pow>(kernels);
}

struct Gelu {
  [[gnu::always_inline]] static float of(float a, float /*b*/, float /*c*/) { return gelu(a); }
};

/// Positions in the random stream are divided by powers of two, and no vector instruction divides an i64.
void long_index_division(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  const auto* const divisors = static_cast<const std::uint64_t*>(b);
  std::uint64_t differences = lanes > 0 && std::has_single_bit(divisors[0]) ? 0 : 1;
  for (std::int64_t i = 0; i < lanes; ++i) differences |= divisors[i] ^ divisors[0];
  if (differences != 0) return map_loop<ir::Fn::index_div, std::int64_t>(lanes, result, a, b, c);
  const int shift = std::countr_zero(divisors[0]);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i)
    static_cast<std::uint64_t*>(result)[i] = static_cast<const std::uint64_t*>(a)[i] >> shift;
}

template <ir::Fn Function>
void byte_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* /*c*/) {
  auto* const out = static_cast<std::uint8_t*>(result);
  const auto* const first = static_cast<const std::uint8_t*>(a);
  const auto* const second = static_cast<const std::uint8_t*>(b);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i)
    out[i] = static_cast<std::uint8_t>(evaluate<Function, std::int32_t>(first[i], second[i]));
}

template <ir::Fn... Functions>
void install_byte_loops(Kernels& kernels) {
  ((kernels.function(Functions).map[DType::u8] = byte_loop<Functions>), ...);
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

  kernels.function(ir::Fn::gelu).map[DType::f32] = map_loop<ir::Fn::gelu, float, Gelu>;
  install_usual_forms<float, std::int32_t>(kernels);
  install_usual_forms<double, std::int64_t>(kernels);
  using enum ir::Fn;
  install_guarded<[](double, double b) { return is_usual_exponent(b); }, double, pow>(kernels);
  install_byte_loops<add, sub, mul, maximum, minimum, bitwise_and, bitwise_or, bitwise_xor, shift_left,
                     shift_right>(kernels);
  kernels.function(ir::Fn::index_div).map[DType::i64] = long_index_division;
  kernels.function(ir::Fn::philox).map[DType::i64] = philox_loop;
}

}  // namespace kiln::detail::cpu::simd
