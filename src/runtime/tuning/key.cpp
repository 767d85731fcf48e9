#include "runtime/tuning/key.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <variant>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "ops/composite/composite.hpp"
#include "ops/fused_nests.hpp"

namespace kiln::detail::runtime {
namespace {

/// What sets a product apart from a plain one.
std::string_view kind_of_product(const ops::Call& call) {
  const auto* const matmul = std::get_if<ops::Matmul>(&call.op);
  if (matmul == nullptr || *matmul == ops::Matmul{}) return {};
  if (matmul->activation == ops::Matmul::Activation::relu) return "relu";
  return matmul->triangle == ops::Matmul::Triangle::lower ? "lower" : "upper";
}

std::optional<CompositeTuning> composite_tuning(const ops::Call& call) {
  const auto* const composite = std::get_if<ops::Composite>(&call.op);
  return composite != nullptr ? tuning_of(*composite) : std::nullopt;
}

std::uint64_t fingerprint_of(const FusedNests& nests) {
  static constexpr char key = 0;
  const FusedNests::Member& member = nests.members[0];
  std::uint64_t hash = member.nest->attachments.find_or_make<std::uint64_t>(
      &key, [&] { return std::make_shared<std::uint64_t>(stable_hash(to_string(*member.nest))); });
  for (int axis = 0; axis < member.space.rank(); ++axis)
    hash = hash_combine(hash, member.reduced.contains(axis) ? -member.space[axis] : member.space[axis]);
  return hash;
}

/// What tells a product's prologue and epilogue from others with the same arrays.
std::uint64_t fingerprint_of(const ops::Op& op) {
  if (const FusedPrologue* const prologue = prologue_in(op)) {
    return hash_combine(hash_combine(fingerprint_of(*prologue->nest), fingerprint_of(prologue->product)),
                        2 * prologue->factor + (prologue->keeps_factor ? 1 : 0));
  }
  const FusedEpilogue* const epilogue = epilogue_in(op);
  if (epilogue == nullptr) return op.index();
  std::uint64_t hash = fingerprint_of(*epilogue->nest);
  for (const std::size_t place : epilogue->places) hash = hash_combine(hash, place);
  return hash_combine(hash, 2 * epilogue->product.index() + (epilogue->keeps_product ? 1 : 0));
}

std::string describe(const Array& array) {
  return fmt::format("{}{} strides {} aligned {}", array.dtype(), array.shape(), array.strides(),
                     alignment_of(array.data()));
}

}  // namespace

TuningKey::TuningKey(const Operands& operands) : op(tuned_op(operands.call)) {
  const auto add = [&](auto... values) { (facts.push_back(static_cast<std::int64_t>(values)), ...); };
  const auto add_array = [&](const Array& array) {
    add(array.dtype(), array.shape().rank(), alignment_of(array.data()));
    for (int axis = 0; axis < array.shape().rank(); ++axis) add(array.shape()[axis], array.strides()[axis]);
  };
  for (const ArrayRef& input : operands.inputs) add_array(*input);
  add_array(operands.result);
  add(stable_hash(kind_of_product(operands.call)));
  if (const auto tuning = composite_tuning(operands.call)) add(stable_hash(tuning->key));
  if (op == TunedOp::epilogue) add(fingerprint_of(operands.call.op));
  if (const ops::Conv* const conv = conv_of(operands.call)) {
    add(conv->groups);
    for (const ops::WindowAxis& axis : conv->window.axes) add(axis.stride, axis.padding, axis.dilation);
  }
}

std::size_t TuningKey::hash() const {
  auto hash = static_cast<std::uint64_t>(op);
  for (const std::int64_t fact : facts) hash = hash_combine(hash, fact);
  return hash;
}

bool TuningKey::operator==(const TuningKey& other) const {
  return op == other.op && precision == other.precision && is_for_recordings == other.is_for_recordings &&
         std::ranges::equal(facts, other.facts);
}

const ops::Conv* conv_of(const ops::Call& call) {
  if (const auto* grad = std::get_if<ops::ConvDataGrad>(&call.op)) return &grad->conv;
  if (const auto* grad = std::get_if<ops::ConvWeightGrad>(&call.op)) return &grad->conv;
  return std::get_if<ops::Conv>(&call.op);
}

bool is_tuned(const ops::Call& call) {
  return std::holds_alternative<ops::Matmul>(call.op) || conv_of(call) != nullptr || composite_tuning(call);
}

TunedOp tuned_op(const ops::Call& call) {
  if (std::holds_alternative<Fused>(call.op)) return TunedOp::epilogue;
  if (const auto tuning = composite_tuning(call)) return tuning->op;
  if (std::holds_alternative<ops::Conv>(call.op)) return TunedOp::conv;
  if (std::holds_alternative<ops::ConvDataGrad>(call.op)) return TunedOp::conv_data_grad;
  return std::holds_alternative<ops::ConvWeightGrad>(call.op) ? TunedOp::conv_weight_grad : TunedOp::matmul;
}

std::string_view name_of(TunedOp op) {
  constexpr std::array names = {"matmul",  "conv", "conv_data_grad", "conv_weight_grad", "linear_recurrence",
                                "epilogue"};
  return names.at(static_cast<std::size_t>(op));
}

std::string describe(const Operands& operands) {
  std::string text;
  for (const ArrayRef& input : operands.inputs) text += (text.empty() ? "" : ", ") + describe(*input);
  text += " -> " + describe(operands.result);
  if (const std::string_view kind = kind_of_product(operands.call); !kind.empty())
    text.append("; ").append(kind);
  if (const auto tuning = composite_tuning(operands.call)) text += "; " + tuning->key;
  if (const ops::Op& op = operands.call.op; std::holds_alternative<Fused>(op)) {
    text += fmt::format("; {} with {} {:x}", ops::name(product_of(operands.call).op),
                        prologue_in(op) != nullptr ? "prologue" : "nest", fingerprint_of(op));
  }
  if (const ops::Conv* const conv = conv_of(operands.call)) {
    text += fmt::format("; groups {}", conv->groups);
    for (const ops::WindowAxis& axis : std::span(conv->window.axes).first(conv->window.rank))
      text += fmt::format("; stride {} padding {} dilation {}", axis.stride, axis.padding, axis.dilation);
  }
  const Precision precision = Precision::current();
  if (precision.allows_tf32) text += "; tf32";
  if (precision.is_deterministic) text += "; deterministic";
  return text;
}

double multiply_adds(const ops::Call& call, std::span<const ArrayRef> inputs, const Shape& result) {
  if (const auto* const composite = std::get_if<ops::Composite>(&call.op))
    return detail::multiply_adds(*composite, specs_of(inputs));
  if (const FusedPrologue* const op = prologue_in(call.op))
    return static_cast<double>(op->factor_shape.numel()) *
           static_cast<double>(product_of(call).results[0].shape[1]);
  if (const FusedEpilogue* const op = epilogue_in(call.op))
    return multiply_adds({op->product, {op->product_spec}}, inputs.last(op->operands),
                         op->product_spec.shape);
  const Shape& first = inputs[0]->shape();
  const TunedOp op = tuned_op(call);
  if (op == TunedOp::matmul) return static_cast<double>(result.numel()) * static_cast<double>(first[-1]);
  const Shape& y = op == TunedOp::conv ? result : first;
  const Shape& weight = op == TunedOp::conv_weight_grad ? result : inputs[1]->shape();
  return static_cast<double>(y.numel()) * static_cast<double>(weight.numel()) /
         std::max(static_cast<double>(weight[0]), 1.0);
}

int alignment_of(const std::byte* address) {
  return 1 << std::countr_zero(reinterpret_cast<std::uintptr_t>(address) | 16U);
}

}  // namespace kiln::detail::runtime
