// Single ops, and formulas that are spelled out in primitive ones.

#include "measure.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr std::int64_t row_length = 1024;

template <DType Type>
double square_matmul(std::int64_t size) {
  const Tensor<> a = randn({size, size}, {.dtype = Type});
  const Tensor<> b = randn({size, size}, {.dtype = Type});
  return time_each_result([&] { return matmul(a, b); });
}

double copy(std::int64_t size) {
  const Tensor<> source = randn({size});
  Tensor<> target = randn({size});
  return time_each_result([&] {
    target = slice_scatter(std::move(target), source);
    return target;
  });
}

double spelled_out_gelu(std::int64_t size) {
  const Tensor<> x = randn({size});
  return time_each_result([&] { return 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x))); });
}

double spelled_out_softmax(std::int64_t size) {
  const Tensor<> x = randn({size / row_length, row_length});
  return time_each_result([&] {
    const Tensor<> powers = exp(x - amax(x, -1, /*keepdim=*/true));
    return powers / sum(powers, -1, /*keepdim=*/true);
  });
}

double spelled_out_layer_norm(std::int64_t size) {
  const Tensor<> x = randn({size / row_length, row_length});
  const Tensor<> weight = randn({row_length});
  const Tensor<> bias = randn({row_length});
  return time_each_result([&] {
    const Tensor<> centred = x - mean(x, -1, /*keepdim=*/true);
    return centred * rsqrt(mean(centred * centred, -1, /*keepdim=*/true) + 1e-5) * weight + bias;
  });
}

/// Times causal attention, forward and backward.
double attention(std::int64_t length) {
  const auto heads = [&] {
    return randn({is_on_cpu() ? 1 : 16, 12, length, 64}, {.dtype = model_dtype()}).require_grad();
  };
  const Tensor<> query = heads();
  const Tensor<> key = heads();
  const Tensor<> value = heads();
  const Tensor<> gradient = heads().detach();
  Gradients gradients;
  return median_seconds(
      [&] {
        gradients = scaled_dot_product_attention(query, key, value, {.is_causal = true}).backward(gradient);
        sync(default_device());
      },
      [] {});
}

constexpr Workload workloads[] = {
    {"copy", timed<copy>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"gelu", timed<spelled_out_gelu>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"softmax", timed<spelled_out_softmax>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"layer_norm", timed<spelled_out_layer_norm>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"matmul_f32", timed<square_matmul<DType::f32>>, {1024}, {4096}, "{} square", Work::flops},
    {"matmul_f16", timed<square_matmul<DType::f16>>, {}, {4096}, "{} square", Work::flops},
    {"matmul_bf16", timed<square_matmul<DType::bf16>>, {2048}, {8192}, "{} square", Work::flops},
    {"attention", timed<attention>, {1024}, {1024}, "{} tokens"},
};
const Group group("ops", workloads);

}  // namespace
}  // namespace bench
