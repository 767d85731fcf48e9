// Users' kernels: SiLU's backward pass, derived or written by hand, and a training step of examples/splats.

#include "measure.hpp"
#include "splats/splats.hpp"

namespace bench {
namespace {

using namespace kiln;

double derived_backward(std::int64_t size) {
  const ir::Program forward = ir::kernel("silu", [](ir::Builder& k) {
    const auto x = k.input("x")[k.thread()];
    k.output("y")[k.thread()] = x * sigmoid(x);
  });
  const ir::Program backward = ir::grad(forward, {"y"}, {"x"}, {.seed = ir::Seed::given});
  const Tensor<> x = randn({size});
  const Tensor<> y = silu(x);
  const Tensor<> gradient = randn({size});
  return time_each_result([&] { return launch(backward, {x, y, gradient}, {.threads = size})[0]; });
}

double written_backward(std::int64_t size) {
  const ir::Program backward = ir::kernel("silu_backward", [](ir::Builder& k) {
    const auto x = k.input("x")[k.thread()];
    const auto gradient = k.input("grad_y")[k.thread()];
    const auto gate = sigmoid(x);
    k.output("grad_x")[k.thread()] = gradient * gate * (1 + x * (1 - gate));
  });
  const Tensor<> x = randn({size});
  const Tensor<> gradient = randn({size});
  return time_each_result(
      [&] { return launch(backward, {x, gradient}, {.threads = size, .outputs = {size}})[0]; });
}

double splat_step(std::int64_t splats) {
  constexpr int side = 256;
  const Tensor<> picture = rand({side, side, 3});
  Splats model(splats, side, side);
  return time_steps([&] { return model.learn(picture); });
}

constexpr Workload workloads[] = {
    {"kernel_derived", timed<derived_backward>, {1 << 24}, {1 << 26}, "{} floats"},
    {"kernel_written", timed<written_backward>, {1 << 24}, {1 << 26}, "{} floats"},
    {"kernel_splats", timed<splat_step>, {}, {2000}, "{} splats"},
};
const Group group("kernels", workloads);

}  // namespace
}  // namespace bench
