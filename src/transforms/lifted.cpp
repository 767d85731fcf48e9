#include "transforms/lifted.hpp"

#include <atomic>
#include <utility>

#include "autodiff/modes.hpp"
#include "autodiff/rules/rules.hpp"
#include "ops/composite/composite.hpp"
#include "ops/operators.hpp"
#include "ops/scopes.hpp"

namespace kiln::detail::transforms {
namespace {

std::atomic<Encoded::Level> last_level{Encoded::quantized_level};

AnyTensors copy_of(std::span<const AnyTensor> tensors) {
  AnyTensors copies;
  for (const AnyTensor& tensor : tensors) copies.push_back(tensor);
  return copies;
}

}  // namespace

Run::Run() : level(++last_level) {}

RunScope::RunScope(Run& run, bool differentiates)
    : run_(run),
      depth_(transform_depth, transform_depth + 1),
      enabled_(autodiff::transforms_enabled, differentiates || autodiff::transforms_enabled) {}

const AnyTensor& Lifted::lowered(const AnyTensor& x, Level level) {
  const auto* const own = in<Lifted>(x, level);
  // NOLINTNEXTLINE(*-return-const-ref-from-parameter): either result lives as long as x.
  return own != nullptr ? own->parts()[0] : x;
}

AnyTensors Lifted::lowered(std::span<const AnyTensor> tensors, Level level) {
  AnyTensors below;
  for (const AnyTensor& tensor : tensors) below.push_back(tensor.defined() ? lowered(tensor, level) : tensor);
  return below;
}

bool Lifted::carries_derivative() const { return run_->is_open && autodiff::transforms_enabled; }

bool Lifted::takes_whole(const ops::Composite& op, std::span<const AnyTensor> /*inputs*/) const {
  return std::holds_alternative<ops::Primitive>(op) || std::holds_alternative<ops::Detach>(op);
}

AnyTensors Lifted::run(const ops::Op& op, std::span<const AnyTensor> inputs) const {
  const auto* const composite = std::get_if<ops::Composite>(&op);
  if (has_derivative() && (!carries_derivative() || std::get_if<ops::Detach>(composite) != nullptr))
    return run_all(op, lowered(inputs, level()));
  if (!run_->is_open) refuse_handle();
  if (composite != nullptr && !takes_whole(*composite, inputs))
    return run_definition(*composite, copy_of(inputs));
  if (std::holds_alternative<ops::Matmul>(op) && inputs.size() > 2)
    return AnyTensors::of(detail::run(op, inputs[0], inputs[1]) + inputs[2]);
  return apply(op, inputs);
}

OpPullback::OpPullback(const ops::Op& op, std::span<const AnyTensor> inputs,
                       std::span<const AnyTensor> results, SmallVector<bool, 8> is_wanted)
    : op_(op), is_wanted_(std::move(is_wanted)) {
  const bool is_joint = autodiff::has_joint_rule(op);
  autodiff::Saves saves;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    specs_.push_back(inputs[i].spec());
    if (is_wanted_[i] && !is_joint) saves |= autodiff::saves_for(op, i);
  }
  const auto keep = [&](std::span<const AnyTensor> all, unsigned mask, AnyTensors& kept) {
    for (const AnyTensor& tensor : all) {
      kept.push_back(is_joint || (mask & 1U) != 0 ? tensor : AnyTensor());
      mask >>= 1;
    }
  };
  keep(inputs, saves.inputs, inputs_);
  keep(results, saves.results, results_);
}

AnyTensors OpPullback::operator()(const AnyTensors& gradients) const {
  if (autodiff::has_joint_rule(op_))
    return autodiff::joint_gradients(op_, {inputs_, results_, gradients, is_wanted_});
  const autodiff::RuleContext context{gradients[0], inputs_, results_, specs_, {}, false};
  AnyTensors passed(specs_.size());
  for (std::size_t i = 0; i < passed.size(); ++i) {
    if (is_wanted_[i]) passed[i] = autodiff::gradient_of(op_, context, i);
  }
  return passed;
}

}  // namespace kiln::detail::transforms
