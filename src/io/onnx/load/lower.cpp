#include "io/onnx/load/lower.hpp"

#include <tuple>
#include <unordered_map>

#include "core/error_context.hpp"
#include "core/overloaded.hpp"
#include "io/onnx/file/elements.hpp"
#include "io/onnx/ops/table.hpp"

namespace kiln::detail::onnx {
namespace {

/// Before this, ops broadcast by attributes.
constexpr std::int64_t oldest_opset = 7;

using TensorPointer = std::shared_ptr<const proto::Tensor>;
using GraphPointer = std::shared_ptr<const proto::Graph>;

/// The names of one graph, or of one call of a function.
struct Scope {
  const proto::Opsets& opsets;
  /// The attributes of the enclosing call of a function, which those in its body refer to.
  const proto::Attributes& arguments;
  const Scope* outer;
  int depth;
  std::unordered_map<std::string_view, Slot> slots = {};

  Slot find(std::string_view name) const {
    if (name.empty()) return absent;
    if (const auto found = slots.find(name); found != slots.end()) return found->second;
    if (outer == nullptr) fail("the value '{}' is used, but nothing makes it before then", name);
    return outer->find(name);
  }

  Slot require(std::string_view name) const {
    const Slot slot = find(name);
    if (slot == absent) fail("an output of a graph is left out");
    return slot;
  }

  void define(std::string_view name, Slot slot) {
    if (!name.empty() && !slots.emplace(name, slot).second) fail("the value '{}' is made twice", name);
  }

  /// The attributes with their references replaced. One that refers to an absent argument is absent too.
  proto::Attributes resolve(const proto::Attributes& attributes) const {
    proto::Attributes resolved;
    for (const auto& [name, attribute] : attributes) {
      if (attribute.reference.empty()) {
        resolved.emplace(name, attribute);
      } else if (const auto argument = arguments.find(attribute.reference); argument != arguments.end()) {
        resolved.emplace(name, argument->second);
      }
    }
    return resolved;
  }
};

io::OnnxPort describe(const proto::Port& port) {
  const ElementType& type = ElementType::numbered(port.type);
  return {std::string(port.name), type.is_native() ? std::optional(type.dtype()) : std::nullopt, port.shape};
}

io::OnnxPort describe_outermost(std::string_view kind, const proto::Port& port) {
  in_context(fmt::format("the {} '{}'", kind, port.name), [&] {
    if (!port.is_tensor) fail("expected a tensor, got a sequence, a map or an optional");
    if (port.type != 0) ElementType::numbered(port.type).dtype();
  });
  return describe(port);
}

/// The value of a `Constant` node that gives it as numbers.
Value listed_constant(const proto::Attribute& attribute) {
  const auto reals = [](const std::vector<double>& list, const Shape& shape) {
    return Value::of<float>(std::vector<float>(list.begin(), list.end()), shape);
  };
  return std::visit(
      Overloaded{
          [](std::int64_t number) { return Value::of(number); },
          [&](double number) { return reals({number}, {}); },
          [](const std::vector<std::int64_t>& list) { return Value::of<std::int64_t>(list, list.size()); },
          [&](const std::vector<double>& list) { return reals(list, list.size()); },
          [](const auto& /*other*/) -> Value { fail("Kiln has no constants that are strings or sparse"); }},
      attribute.value);
}

class Lowering {
 public:
  Lowering(const proto::Model& model, const UserOps& user_ops) : model_(model) {
    program().user_ops = user_ops;
    for (const proto::Function& function : model.functions)
      functions_[key_of(function.signature)] = &function;
  }

