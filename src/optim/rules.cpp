#include "optim/rules.hpp"

#include <cmath>
#include <type_traits>

#include "core/overloaded.hpp"
#include "kiln/autodiff/graph.hpp"
#include "optim/checks.hpp"

namespace kiln::detail {
namespace {

using namespace optim;

// Each calls `visit` with every option's name and field. The names are stored in checkpoints.

void list(SgdOptions& o, const auto& visit) {
  visit("lr", o.lr, "momentum", o.momentum, "dampening", o.dampening, "weight_decay", o.weight_decay,
        "nesterov", o.nesterov);
}
void list(OneOf<AdamOptions, AdamWOptions> auto& o, const auto& visit) {
  visit("lr", o.lr, "beta1", o.betas[0], "beta2", o.betas[1], "eps", o.eps, "weight_decay", o.weight_decay,
        "amsgrad", o.amsgrad);
}
void list(RmsPropOptions& o, const auto& visit) {
  visit("lr", o.lr, "alpha", o.alpha, "eps", o.eps, "weight_decay", o.weight_decay, "momentum", o.momentum,
        "centered", o.centered);
}
void list(AdagradOptions& o, const auto& visit) {
  visit("lr", o.lr, "lr_decay", o.lr_decay, "weight_decay", o.weight_decay, "initial_accumulator_value",
        o.initial_accumulator_value, "eps", o.eps);
}
void list(MuonOptions& o, const auto& visit) {
  visit("lr", o.lr, "weight_decay", o.weight_decay, "momentum", o.momentum, "nesterov", o.nesterov, "ns_a",
        o.ns_coefficients[0], "ns_b", o.ns_coefficients[1], "ns_c", o.ns_coefficients[2], "eps", o.eps,
        "ns_steps", o.ns_steps, "adjust_lr_fn", o.adjust_lr_fn);
}

struct Exchange {
  void operator()() const {}

  template <class T>
  void operator()(const char* name, T& field, auto&&... rest) const {
    const double value = exchange(name, static_cast<double>(field));
    if constexpr (!std::is_same_v<T, double>) {
      if (!(value >= 0 && value <= (std::is_same_v<T, int> ? 99 : 1)) || value != std::floor(value))
        fail("the option {} cannot be {}", name, value);
    }
    field = static_cast<T>(value);
    (*this)(rest...);
  }

  const std::function<double(const char*, double)>& exchange;
};

void require_below_one(std::string_view optimizer, std::string_view option, double value) {
  if (value >= 1) fail("{}: expected a {} below 1, got {}", optimizer, option, value);
}

Rule rule(const SgdOptions& o) {
  if (o.nesterov && (o.momentum == 0 || o.dampening != 0))
    fail("Sgd: nesterov needs momentum and no dampening, got {} and {}", o.momentum, o.dampening);
  Rule made{"Sgd", SgdUpdate{o.momentum, o.dampening, o.weight_decay, o.nesterov}};
  if (o.momentum != 0) made.state = {"momentum_buffer"};
  return made;
}

template <OneOf<AdamOptions, AdamWOptions> Options>
Rule rule(const Options& o) {
  constexpr bool decouples = std::is_same_v<Options, AdamWOptions>;
  Rule made{decouples ? "AdamW" : "Adam",
            AdamUpdate{o.betas[0], o.betas[1], o.eps, o.weight_decay, o.amsgrad, decouples},
            {"exp_avg", "exp_avg_sq"}};
  for (const double beta : o.betas) require_below_one(made.name, "beta", beta);
  if (o.amsgrad) made.state.push_back("max_exp_avg_sq");
  return made;
}

Rule rule(const RmsPropOptions& o) {
  require_below_one("RmsProp", "smoothing alpha", o.alpha);
  Rule made{"RmsProp", RmsPropUpdate{o.alpha, o.eps, o.weight_decay, o.momentum, o.centered}, {"square_avg"}};
  if (o.momentum != 0) made.state.push_back("momentum_buffer");
  if (o.centered) made.state.push_back("grad_avg");
  return made;
}

Rule rule(const AdagradOptions& o) {
  return {"Adagrad", AdagradUpdate{o.lr_decay, o.weight_decay, o.eps}, {"sum"}, o.initial_accumulator_value};
}

Rule rule(const MuonOptions& o) {
  require_below_one("Muon", "momentum", o.momentum);
  const bool matches_adamw = o.adjust_lr_fn == MuonOptions::Adjustment::match_rms_adamw;
  return {
      "Muon",
      MuonUpdate{o.weight_decay, o.momentum, o.ns_coefficients, o.eps, o.ns_steps, o.nesterov, matches_adamw},
      {"momentum_buffer"}};
}

}  // namespace

AnyTensor Rule::initial_state(std::size_t index, const AnyTensor& parameter) const {
  const TensorSpec spec = state_spec(index, parameter.spec());
  const double value = spec.dtype == DType::i64 ? 0 : initial;
  if (autodiff::Graph::is_tracked(parameter)) return full(parameter.executor(), spec, value);
  // That of a frozen parameter takes no memory unless it is trained after all.
  return expand(full(parameter.executor(), {{}, spec.dtype}, value), spec.shape);
}

Rule rule_of(const OptimizerOptions& options) {
  Rule made = std::visit([](const auto& known) { return rule(known); }, options);
  if (!made.state.empty()) made.state.push_back("step");
  OptimizerOptions checked = options;
  exchange_options(checked, [&](std::string_view name, double value) {
    require_non_negative(made.name, name,
                         name.starts_with("ns_") && name != "ns_steps" ? std::abs(value) : value);
    return value;
  });
  return made;
}

double& lr_of(OptimizerOptions& options) {
  return std::visit([](auto& known) -> double& { return known.lr; }, options);
}

double lr_of(const OptimizerOptions& options) {
  return std::visit([](const auto& known) { return known.lr; }, options);
}

void exchange_options(OptimizerOptions& options, const std::function<double(const char*, double)>& exchange) {
  std::visit([&](auto& known) { list(known, Exchange{exchange}); }, options);
}

}  // namespace kiln::detail
