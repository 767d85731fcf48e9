#include "cuda/matmul/matmul.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "kiln/core/host_data.hpp"
#include "kiln/runtime/settings.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;

/// cuBLASLt's kernels count in 32 bits.
constexpr std::int64_t max_size = std::numeric_limits<std::int32_t>::max();

/// `layout` as a batch of matrices, if cuBLASLt can read it where it is.
std::optional<MatrixLayout> as_matrices(const Layout& layout, std::int64_t batch, std::int64_t rows,
                                        std::int64_t columns) {
  const std::optional<Layout> view = layout.reshaped({batch, rows, columns});
  if (!view) return std::nullopt;
  // An axis of size 1 may have any stride.
  const std::int64_t batch_stride = batch > 1 ? view->strides[0] : 0;
  const std::int64_t row_stride = rows > 1 ? view->strides[1] : columns;
  const std::int64_t column_stride = columns > 1 ? view->strides[2] : 1;
  if (std::max(row_stride, column_stride) > max_size) return std::nullopt;
  if (column_stride == 1 && row_stride >= columns) return MatrixLayout{false, row_stride, batch_stride};
  if ((rows == 1 || row_stride == 1) && column_stride >= rows)
    return MatrixLayout{true, column_stride, batch_stride};
  return std::nullopt;
}

/// Replaces `operand` with a dense copy if cuBLASLt cannot read its strides.
MatrixLayout make_readable(runtime::Engine& engine, ArrayRef& operand, std::int64_t batch, std::int64_t rows,
                           std::int64_t columns) {
  if (const auto matrices = as_matrices(operand->layout(), batch, rows, columns)) return *matrices;
  operand = engine.densify(operand, row_major(operand->shape().rank()), operand->dtype());
  return *as_matrices(operand->layout(), batch, rows, columns);
}

/// Whether every matrix of the batch is the same memory.
bool repeats_one_matrix(const Layout& layout) {
  for (int axis = 0; axis + 2 < layout.shape.rank(); ++axis) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != 0) return false;
  }
  return true;
}

Layout first_matrix(const Layout& layout) {
  return {{layout.shape[-2], layout.shape[-1]}, {layout.strides[-2], layout.strides[-1]}, layout.offset};
}

/// Enters an addend that has the result's shape into `gemm`, or returns false if cuBLASLt cannot read it.
bool describe_addend(const Layout& addend, Gemm& gemm) {
  const std::optional<Layout> rows = addend.reshaped({gemm.batch * gemm.m, gemm.n});
  if (rows && (rows->shape[0] == 1 || rows->strides[0] == 0) && (gemm.n == 1 || rows->strides[1] == 1)) {
    gemm.addend = Gemm::Addend::bias;
    return true;
  }
  const std::optional<MatrixLayout> matrices = as_matrices(addend, gemm.batch, gemm.m, gemm.n);
  if (!matrices || matrices->transposed) return false;
  gemm.addend = Gemm::Addend::matrix;
  gemm.addend_matrix = *matrices;
  return true;
}

bool holds_nan(runtime::Engine& engine, const std::byte* address, DType dtype) {
  std::array<std::byte, sizeof(double)> storage{};
  const std::span element = std::span(storage).first(size_of(dtype));
  engine.driver().download(address, element);
  double value = 0;
  convert_elements(dtype, element, DType::f64, std::as_writable_bytes(std::span(&value, 1)));
  return std::isnan(value);
}

