#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "kiln/ops/elementwise.hpp"
#include "kiln/ops/indexing.hpp"
#include "ops/along_axis.hpp"
#include "ops/composite/primitive.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

AnyTensor by_mask(AnyTensor x, std::int64_t diagonal, bool upper) {
  AnyTensor columns = positions_along(x, x.rank() - 1) - diagonal;
  // Every element compares the two, and narrower ones compare faster.
  const DType dtype = x.shape()[-2] + x.shape()[-1] < std::int64_t{1} << 31 ? DType::i32 : DType::i64;
  AnyTensor is_outside = map(upper ? Fn::lt : Fn::gt, cast(std::move(columns), dtype),
                             cast(positions_along(x, x.rank() - 2), dtype));
  return masked_fill(std::move(x), std::move(is_outside), 0);
}

constexpr PrimitiveRules by_lines{
    .name = "triangle",
    .results = [](const ops::Primitive& /*op*/, Specs inputs) { return ResultSpecs{*inputs[0]}; },
    .compute =
        [](const ops::Primitive& op, AnyTensors& inputs) {
          return AnyTensors::of(by_mask(std::move(inputs[0]), op.parameters[0], op.parameters[1] != 0));
        },
    .gradients = [](const ops::Primitive& op,
                    const PrimitiveGradient& given) { return run_primitive(op, {given.gradients[0]}); },
    .is_linear = true,
    .known = KnownPrimitive::triangle,
    .fuses = true};

}  // namespace

AnyTensor triangle(AnyTensor x, std::int64_t diagonal, bool upper) {
  if (x.rank() < 2) fail("{}: expected at least two axes, got shape {}", upper ? "triu" : "tril", x.shape());
  diagonal = std::clamp(diagonal, -x.shape()[-2], x.shape()[-1]);
  // The CPU copies and clears long lines faster than it selects their elements.
  constexpr std::int64_t shortest_line = 128;
  if (!x.executor().is_synchronous() || is_complex(x.dtype()) ||
      std::min(x.shape()[-2], x.shape()[-1]) < shortest_line)
    return by_mask(std::move(x), diagonal, upper);
  return run_primitive({&by_lines, {diagonal, upper ? 1 : 0}}, AnyTensors::of(std::move(x)))[0];
}

}  // namespace kiln::detail
