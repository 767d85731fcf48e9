#include "ops/encoded.hpp"

#include "core/fail.hpp"

namespace kiln::detail {

AnyTensor Encoded::as_tensor(Ref<Encoded> encoded) {
  AnyTensor tensor;
  tensor.handle_ = std::move(encoded);
  return tensor;
}

AnyTensor Encoded::marked(bool for_leaf) const {
  Ref<Encoded> copy = with_parts(parts_);
  copy->stands_for_leaf_ = for_leaf;
  return as_tensor(std::move(copy));
}

AnyTensor Encoded::with_each_part(const std::function<AnyTensor(const AnyTensor&)>& change) const {
  AnyTensors changed;
  for (const AnyTensor& part : parts_) changed.push_back(change(part));
  return as_tensor(with_parts(changed));
}

void Encoded::refuse_handle() const {
  fail(
      "the tensor of shape {} is quantized, so it has no gradient and no memory of its own, and cannot enter "
      "or leave a capture; dequantize it",
      shape());
}

AnyTensor decode(AnyTensor x) { return x.is_encoded() ? Encoded::of(x).decode() : std::move(x); }

AnyTensors run_encoded(Executor& executor, const ops::Op& op, std::span<AnyTensor> inputs) {
  for (const AnyTensor& input : inputs) {
    if (!input.is_encoded()) continue;
    if (AnyTensor result = Encoded::of(input).run(op, inputs); result.defined())
      return AnyTensors::of(std::move(result));
  }
  for (AnyTensor& input : inputs) input = decode(std::move(input));
  return run(executor, op, inputs);
}

}  // namespace kiln::detail
