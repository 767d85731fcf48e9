#include "cpu/tuned_call.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <variant>

#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"
#include "cpu/candidates.hpp"
#include "cpu/matmul/column_product.hpp"
#include "cpu/matmul/direct_product.hpp"
#include "cpu/matmul/factor.hpp"
#include "cpu/matmul/paired_product.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::ArrayRef;

struct Cut {
  explicit Cut(std::int64_t total) : size(total), piece(total) {}

  std::int64_t count() const { return ceil_div(size, piece); }
  std::int64_t length(std::int64_t start) const { return std::min(piece, size - start); }
  /// Pieces stay multiples of the register blocks that Eigen has with any instruction set.
  void halve(std::int64_t multiple) { piece = round_up(ceil_div<std::int64_t>(piece, 2), multiple); }

  std::int64_t size;
  std::int64_t piece;
};

struct Blocking {
  Blocking(const Shape& result, std::int64_t inner_size, bool is_whole)
      : batch(result.numel() / (result[-2] * result[-1])),
        rows(result[-2]),
        columns(result[-1]),
        depth(inner_size) {
    if (is_whole) return;
    // Each block repacks its factors, so smaller blocks pay only while there are too few tasks.
    halve_blocks(512, 1024);
    halve_blocks(256, 16);
    halve_blocks(128, 8);
    while (depth.piece >= 256 && wants_tasks(16)) depth.halve(8);
    halve_blocks(64, 8);
  }

  std::int64_t blocks() const { return batch * rows.count() * columns.count(); }
  /// The cost for `grain_for`. A multiply-add in registers counts as a quarter of an operation on memory.
  std::int64_t task_cost() const { return (rows.piece + 8) * (columns.piece + 8) * depth.piece / 4; }

  std::int64_t batch;
  Cut rows;
  Cut columns;
  Cut depth;

 private:
  bool wants_tasks(std::int64_t tasks) const {
    return blocks() * depth.count() < tasks && grain_for(task_cost() / 2) == 1;
  }

  void halve_blocks(std::int64_t largest, std::int64_t tasks) {
    while (std::max(rows.piece, columns.piece) > largest + largest / 2 && wants_tasks(tasks)) {
      if (rows.piece >= columns.piece) {
        rows.halve(4);
      } else {
        columns.halve(48);
      }
    }
  }
};

/// A product of whole matrices, which shares out its work itself. Null stands for Eigen's on blocks.
using WholeProduct = void (*)(const TunedCall& call, const MatrixProduct& product, const RegionHooks& hooks);

ArrayRef column_scales(const TunedCall& call) {
  const runtime::Array& scales = *call.inputs[2];
  return call.engine.densify(view_of(scales, scales.layout().expanded({1, call.results[0].shape[1]})),
                             row_major(2), call.dtype);
}

class Product {
 public:
  Product(const TunedCall& call, const runtime::Array& result, WholeProduct whole)
      : call_(call),
        whole_(whole),
        a_(call, 0, call.dtype),
        b_(call, 1, whole != nullptr ? call.inputs[1]->dtype() : call.dtype),
        blocking_(result.shape(), call.inputs[0]->shape()[-1], whole != nullptr),
        relu_(matmul_of(call) != nullptr && matmul_of(call)->activation == ops::Matmul::Activation::relu),
        result_(result.data()),
        result_size_(result.shape().numel()) {
    if (matmul_of(call) == nullptr) {
      scales_ = column_scales(call);
    } else if (call.inputs.size() > 2) {
      addend_ = view_of(*call.inputs[2], call.inputs[2]->layout().expanded(result.shape()));
    }
    if (parts() > 1) partials_ = call.engine.allocate((parts() - 1) * result_size_ * call.element_bytes);
  }

  void run() const {
    if (whole_ == nullptr) return run_blocks();
    for_matrices(call_.results[0].shape, blocking_.depth.size,
                 [&](std::int64_t matrix) { run_whole(matrix); });
  }

 private:
  struct ResultBlock : Region {
    std::int64_t matrix;
  };

  /// Null for a quantized product.
  static const ops::Matmul* matmul_of(const TunedCall& call) {
    return std::get_if<ops::Matmul>(&call.call.op);
  }

  void run_whole(std::int64_t matrix) const {
    RegionHooks hooks;
    if (addend_) hooks.start = [&](const Region& region) { load_addend({region, matrix}); };
    hooks.finish = [&](const Region& region) { finish({region, matrix}); };
    whole_(call_, product_of(locate(matrix), 0), hooks);
  }

