#include <algorithm>

#include "cpu/kernels/install.hpp"
#include "cpu/kernels/math/formulas.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

/// The lanes of a tile, or their products with those of a second.
template <class T, bool AreProducts>
struct Terms {
  template <int Lanes>
  [[gnu::always_inline]] Vector<T, Lanes> at(std::int64_t lane) const {
    if constexpr (AreProducts) return load_vector<Lanes>(tile + lane) * load_vector<Lanes>(factors + lane);
    return load_vector<Lanes>(tile + lane);
  }
  Terms from(std::int64_t lane) const { return {tile + lane, AreProducts ? factors + lane : nullptr}; }

  const T* tile;
  const T* factors;
};

constexpr bool is_extreme(ir::Fn function) {
  return function == ir::Fn::maximum || function == ir::Fn::minimum;
}

/// It takes vectors too. An extreme keeps a NaN only with `KeepsNan`, which takes three instructions for one.
template <ir::Fn Function, bool KeepsNan = true, class V>
[[gnu::always_inline]] inline V combine(V total, V term) {
  if constexpr (is_extreme(Function)) {
    const V better = (Function == ir::Fn::maximum ? total > term : total < term) ? total : term;
    // NOLINTNEXTLINE(misc-redundant-expression): a vector has no `isnan`.
    if constexpr (KeepsNan) return total != total ? total : better;
    return better;
  } else {
    return static_cast<V>(Function == ir::Fn::add ? total + term : total * term);
  }
}

/// Folds a row of at least `Lanes` terms. Several vectors at once hide the latency of an addition.
template <ir::Fn Function, int Lanes, bool KeepsNan = false, class T, bool AreProducts>
[[gnu::always_inline]] inline T fold_row(Terms<T, AreProducts> terms, std::int64_t count) {
  using V = Vector<T, Lanes>;
  constexpr int ways = Lanes == vector_lanes<T> ? 4 : 1;
  constexpr bool watches_for_nan = is_extreme(Function) && std::is_floating_point_v<T> && !KeepsNan;
  const V last = terms.template at<Lanes>(count - Lanes);
  const V neutral = is_extreme(Function) ? last : V{} + T{Function == ir::Fn::add ? 0 : 1};
  V totals[ways];
  V sums[ways] = {last};
  std::ranges::fill(totals, neutral);
  const auto take = [&](int way, V term) __attribute__((always_inline)) {
    totals[way] = combine<Function, KeepsNan>(totals[way], term);
    if constexpr (watches_for_nan) sums[way] += term;
  };
  std::int64_t i = 0;
  for (; i + ways * Lanes <= count; i += ways * Lanes) {
    for (int way = 0; way < ways; ++way) take(way, terms.template at<Lanes>(i + way * Lanes));
  }
  for (; i + Lanes <= count; i += Lanes) take(0, terms.template at<Lanes>(i));
  if (!is_extreme(Function) && i < count) {
    V places;
    for (int lane = 0; lane < Lanes; ++lane) places[lane] = static_cast<T>(Lanes - lane);
    take(ways - 1, places > static_cast<T>(count - i) ? neutral : last);
  }
  for (int half = ways / 2; half > 0; half /= 2) {
    for (int way = 0; way < half; ++way) {
      totals[way] = combine<Function, KeepsNan>(totals[way], totals[way + half]);
      if constexpr (watches_for_nan) sums[way] += sums[way + half];
    }
  }
  if constexpr (watches_for_nan) {
    if (isnan(sum_lanes<T, Lanes>(sums[0]))) [[unlikely]]
      return fold_row<Function, Lanes, true>(terms, count);
  }
  return fold_lanes<T, Lanes>(totals[0], [](auto a, auto b) { return combine<Function, KeepsNan>(a, b); });
}

template <ir::Fn Function, int Lanes, class T, bool AreProducts>
[[gnu::always_inline]] inline void fold_rows(T* totals, Terms<T, AreProducts> terms, std::int64_t outer,
                                             std::int64_t inner) {
  if constexpr (Lanes < 4 && Lanes != vector_lanes<T>) {
    for (std::int64_t row = 0; row < outer; ++row) {
      T total = totals[row];
      for (std::int64_t i = 0; i < inner; ++i)
        total = combine<Function>(total, terms.template at<1>(row * inner + i)[0]);
      totals[row] = total;
    }
  } else if (inner < Lanes) {
    fold_rows<Function, Lanes / 2>(totals, terms, outer, inner);
  } else {
    for (std::int64_t row = 0; row < outer; ++row)
      totals[row] = combine<Function>(totals[row], fold_row<Function, Lanes>(terms.from(row * inner), inner));
  }
}

