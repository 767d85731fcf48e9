#include "train/mean_terms.hpp"

#include <optional>

#include "kiln/autodiff/graph.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail {
namespace {

using ops::Fn;
using Terms = std::vector<MeanTerms::Term>;

/// A key that is equal for a tensor and its detached version.
const void* identity_of(const AnyTensor& tensor) {
  const auto* const variable = dynamic_cast<const autodiff::Variable*>(tensor.stored().get());
  return (variable != nullptr ? variable->value : tensor).stored().get();
}

/// The number by which the op multiplies its only input, if that is all that it does.
std::optional<double> factor_of(const ops::Map& map) {
  const auto& [first, second, third] = map.scalars;
  if (map.fn == Fn::copy) return 1;
  if (map.fn == Fn::neg) return -1;
  if (map.fn == Fn::mul && (first || second)) return (first ? *first : *second).real();
  if (map.fn == Fn::div && second) return 1 / second->real();
  return std::nullopt;
}

/// Whether the op may clamp a divisor away from zero, or cast it.
bool guards_divisor(Fn fn) { return fn == Fn::copy || fn == Fn::add || fn == Fn::maximum || fn == Fn::clamp; }

Terms scaled(Terms terms, double factor) {
  for (MeanTerms::Term& term : terms) term.factor *= factor;
  return terms;
}

}  // namespace

const MeanTerms::Known* MeanTerms::find(const AnyTensor& tensor) const {
  const auto found = known_.find(identity_of(tensor));
  return found != known_.end() ? &found->second : nullptr;
}

void MeanTerms::note(const AnyTensor& tensor, bool is_sum, Terms terms) {
  known_.try_emplace(identity_of(tensor), Known{tensor, is_sum, std::move(terms)});
}

Terms MeanTerms::of(const AnyTensor& value) const {
  const Known* const known = find(value);
  return known != nullptr && !known->is_sum ? known->terms : Terms{{value}};
}

void MeanTerms::on_op(const ops::Op& op, std::span<const AnyTensor> inputs, const AnyTensor& result) {
  if (inputs.empty()) return;
  if (const auto* const map = std::get_if<ops::Map>(&op)) return on_map(*map, inputs, result);
  const auto* const reduce = std::get_if<ops::Reduce>(&op);
  if (const Known* const known = find(inputs[0]); known != nullptr && (is_view(op) || reduce != nullptr)) {
    note(result, known->is_sum, known->terms);
  } else if (reduce != nullptr && reduce->kind == ops::Reduce::Kind::sum) {
    note(result, /*is_sum=*/true, {{result, 1, result, inputs[0].shape().numel()}});
  }
}

void MeanTerms::on_map(const ops::Map& map, std::span<const AnyTensor> inputs, const AnyTensor& result) {
  const Known* const first = find(inputs[0]);
  const Known* const second = inputs.size() == 2 ? find(inputs[1]) : nullptr;
  const auto is_sum = [](const Known* known) { return known != nullptr && known->is_sum; };
  const auto is_mean = [](const Known* known) { return known != nullptr && !known->is_sum; };
  const auto note_mean_like = [&](const Known& known) {
    note(result, /*is_sum=*/false, {{result, 1, known.terms[0].count, known.terms[0].elements}});
  };

  if (inputs.size() == 1 && first != nullptr) {
    const std::optional<double> factor = factor_of(map);
    if (first->is_sum) {
      if (factor || guards_divisor(map.fn)) note(result, /*is_sum=*/true, first->terms);
    } else if (factor) {
      note(result, /*is_sum=*/false, scaled(first->terms, *factor));
    } else if (first->terms.size() == 1) {
      note_mean_like(*first);
    }
  } else if (map.fn == Fn::div && is_sum(first) && is_sum(second)) {
    note_mean_like(*second);
  } else if (inputs.size() == 2 && (is_mean(first) || is_mean(second))) {
    if (map.fn == Fn::add || map.fn == Fn::sub) {
      Terms terms = of(inputs[0]);
      for (Term& term : scaled(of(inputs[1]), map.fn == Fn::sub ? -1 : 1)) terms.push_back(std::move(term));
      note(result, /*is_sum=*/false, std::move(terms));
    } else if (const Known& mean = is_mean(first) ? *first : *second;
               is_mean(first) != is_mean(second) && mean.terms.size() == 1) {
      note_mean_like(mean);
    }
  }
}

}  // namespace kiln::detail
