// A comparison and the `where` that reads it, in one pass that stores no mask.
#include <algorithm>
#include <utility>

#include "cpu/kernels/copy_block.hpp"
#include "cpu/kernels/install.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

/// The vectors of a tile one after the other, or one value again and again.
template <class T>
class Stream {
 public:
  Stream(const void* data, bool is_scalar, T* room)
      : next_(is_scalar ? room : static_cast<const T*>(data)), step_(is_scalar ? 0 : vector_lanes<T>) {
    if (is_scalar) std::fill_n(room, vector_lanes<T>, *static_cast<const T*>(data));
  }

  [[gnu::always_inline]] Vector<T> take() {
    return load_vector<vector_lanes<T>>(std::exchange(next_, next_ + step_));
  }
  [[gnu::always_inline]] Vector<T> rest(std::int64_t count) const { return load_first(next_, count); }

 private:
  const T* next_;
  std::int64_t step_;
};

template <class T, class Comparison>
void select_loop(std::int64_t lanes, void* result, const Selection& selection) {
  constexpr int width = vector_lanes<T>;
  constexpr Comparison holds{};
  using Bits = BitsOf<T>;
  alignas(vector_bytes) T compared[2][width];
  alignas(vector_bytes) Bits branches[2][width];
  const auto [operands, scalars] = selection;
  Stream<T> a(operands[0], (scalars & 1) != 0, compared[0]);
  Stream<T> b(operands[1], (scalars & 2) != 0, compared[1]);
  Stream<Bits> yes(operands[2], (scalars & 4) != 0, branches[0]);
  Stream<Bits> no(operands[3], (scalars & 8) != 0, branches[1]);
  auto* out = static_cast<Bits*>(result);
  for (; lanes >= width; lanes -= width, out += width) {
    const Vector<Bits> first = yes.take();
    const Vector<Bits> second = no.take();
    store_vector(out, holds(a.take(), b.take()) ? first : second);
  }
  if (lanes > 0)
    store_first(out, holds(a.rest(lanes), b.rest(lanes)) ? yes.rest(lanes) : no.rest(lanes), lanes);
}

template <class Comparison>
void install(FunctionLoops& loops, Comparison /*holds*/) {
  loops.select[DType::i32] = select_loop<std::int32_t, Comparison>;
  loops.select[DType::f32] = select_loop<float, Comparison>;
  loops.select[DType::f64] = select_loop<double, Comparison>;
}

}  // namespace

void install_selections(Kernels& kernels) {
  install(kernels.function(ir::Fn::eq), [](auto a, auto b) { return a == b; });
  install(kernels.function(ir::Fn::ne), [](auto a, auto b) { return a != b; });
  install(kernels.function(ir::Fn::lt), [](auto a, auto b) { return a < b; });
  install(kernels.function(ir::Fn::le), [](auto a, auto b) { return a <= b; });
  install(kernels.function(ir::Fn::gt), [](auto a, auto b) { return a > b; });
  install(kernels.function(ir::Fn::ge), [](auto a, auto b) { return a >= b; });
  kernels.function(ir::Fn::isnan).select = kernels.function(ir::Fn::ne).select;
}

}  // namespace kiln::detail::cpu::simd
