// The public transforms, from the three that carry something along. Those see complex tensors as their parts.
#include "kiln/transforms/transforms.hpp"

#include <algorithm>
#include <utility>

#include "ops/complex.hpp"
#include "ops/formulas.hpp"
#include "transforms/lifted.hpp"

namespace kiln::detail::transforms {
namespace {

/// A function and its inputs, in real tensors.
class RealCall {
 public:
  RealCall(const Function& function, const AnyTensors& inputs) : function_(function), inputs_(inputs) {}

  const RealParts& inputs() const { return inputs_; }
  /// It refers to this object.
  Function function() {
    return [this](const AnyTensors& parts) {
      RealParts outputs(function_(RealParts::join(inputs_.was_complex, parts)));
      complex_outputs_ = std::move(outputs.was_complex);
      return std::move(outputs.tensors);
    };
  }

  /// A flag for each real input, from one for each given input.
  std::vector<bool> for_parts(const std::vector<bool>& flags) const {
    std::vector<bool> spread;
    for (std::size_t i = 0; i < flags.size(); ++i)
      spread.insert(spread.end(), inputs_.was_complex[i] ? 2 : 1, flags[i]);
    return spread;
  }

  AnyTensors outputs(const AnyTensors& parts) const { return RealParts::join(complex_outputs_, parts); }

 private:
  const Function& function_;
  RealParts inputs_;
  std::vector<bool> complex_outputs_;
};

/// Tangents or gradients, checked against the tensors that they belong to and in their dtypes.
AnyTensors matching(std::string_view op, std::string_view kind, AnyTensors given,
                    std::span<const TensorSpec> specs) {
  if (given.size() != specs.size())
    fail("{}: expected {} tensors as the {}, got {}", op, specs.size(), kind, given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].shape() != specs[i].shape)
      fail("{}: expected a {} of shape {}, got {}", op, kind, specs[i].shape, given[i].shape());
    given[i] = is_inexact(specs[i].dtype) ? cast(given[i], specs[i].dtype) : AnyTensor();
  }
  return given;
}

std::vector<TensorSpec> specs_of(const AnyTensors& tensors) {
  std::vector<TensorSpec> specs;
  for (const AnyTensor& tensor : tensors) specs.push_back(tensor.spec());
  return specs;
}

Linearized linearize_any(std::string_view name, const Function& function, const AnyTensors& inputs,
                         const std::vector<bool>& is_chosen) {
  RealCall call(function, inputs);
  Linearized real = linearize(name, call.function(), call.inputs().tensors, call.for_parts(is_chosen));
  return {call.outputs(real.values), [pullback = std::move(real.pullback),
                                      was_complex = call.inputs().was_complex](const AnyTensors& gradients) {
            return RealParts::join(was_complex, pullback(RealParts(gradients).tensors));
          }};
}

const AnyTensor& only_output(std::string_view op, const AnyTensors& outputs) {
  if (outputs.size() != 1)
    fail("{}: expected a function that returns one tensor, got {}", op, outputs.size());
  require_floating(op, outputs[0]);
  return outputs[0];
}

/// `count` tensors of x's shape, of which those from `first` on are its unit vectors and the others are zero.
AnyTensor basis(const AnyTensor& x, std::int64_t first, std::int64_t count) {
  const AnyTensor rows = unsqueeze(iota(x.executor(), count) - first, 1);
  return reshape(cast(equal(rows, iota(x.executor(), x.shape().numel())), x.dtype()),
                 concat_shapes(count, x.shape()));
}

}  // namespace

