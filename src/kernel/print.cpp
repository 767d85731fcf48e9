#include "kernel/print.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "core/fail.hpp"

namespace kiln::detail::kernel {
namespace {

using Kind = Node::Kind;

constexpr std::size_t longest_inline_value = 60;
/// The depth to which an error message expands an expression.
constexpr int quoted_depth = 4;

struct Operator {
  Fn fn;
  std::string_view sign;
  /// As in C++; higher binds tighter.
  int precedence;
};

constexpr int atom = 11;
constexpr int prefix = 10;
constexpr Operator operators[] = {
    {Fn::neg, "-", prefix},     {Fn::logical_not, "!", prefix},
    {Fn::mul, "*", 9},          {Fn::div, "/", 9},
    {Fn::trunc_divide, "/", 9}, {Fn::fmod, "%", 9},
    {Fn::add, "+", 8},          {Fn::sub, "-", 8},
    {Fn::shift_left, "<<", 7},  {Fn::shift_right, ">>", 7},
    {Fn::lt, "<", 6},           {Fn::le, "<=", 6},
    {Fn::gt, ">", 6},           {Fn::ge, ">=", 6},
    {Fn::eq, "==", 5},          {Fn::ne, "!=", 5},
    {Fn::bitwise_and, "&", 4},  {Fn::bitwise_xor, "^", 3},
    {Fn::bitwise_or, "|", 2},
};

std::string_view name_of(Fn fn) {
  if (fn == Fn::where) return "select";
  if (fn == Fn::minimum || fn == Fn::maximum) return ir::info(fn).name.substr(0, 3);
  return ir::info(fn).name;
}

std::string number_text(const Node& constant) {
  const Scalar value = constant.value();
  if (constant.type == DType::boolean) return value.integer() != 0 ? "true" : "false";
  if (!is_floating(constant.type)) return std::to_string(value.integer());
  const auto single = static_cast<float>(value.real());
  const std::string digits =
      single == value.real() ? fmt::format("{}", single) : fmt::format("{}", value.real());
  return digits.find_first_of(".ein") == std::string::npos ? digits + ".0" : digits;
}

/// Prints nodes as expressions, expanding operands until it reaches a named node.
class ExpressionPrinter {
 public:
  ExpressionPrinter(const Definition& definition, std::span<const std::string> names, int most_depth)
      : definition_(definition), names_(names), most_depth_(most_depth) {}

  std::string value(Id id, int context = 0, int depth = 0) const {
    if (id < std::ssize(names_) && !names_[id].empty()) return names_[id];
    return depth > most_depth_ && !definition_.nodes[id].is_leaf() ? "..." : expression(id, context, depth);
  }

  std::string expression(Id id, int context = 0, int depth = 0) const {
    const Node& node = definition_.nodes[id];
    const auto operand = [&](int i) { return value(node.operands[i], 0, depth + 1); };
    switch (node.kind) {
      case Kind::constant: return number_text(node);
      case Kind::scalar: return definition_.scalars[node.number].name;
      case Kind::size: return definition_.buffers[node.buffer].name + ".size";
      case Kind::axis_size:
        return fmt::format("{}.size({})", definition_.buffers[node.buffer].name, node.number);
      case Kind::threads: return "threads";
      case Kind::max_trip_count: return fmt::format("most_trips{}", node.number);
      case Kind::thread: return "thread";
      case Kind::workgroup: return "workgroup";
      case Kind::local: return "local";
      case Kind::loop: return fmt::format("j{}", definition_.loops_around(id).size());
      case Kind::apply: return application(node, context, depth);
      case Kind::convert: return fmt::format("{}({})", static_cast<DType>(node.number), operand(0));
      case Kind::detach: return fmt::format("detach({})", operand(0));
      case Kind::take: return fmt::format("take({})", place(node, depth));
      case Kind::atomic:
        return fmt::format("atomic_{}({}, {})", node.fn == Fn::copy ? "exchange" : name_of(node.fn),
                           place(node, depth), operand(1));
      default: return place(node, depth);
    }
  }

  std::string statement(Id id) const {
    const Node& node = definition_.nodes[id];
    switch (node.kind) {
      case Kind::store: return fmt::format("{} = {}", place(node, 0), value(node.operands.back()));
      case Kind::branch: return "if " + value(node.operands[0]);
      case Kind::loop:
        return fmt::format("for {} in {}{} .. {}", value(id), node.number != 0 ? "reversed " : "",
                           value(node.operands[0]), value(node.operands[1]));
      case Kind::barrier: return "barrier";
      default: return expression(id);
    }
  }

 private:
  std::string place(const Node& access, int depth) const {
    const std::string& name = definition_.buffers[access.buffer].name;
    if (definition_.is_variable(access.buffer)) return name;
    return fmt::format("{}[{}]", name, value(access.operands[0], 0, depth + 1));
  }

