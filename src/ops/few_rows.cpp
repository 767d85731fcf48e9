#include "ops/few_rows.hpp"

#include "ops/composite/grouped.hpp"

namespace kiln::detail {
namespace {

std::optional<FewRows> described(const ops::Op& op, Specs inputs) {
  const auto* const composite = std::get_if<ops::Composite>(&op);
  const auto* const plain = std::get_if<ops::Matmul>(&op);
  const auto* const grouped = std::get_if<ops::GroupedMatmul>(composite);
  const bool is_int8 = std::get_if<ops::QuantizedMatmul>(composite) != nullptr;
  if ((plain == nullptr && grouped == nullptr && !is_int8) || inputs[0]->shape.rank() != 2)
    return std::nullopt;

  const auto [rows, depth] = std::pair(inputs[0]->shape[0], inputs[0]->shape[1]);
  if (grouped != nullptr) {
    if (grouped->is_transposed || depth % integers_per_word(grouped->bits) != 0) return std::nullopt;
    return FewRows{
        rows, depth, inputs[1]->shape[0], {grouped->bits, static_cast<int>(inputs.size()) - 1}, {}};
  }
  FewRows product{rows, depth, inputs[1]->shape[1], {}, {}};
  if (is_int8) {
    product.last_step = ir::Fn::mul;
    return inputs[2]->shape[0] == 1 && depth % 8 == 0 ? std::optional(product) : std::nullopt;
  }
  if (inputs.size() > 2) product.last_step = ir::Fn::add;
  // With more rows, the libraries' kernels on the matrix units are faster.
  constexpr std::int64_t most_plain_rows = 4;
  return *plain == ops::Matmul() && rows <= most_plain_rows ? std::optional(product) : std::nullopt;
}

}  // namespace

bool FewRows::is_product(const ops::Op& op) {
  const auto* const composite = std::get_if<ops::Composite>(&op);
  return std::holds_alternative<ops::Matmul>(op) || std::get_if<ops::GroupedMatmul>(composite) != nullptr ||
         std::get_if<ops::QuantizedMatmul>(composite) != nullptr;
}

std::optional<FewRows> FewRows::of(const ops::Op& op, Specs inputs) {
  const std::optional<FewRows> product = described(op, inputs);
  if (!product || compute_type(inputs[0]->dtype) != DType::f32) return std::nullopt;
  const auto [rows, depth, columns, form, last_step] = *product;
  // A shorter depth leaves lanes idle, and a workgroup takes all of a longer one. Positions have 32 bits.
  const bool suits = rows >= 1 && rows <= most_rows && depth >= 128 && depth <= 64 * columns &&
                     columns >= 64 && depth * columns < std::int64_t{1} << 31 && rows * columns < 1 << 30;
  return suits ? product : std::nullopt;
}

}  // namespace kiln::detail
