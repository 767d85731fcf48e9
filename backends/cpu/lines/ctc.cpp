#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/primitives.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;

/// One sample's lattice, of which the first `steps` rows and `states` columns are used.
template <class T>
struct Lattice {
  const T* emissions;
  const bool* may_skip;
  std::int64_t steps;
  std::int64_t states;
  std::int64_t pitch;
};

/// A step's states are independent, so each has a lane.
template <class T>
void sweep(const Lattice<T>& lattice, bool is_backward, MapLoop logaddexp, T* arrivals) {
  constexpr T never = -std::numeric_limits<T>::infinity();
  const auto [emissions, may_skip, steps, states, pitch] = lattice;
  // Two impossible states lie beyond each end.
  std::vector<T> padded(states + 4, never);
  std::vector<T> skipping(states);
  T* const leaving = padded.data() + 2;
  const std::int64_t from = is_backward ? 1 : -1;
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t row = (is_backward ? steps - 1 - step : step) * pitch;
    T* const arriving = arrivals + row;
    if (step == 0) {
      for (std::int64_t s = 0; s < states; ++s)
        arriving[s] = (is_backward ? states - 1 - s : s) < 2 ? 0 : never;
    } else {
      for (std::int64_t s = 0; s < states; ++s)
        skipping[s] = may_skip[is_backward ? std::min(s + 2, states - 1) : s] ? leaving[s + 2 * from] : never;
      logaddexp(states, arriving, leaving, leaving + from, nullptr);
      logaddexp(states, arriving, arriving, skipping.data(), nullptr);
    }
    for (std::int64_t s = 0; s < states; ++s) leaving[s] = arriving[s] + emissions[row + s];
  }
}

template <class T>
void sweep_all(const TunedCall& call, const runtime::Array& result) {
  const auto dense = [&](std::size_t i) {
    return call.engine.densify(call.inputs[i], row_major(call.inputs[i]->shape().rank()),
                               call.inputs[i]->dtype());
  };
  const ArrayRef emissions = dense(0);
  const ArrayRef may_skip = dense(1);
  const ArrayRef ends = dense(2);
  const std::int64_t pitch = result.shape()[-1];
  const std::int64_t size = result.shape()[-2] * pitch;
  parallel_for(
      result.shape().numel() / size, grain_for(32 * size), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t task = begin; task < end; ++task) {
          const std::int64_t sample = task / 2;
          const std::int32_t* const counts = reinterpret_cast<const std::int32_t*>(ends->data()) + 2 * sample;
          T* const arrivals = reinterpret_cast<T*>(result.data()) + task * size;
          std::fill_n(arrivals, size, T{0});
          sweep<T>(
              {reinterpret_cast<const T*>(emissions->data()) + sample * size,
               reinterpret_cast<const bool*>(may_skip->data()) + sample * pitch, counts[0], counts[1], pitch},
              task % 2 == 1, call.kernels.function(ir::Fn::logaddexp).map[call.dtype], arrivals);
        }
      });
}

}  // namespace

runtime::Arrays ctc_sweeps(const TunedCall& call) {
  ArrayRef result = call.allocate(row_major(call.results[0].shape.rank()));
  (call.dtype == DType::f64 ? sweep_all<double> : sweep_all<float>)(call, *result);
  return runtime::Arrays::of(std::move(result));
}

}  // namespace kiln::detail::cpu