  std::string application(const Node& node, int context, int depth) const {
    const auto operand = [&](std::size_t i, int inner) { return value(node.operands[i], inner, depth + 1); };
    const Operator* const known = std::ranges::find(operators, node.fn, &Operator::fn);
    if (known == std::end(operators) || (node.fn == Fn::trunc_divide && is_floating(node.type))) {
      std::string text = fmt::format("{}({}", name_of(node.fn), operand(0, 0));
      for (std::size_t i = 1; i < node.operands.size(); ++i) text += ", " + operand(i, 0);
      return text + ")";
    }
    const int precedence = known->precedence;
    const bool is_logic =
        node.type == DType::boolean && (node.fn == Fn::bitwise_and || node.fn == Fn::bitwise_or);
    const std::string sign = is_logic ? std::string(2, known->sign[0]) : std::string(known->sign);
    const std::string text = precedence == prefix ? fmt::format("{}{}", sign, operand(0, atom))
                                                  : fmt::format("{} {} {}", operand(0, precedence), sign,
                                                                operand(1, precedence + 1));
    return precedence < context ? "(" + text + ")" : text;
  }

  const Definition& definition_;
  std::span<const std::string> names_;
  int most_depth_;
};

ExpressionPrinter in_full(const Definition& definition, std::span<const std::string> names) {
  return {definition, names, static_cast<int>(definition.nodes.size())};
}

std::string type_text(const Declaration& buffer) { return buffer.dtype ? to_string(*buffer.dtype) : "real"; }

}  // namespace

Listing::Listing(const Definition& definition)
    : definition_(definition),
      uses_(definition.nodes.size()),
      last_user_(uses_.size()),
      names_(uses_.size()) {
  definition.walk(definition.body, [&](Id id, const Node& node) {
    for (const Id operand : node.operands) {
      ++uses_[operand];
      last_user_[operand] = id;
    }
  });
  text_ = fmt::format("kernel {}, in workgroups of {}\n", definition.name, definition.workgroup_size);
  declare_all();
  list(definition.body, 1);
}

std::string Listing::expression(Id id) const { return in_full(definition_, names_).expression(id); }
std::string Listing::statement(Id id) const { return in_full(definition_, names_).statement(id); }

void Listing::declare_all() {
  constexpr std::array<std::string_view, 5> kinds{"input", "output", "scratch", "shared", "array"};
  std::vector<bool> is_accessed(definition_.buffers.size());
  definition_.walk(definition_.body, [&](Id /*id*/, const Node& node) {
    if (node.buffer != none) is_accessed[node.buffer] = true;
  });
  for (Id id = 0; id < std::ssize(is_accessed); ++id) {
    const Declaration& buffer = definition_.buffers[id];
    const bool is_seed = buffer.start == Declaration::Start::ones;
    if (buffer.kind == Declaration::Kind::variable || !(buffer.is_tensor() || is_seed || is_accessed[id]))
      continue;
    text_ += fmt::format("  {} {}: {}", kinds[static_cast<std::size_t>(buffer.kind)], buffer.name,
                         type_text(buffer));
    if (!buffer.is_tensor() || buffer.like != none) text_ += fmt::format("[{}]", expression(buffer.size));
    if (is_seed) text_ += " = ones";
    if (buffer.start == Declaration::Start::copy) text_ += " = " + definition_.buffers[buffer.like].name;
    text_ += '\n';
  }
  for (const auto& [name, type] : definition_.scalars)
    text_ += fmt::format("  scalar {}: {}\n", name, type == DType::f32 ? "real" : to_string(type));
}

void Listing::list(const Block& block, int depth) {
  const auto line = [&](const std::string& text) { text_ += fmt::format("{:{}}{}\n", "", 2 * depth, text); };
  const auto has_effect = [](const Node& node) {
    return node.writes() || node.is_compound() || node.kind == Kind::barrier;
  };
  std::map<Id, int> effects_before;
  for (int count = 0; const Id id : block) {
    effects_before[id] = count;
    count += has_effect(definition_.nodes[id]) ? 1 : 0;
  }

  for (const Id id : block) {
    const Node& node = definition_.nodes[id];
    const std::string text = statement(id);
    if (node.is_compound() || uses_[id] == 0) {
      const bool declares =
          definition_.is_variable(node.buffer) && definition_.buffers[node.buffer].declaration == id;
      if (has_effect(node)) line((declares ? "var " : "") + text + (node.is_compound() ? ":" : ""));
      list(node.body, depth + 1);
      if (!node.otherwise.empty()) line("else:");
      list(node.otherwise, depth + 1);
      continue;
    }
    const auto user = effects_before.find(last_user_[id]);
    const bool is_near = user != effects_before.end() && user->second == effects_before[id];
    if (uses_[id] == 1 && is_near && text.size() <= longest_inline_value) continue;
    names_[id] = fmt::format("v{}", named_++);
    line(fmt::format("{} = {}", names_[id], text));
  }
}

std::string quote(const Definition& definition, Id id) {
  return fmt::format("`{}`", ExpressionPrinter(definition, {}, quoted_depth).value(id));
}

std::string quote_statement(const Definition& definition, Id id) {
  return fmt::format("`{}`", ExpressionPrinter(definition, {}, quoted_depth).statement(id));
}

}  // namespace kiln::detail::kernel