/// cuBLASLt does not say which of its kernels pass NaN through their relu, so this tries one on a `b` of NaN.
bool keeps_nan(const PrimaryContext& context, const runtime::Candidate& candidate,
               const runtime::Operands& operands, const Ref<runtime::Allocation>& workspace) {
  runtime::Engine& engine = operands.engine;
  const runtime::Array& b = *operands.inputs[1];
  Layout layout = b.layout();
  layout.offset = 0;
  runtime::Arrays inputs;
  for (const ArrayRef& input : operands.inputs) inputs.push_back(input);
  inputs[1] = ArrayRef::make(engine.allocate(b.bytes_reached()), layout, b.dtype());
  // With all bits set, every floating type is NaN.
  check(api().cuMemsetD8Async(device_pointer(inputs[1]->data()), 0xFF, b.bytes_reached(), context.stream()),
        "fill memory");
  const runtime::Array& result = operands.result;
  candidate.run({engine, operands.call, inputs, result}, workspace);

  // A tile at the edge may take another path than a whole one.
  const std::byte* const last = result.data() + (result.bytes_reached() - size_of(result.dtype()));
  return holds_nan(engine, result.data(), result.dtype()) && holds_nan(engine, last, result.dtype());
}

/// Wraps a candidate so that it fails if its relu loses NaN. The first run, never a recorded one, checks.
runtime::Candidate refusing_to_lose_nan(const PrimaryContext& context, const runtime::Candidate& candidate) {
  runtime::Candidate checked = candidate;
  checked.run = [&context, candidate, has_passed = std::make_shared<std::atomic<bool>>()](
                    const runtime::Operands& operands, const Ref<runtime::Allocation>& workspace) {
    if (!*has_passed && !keeps_nan(context, candidate, operands, workspace))
      fail("matmul: the relu of {} turns NaN into zero", candidate.name);
    *has_passed = true;
    candidate.run(operands, workspace);
  };
  return checked;
}

}  // namespace

runtime::Candidates Matmuls::candidates(Gemm gemm, const runtime::Operands& operands) {
  if (gemm.relu && context_.is_recording()) return {};
  const Addresses addresses = addresses_of(operands);
  std::ranges::transform(addresses, gemm.alignments.begin(), runtime::alignment_of);
  runtime::Candidates candidates = cublas_.candidates(gemm, addresses);
  for (runtime::Candidate& candidate : candidates) {
    if (gemm.relu) candidate = refusing_to_lose_nan(context_, candidate);
  }
  return candidates;
}

runtime::Arrays Matmuls::run(runtime::Engine& engine, const ops::Call& call, const ops::Matmul& op,
                             std::span<const ArrayRef> inputs) {
  const TensorSpec& result = call.results[0];
  if (!is_floating(result.dtype) || !Cublas::is_installed()) return {};

  ArrayRef a = inputs[0];
  ArrayRef b = inputs[1];
  Gemm gemm{.dtype = result.dtype, .m = result.shape[-2], .n = result.shape[-1], .k = a->shape()[-1]};
  gemm.batch = result.shape.numel() / (gemm.m * gemm.n);
  gemm.relu = op.activation == ops::Matmul::Activation::relu;
  gemm.tf32 = gemm.dtype == DType::f32 && get_tf32();
  // One tall product wastes less at the edges of its tiles than many short ones.
  if (gemm.batch > 1 && repeats_one_matrix(b->layout()) &&
      as_matrices(a->layout(), 1, gemm.batch * gemm.m, gemm.k)) {
    gemm.m *= std::exchange(gemm.batch, 1);
    b = view_of(*b, first_matrix(b->layout()));
  }
  if (std::max({gemm.batch, gemm.m, gemm.n, gemm.k}) > max_size) return {};

  const bool has_addend = inputs.size() > 2;
  if (has_addend && !describe_addend(inputs[2]->layout().expanded(result.shape), gemm)) return {};
  gemm.a = make_readable(engine, a, gemm.batch, gemm.m, gemm.k);
  gemm.b = make_readable(engine, b, gemm.batch, gemm.k, gemm.n);

  ArrayRef product = engine.allocate(result, row_major(result.shape.rank()));
  runtime::Arrays readable{std::move(a), std::move(b)};
  if (has_addend) readable.push_back(inputs[2]);

  const runtime::Operands operands{engine, call, readable, *product};
  const PrimaryContext::Scope scope(context_);
  if (!engine.tuner().run(operands, [&] { return candidates(gemm, operands); })) return {};
  return runtime::Arrays::of(std::move(product));
}

}  // namespace kiln::detail::cuda
