// Times LibTorch on the adds of workloads/overhead.cpp, without Python's overhead. Usage: add CASE SIZE

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/randn.h>
#include <c10/core/InferenceMode.h>

#include <cstdio>
#include <stdexcept>
#include <string>

#include "../timing.hpp"

namespace {

constexpr int chain_length = 1000;

double time_add(std::int64_t size, bool tracked, bool chained) {
  const at::Tensor a = at::randn({size}).set_requires_grad(tracked);
  const at::Tensor b = at::randn({size});
  if (!chained) return bench::median_seconds([&] { const at::Tensor result = a + b; }, [] {});
  const auto chain = [&] {
    at::Tensor x = a;
    for (int i = 0; i < chain_length; ++i) x = x + b;
  };
  return bench::median_seconds(chain, [] {}) / chain_length;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("expected a case and a size");
  const std::string name = argv[1];
  const std::int64_t size = std::stoll(argv[2]);
  const bool tracked = name.ends_with("_tracked");
  const bool chained = name.starts_with("add_chain");

  std::printf("%g LibTorch\n", time_add(size, tracked, chained));
  if (!tracked) {
    const c10::InferenceMode inference_mode;
    std::printf("%g LibTorch, inference mode\n", time_add(size, tracked, chained));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
