#include "kiln/tensor/tensor.hpp"
#include "ops/encoded.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail {

AnyTensor transfer(const AnyTensor& tensor, Executor& target) {
  if (&tensor.executor() == &target) return tensor;
  if (tensor.is_encoded())
    return Encoded::of(tensor).with_each_part([&](const AnyTensor& part) { return transfer(part, target); });
  Executor& device = bottom_of(target);
  if (&device == &bottom_of(tensor.executor()) && dynamic_cast<runtime::Engine*>(&device) != nullptr)
    return runtime::wrap_array(target, runtime::unwrap_array(tensor).share());
  return upload(target, tensor.spec(), tensor.dtype(), download(tensor).bytes);
}

}  // namespace kiln::detail
