#include "ops/composite/grouped.hpp"

#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "cpu/matmul/column_product.hpp"
#include "cpu/matmul/paired_product.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;

class GroupedProduct {
 public:
  GroupedProduct(const TunedCall& call, const ops::GroupedMatmul& op)
      : call_(call),
        loops_(op.bits == 4 ? call.kernels.four_bits : call.kernels.eight_bits),
        bits_(op.bits),
        words_(call.inputs[1]->strides()[1] == 1
                   ? call.inputs[1]
                   : call.engine.densify(call.inputs[1], row_major(2), DType::i32)),
        groups_(call.inputs[2]->shape()[1]),
        group_size_(group_size_of(op.bits, words_->shape(), call.inputs[2]->shape())),
        rows_(call.results[0].shape[0]),
        columns_(call.results[0].shape[1]),
        depth_(op.depth) {}

  runtime::Arrays run() const {
    if (suits_pairs(call_, rows_, columns_, depth_)) {
      return multiply_quantized_in_pairs(
          call_, [&](std::byte* rows, std::int64_t pitch, const Region& region) {
            Scratch scales(bytes_for_block(region.rows));
            call_.kernels.pairs.dequantize(rows, pitch, block(region.row, region.rows, scales.data()), bits_,
                                           region.rows, region.column, region.columns);
          });
    }
    // With more rows, decoding each weight once costs less than the extra arithmetic for each row.
    constexpr std::int64_t most_unpacked_rows = 6;
    return rows_ <= most_unpacked_rows ? multiply_unpacked() : multiply_packed();
  }

 private:
  std::size_t bytes_for_block(std::int64_t columns) const { return 2 * columns * groups_ * sizeof(float); }

  /// Widens the scales and the zero points of some columns into `memory`.
  GroupedBlock block(std::int64_t first, std::int64_t columns, std::byte* memory) const {
    const Kernels& kernels = call_.kernels;
    const std::int64_t count = columns * groups_;
    auto* const scales = reinterpret_cast<float*>(memory);
    float* const offsets = scales + count;
    const auto load = [&](const runtime::Array& part, void* target) {
      const Strides& strides = part.strides();
      const bool is_dense = strides[0] == groups_ && strides[1] == 1;
      kernels.elements[part.dtype()].load(
          target, part.address_of(part.layout().offset + first * strides[0]),
          is_dense ? Block{1, count, 0, 1} : Block{columns, groups_, strides[0], strides[1]});
    };
    load(*call_.inputs[2], scales);
    const bool has_zero_points = call_.inputs.size() > 3;
    if (has_zero_points) {
      load(*call_.inputs[3], offsets);
      kernels.elements[DType::f32].convert_from[DType::i32](count, offsets, offsets, nullptr, nullptr);
      kernels.function(ir::Fn::mul).map[DType::f32](count, offsets, offsets, scales, nullptr);
    }
    const std::int64_t stride = words_->strides()[0] * 4;
    return {.bytes = reinterpret_cast<const std::uint8_t*>(words_->data()) + first * stride,
            .stride = stride,
            .scales = scales,
            .offsets = has_zero_points ? offsets : scales,
            .offset_unit = has_zero_points ? 1 : static_cast<float>(default_zero_point(bits_)),
            .groups = groups_,
            .group_size = group_size_,
            .next_scales = scales_of(first + columns),
            .next_stride = groups_ * static_cast<std::int64_t>(size_of(call_.inputs[2]->dtype()))};
  }

  const std::byte* scales_of(std::int64_t column) const {
    const runtime::Array& stored = *call_.inputs[2];
    return stored.address_of(stored.layout().offset + column * stored.strides()[0]);
  }

  runtime::Arrays multiply_unpacked() const {
    const runtime::Array& a = *call_.inputs[0];
    const std::int64_t pitch = round_up<std::int64_t>(
        GroupLoops::padded_length(groups_, group_size_) + groups_, cache_line_bytes / sizeof(float));
    Scratch prepared(rows_ * pitch * sizeof(float));
    for (std::int64_t i = 0; i < rows_; ++i) {
      float* const row = reinterpret_cast<float*>(prepared.data()) + i * pitch;
      call_.kernels.elements[a.dtype()].load(row, a.address_of(a.layout().offset + i * a.strides()[0]),
                                             {1, depth_, 0, a.strides()[1]});
      std::fill(row + depth_, row + pitch, 0.0F);
      loops_.prepare_row(row, groups_, group_size_);
    }
    ArrayRef result = call_.engine.allocate(call_.results[0], row_major(2));
    constexpr std::int64_t task_columns = 32;
    parallel_for(
        ceil_div(columns_, task_columns), grain_for(task_columns * depth_ * rows_),
        [&](std::int64_t begin, std::int64_t end) {
          Scratch scales(bytes_for_block(task_columns));
          Scratch sums(rows_ * task_columns * sizeof(float));
          for (std::int64_t first = begin * task_columns; first < end * task_columns; first += task_columns) {
            const std::int64_t count = std::min(task_columns, columns_ - first);
            loops_.dot_products(
                block(first, count, scales.data()),
                {rows_, count, depth_, {prepared.data(), pitch, true, DType::f32}, {}, sums.data(), count});
            call_.kernels.elements[result->dtype()].store(result->address_of(first), sums.data(),
                                                          {rows_, count, columns_, 1});
          }
        });
    return runtime::Arrays::of(std::move(result));
  }

  runtime::Arrays multiply_packed() const {
    const ArrayRef a = call_.engine.densify(call_.inputs[0], row_major(2), DType::f32);
    ArrayRef result = call_.allocate(row_major(2));
    const MatrixProduct product{rows_, columns_,       depth_,  {a->data(), depth_, true, DType::f32},
                                {},    result->data(), columns_};
    multiply_by_packed_columns(call_, product, [&](void* panel, const Region& terms) {
      Scratch scales(bytes_for_block(terms.columns));
      loops_.pack_panel(static_cast<float*>(panel), block(terms.column, terms.columns, scales.data()),
                        terms.columns, terms.row, terms.rows);
    });
    return call_.finish(std::move(result), row_major(2));
  }

  const TunedCall& call_;
  const GroupLoops& loops_;
  int bits_;
  ArrayRef words_;
  std::int64_t groups_;
  std::int64_t group_size_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t depth_;
};

}  // namespace

const ops::GroupedMatmul* grouped_product_in(const ops::Composite& op, Specs inputs) {
  const auto* const product = std::get_if<ops::GroupedMatmul>(&op);
  return product != nullptr && !product->is_transposed && compute_type(inputs[0]->dtype) == DType::f32
             ? product
             : nullptr;
}

runtime::Arrays multiply_grouped(const TunedCall& call, const ops::GroupedMatmul& op) {
  return GroupedProduct(call, op).run();
}

}  // namespace kiln::detail::cpu
