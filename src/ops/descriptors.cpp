#include "kiln/ops/descriptors.hpp"

#include <algorithm>

#include "core/overloaded.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail {

bool operator==(const Fused& a, const Fused& b) {
  return std::ranges::equal(a.arguments, b.arguments) && *a.nests == *b.nests;
}

}  // namespace kiln::detail

namespace kiln::ops {

std::string_view name(const Op& op) {
  using Name = std::string_view;
  constexpr std::array<Name, 7> reductions{"sum", "mean", "amax", "amin", "argmax", "argmin", "prod"};
  constexpr std::array<Name, 3> draws{"rand", "randn", "randint"};
  constexpr std::array<Name, 3> scans{"cumsum", "cumprod", "linear_scan"};
  return std::visit(
      detail::Overloaded{
          [](const Map& map) -> Name { return map.fn == Fn::copy ? "cast" : detail::ir::info(map.fn).name; },
          [](const Full&) -> Name { return "full"; },
          [](const Arange&) -> Name { return "arange"; },
          [&](const Random& random) -> Name {
            return draws.at(static_cast<std::size_t>(random.distribution));
          },
          [&](const Scan& scan) -> Name { return scans.at(static_cast<std::size_t>(scan.kind)); },
          [](const Argsort&) -> Name { return "argsort"; },
          [&](const Reduce& reduce) -> Name { return reductions.at(static_cast<std::size_t>(reduce.kind)); },
          [](const Reshape&) -> Name { return "reshape"; },
          [](const Permute&) -> Name { return "permute"; },
          [](const Expand&) -> Name { return "expand"; },
          [](const Slice&) -> Name { return "slice"; },
          [](const SliceScatter&) -> Name { return "slice_scatter"; },
          [](const Concat&) -> Name { return "cat"; },
          [](const Gather& gather) -> Name { return gather.caller; },
          [](const ScatterAdd& scatter) -> Name { return scatter.caller; },
          [](const Scatter& scatter) -> Name { return scatter.caller; },
          [](const Matmul&) -> Name { return "matmul"; },
          [](const Conv&) -> Name { return "conv"; },
          [](const ConvDataGrad&) -> Name { return "conv_data_grad"; },
          [](const ConvWeightGrad&) -> Name { return "conv_weight_grad"; },
          [](const MaxPool&) -> Name { return "max_pool"; },
          [](const MaxPoolGrad&) -> Name { return "max_pool_grad"; },
          [](const Kernel& kernel) -> Name { return kernel.program.name(); },
          [](const Composite& composite) -> Name {
            return std::visit([](const auto& known) { return known.name(); }, composite);
          },
          [](const detail::Fused&) -> Name { return "fused"; },
      },
      op);
}

}  // namespace kiln::ops
