// g++ 12 warns about its own AVX-512 intrinsics where Eigen uses them.
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include <Eigen/Core>

#include "cpu/kernels/install.hpp"

namespace kiln::detail::cpu::simd {
namespace {

template <class T, int Order>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>;

template <class Plain>
using View = Eigen::Map<Plain, Eigen::Unaligned, Eigen::OuterStride<>>;

template <class T, int Order>
View<const Dense<T, Order>> view(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  return {static_cast<const T*>(matrix.data), rows, columns, Eigen::OuterStride<>(matrix.stride)};
}

template <class T, int OrderA, int OrderB>
void multiply(const MatrixProduct& product) {
  View<Dense<T, Eigen::RowMajor>> c(static_cast<T*>(product.c), product.rows, product.columns,
                                    Eigen::OuterStride<>(product.c_stride));
  c.noalias() += view<T, OrderA>(product.a, product.rows, product.depth) *
                 view<T, OrderB>(product.b, product.depth, product.columns);
}

template <class T, int OrderA>
void multiply_by_b(const MatrixProduct& product) {
  (product.b.row_major ? multiply<T, OrderA, Eigen::RowMajor>
                       : multiply<T, OrderA, Eigen::ColMajor>)(product);
}

template <class T>
void matrix_product(const MatrixProduct& product) {
  (product.a.row_major ? multiply_by_b<T, Eigen::RowMajor> : multiply_by_b<T, Eigen::ColMajor>)(product);
}

}  // namespace

void install_matmul(Kernels& kernels) {
  kernels.reals[DType::f32].matrix_product = matrix_product<float>;
  kernels.reals[DType::f64].matrix_product = matrix_product<double>;
}

}  // namespace kiln::detail::cpu::simd
