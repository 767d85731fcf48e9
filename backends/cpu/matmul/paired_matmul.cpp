#include <algorithm>

#include "core/arithmetic.hpp"
#include "cpu/matmul/factor.hpp"
#include "cpu/matmul/paired_product.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;

PairedFactor lines_of(const Matrix& matrix, bool is_depth_contiguous) {
  return {static_cast<const std::byte*>(matrix.data), is_depth_contiguous ? matrix.stride : 1,
          is_depth_contiguous ? 1 : matrix.stride};
}

class PairedMatmul {
 public:
  PairedMatmul(const TunedCall& call, const ops::Matmul& op, const runtime::Array& result)
      : call_(call),
        a_(call, 0, DType::bf16),
        b_(call, 1, DType::bf16),
        result_(result),
        rows_(result.shape()[-2]),
        columns_(result.shape()[-1]),
        depth_(call.inputs[0]->shape()[-1]),
        has_relu_(op.activation == ops::Matmul::Activation::relu) {
    if (call.inputs.size() < 3) return;
    const runtime::Array& addend = *call.inputs[2];
    if (addend.shape().numel() == columns_ && addend.shape().rank() > 0 && addend.shape()[-1] == columns_) {
      bias_ = call.engine.densify(call.inputs[2], row_major(addend.shape().rank()), DType::f32);
    } else {
      addend_ = view_of(addend, addend.layout().expanded(result.shape()));
    }
  }

  void run() const {
    for_matrices(result_.shape(), depth_ / 4, [&](std::int64_t matrix) {
      const Matrix a = a_.block(matrix, 0, 0);
      const Matrix b = b_.block(matrix, 0, 0);
      const PairedFactor left = lines_of(a, a.row_major);
      const PairedFactor right = lines_of(b, !b.row_major);
      const SumsHook store = [&](const Region& region, float* sums, std::int64_t pitch) {
        finish(matrix, region, sums, pitch);
      };
      // A large weight whose depth is contiguous need not be packed if it is the left factor.
      if (!b.row_major && !addend_ && 2 * rows_ <= std::min(columns_, depth_))
        return PackedPairs(call_, left, rows_, depth_)
            .multiply(columns_, rows_of(call_, right), {}, transposing(call_, store));
      SumsHook start;
      if (addend_)
        start = [&](const Region& region, float* sums, std::int64_t pitch) {
          load_addend(matrix, region, sums, pitch);
        };
      PackedPairs(call_, right, columns_, depth_).multiply(rows_, rows_of(call_, left), start, store);
    });
  }

 private:
  void load_addend(std::int64_t matrix, const Region& region, float* sums, std::int64_t pitch) const {
    const Layout& layout = addend_->layout();
    const std::int64_t first =
        layout.offset + batch_offset(layout, matrix) + region.column * layout.strides[-1];
    for (std::int64_t row = 0; row < region.rows; ++row) {
      call_.kernels.elements[addend_->dtype()].load(
          sums + row * pitch, addend_->address_of(first + (region.row + row) * layout.strides[-2]),
          {.inner = region.columns, .inner_stride = layout.strides[-1]});
    }
  }

  void finish(std::int64_t matrix, const Region& region, const float* sums, std::int64_t pitch) const {
    const float* const bias = bias_ ? reinterpret_cast<const float*>(bias_->data()) + region.column : nullptr;
    call_.kernels.pairs.finish({region.rows, region.columns, sums, pitch,
                                result_.address_of((matrix * rows_ + region.row) * columns_ + region.column),
                                columns_, bias, has_relu_});
  }

  const TunedCall& call_;
  Factor a_;
  Factor b_;
  const runtime::Array& result_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t depth_;
  bool has_relu_;
  /// An addend that is one row is the f32 `bias_` instead.
  ArrayRef addend_;
  ArrayRef bias_;
};

}  // namespace

runtime::Arrays multiply_quantized_in_pairs(const TunedCall& call, const RowPacker& weight,
                                            const float* scales) {
  const Factor factor(call, 0, DType::bf16);
  const Matrix a = factor.block(0, 0, 0);
  ArrayRef result = call.engine.allocate(call.results[0], row_major(2));
  const std::int64_t columns = result->shape()[1];
  const auto store = [&](const Region& region, float* sums, std::int64_t pitch) {
    for (std::int64_t row = 0; scales != nullptr && row < region.rows; ++row) {
      call.kernels.function(ir::Fn::mul)
          .map[DType::f32](region.columns, sums + row * pitch, sums + row * pitch, scales + region.column,
                           nullptr);
    }
    call.kernels.pairs.finish({region.rows, region.columns, sums, pitch,
                               result->address_of(region.row * columns + region.column), columns});
  };
  PackedPairs(call, lines_of(a, a.row_major), result->shape()[0], call.inputs[0]->shape()[1])
      .multiply(columns, weight, {}, transposing(call, store));
  return runtime::Arrays::of(std::move(result));
}

runtime::Arrays multiply_in_pairs(const TunedCall& call, const ops::Matmul& op) {
  ArrayRef result = call.engine.allocate(call.results[0], row_major(call.results[0].shape.rank()));
  PairedMatmul(call, op, *result).run();
  return runtime::Arrays::of(std::move(result));
}

}  // namespace kiln::detail::cpu
