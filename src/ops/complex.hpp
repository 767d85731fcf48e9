#pragma once

#include <span>
#include <vector>

#include "kiln/ops/complex.hpp"
#include "ops/encoded.hpp"

namespace kiln::detail {

/// A complex tensor is its real and its imaginary part, and an op on it is ops on those. So it fuses, has
/// gradients and runs on every backend with no further code.
class Complex final : public Encoded {
 public:
  /// The parts are f32 or f64 tensors of one shape.
  static AnyTensor make(AnyTensor real, AnyTensor imaginary);

  explicit Complex(const AnyTensors& parts)
      : Encoded({parts[0].shape(), complex_type(parts[0].dtype())}, parts, complex_level) {}

  AnyTensors run(const ops::Op& op, std::span<const AnyTensor> inputs) const override;

 private:
  std::string_view limits() const override {
    return "is complex, which this does not take; use view_as_real, and view_as_complex to go back";
  }
  Ref<Encoded> with_parts(const AnyTensors& parts) const override { return Ref<Complex>::make(parts); }
};

/// Both parts of a complex tensor.
inline const AnyTensor& real_part(const AnyTensor& z) { return Encoded::of(z).parts()[0]; }
inline const AnyTensor& imaginary_part(const AnyTensor& z) { return Encoded::of(z).parts()[1]; }

/// The same elements as a tensor of its own, which can keep a gradient apart from that of x.
inline AnyTensor distinct(const AnyTensor& x) { return run(ops::Reshape{x.shape()}, x); }

/// Any tensor converted to the complex `dtype`.
AnyTensor to_complex(const AnyTensor& x, DType dtype);
AnyTensor upload_complex(Executor& executor, const TensorSpec& spec, DType source_dtype,
                         std::span<const std::byte> source);
/// An element-wise op with a complex operand.
AnyTensor map_complex(const ops::Map& op, std::span<const AnyTensor> inputs);

/// A list in which each complex tensor is replaced by its two parts, for code that knows only real ones.
struct RealParts {
  explicit RealParts(std::span<const AnyTensor> given);

  /// The inverse, for any list that is laid out like `tensors`.
  static AnyTensors join(const std::vector<bool>& was_complex, std::span<const AnyTensor> parts);

  AnyTensors tensors;
  /// One flag for each of the given tensors.
  std::vector<bool> was_complex;
};

}  // namespace kiln::detail
