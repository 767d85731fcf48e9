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

const Encoded* Encoded::highest_among(std::span<const AnyTensor> tensors) {
  const Encoded* highest = nullptr;
  for (const AnyTensor& tensor : tensors) {
    if (tensor.is_encoded() && (highest == nullptr || of(tensor).level_ > highest->level_))
      highest = &of(tensor);
  }
  return highest;
}

AnyTensor Encoded::with_gradient_rule(const AnyTensor& /*value*/, const AnyTensors& /*inputs*/,
                                      const GradientRule& /*rule*/) const {
  fail("custom_gradient: the tensor of shape {} {}", shape(), limits());
}

void Encoded::refuse_handle() const { fail("the tensor of shape {} {}", shape(), limits()); }

bool AnyTensor::is_quantized() const {
  return is_encoded() && Encoded::of(*this).level() == Encoded::quantized_level;
}

AnyTensor decode(AnyTensor x) { return x.is_quantized() ? Encoded::of(x).decode() : std::move(x); }

AnyTensor without_derivatives(const AnyTensor& x) {
  if (!x.is_encoded() || x.is_quantized()) return x;
  const Encoded& encoded = Encoded::of(x);
  return encoded.has_derivative() ? without_derivatives(encoded.parts()[0])
                                  : encoded.with_each_part(without_derivatives);
}

AnyTensors run_encoded(Executor& executor, const ops::Op& op, std::span<AnyTensor> inputs) {
  const Encoded::Level level = Encoded::highest_among(inputs)->level();
  for (const AnyTensor& input : inputs) {
    if (!input.is_encoded() || Encoded::of(input).level() != level) continue;
    if (AnyTensors results = Encoded::of(input).run(op, inputs); !results.empty()) return results;
  }
  for (AnyTensor& input : inputs) input = decode(std::move(input));
  return run(executor, op, inputs);
}

}  // namespace kiln::detail
