#include "kiln/tensor/tensor.hpp"
#include "ops/quantized.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail {

Executor& bottom_of(Executor& top) {
  Executor* level = &top;
  while (Executor* const below = level->below()) level = below;
  return *level;
}

AnyTensor transfer(const AnyTensor& tensor, Executor& target) {
  if (&tensor.executor() == &target) return tensor;
  if (tensor.is_quantized())
    return Quantized::of(tensor).with_each_part(
        [&](const AnyTensor& part) { return transfer(part, target); });
  Executor& device = bottom_of(target);
  if (&device == &bottom_of(tensor.executor()) && dynamic_cast<runtime::Engine*>(&device) != nullptr)
    return runtime::wrap_array(target, runtime::unwrap_array(tensor).share());
  return {target.upload(tensor.spec(), download(tensor).bytes), target};
}

}  // namespace kiln::detail