AnyTensors vmap(const Function& function, const AnyTensors& inputs,
                std::span<const std::size_t> argument_ends, const VmapOptions& options) {
  const std::size_t entries = options.in_dims.size();
  if (entries != 1 && entries != argument_ends.size())
    fail("vmap: expected one entry of in_dims, or one for each of {} arguments, got {}", argument_ends.size(),
         entries);
  AnyTensors ordered = inputs;
  std::vector<bool> is_mapped;
  std::optional<std::int64_t> count;
  for (std::size_t i = 0, argument = 0; i < inputs.size(); ++i) {
    while (i >= argument_ends[argument]) ++argument;
    const std::optional<std::int64_t> dim = options.in_dims[entries == 1 ? 0 : argument];
    is_mapped.push_back(dim.has_value());
    if (!dim) continue;
    ordered[i] = moved(inputs[i], wrap_existing_axis("vmap", *dim, inputs[i].shape()), 0);
    if (const std::int64_t size = ordered[i].shape()[0]; size != count.value_or(size))
      fail("vmap: expected one size along the mapped axes, got {} and {}", *count, size);
    count = ordered[i].shape()[0];
  }
  if (!count) fail("vmap: expected a tensor to map over");

  RealCall call(function, ordered);
  AnyTensors outputs = call.outputs(map_over_batch(call.function(), call.inputs().tensors,
                                                   call.for_parts(is_mapped), *count, options.randomness));
  for (AnyTensor& output : outputs)
    output = moved(output, 0, wrap_axis("vmap", options.out_dims, output.shape()));
  return outputs;
}

Derived jvp(const Function& function, const AnyTensors& primals, const AnyTensors& tangents) {
  RealCall call(function, primals);
  const RealParts along(matching("jvp", "tangent", tangents, specs_of(primals)));
  const Derived derived = push_forward(call.function(), call.inputs().tensors, along.tensors);
  return {call.outputs(derived.values), call.outputs(derived.derivatives)};
}

Linearized vjp(const Function& function, const AnyTensors& primals) {
  Linearized linear = linearize_any("vjp", function, primals, std::vector(primals.size(), true));
  linear.pullback = [pullback = std::move(linear.pullback),
                     specs = specs_of(linear.values)](const AnyTensors& given) {
    return pullback(matching("vjp", "gradient", given, specs));
  };
  return linear;
}

Derived grad(const Function& function, const AnyTensors& inputs, const std::vector<bool>& is_chosen) {
  const auto [values, pullback] = linearize_any("grad", function, inputs, is_chosen);
  if (values.empty()) fail("grad: the function returned no tensor");
  if (values[0].shape().numel() != 1 || !is_floating(values[0].dtype())) {
    fail("grad: expected a real result with one element, got {} {}; reduce it, or use jacobian",
         values[0].dtype(), values[0].shape());
  }
  return {values, pullback({full_like(values[0], 1)})};
}

AnyTensors jacrev(const Function& function, const AnyTensors& inputs, const std::vector<bool>& is_chosen) {
  const Linearized linear = linearize("jacobian", function, inputs, is_chosen);
  const AnyTensor& y = only_output("jacobian", linear.values);
  const auto chosen_gradients = [&](const AnyTensors& given) {
    AnyTensors gradients;
    for (AnyTensor& gradient : linear.pullback(given)) {
      if (gradient.defined()) gradients.push_back(std::move(gradient));
    }
    return gradients;
  };
  const std::int64_t count = y.shape().numel();
  const AnyTensors rows =
      map_over_batch(chosen_gradients, {basis(y, 0, count)}, {true}, count, Randomness::same);
  AnyTensors jacobians(inputs.size());
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (is_chosen[i]) jacobians[i] = reshape(rows[next++], concat_shapes(y.shape(), inputs[i].shape()));
  }
  return jacobians;
}

AnyTensors jacfwd(const Function& function, const AnyTensors& inputs, const std::vector<bool>& is_chosen) {
  std::vector<std::int64_t> starts{0};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_chosen[i]) require_floating("jacfwd", inputs[i]);
    starts.push_back(starts.back() + (is_chosen[i] ? inputs[i].shape().numel() : 0));
  }
  const std::int64_t count = starts.back();
  AnyTensors tangents(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_chosen[i]) tangents[i] = basis(inputs[i], starts[i], count);
  }
  const auto along = [&](const AnyTensors& given) {
    return AnyTensors{only_output("jacfwd", push_forward(function, inputs, given).derivatives)};
  };
  const AnyTensor columns =
      moved(map_over_batch(along, tangents, is_chosen, count, Randomness::same)[0], 0, -1);
  AnyTensors jacobians(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_chosen[i]) {
      jacobians[i] =
          reshape(slice(columns, -1, starts[i], starts[i + 1], 1),
                  concat_shapes(drop_axis(columns.shape(), columns.rank() - 1), inputs[i].shape()));
    }
  }
  return jacobians;
}

}  // namespace kiln::detail::transforms
