#include <cstdlib>
#include <string>

#include "kernel/helpers.hpp"
#include "kernel/random_program.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(RandomKernels, (std::vector<std::string>{"cpu", "general", "toy", "cuda", "vulkan"}));

using Sizes = RandomProgram;

/// A weighted sum of both outputs, for x and w one after the other.
Tensor<> loss_of(const ir::Program& program, const Tensor<>& inputs) {
  const std::vector<Tensor<>> outputs =
      launch(program, split(inputs, {Sizes::x_size, Sizes::w_size}),
             {.threads = Sizes::threads, .outputs = {Sizes::own_size, Sizes::total_size}});
  return sum(cat(outputs) * to_tensor(Rng(1).array({Sizes::own_size + Sizes::total_size}), DType::f64));
}

Array central_differences(const ir::Program& program, const Array& at) {
  constexpr double step = 1e-7;
  const DeviceGuard on_cpu(Device("cpu-nofusion"));
  Array slopes = Array::filled(at.shape);
  for (std::size_t i = 0; i < at.values.size(); ++i) {
    for (const double sign : {1, -1}) {
      Array moved = at;
      moved.values[i] += sign * step;
      slopes.values[i] += sign * loss_of(program, to_tensor(moved, DType::f64)).item<double>() / (2 * step);
    }
  }
  return slopes;
}

TEST_P(RandomKernels, AgreeWithFiniteDifferences) {
  const char* const asked = std::getenv("KILN_RANDOM_KERNELS");
  const int count = asked != nullptr      ? std::stoi(asked)
                    : GetParam() == "cpu" ? 200
                    : compiles_kernels()  ? 6
                                          : 30;
  for (int seed = 0; seed < count; ++seed) {
    const ir::Program program = RandomProgram::make(seed);
    const Array at = Rng(seed).array({Sizes::x_size + Sizes::w_size}, -1, 1);
    const Tensor<> inputs = to_tensor(at, DType::f64).require_grad();
    ASSERT_TRUE(is_near(Array::of(loss_of(program, inputs).backward()[inputs]),
                        central_differences(program, at), 1e-6))
        << "seed " << seed << ":\n"
        << program;
  }
}

}  // namespace
}  // namespace kiln::test
