#include "cases.hpp"

#include <kiln/kiln.hpp>
#include <utility>

#include "attention.hpp"
#include "compile_time.hpp"
#include "fashion_mnist/small_cnn.hpp"
#include "kernels.hpp"
#include "recurrence.hpp"
#include "results.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr std::int64_t row_length = 1024;
constexpr int chain_length = 1000;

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

/// Times the demo's training step, as `wrap` returns it.
template <class Wrap>
double time_cnn_step(std::int64_t batch_size, Wrap wrap) {
  set_tf32(true);
  SmallCnn model;
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-4});
  auto step = wrap([&](const Tensor<>& images, const Tensor<>& labels) {
    Tensor<> loss = cross_entropy(model(images), labels);
    optimizer.step(loss.backward());
    return loss;
  });
  const Tensor<> images = randn({batch_size, 1, 28, 28});
  const Tensor<> labels = floor(10 * rand({batch_size})).to(DType::i64);
  Tensor<> loss;
  return median_seconds([&] { loss = step(images, labels); }, [] { sync(default_device()); });
}

double cnn_step(std::int64_t batch_size) {
  return time_cnn_step(batch_size, [](auto step) { return step; });
}

double captured_cnn_step(std::int64_t batch_size) {
  return time_cnn_step(batch_size, [](auto step) { return capture(step); });
}

template <bool Tracked>
Tensor<> first_addend(std::int64_t size) {
  return Tracked ? randn({size}).require_grad() : randn({size});
}

/// An add whose result is needed at once.
template <bool Tracked>
double add(std::int64_t size) {
  const Tensor<> a = first_addend<Tracked>(size);
  const Tensor<> b = randn({size});
  return time_each_result([&] { return a + b; });
}

/// An add in a chain of which only the end is needed.
template <bool Tracked>
double add_chain(std::int64_t size) {
  const Tensor<> a = first_addend<Tracked>(size);
  const Tensor<> b = randn({size});
  const double seconds = time_each_result([&] {
    Tensor<> x = a;
    for (int i = 0; i < chain_length; ++i) x = x + b;
    return x;
  });
  return seconds / chain_length;
}

constexpr Case all_cases[] = {
    {"copy", copy, 1 << 24, 1 << 26, "floats", Work::bytes},
    {"gelu", spelled_out_gelu, 1 << 24, 1 << 26, "floats", Work::bytes},
    {"softmax", spelled_out_softmax, 1 << 24, 1 << 26, "floats", Work::bytes},
    {"layer_norm", spelled_out_layer_norm, 1 << 24, 1 << 26, "floats", Work::bytes},
    {"matmul_f32", square_matmul<DType::f32>, 1024, 4096, "square", Work::flops},
    {"matmul_f16", square_matmul<DType::f16>, 0, 4096, "square", Work::flops},
    {"matmul_bf16", square_matmul<DType::bf16>, 0, 8192, "square", Work::flops},
    {"cnn_step", cnn_step, 128, 128, "images", Work::images},
    {"cnn_step_captured", captured_cnn_step, 128, 128, "images", Work::images},
    {"attention", attention, 1024, 1024, "tokens"},
    {"bdh_short", bdh_step, 2, 32, "sequences"},
    {"bdh_long", long_bdh_step, 2048, 4096, "tokens"},
    {"bdh_twice_as_long", long_bdh_step, 4096, 8192, "tokens"},
    {"recurrence_fused", fused_recurrence, 2, 32, "sequences"},
    {"recurrence_looped", looped_recurrence, 2, 32, "sequences"},
    {"rollout_fused", fused_rollout, 8, 8, "passes"},
    {"rollout_unfused", unfused_rollout, 8, 8, "passes"},
    {"kernel_derived", derived_backward, 1 << 24, 1 << 26, "floats"},
    {"kernel_written", written_backward, 1 << 24, 1 << 26, "floats"},
    {"kernel_splats", splat_step, 0, 2000, "splats"},
    {"add", add<false>, 16, 0, "floats"},
    {"add_tracked", add<true>, 16, 0, "floats"},
    {"add_chain", add_chain<false>, 16, 0, "floats"},
    {"add_chain_tracked", add_chain<true>, 16, 0, "floats"},
    {"compile", [](std::int64_t) { return compile_seconds(); }, 1, 0, "file"},
};

}  // namespace

std::span<const Case> cases() { return all_cases; }

const Case& copy_case() { return all_cases[0]; }

double amount_of(Work work, std::int64_t size) {
  const auto n = static_cast<double>(size);
  switch (work) {
    case Work::flops: return 2 * n * n * n;
    case Work::bytes: return 2 * n * sizeof(float);  // Each float is read once and written once.
    case Work::images:
    case Work::none: break;
  }
  return n;
}

}  // namespace bench