template <ir::Fn Function, class T, bool AreProducts = false>
void fold_inner(void* totals, const void* tile, const void* factors, std::int64_t outer, std::int64_t inner) {
  fold_rows<Function, vector_lanes<T>>(
      static_cast<T*>(totals),
      Terms<T, AreProducts>{static_cast<const T*>(tile), static_cast<const T*>(factors)}, outer, inner);
}

/// Folds the columns from `first` on, in `Ways` vectors at a time and then in fewer and narrower ones.
template <ir::Fn Function, int Lanes, int Ways, class T, bool AreProducts>
[[gnu::always_inline]] inline void fold_columns(T* totals, Terms<T, AreProducts> terms, std::int64_t outer,
                                                std::int64_t inner, std::int64_t first) {
  for (; first + Ways * Lanes <= inner; first += Ways * Lanes) {
    Vector<T, Lanes> parts[Ways];
    for (int way = 0; way < Ways; ++way) parts[way] = terms.template at<Lanes>(first + way * Lanes);
    for (std::int64_t row = 1; row < outer; ++row) {
      for (int way = 0; way < Ways; ++way)
        parts[way] =
            combine<Function>(parts[way], terms.template at<Lanes>(row * inner + first + way * Lanes));
    }
    for (int way = 0; way < Ways; ++way) {
      T* const own = totals + first + way * Lanes;
      store_vector(own, combine<Function>(load_vector<Lanes>(own), parts[way]));
    }
  }
  if constexpr (Ways > 1) {
    fold_columns<Function, Lanes, Ways / 2>(totals, terms, outer, inner, first);
  } else if constexpr (Lanes > 1) {
    fold_columns<Function, std::max(Lanes / 4, 1), 1>(totals, terms, outer, inner, first);
  }
}

template <ir::Fn Function, class T, bool AreProducts = false>
void fold_outer(void* totals, const void* tile, const void* factors, std::int64_t outer, std::int64_t inner) {
  constexpr int lanes = vector_lanes<T>;
  constexpr int joined = 16;
  Terms<T, AreProducts> terms{static_cast<const T*>(tile), static_cast<const T*>(factors)};
  if (inner < joined && outer >= 4 * joined) {
    // Short rows fill vectors when several are taken as one.
    T parts[joined * joined];
    const std::int64_t width = joined * inner;
    const std::int64_t rows = outer / joined;
    for (std::int64_t i = 0; i < width; ++i) parts[i] = terms.template at<1>(i)[0];
    terms = terms.from(width);
    fold_outer<Function, T, AreProducts>(parts, terms.tile, terms.factors, rows - 1, width);
    fold_outer<Function, T>(totals, parts, nullptr, joined, inner);
    terms = terms.from((rows - 1) * width);
    outer %= joined;
  }
  if (outer > 0) fold_columns<Function, lanes, 4>(static_cast<T*>(totals), terms, outer, inner, 0);
}

template <ir::Fn Function>
void install_fold(Kernels& kernels) {
  for_compute_types([&]<class T>(std::type_identity<T>) {
    // A sum of bools is their maximum, and a product their minimum.
    constexpr ir::Fn own = !std::is_same_v<T, bool> || is_extreme(Function) ? Function
                           : Function == ir::Fn::add                        ? ir::Fn::maximum
                                                                            : ir::Fn::minimum;
    kernels.function(Function).fold_inner[dtype_of<T>] = fold_inner<own, Stored<T>>;
    kernels.function(Function).fold_outer[dtype_of<T>] = fold_outer<own, Stored<T>>;
  });
}

template <class T>
void install_dot(Kernels& kernels) {
  kernels.dot_inner[dtype_of<T>] = fold_inner<ir::Fn::add, T, true>;
  kernels.dot_outer[dtype_of<T>] = fold_outer<ir::Fn::add, T, true>;
}

}  // namespace

void install_folds(Kernels& kernels) {
  install_fold<ir::Fn::add>(kernels);
  install_fold<ir::Fn::mul>(kernels);
  install_fold<ir::Fn::maximum>(kernels);
  install_fold<ir::Fn::minimum>(kernels);
  install_dot<float>(kernels);
  install_dot<double>(kernels);
}

}  // namespace kiln::detail::cpu::simd
