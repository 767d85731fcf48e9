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

struct Heads {
  std::int64_t batch, count, key_count, features;
};

/// Times attention, forward and backward. The calls overlap, so that the host's share does not count.
double time_attention(const Heads& heads, std::int64_t length, const AttentionOptions<>& options) {
  const auto random = [&](std::int64_t count) {
    return randn({is_on_cpu() ? 1 : heads.batch, count, length, heads.features}, {.dtype = model_dtype()})
        .require_grad();
  };
  const Tensor<> query = random(heads.count);
  const Tensor<> key = random(heads.key_count);
  const Tensor<> value = random(heads.key_count);
  const Tensor<> gradient = random(heads.count).detach();
  Gradients gradients;
  return median_seconds(
      [&] {
        gradients = scaled_dot_product_attention(query, key, value, options).backward(gradient);
        flush(detail::erase(query).executor());
      },
      [] { sync(default_device()); });
}

double attention(std::int64_t length) {
  return time_attention({16, 12, 12, 64}, length, {.is_causal = true});
}

double attention_shared_keys(std::int64_t length) {
  return time_attention({8, 8, 2, 128}, length, {.is_causal = true, .enable_gqa = true});
}

/// The samples' lengths rise evenly from half of `length`.
double attention_padded(std::int64_t length) {
  const Tensor<> mask = arange(length) * 64 < arange(33, 65).reshape({32, 1, 1, 1}) * length;
  return time_attention({32, 12, 12, 64}, length, {.attn_mask = mask, .dropout_p = 0.1});
}

double attention_patches(std::int64_t length) { return time_attention({128, 12, 12, 64}, length, {}); }

constexpr Workload workloads[] = {
    {"copy", timed<copy>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"gelu", timed<spelled_out_gelu>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"softmax", timed<spelled_out_softmax>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"layer_norm", timed<spelled_out_layer_norm>, {1 << 24}, {1 << 26}, "{} floats", Work::bytes},
    {"matmul_f32", timed<square_matmul<DType::f32>>, {1024}, {4096}, "{} square", Work::flops},
    {"matmul_f16", timed<square_matmul<DType::f16>>, {}, {4096}, "{} square", Work::flops},
    {"matmul_bf16", timed<square_matmul<DType::bf16>>, {2048}, {8192}, "{} square", Work::flops},
    {"attention", timed<attention>, {1024}, {1024}, "{} tokens"},
    {"attention_shared_keys", timed<attention_shared_keys>, {}, {2048}, "{} tokens"},
    {"attention_padded", timed<attention_padded>, {}, {384}, "{} tokens"},
    {"attention_patches", timed<attention_patches>, {}, {197}, "{} tokens"},
};
const Group group("ops", workloads);

}  // namespace
}  // namespace bench
