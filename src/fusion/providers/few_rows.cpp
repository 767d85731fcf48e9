#include "runtime/run/few_rows.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "codegen/lower_nest.hpp"
#include "fusion/providers/builtin.hpp"
#include "fusion/providers/compiled.hpp"
#include "fusion/providers/nest_outline.hpp"
#include "fusion/providers/product_group.hpp"
#include "fusion/run/run_plan.hpp"

namespace kiln::detail::fusion {
namespace {

using Role = ProductGroup::Role;

/// The values of a group and the nodes with scalars that a launch takes, in its order.
struct Operands {
  std::vector<std::size_t> values;
  std::vector<std::size_t> argument_nodes;
};

/// Builds a prologue or an epilogue, from its outputs back to values that are in memory.
class NestEmitter {
 public:
  NestEmitter(const Group& group, const ProductGroup& found, Operands& operands)
      : group_(group), found_(found), operands_(operands) {}

  ir::NestRef emit(std::span<const std::size_t> products, std::span<const std::size_t> outputs) && {
    for (const std::size_t node : products) sums_[node] = builder_.input({DType::f32});
    for (const std::size_t output : outputs)
      builder_.output(value(output), group_.values[output].spec.dtype, false);
    return builder_.finish();
  }

 private:
  ir::Expr value(std::size_t id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const ir::Expr made = found_.roles[id] == Role::given ? input(id) : compute(*group_.values[id].producer);
    return values_[id] = made;
  }

  ir::Expr input(std::size_t id) {
    operands_.values.push_back(id);
    return builder_.input({group_.values[id].spec.dtype});
  }

  ir::Expr compute(std::size_t index) {
    const Group::Node& node = group_.nodes[index];
    const SmallVector<const TensorSpec*, 3> specs = input_specs(group_, node);
    if (const auto sum = sums_.find(index); sum != sums_.end()) {
      const std::optional<ir::Fn> step = FewRows::of(node.call.op, specs)->last_step;
      return builder_.convert(step ? ir::apply(*step, {sum->second, value(node.inputs.back())}) : sum->second,
                              node.call.results[0].dtype);
    }
    std::vector<ir::Expr> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::size_t id : node.inputs) inputs.push_back(value(id));
    if (is_view(node.call.op)) return inputs[0];
    std::vector<ir::Expr> arguments;
    for (const NestArgument& argument : nest_arguments(node.call.op, specs))
      arguments.push_back(builder_.argument(argument.type));
    if (!arguments.empty()) operands_.argument_nodes.push_back(index);
    return emit_op(builder_, node.call.op, specs, {inputs, arguments, {}});
  }

  const Group& group_;
  const ProductGroup& found_;
  Operands& operands_;
  ir::NestBuilder builder_;
  std::map<std::size_t, ir::Expr> sums_;
  std::map<std::size_t, ir::Expr> values_;
};

class FewRowsProgram {
 public:
  explicit FewRowsProgram(const Group& group) {
    const std::optional<ProductGroup> found = ProductGroup::of(group);
    if (!found || !found->is_complete) return;
    for (std::size_t node = 0; node < group.nodes.size(); ++node) {
      if (found->roles[group.nodes[node].results[0]] == Role::given) views_.push_back(node);
    }
    FusedProducts products{found->first->rows,
                           found->first->depth,
                           found->first->form,
                           NestEmitter(group, *found, operands_).emit({}, {&found->factor, 1}),
                           {}};
    for (const auto& [nodes, outputs] : found->segments) {
      for (const std::size_t node : nodes) {
        const auto parts = std::span(group.nodes[node].inputs).subspan(1, products.form.parts);
        operands_.values.insert(operands_.values.end(), parts.begin(), parts.end());
        if (std::holds_alternative<ops::Matmul>(group.nodes[node].call.op))
          plain_weights_.push_back(parts[0]);
      }
      products.segments.push_back(
          {static_cast<int>(nodes.size()), NestEmitter(group, *found, operands_).emit(nodes, outputs)});
      outputs_.insert(outputs_.end(), outputs.begin(), outputs.end());
    }
    body_ = std::make_shared<FusedNests>(FusedNests{{}, std::move(products)});
  }

  void run(GroupRun& run) const {
    if (!run.is_resized()) return launch(run);
    const FewRowsProgram resized(run.group());
    resized.body_ ? resized.launch(run) : run.run_misfit();
  }

  std::string describe() const {
    if (!body_) return {};
    std::string text = "rows:\n" + to_string(*body_->products->prologue);
    for (const FusedProducts::Segment& segment : body_->products->segments)
      text += fmt::format("after {} product(s):\n{}", segment.weights, to_string(*segment.epilogue));
    return text;
  }

 private:
  /// Weights that would have to be copied are left to the libraries.
  bool suits_weights(const GroupRun& run) const {
    if (plain_weights_.empty() || engine_of(run.below()) == nullptr) return plain_weights_.empty();
    SmallVector<const runtime::Array*, 4> weights;
    for (const std::size_t value : plain_weights_)
      weights.push_back(&static_cast<const runtime::Array&>(*run.present(value)));
    return runtime::suits_few_rows(weights);
  }

  void launch(GroupRun& run) const {
    for (const std::size_t view : views_) run.run_unfused(view);
    if (!body_ || !suits_weights(run)) {
      run.complete_unfused();
      return;
    }
    const Group& group = run.group();
    ops::Call call{Fused{body_, {}}, {}};
    for (const std::size_t node : operands_.argument_nodes) {
      for (const NestArgument& argument :
           nest_arguments(run.call(node).op, input_specs(group, group.nodes[node])))
        std::get<Fused>(call.op).arguments.push_back(argument.word);
    }
    for (const std::size_t output : outputs_) call.results.push_back(group.values[output].spec);
    run.run_below(call, operands_.values, {}, outputs_);
  }

  /// Null if a restored state or other sizes give a group that is not one launch.
  std::shared_ptr<const FusedNests> body_;
  std::vector<std::size_t> views_;
  Operands operands_;
  std::vector<std::size_t> plain_weights_;
  std::vector<std::size_t> outputs_;
};

struct Rule {
  using Program = FewRowsProgram;
  static constexpr const char* name = "few_rows";

  static bool handles(const ops::Op& op) {
    return is_view(op) || std::holds_alternative<ops::Map>(op) || std::holds_alternative<ops::Reduce>(op) ||
           FewRows::is_product(op);
  }
  static bool accept(const Group& group) { return ProductGroup::of(group).has_value(); }
  /// A product alone counts too, since this kernel is faster than the alternatives.
  static int score(const Group& group) {
    const auto computes = [](const Group::Node& node) { return !is_view(node.call.op); };
    return ProductGroup::of(group)->is_complete
               ? static_cast<int>(std::ranges::count_if(group.nodes, computes))
               : 0;
  }
};

}  // namespace

std::shared_ptr<Provider> few_rows_provider() {
  return std::make_shared<CompiledProvider<Rule>>(BuiltinProvider::Traits{.joins_products = true});
}

}  // namespace kiln::detail::fusion
