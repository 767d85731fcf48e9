#include "fusion/formula.hpp"

#include <utility>

#include "codegen/lower_nest.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "fusion/run/run_plan.hpp"
#include "ops/composite/composite.hpp"
#include "ops/fused_nests.hpp"
#include "ops/scopes.hpp"

namespace kiln::detail::fusion {
namespace {

struct Symbol final : ops::Value {
  Symbol(const TensorSpec& spec, const ir::Expr& given) : Value(spec), expression(given) {}

  ir::Expr expression;
};

const ir::Expr& expression_of(const ops::Handle& handle) {
  return static_cast<const Symbol&>(*handle).expression;
}

/// An executor that appends its ops to a nest.
class Tracer final : public Executor {
 public:
  std::string name() const override { return "formula"; }
  ops::Handle upload(const TensorSpec& /*spec*/, std::span<const std::byte> /*source*/) override { refuse(); }
  void download(const ops::Handle& /*handle*/, std::span<std::byte> /*target*/) override { refuse(); }
  void sync() override {}

  Handles run(const ops::Call& call, std::span<ops::Handle> inputs) override {
    is_elementwise = is_elementwise && std::holds_alternative<ops::Map>(call.op);
    const ir::Expr result = is_elementwise ? emit(call.op, inputs) : ir::Expr();
    Handles results;
    for (const TensorSpec& spec : call.results) results.push_back(Ref<Symbol>::make(spec, result));
    return results;
  }

  ir::NestBuilder builder;
  std::vector<ir::Word> words;
  bool is_elementwise = true;

 private:
  [[noreturn]] static void refuse() { fail("a formula has no elements to copy"); }

  ir::Expr emit(const ops::Op& op, std::span<const ops::Handle> inputs) {
    const auto specs = specs_of(inputs);
    std::vector<ir::Expr> values;
    std::vector<ir::Expr> arguments;
    for (const ops::Handle& input : inputs) values.push_back(expression_of(input));
    for (const auto& [word, type] : nest_arguments(op, specs)) {
      words.push_back(word);
      arguments.push_back(builder.argument(type));
    }
    return emit_op(builder, op, specs, {values, arguments, {}});
  }
};

}  // namespace

bool Formula::runs_on(Executor& queue) { return queue.fuses() && engine_of(*queue.below()) != nullptr; }

std::optional<Formula> Formula::trace(std::span<const AnyTensor> operands, const Function& function) {
  const ScopedValue unobserved(input_observer, nullptr);
  Tracer tracer;
  AnyTensors symbols;
  for (const AnyTensor& operand : operands)
    symbols.emplace_back(Ref<Symbol>::make(operand.spec(), tracer.builder.input({operand.dtype()})), tracer);
  const AnyTensors results = function(symbols);
  if (!tracer.is_elementwise) return std::nullopt;
  for (const AnyTensor& result : results)
    tracer.builder.output(expression_of(result.handle()), result.dtype(), /*per_row=*/false);
  return Formula(tracer.builder.finish(), std::move(tracer.words));
}

AnyTensors Formula::apply(std::span<AnyTensor> operands) const {
  Executor& queue = operands[0].executor();
  const std::size_t arity = nest_->inputs.size();
  const auto nests = std::make_shared<FusedNests>();
  nests->members.reserve(operands.size() / arity);
  ops::Call call{Fused{nests, {}}, {}};
  for (std::size_t first = 0; first < operands.size(); first += arity) {
    const Shape& space = operands[first].shape();
    FusedNests::Member& member = nests->members.emplace_back(
        FusedNests::Member{nest_, space, {}, std::vector<FusedNests::Access>(arity), {}});
    member.outputs.reserve(nest_->outputs.size());
    for (const ir::Nest::Output& output : nest_->outputs) {
      member.outputs.push_back({call.results.size()});
      call.results.push_back({space, output.dtype});
    }
    for (const ir::Word word : arguments_) std::get<Fused>(call.op).arguments.push_back(word);
  }

  std::vector<ops::Handle> handles;
  handles.reserve(operands.size());
  for (AnyTensor& operand : operands) handles.push_back(std::move(operand).handle());
  AnyTensors results;
  for (ops::Handle& result : queue.run(call, handles)) results.emplace_back(std::move(result), queue);
  return results;
}

}  // namespace kiln::detail::fusion
