// Each macro turns on one mistake that the compiler must refuse.
#include "kiln/autodiff/autodiff.hpp"
#include "kiln/cpu.hpp"
#include "kiln/ir/builder.hpp"
#include "kiln/tensor/elementwise.hpp"
#include "kiln/tensor/indexing.hpp"

namespace kiln::test {

#if defined(GRADIENT_WITHOUT_AUTODIFF)
using Tracking = Cpu;
#else
using Tracking = Autodiff<Cpu>;
#endif

Tensor<Tracking> track(const Tensor<Tracking>& x) { return x.require_grad(); }

#if defined(MIXED_BACKENDS)
using Other = Autodiff<Cpu>;
#else
using Other = Cpu;
#endif

Tensor<Cpu> add(const Tensor<Cpu>& x, const Tensor<Other>& y) { return x + y; }

void replace_row(Tensor<Cpu>& x, const Tensor<Cpu>& row) {
#if defined(ASSIGNMENT_TO_A_VIEW)
  x[0] = row;
#else
  x = slice_scatter(std::move(x), row, {0});
#endif
}

void double_first(const ir::Input& x, const ir::Output& y) {
  auto first = y[0];
#if defined(STORE_TO_AN_INPUT)
  x[0] = 2 * first;
#elif defined(ASSIGNMENT_TO_A_LOADED_VALUE)
  first = 2 * first;
#endif
  y[0] = 2 * first + x[0];
}

}  // namespace kiln::test
