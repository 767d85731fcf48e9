#include "autodiff/rules/families.hpp"

#include <string>
#include <utility>
#include <vector>

#include "kernel/access.hpp"
#include "kernel/checked.hpp"
#include "kiln/ir/grad.hpp"
#include "kiln/ops/functions.hpp"
#include "kiln/tensor/launch.hpp"

namespace kiln::detail::autodiff {

AnyTensors kernel_gradients(const ops::Kernel& op, const PrimitiveGradient& given) {
  const std::span inputs = given.inputs;
  Executor& executor = inputs[0].executor();
  std::vector<std::string> wanted;
  std::vector<std::string> seeded;
  AnyTensors operands;
  AnyTensors seeds;
  std::size_t input = 0;
  std::size_t output = 0;
  for (const kernel::Declaration& buffer : kernel::Access::checked(op.program).definition.buffers) {
    if (buffer.kind == kernel::Declaration::Kind::input) {
      if (given.is_wanted[input]) wanted.push_back(buffer.name);
      operands.push_back(inputs[input++]);
    } else if (buffer.kind == kernel::Declaration::Kind::output) {
      // A gradient reads only an output's shape and dtype, so the output need not be kept.
      const auto& [shape, dtype] = op.outputs[output];
      const bool is_seeded = given.gradients[output].defined();
      operands.push_back(is_seeded ? seeds.emplace_back(given.gradients[output])
                                   : expand(full(executor, {{}, dtype}, 0), shape));
      if (is_seeded) seeded.push_back(buffer.name);
      ++output;
    }
  }
  for (AnyTensor& seed : seeds) operands.push_back(std::move(seed));

  const kiln::ir::Program gradient =
      kiln::ir::grad(op.program, seeded, wanted, {.seed = kiln::ir::Seed::given});
  AnyTensors results =
      detail::launch(executor, gradient, std::move(operands), {.threads = op.threads, .scalars = op.scalars});
  AnyTensors passed(inputs.size());
  for (std::size_t i = 0, next = 0; i < passed.size(); ++i) {
    if (given.is_wanted[i]) passed[i] = std::move(results[next++]);
  }
  return passed;
}

}  // namespace kiln::detail::autodiff
