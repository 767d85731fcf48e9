#pragma once

#include "kiln/tensor/quantize.hpp"
#include "ops/encoded.hpp"

namespace kiln::detail {

/// Integers of 8 or 4 bits with a scale for each group. The parts are those of `ops::GroupedMatmul`, for a
/// matrix whose rows are the positions of the tensor's first axis. Slices and gathers of rows, a matrix's
/// transpose and casts to floating dtypes keep a tensor encoded, and a matrix product reads it without
/// decoding it whole.
class Grouped final : public Encoded {
 public:
  struct Form {
    int bits = 8;
    /// Whether the tensor is the transpose of the stored matrix.
    bool is_transposed = false;
  };

  /// Throws unless such parts suit a tensor of this spec, which `make` takes for granted.
  static void check(const TensorSpec& spec, Form form, std::span<const TensorSpec> parts);
  static AnyTensor make(const TensorSpec& spec, Form form, AnyTensors parts) {
    return as_tensor(Ref<Grouped>::make(spec, form, std::move(parts)));
  }
  static AnyTensor encode(const AnyTensor& x, const QuantizeOptions& options);
  /// The encoding of x, or null if x is not a `Grouped` tensor.
  static const Grouped* in(const AnyTensor& x) { return dynamic_cast<const Grouped*>(x.stored().get()); }

  Grouped(const TensorSpec& spec, Form form, AnyTensors parts)
      : Encoded(spec, std::move(parts), quantized_level), form_(form) {}

  Form form() const { return form_; }

  /// Two tensors of this one's shape whose product it is: i16 integers and f32 scales.
  AnyTensor integers() const;
  AnyTensor scales() const;

  AnyTensor decode() const override;
  AnyTensors run(const ops::Op& op, std::span<const AnyTensor> inputs) const override;

 private:
  int row_axis() const { return form_.is_transposed ? 1 : 0; }
  /// The length of the stored matrix's rows, without their padding.
  std::int64_t depth() const;
  /// Turns the stored matrix, which may have padding, into the tensor.
  AnyTensor shaped(AnyTensor rows) const;
  /// Undefined if the op needs the decoded tensor.
  AnyTensor result_of(const ops::Op& op, std::span<const AnyTensor> inputs) const;
  AnyTensor gather_rows(const ops::Gather& op, AnyTensor index) const;

  std::string_view limits() const override { return limits_of_quantized; }
  Ref<Encoded> with_parts(const AnyTensors& parts) const override {
    return Ref<Grouped>::make(spec(), form_, parts);
  }

  Form form_;
};

}  // namespace kiln::detail
