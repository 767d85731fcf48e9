#pragma once

#include <cmath>
#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/fail.hpp"
#include "fusion/formula.hpp"
#include "kiln/optim/rule.hpp"
#include "kiln/tensor/cell.hpp"

// A parameter's state is its rule's moments followed by a step count, or nothing if there are no moments.
namespace kiln::detail {

inline std::size_t state_count(const optim::Description& about) {
  return about.moments().empty() ? 0 : about.moments().size() + 1;
}
std::string_view state_name(const optim::Description& about, std::size_t index);
TensorSpec state_spec(const optim::Description& about, std::size_t index, const TensorSpec& parameter);
AnyTensor initial_state(const optim::Description& about, std::size_t index, const AnyTensor& parameter);

/// The fused forms of one rule, for each combination of dtypes that it has met.
struct RuleFormulas {
  struct Entry {
    std::vector<DType> dtypes;
    /// Both are empty if the rule is not element-wise, and `count` is if it has no state.
    std::optional<fusion::Formula> count;
    std::optional<fusion::Formula> update;
  };

  std::list<Entry> entries;
};

/// Updates parameters and their state by one rule.
class RuleRun {
 public:
  /// With `formulas`, parameters of a built-in rule are collected and then updated by one op.
  RuleRun(const AnyRule& rule, const optim::Description& about, RuleFormulas* formulas = nullptr)
      : rule_(rule), about_(about), formulas_(formulas) {}

  /// `is_usable` is undefined, or a flag on the device that discards the update where it is false. The cells
  /// must outlive `finish`.
  void add(const AnyCell& parameter, std::span<const AnyCell> state, AnyTensor gradient, const AnyTensor& lr,
           const AnyTensor& is_usable);
  void finish();

 private:
  struct Target {
    const AnyCell* parameter;
    std::span<const AnyCell> state;
    Executor* top;
  };

  struct Batch {
    const RuleFormulas::Entry* formulas;
    std::vector<Target> targets = {};
    std::vector<AnyTensor> operands = {};
  };

  /// The operands are the parameter, its moments, its step count if it has moments, its gradient, the rate,
  /// and the flag if there is one. The step count and the flag are also the operands of `counted`.
  AnyTensors updated(std::span<const AnyTensor> operands) const;
  static AnyTensors counted(std::span<const AnyTensor> operands);
  AnyTensors counter_operands(std::span<const AnyTensor> operands) const;

  /// Null if the parameter is to be updated op by op.
  const RuleFormulas::Entry* formulas_for(std::span<const AnyTensor> operands);
  void run(Batch& batch) const;
  void store(const Target& target, std::span<const AnyTensor> values, const AnyTensor& step) const;

  const AnyRule& rule_;
  const optim::Description& about_;
  RuleFormulas* formulas_;
  std::vector<Batch> batches_;
};

inline void require_non_negative(std::string_view optimizer, std::string_view option, double value) {
  if (value < 0 || !std::isfinite(value))
    fail("{}: expected a finite {} of at least 0, got {}", optimizer, option, value);
}

}  // namespace kiln::detail