  void run_blocks() const {
    const std::int64_t tasks = blocking_.blocks() * parts();
    parallel_for(tasks, grain_for(blocking_.task_cost()), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t task = begin; task < end; ++task) {
        const ResultBlock block = locate(task / parts());
        start(block, task % parts());
        call_.loops.matrix_product(product_of(block, task % parts()));
        if (parts() == 1) finish(block);
      }
    });
    if (parts() == 1) return;
    const std::int64_t rows = blocking_.rows.size;
    parallel_for(blocking_.batch * rows, grain_for(4 * parts() * blocking_.columns.size),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t row = begin; row < end; ++row)
                     finish({{row % rows, 0, 1, blocking_.columns.size}, row / rows});
                 });
  }

  /// The number of split-K parts. The first sums into the result, and each other into a matrix of its own.
  std::int64_t parts() const { return blocking_.depth.count(); }

  ResultBlock locate(std::int64_t number) const {
    const Cut& rows = blocking_.rows;
    const Cut& columns = blocking_.columns;
    const std::int64_t column = number % columns.count() * columns.piece;
    const std::int64_t row = number / columns.count() % rows.count() * rows.piece;
    return {{row, column, rows.length(row), columns.length(column)}, number / columns.count() / rows.count()};
  }

  std::byte* row_of(const ResultBlock& block, std::int64_t row, std::int64_t part) const {
    const std::int64_t offset =
        (block.matrix * blocking_.rows.size + block.row + row) * blocking_.columns.size + block.column;
    return part == 0 ? call_.at(result_, offset)
                     : call_.at(partials_->address(), (part - 1) * result_size_ + offset);
  }

  void load_addend(const ResultBlock& block) const {
    const Strides& strides = addend_->strides();
    const std::int64_t first =
        batch_offset(addend_->layout(), block.matrix) + block.row * strides[-2] + block.column * strides[-1];
    for (std::int64_t row = 0; row < block.rows; ++row) {
      const std::byte* const source =
          addend_->data() + (first + row * strides[-2]) * size_of(addend_->dtype());
      call_.kernels.elements[addend_->dtype()].load(row_of(block, row, 0), source,
                                                    {.inner = block.columns, .inner_stride = strides[-1]});
    }
  }

  void start(const ResultBlock& block, std::int64_t part) const {
    if (addend_ && part == 0) return load_addend(block);
    for (std::int64_t row = 0; row < block.rows; ++row) {
      std::memset(row_of(block, row, part), 0, block.columns * call_.element_bytes);
    }
  }

  MatrixProduct product_of(const ResultBlock& block, std::int64_t part) const {
    const std::int64_t first = part * blocking_.depth.piece;
    return {.rows = block.rows,
            .columns = block.columns,
            .depth = blocking_.depth.length(first),
            .a = a_.block(block.matrix, block.row, first),
            .b = b_.block(block.matrix, first, block.column),
            .c = row_of(block, 0, part),
            .c_stride = blocking_.columns.size};
  }

  void finish(const ResultBlock& block) const {
    if (!relu_ && !scales_ && parts() == 1) return;
    for (std::int64_t row = 0; row < block.rows; ++row) {
      std::byte* const sums = row_of(block, row, 0);
      for (std::int64_t part = 1; part < parts(); ++part)
        call_.add(sums, row_of(block, row, part), block.columns);
      if (scales_)
        call_.kernels.function(ir::Fn::mul)
            .map[call_.dtype](block.columns, sums, sums, call_.at(scales_->data(), block.column), nullptr);
      if (relu_)
        call_.kernels.function(ir::Fn::relu).map[call_.dtype](block.columns, sums, sums, nullptr, nullptr);
    }
  }

  const TunedCall& call_;
  WholeProduct whole_;
  Factor a_;
  Factor b_;
  Blocking blocking_;
  bool relu_;
  std::byte* result_;
  std::int64_t result_size_;
  ArrayRef addend_;
  /// The factor of each column of a quantized product.
  ArrayRef scales_;
  Ref<runtime::Allocation> partials_;
};

template <WholeProduct Whole>
void multiply(const TunedCall& call, const runtime::Array& result) {
  Product(call, result, Whole).run();
}

/// Only the second factor is read as it is stored, and in either layout, so a matrix takes that place from a
/// vector.
runtime::Arrays multiply_transposed(const TunedCall& call, const ops::Matmul& matmul) {
  const auto transposed = [](const runtime::Array& array) {
    Layout layout = array.layout();
    const int last = layout.shape.rank() - 1;
    std::swap(layout.shape[last - 1], layout.shape[last]);
    std::swap(layout.strides[last - 1], layout.strides[last]);
    return view_of(array, layout);
  };
  const runtime::Arrays factors{transposed(*call.inputs[1]), transposed(*call.inputs[0])};
  ops::Call turned = call.call;
  turned.results[0].shape = with_size(factors[0]->shape(), -1, factors[1]->shape()[-1]);
  const runtime::Arrays row = run_op(TunedCall(call.kernels, call.engine, turned, factors), matmul);
  return row.empty() ? row : runtime::Arrays::of(view_of(*row[0], Layout::dense(call.results[0].shape)));
}

}  // namespace

