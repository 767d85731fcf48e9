#include "ops/complex.hpp"

#include <utility>

#include "ops/formulas.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail {
namespace {

/// Runs the op on part `first` of its first input and on part `rest` of the others. Indices pass through.
AnyTensor run_on_parts(const ops::Op& op, std::span<const AnyTensor> inputs, int first, int rest) {
  AnyTensors parts;
  for (const AnyTensor& input : inputs)
    parts.push_back(is_complex(input.dtype()) ? Encoded::of(input).parts()[parts.empty() ? first : rest]
                                              : input);
  return std::move(run(inputs[0].executor(), op, parts)[0]);
}

}  // namespace

AnyTensor Complex::make(AnyTensor real, AnyTensor imaginary) {
  return as_tensor(Ref<Complex>::make(AnyTensors::of(std::move(real), std::move(imaginary))));
}

AnyTensors Complex::run(const ops::Op& op, std::span<const AnyTensor> inputs) const {
  if (const auto* const map = std::get_if<ops::Map>(&op)) return AnyTensors::of(map_complex(*map, inputs));
  const bool is_detach = std::get_if<ops::Detach>(std::get_if<ops::Composite>(&op)) != nullptr;
  const bool is_product = is_bilinear(op) && inputs.size() == 2;
  if (!is_product && !is_linear(op) && !is_detach)
    fail("{}: not defined for {} tensors", ops::name(op), dtype());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_index = i == 1 && checks_indices(op);
    if (!is_index && inputs[i].dtype() != dtype())
      fail("{}: dtypes differ: {} and {}", ops::name(op), dtype(), inputs[i].dtype());
  }
  const auto part = [&](int first, int rest) { return run_on_parts(op, inputs, first, rest); };
  return AnyTensors::of(is_product ? make(part(0, 0) - part(1, 1), part(0, 1) + part(1, 0))
                                   : make(part(0, 0), part(1, 1)));
}

AnyTensor view_as_real(const AnyTensor& z) {
  if (!is_complex(z.dtype())) fail("view_as_real: expected a complex dtype, got {}", z.dtype());
  AnyTensors parts = Encoded::of(z).parts();
  return stack(parts, -1);
}

AnyTensor view_as_complex(const AnyTensor& x) {
  if (x.rank() == 0 || x.shape()[-1] != 2 || (x.dtype() != DType::f32 && x.dtype() != DType::f64))
    fail("view_as_complex: expected f32 or f64 of shape [..., 2], got {} {}", x.dtype(), x.shape());
  return Complex::make(select(x, -1, 0), select(x, -1, 1));
}

AnyTensor conj(const AnyTensor& x) {
  return is_complex(x.dtype()) ? Complex::make(distinct(real_part(x)), -imaginary_part(x)) : x;
}

AnyTensor to_complex(const AnyTensor& x, DType dtype) {
  const DType part = real_type(dtype);
  if (is_complex(x.dtype())) return Complex::make(cast(real_part(x), part), cast(imaginary_part(x), part));
  return Complex::make(distinct(cast(decode(x), part)), full(x.executor(), {x.shape(), part}, 0));
}

AnyTensor upload_complex(Executor& executor, const TensorSpec& spec, DType source_dtype,
                         std::span<const std::byte> source) {
  const DType part = real_type(spec.dtype);
  if (!is_complex(source_dtype))
    return to_complex(upload(executor, {spec.shape, part}, source_dtype, source), spec.dtype);
  const AnyTensor pairs = upload(executor, {{spec.shape.numel(), 2}, part}, real_type(source_dtype), source);
  return reshape(view_as_complex(pairs), spec.shape);
}

RealParts::RealParts(std::span<const AnyTensor> given) {
  for (const AnyTensor& tensor : given) {
    was_complex.push_back(tensor.defined() && is_complex(tensor.dtype()));
    tensors.push_back(was_complex.back() ? real_part(tensor) : tensor);
    if (was_complex.back()) tensors.push_back(imaginary_part(tensor));
  }
}

AnyTensors RealParts::join(const std::vector<bool>& was_complex, std::span<const AnyTensor> parts) {
  AnyTensors whole;
  for (const bool is_pair : was_complex) {
    whole.push_back(is_pair && parts[0].defined() ? Complex::make(parts[0], parts[1]) : parts[0]);
    parts = parts.subspan(is_pair ? 2 : 1);
  }
  return whole;
}

}  // namespace kiln::detail
