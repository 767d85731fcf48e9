#include "kiln/ops/composite/detach.hpp"

#include <utility>

#include "ops/operators.hpp"

namespace kiln::ops {

using namespace detail;

ResultSpecs Detach::results(Specs inputs) const { return {*inputs[0]}; }

AnyTensors Detach::define(AnyTensors& inputs) const {
  const Map copy{Fn::copy, inputs[0].dtype()};
  return AnyTensors::of(run(copy, std::move(inputs[0])));
}

}  // namespace kiln::ops