  Lowered run() && {
    io::OnnxSummary& summary = result_.summary;
    const proto::Attributes none;
    Scope scope{model_.opsets, none, nullptr, 0};
    program().graph = lower_graph(model_.graph, scope);
    summary.producer = model_.producer;
    summary.opset = model_.opsets.contains("") ? model_.opsets.at("") : 0;
    for (const proto::Port& input : model_.graph.inputs) {
      if (!tensors_.contains(scope.find(input.name)))
        summary.inputs.push_back(describe_outermost("input", input));
    }
    for (const proto::Port& output : model_.graph.outputs)
      summary.outputs.push_back(describe_outermost("output", output));
    summary.missing_ops.assign(missing_.begin(), missing_.end());
    return std::move(result_);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  static Key key_of(const proto::Node& node) { return {node.domain, node.op, node.overload}; }

  Program& program() { return result_.program; }

  Slot add_slot(Value constant = {}) {
    program().constants.push_back(std::move(constant));
    return static_cast<Slot>(program().constants.size() - 1);
  }

  Slot add_stored(const proto::Tensor& tensor, std::string_view name) {
    const auto [found, is_new] = stored_.try_emplace({&tensor, name});
    if (is_new) {
      found->second = add_slot();
      tensors_[found->second] = &tensor;
      result_.stored.push_back({found->second, &tensor, name});
    }
    return found->second;
  }

  /// Functions that call each other twice over would grow a small file without bound.
  void count(std::size_t nodes, std::size_t parts) {
    nodes_ += nodes;
    parts_ += parts;
    if (nodes_ > proto::most_nodes || parts_ > 16 * proto::most_nodes)
      fail("the model has more than {} nodes once its functions are inlined", proto::most_nodes);
  }

  Graph lower_graph(const proto::Graph& source, Scope& scope) {
    count(0, source.initializers.size() + source.inputs.size() + source.outputs.size());
    Graph graph;
    for (const proto::Tensor& tensor : source.initializers)
      scope.define(tensor.name, add_stored(tensor, tensor.name));
    for (const proto::Port& input : source.inputs) {
      // Old exporters list the initializers among the inputs.
      if (scope.slots.contains(input.name) && tensors_.contains(scope.find(input.name))) continue;
      if (input.name.empty()) fail("an input of a graph has no name");
      scope.define(input.name, graph.inputs.emplace_back(add_slot()));
    }
    add_nodes(source.nodes, scope, graph);
    for (const proto::Port& output : source.outputs) {
      graph.outputs.push_back(scope.require(output.name));
      graph.declared.push_back(describe(output));
    }
    return graph;
  }

  void add_nodes(const std::vector<proto::Node>& nodes, Scope& scope, Graph& graph) {
    if (scope.depth > proto::most_depth)
      fail("subgraphs and functions nest more than {} deep", proto::most_depth);
    for (const proto::Node& node : nodes) {
      count(1, node.inputs.size() + node.outputs.size() + node.attributes.size());
      const std::string op =
          node.domain.empty() ? std::string(node.op) : fmt::format("{}.{}", node.domain, node.op);
      const auto function = functions_.find(key_of(node));
      const bool is_replaced = program().user_ops.contains(op);
      if (!is_replaced && function != functions_.end()) {
        inline_call(*function->second, node, scope, graph);
      } else if (is_replaced || !add_without_node(op, node, scope)) {
        add_node(op, node, scope, graph);
      }
    }
  }

  void inline_call(const proto::Function& function, const proto::Node& call, Scope& scope, Graph& graph) {
    const proto::Node& signature = function.signature;
    count(0, signature.inputs.size() + signature.attributes.size());
    if (call.inputs.size() > signature.inputs.size() || call.outputs.size() > signature.outputs.size())
      fail("the function '{}' is called with too many inputs or outputs", call.op);
    proto::Attributes arguments = scope.resolve(call.attributes);
    arguments.insert(signature.attributes.begin(), signature.attributes.end());
    Scope body{function.opsets, arguments, nullptr, scope.depth + 1};
    for (std::size_t i = 0; i < signature.inputs.size(); ++i)
      body.define(signature.inputs[i], i < call.inputs.size() ? scope.find(call.inputs[i]) : absent);
    add_nodes(function.nodes, body, graph);
    for (std::size_t i = 0; i < call.outputs.size(); ++i)
      scope.define(call.outputs[i], body.find(signature.outputs[i]));
  }

  /// Constants and identities only give names to slots.
  bool add_without_node(std::string_view op, const proto::Node& node, Scope& scope) {
    if (op != "Constant" && op != "Identity") return false;
    const proto::Attributes attributes = scope.resolve(node.attributes);
    if (node.outputs.size() != 1 || (op == "Constant" ? attributes.size() : node.inputs.size()) != 1)
      fail("the {} '{}' is malformed", op, node.name);
    if (op == "Identity") {
      scope.define(node.outputs[0], copy_of(scope.find(node.inputs[0]), node.outputs[0], scope));
    } else {
      const proto::Attribute& value = attributes.begin()->second;
      const auto* const tensor = std::get_if<TensorPointer>(&value.value);
      scope.define(node.outputs[0],
                   tensor != nullptr ? add_stored(**tensor, "") : add_slot(listed_constant(value)));
    }
    return true;
  }

  /// PyTorch stores weights that happen to be equal once, and names the others by identities. They must train
  /// apart.
  Slot copy_of(Slot slot, std::string_view name, const Scope& scope) {
    const auto stored = tensors_.find(slot);
    const bool is_weight = stored != tensors_.end() &&
                           stored_.contains({stored->second, stored->second->name}) &&
                           !stored->second->name.empty();
    return is_weight && scope.depth == 0 && model_.producer == "pytorch" && !name.starts_with('/')
               ? add_stored(*stored->second, name)
               : slot;
  }

  void add_node(const std::string& op, const proto::Node& source, Scope& scope, Graph& graph) {
    Node node{find_operator(op),
              std::string(source.name.empty() && !source.outputs.empty() ? source.outputs[0] : source.name)};
    if (const auto own = program().user_ops.find(op); own != program().user_ops.end()) {
      node.op = &user_operator;
      node.user_op = &own->second;
    }
    if (node.op == nullptr) missing_.insert(op);
    if (source.domain.empty()) node.opset = opset_in(scope);
    for (const std::string_view input : source.inputs) node.inputs.push_back(scope.find(input));
    for (auto& [name, attribute] : scope.resolve(source.attributes))
      add_attribute(node, std::string(name), attribute, scope);
    if (op == "Cast" && node.find<std::int64_t>("to") != nullptr) {
      const ElementType& type = ElementType::numbered(*node.find<std::int64_t>("to"));
      if (!type.is_native() && node.user_op == nullptr) missing_.insert(fmt::format("Cast to {}", type.name));
    }
    // A stored zero point is widened, and would no longer tell the range.
    if (source.op == "QuantizeLinear" && node.inputs.size() > 2 && tensors_.contains(node.inputs[2]))
      node.attributes["output_dtype"] = tensors_.at(node.inputs[2])->type;
    for (const std::string_view output : source.outputs)
      scope.define(output, node.outputs.emplace_back(output.empty() ? absent : add_slot()));
    if (!node.outputs.empty() && node.key() != absent) graph.nodes.push_back(std::move(node));
  }

  std::int64_t opset_in(const Scope& scope) const {
    const proto::Opsets& opsets = scope.opsets.contains("") ? scope.opsets : model_.opsets;
    const std::int64_t opset = opsets.contains("") ? opsets.at("") : 0;
    if (opset < oldest_opset)
      fail("expected opset {} or later, got {}; export the model again", oldest_opset, opset);
    return opset;
  }

  void add_attribute(Node& node, const std::string& name, const proto::Attribute& attribute,
                     const Scope& scope) {
    const auto add_graph = [&](const GraphPointer& graph) {
      Scope inner{scope.opsets, scope.arguments, &scope, scope.depth + 1};
      node.graphs.emplace_back(name, lower_graph(*graph, inner));
    };
    const auto add_tensor = [&](const TensorPointer& tensor) {
      std::string buffer;
      std::string widened;
      const StoredArray array = elements_of(*tensor, tensor->raw, buffer);
      const std::span<const std::byte> bytes = array.decode(widened);
      count(0, bytes.size() / 64);
      node.attributes[name] = Value(HostData{array.spec(), {bytes.begin(), bytes.end()}});
    };
    std::visit(Overloaded{add_graph, add_tensor, [](std::monostate /*unknown*/) {},
                          [&](const auto& plain) { node.attributes[name] = plain; }},
               attribute.value);
  }

  const proto::Model& model_;
  std::map<Key, const proto::Function*> functions_;
  std::map<std::pair<const proto::Tensor*, std::string_view>, Slot> stored_;
  /// The tensor behind each slot of `stored_`.
  std::unordered_map<Slot, const proto::Tensor*> tensors_;
  std::set<std::string> missing_;
  std::size_t nodes_ = 0;
  std::size_t parts_ = 0;
  Lowered result_;
};

}  // namespace

Lowered lower(const proto::Model& model, const UserOps& user_ops) { return Lowering(model, user_ops).run(); }

}  // namespace kiln::detail::onnx
