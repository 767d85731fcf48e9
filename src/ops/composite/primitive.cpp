#include "ops/composite/primitive.hpp"

#include <algorithm>

#include "kiln/ops/functions.hpp"

namespace kiln::ops {

using namespace detail;

std::string_view Primitive::name() const { return rules->name; }

ResultSpecs Primitive::results(Specs inputs) const { return rules->results(*this, inputs); }

AnyTensors Primitive::define(AnyTensors& inputs) const {
  SmallVector<const TensorSpec*, 4> given;
  for (const AnyTensor& input : inputs) given.push_back(&input.spec());
  const ResultSpecs specs = results(given);
  if (std::ranges::any_of(specs, &TensorSpec::bytes)) return rules->compute(*this, inputs);
  AnyTensors empties;
  for (const TensorSpec& spec : specs) empties.push_back(full(inputs[0].executor(), spec, 0));
  return empties;
}

}  // namespace kiln::ops
