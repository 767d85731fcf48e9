#pragma once

#include <span>
#include <utility>

#include "cpu/kernels/kernels.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cpu {

/// The context of an op with a dedicated CPU kernel. Half types are widened to f32 first and rounded once.
struct TunedCall {
  TunedCall(const Kernels& table, runtime::Engine& owner, const ops::Call& op_call,
            std::span<const runtime::ArrayRef> arrays)
      : kernels(table),
        engine(owner),
        call(op_call),
        inputs(arrays),
        results(call.results),
        dtype(compute_type(results[0].dtype)),
        element_bytes(static_cast<std::int64_t>(size_of(dtype))),
        loops(table.reals[dtype]) {}

  /// Input `index` in the compute type and dense with its channels last.
  runtime::ArrayRef image(std::size_t index) const {
    return engine.densify(inputs[index], channels_last(inputs[index]->shape().rank()), dtype);
  }

  /// Input `index` in the compute type, with any strides.
  runtime::ArrayRef widened(std::size_t index) const {
    const runtime::ArrayRef& input = inputs[index];
    return input->dtype() == dtype ? input : engine.densify(input, input->layout().order(), dtype);
  }

  /// Memory for the first result in the compute type.
  runtime::ArrayRef allocate(const AxisOrder& order) const {
    return engine.allocate({results[0].shape, dtype}, order);
  }

  /// `result` in the first result's dtype and in `order`.
  runtime::Arrays finish(runtime::ArrayRef result, const AxisOrder& order) const {
    return runtime::Arrays::of(engine.densify(std::move(result), order, results[0].dtype));
  }

  /// The address `elements` of the compute type after `base`.
  std::byte* at(std::byte* base, std::int64_t elements) const { return base + elements * element_bytes; }

  void add(std::byte* target, const std::byte* source, std::int64_t count) const {
    kernels.function(ir::Fn::add).map[dtype](count, target, target, source, nullptr);
  }

  const Kernels& kernels;
  runtime::Engine& engine;
  const ops::Call& call;
  std::span<const runtime::ArrayRef> inputs;
  std::span<const TensorSpec> results;
  DType dtype;
  std::int64_t element_bytes;
  const RealLoops& loops;
};

/// Eigen's product on blocks of the result, or the convolutions' inner loop for large matrices. The order of
/// each sum depends on the sizes alone and not on the threads.
runtime::Arrays run_op(const TunedCall& call, const ops::Matmul& matmul);

/// Whether the op is a quantized product whose scales can be applied to the sums.
bool is_scaled_by_columns(const ops::Composite& op, Specs inputs);
runtime::Arrays multiply_quantized(const TunedCall& call);

/// The op's descriptor if it is a product that sums along a weight's groups, in f32.
const ops::GroupedMatmul* grouped_product_in(const ops::Composite& op, Specs inputs);
runtime::Arrays multiply_grouped(const TunedCall& call, const ops::GroupedMatmul& op);

/// Runs an op that `common::FewQueries` takes, on the keys and values as they are stored.
runtime::Arrays attend_to_few(const TunedCall& call);

/// Runs attention or its gradient in blocks, without the full score matrix.
runtime::Arrays attend(const TunedCall& call);

// Max pooling on channels-last images, with a lane for each channel.
runtime::Arrays run_op(const TunedCall& call, const ops::MaxPool& pool);
runtime::Arrays run_op(const TunedCall& call, const ops::MaxPoolGrad& grad);

}  // namespace kiln::detail::cpu