runtime::Arrays run_op(const TunedCall& call, const ops::Matmul& matmul) {
  const Shape& shape = call.results[0].shape;
  const std::int64_t depth = call.inputs[0]->shape()[-1];
  if (suits_pairs(call, shape[-2], shape[-1], depth)) return multiply_in_pairs(call, matmul);
  if (call.loops.matrix_product == nullptr) return {};
  const bool is_direct = suits_direct_product(call);
  const bool has_dense_columns = call.inputs[0]->strides()[-1] != 1 || depth == 1;
  if (shape[-1] == 1 && shape[-2] > (is_direct ? 32 : 1) && call.inputs.size() == 2 &&
      (has_dense_columns || is_half(call.inputs[0]->dtype())))
    return multiply_transposed(call, matmul);
  const AxisOrder order = row_major(shape.rank());
  // With so little arithmetic for each element, converting whole matrices would take most of the time.
  if (is_direct && is_half(call.results[0].dtype) && (depth <= 4 || depth * shape[-1] <= 64)) {
    ArrayRef rounded = call.engine.allocate(call.results[0], order);
    multiply_directly(call, *rounded);
    return runtime::Arrays::of(std::move(rounded));
  }
  ArrayRef result = call.allocate(order);
  if (!is_floating(call.dtype)) {
    (is_direct ? multiply_directly : multiply<nullptr>)(call, *result);
    return call.finish(std::move(result), order);
  }
  const bool fills_panels = std::min({shape[-2], shape[-1], depth}) >= call.loops.panel_width;
  const bool has_large_weight =
      shape[-2] <= most_column_rows && shape[-1] >= call.loops.panel_width && depth * shape[-1] >= 1 << 14;
  std::array candidates = {CpuCandidate{"eigen", multiply<nullptr>},
                           CpuCandidate{"panels", multiply<multiply_by_panels>, fills_panels},
                           CpuCandidate{"columns", multiply<multiply_by_columns>, has_large_weight},
                           CpuCandidate{"direct", multiply_directly}};
  // Eigen packs nothing for a vector either, and has less overhead on a small matrix of the compute type.
  const bool suits_eigen =
      call.inputs[1]->dtype() == call.dtype && shape[-2] == 1 && depth * shape[-1] < 1 << 17;
  if (is_direct) {
    std::swap(candidates[0], candidates[3]);
  } else if (has_large_weight && !suits_eigen && shape[-2] <= shape[-1] &&
             (call.inputs[0]->strides()[-1] == 1 || shape[-2] == 1)) {
    // Eigen would convert the whole weight, and even a trial of that can double a model's memory.
    candidates[0].is_promising = call.inputs[1]->dtype() == call.dtype;
    std::swap(candidates[0], candidates[2]);
  } else if (suits_panels(shape[-2], shape[-1], depth)) {
    std::swap(candidates[0], candidates[1]);
  }
  if (!run_best(call, *result, std::span(candidates).first(is_direct ? 4 : 3))) return {};
  return call.finish(std::move(result), order);
}

bool is_scaled_by_columns(const ops::Composite& op, Specs inputs) {
  return std::holds_alternative<ops::QuantizedMatmul>(op) && compute_type(inputs[0]->dtype) == DType::f32 &&
         inputs[2]->shape[0] == 1;
}

runtime::Arrays multiply_quantized(const TunedCall& call) {
  const runtime::Array& weight = *call.inputs[1];
  if (weight.strides()[0] == 1 &&
      suits_pairs(call, call.results[0].shape[0], weight.shape()[1], weight.shape()[0])) {
    const auto widen = [&](std::byte* rows, std::int64_t pitch, const Region& region) {
      const std::int64_t stride = weight.strides()[1];
      call.kernels.pairs.widen_bytes(rows, pitch, weight.data() + region.row * stride + region.column,
                                     {region.rows, region.columns, stride, 1});
    };
    return multiply_quantized_in_pairs(call, widen,
                                       reinterpret_cast<const float*>(column_scales(call)->data()));
  }
  ArrayRef result = call.allocate(row_major(2));
  multiply<multiply_by_columns>(call, *result);
  return call.finish(std::move(result), row_major(2));
}

}  // namespace kiln::detail::cpu
