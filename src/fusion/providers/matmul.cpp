#include <algorithm>
#include <optional>
#include <utility>

#include "fusion/providers/builtin.hpp"
#include "fusion/providers/compiled.hpp"
#include "kiln/ops/functions.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail::fusion {
namespace {

bool applies(const ops::Op& op, ops::Fn fn) {
  const auto* const map = std::get_if<ops::Map>(&op);
  return map != nullptr && map->fn == fn;
}

/// A group that starts with a product, followed by an optional addition and an optional activation, with
/// reshapes anywhere between and permutations after the addition. Its other nodes are views and casts that
/// prepare the addend. The product may have an addend of its own instead.
struct Epilogue {
  std::optional<std::size_t> addend;
  ops::Matmul product;
  std::vector<std::size_t> preparations;
  /// The chain's reshapes and permutations.
  std::vector<std::size_t> views;
  bool is_permuted = false;
  /// The last value of the chain.
  std::size_t result = 0;

  static std::optional<Epilogue> of(const Group& group) {
    const Group::Node& first = group.nodes[0];
    const auto* const product = std::get_if<ops::Matmul>(&first.call.op);
    if (product == nullptr || product->triangle != ops::Matmul::Triangle::none ||
        !is_floating(first.call.results[0].dtype))
      return std::nullopt;

    Epilogue epilogue{std::nullopt, *product, {}, {}, false, first.results[0]};
    if (first.inputs.size() > 2) epilogue.addend = first.inputs[2];
    std::vector<int> reads(group.values.size());
    for (const Group::Node& node : group.nodes) {
      for (const std::size_t input : node.inputs) ++reads[input];
    }
    for (std::size_t index = 1; index < group.nodes.size(); ++index) {
      const Group::Node& node = group.nodes[index];
      if (std::ranges::count(node.inputs, epilogue.result) == 0) {
        if (!is_view(node.call.op) && !applies(node.call.op, ops::Fn::copy)) return std::nullopt;
        epilogue.preparations.push_back(index);
      } else if (reads[epilogue.result] > 1 || group.values[epilogue.result].is_output() ||
                 !epilogue.extend(group, index)) {
        return std::nullopt;
      }
    }
    return epilogue.result == group.nodes.back().results[0] ? std::optional(epilogue) : std::nullopt;
  }

  bool has_activation() const { return product.activation != ops::Matmul::Activation::none; }

 private:
  bool extend(const Group& group, std::size_t index) {
    const Group::Node& node = group.nodes[index];
    const std::size_t previous = std::exchange(result, node.results[0]);
    const bool permutes = std::holds_alternative<ops::Permute>(node.call.op);
    if (permutes || std::holds_alternative<ops::Reshape>(node.call.op)) {
      is_permuted = is_permuted || permutes;
      views.push_back(index);
      return true;
    }
    const TensorSpec& spec = group.values[previous].spec;
    if (has_activation() || node.call.results[0] != spec) return false;
    if (applies(node.call.op, ops::Fn::relu)) {
      product.activation = ops::Matmul::Activation::relu;
      return true;
    }
    if (!applies(node.call.op, ops::Fn::add) || node.inputs.size() != 2 || addend || is_permuted)
      return false;
    // BLAS libraries add before they round, but to match the unfused ops a half product must round first.
    if (is_half(spec.dtype)) return false;

    addend = node.inputs[node.inputs[0] == previous ? 1 : 0];
    const TensorSpec& added = group.values[*addend].spec;
    const Shape& unshaped = group.nodes[0].call.results[0].shape;
    const bool is_bias = added.shape.rank() == 1 && spec.shape[-1] == unshaped[-1];
    return added.dtype == spec.dtype && (spec.shape == unshaped || added.shape == spec.shape || is_bias);
  }
};

class ProductProgram {
 public:
  explicit ProductProgram(const Group& group) : epilogue_(Epilogue::of(group)) {}

  void run(GroupRun& run) const {
    if (!epilogue_) {
      run.complete_unfused();
      return;
    }
    if (run.is_resized() && !Epilogue::of(run.group())) return run.run_misfit();
    for (const std::size_t node : epilogue_->preparations) run.run_unfused(node);
    const Group& group = run.group();
    const Group::Node& product = group.nodes[0];
    const Shape& shape = product.call.results[0].shape;

    AnyTensors inputs;
    for (const std::size_t input : product.inputs) inputs.emplace_back(run.present(input), run.below());
    if (epilogue_->addend) {
      const AnyTensor addend(run.present(*epilogue_->addend), run.below());
      inputs.push_back(addend.shape().numel() == shape.numel() ? reshape(addend, shape) : addend);
    }
    AnyTensor result = std::move(detail::run(run.below(), epilogue_->product, inputs)[0]);
    for (const std::size_t view : epilogue_->views)
      result = detail::run(group.nodes[view].call.op, std::move(result));
    run.handle(epilogue_->result) = std::move(result).handle();
  }

  std::string describe() const {
    if (!epilogue_) return {};
    return fmt::format(fmt::runtime(epilogue_->has_activation() ? "relu({})\n" : "{}\n"),
                       epilogue_->addend ? "a @ b + c" : "a @ b");
  }

 private:
  /// Empty if a restored state describes a group that is not a matmul with an epilogue.
  std::optional<Epilogue> epilogue_;
};

struct Product {
  using Program = ProductProgram;
  static constexpr const char* name = "matmul";

  static bool handles(const ops::Op& op) {
    return std::holds_alternative<ops::Matmul>(op) || is_view(op) || applies(op, ops::Fn::add) ||
           applies(op, ops::Fn::relu) || applies(op, ops::Fn::copy);
  }
  static bool accept(const Group& group) { return Epilogue::of(group).has_value(); }
  static int score(const Group& group) {
    const Epilogue epilogue = *Epilogue::of(group);
    const bool adds = epilogue.addend && group.nodes[0].inputs.size() == 2;
    return (adds ? 1 : 0) + (epilogue.has_activation() ? 1 : 0);
  }
};

}  // namespace

std::shared_ptr<Provider> matmul_provider() { return std::make_shared<CompiledProvider<Product>>(); }

}  // namespace kiln::detail::fusion
