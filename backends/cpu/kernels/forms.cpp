// The cheapest loops in the forms that save a pass: with an operand that is one value, and two in a chain.
#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/math/formulas.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <class T, bool IsScalar>
class Operand {
 public:
  explicit Operand(const void* tile) : tile_(static_cast<const T*>(tile)), value_(IsScalar ? *tile_ : T{}) {}

  [[gnu::always_inline]] T operator[](std::int64_t lane) const { return IsScalar ? value_ : tile_[lane]; }

 private:
  const T* tile_;
  T value_;
};

template <ir::Fn Function, class T, int Scalars>
void scalar_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  const Operand<T, (Scalars & 1) != 0> first(a);
  const Operand<T, (Scalars & 2) != 0> second(b);
  const Operand<T, (Scalars & 4) != 0> third(c);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i) {
    static_cast<Result<Function, T>*>(result)[i] =
        evaluate<Function, T>(first[i], second[i], ir::info(Function).operands > 2 ? third[i] : T{});
  }
}

/// A `where` with one scalar. The tile is not read in a block that a causal or a padding mask hides wholly.
template <class T, int Scalars>
void mask_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  constexpr std::int64_t block = 64;
  constexpr bool hides_if_set = Scalars == 2;
  const auto* const mask = static_cast<const std::uint8_t*>(a);
  const auto* const tile = static_cast<const T*>(hides_if_set ? c : b);
  const T scalar = *static_cast<const T*>(hides_if_set ? b : c);
  const auto choose = [=](std::int64_t first, std::int64_t count) __attribute__((always_inline)) {
    KILN_INDEPENDENT_LANES
    for (std::int64_t i = 0; i < count; ++i) {
      const T value = tile[first + i];
      static_cast<T*>(result)[first + i] = (mask[first + i] != 0) == hides_if_set ? scalar : value;
    }
  };
  std::int64_t first = 0;
  for (; first + block <= lanes; first += block) {
#ifdef __AVX512F__
    const __m512i bytes = _mm512_loadu_si512(mask + first);
    const std::uint64_t shown =
        hides_if_set ? _mm512_testn_epi8_mask(bytes, bytes) : _mm512_test_epi8_mask(bytes, bytes);
    Vector<T> scalars;
    for (int lane = 0; lane < vector_lanes<T>; ++lane) scalars[lane] = scalar;
    for (std::int64_t i = 0; i < block; i += vector_lanes<T>) {
      T* const target = static_cast<T*>(result) + first + i;
      if (shown == 0) {
        store_vector(target, scalars);
      } else if constexpr (sizeof(T) == 4) {
        store_vector(target,
                     _mm512_mask_loadu_ps(scalars, static_cast<__mmask16>(shown >> i), tile + first + i));
      } else {
        store_vector(target,
                     _mm512_mask_loadu_pd(scalars, static_cast<__mmask8>(shown >> i), tile + first + i));
      }
    }
#else
    std::uint64_t words[block / 8];
    std::memcpy(words, mask + first, block);
    std::uint64_t shown = 0;
    for (const std::uint64_t word : words) shown |= word ^ (hides_if_set ? 0x0101010101010101 : 0);
    shown != 0 ? choose(first, block) : void(std::fill_n(static_cast<T*>(result) + first, block, scalar));
#endif
  }
  choose(first, lanes - first);
}

template <ir::Fn Function, class T, int... Scalars>
constexpr MapForms scalar_forms = [] {
  MapForms forms = {};
  if constexpr (Function == ir::Fn::where) {
    ((forms[Scalars] = mask_loop<T, Scalars>), ...);
  } else {
    ((forms[Scalars] = scalar_loop<Function, T, Scalars>), ...);
  }
  return forms;
}();

template <ir::Fn Function, int... Scalars>
void install(Kernels& kernels) {
  kernels.function(Function).forms[DType::f32] = &scalar_forms<Function, float, Scalars...>;
  kernels.function(Function).forms[DType::f64] = &scalar_forms<Function, double, Scalars...>;
  if constexpr (ir::info(Function).is_predicate())
    kernels.function(Function).forms[DType::i32] = &scalar_forms<Function, std::int32_t, Scalars...>;
}

constexpr ir::Fn links[] = {ir::Fn::add, ir::Fn::sub, ir::Fn::mul};

template <ir::Fn Outer, int Side, ir::Fn Inner, int Scalars>
void chain_loop(std::int64_t lanes, void* result, const void* a, const void* b, const void* c) {
  const Operand<float, (Scalars & 1) != 0> first(a);
  const Operand<float, (Scalars & 2) != 0> second(b);
  const Operand<float, (Scalars & 4) != 0> other(c);
  KILN_INDEPENDENT_LANES
  for (std::int64_t i = 0; i < lanes; ++i) {
    const float inner = evaluate<Inner, float>(first[i], second[i]);
    static_cast<float*>(result)[i] =
        Side == 0 ? evaluate<Outer, float>(inner, other[i]) : evaluate<Outer, float>(other[i], inner);
  }
}

/// Sums and products commute, so both sides share their loops.
template <ir::Fn Outer, int Side, ir::Fn Inner, int Own = Outer == ir::Fn::sub ? Side : 0>
constexpr MapForms chain_forms = {
    chain_loop<Outer, Own, Inner, 0>, nullptr, chain_loop<Outer, Own, Inner, 2>, nullptr,
    chain_loop<Outer, Own, Inner, 4>, nullptr, chain_loop<Outer, Own, Inner, 6>};

}  // namespace

void install_forms(Kernels& kernels) {
  using enum ir::Fn;
  [&]<ir::Fn... Functions>() {
    (install<Functions, 2>(kernels), ...);
  }.operator()<maximum, minimum, eq, ne, lt, le, gt, ge>();
  [&]<ir::Fn... Functions>() { (install<Functions, 1, 2>(kernels), ...); }.operator()<add, sub, mul, div>();
  install<where, 2, 4>(kernels);
  install<clamp, 6>(kernels);

  for (int link = 0; link < 3; ++link) kernels.function(links[link]).link = link;
  [&]<int... N>(std::integer_sequence<int, N...>) {
    ((kernels.chains[N / 6][N / 3 % 2][N % 3] = &chain_forms<links[N / 6], N / 3 % 2, links[N % 3]>), ...);
  }(std::make_integer_sequence<int, 18>{});
}

}  // namespace kiln::detail::cpu::simd
