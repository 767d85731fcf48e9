#include "codegen/work_estimate.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kiln/core/small_vector.hpp"

namespace kiln::detail {
namespace {

using Kind = ir::Statement::Kind;
using ir::Fn;

constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
/// The iteration count assumed for a loop whose bounds are loaded from memory.
constexpr double assumed_passes = 256;

double evaluate(Fn fn, double a, double b, double c) {
  switch (fn) {
    case Fn::copy: return a;
    case Fn::neg: return -a;
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::index_div:
    case Fn::floor_divide: return std::floor(a / b);
    case Fn::trunc_divide: return std::trunc(a / b);
    case Fn::fmod:
    case Fn::remainder: return a - std::floor(a / b) * b;
    case Fn::shift_left: return a * std::exp2(b);
    case Fn::shift_right: return std::floor(a / std::exp2(b));
    // Only a mask of low bits occurs in index arithmetic.
    case Fn::bitwise_and: return a - std::floor(a / (b + 1)) * (b + 1);
    case Fn::minimum: return std::fmin(a, b);
    case Fn::maximum: return a > b || std::isnan(a) ? a : b;
    case Fn::where: return std::fmax(b, c);
    default: return unknown;
  }
}

}  // namespace

class WorkEstimate::Builder {
 public:
  Builder(WorkEstimate& estimate, const ir::DeviceProgram& program)
      : estimate_(estimate),
        program_(program),
        definitions_(program.values.size()),
        terms_of_values_(program.values.size()) {
    // Term 0 stands for every value that the host cannot know.
    estimate_.terms_.push_back({Kind::load, Fn::copy, DType::i32, 0, {}});
    estimate_.blocks_.emplace_back();
  }

  void add(const std::vector<ir::Statement>& body, int block) {
    for (const ir::Statement& statement : body) {
      if (!statement.results.empty()) definitions_[statement.results[0]] = &statement;
      estimate_.blocks_[block].work += work_of(statement);
      if (statement.kind == Kind::loop) {
        estimate_.blocks_.push_back({block, term_of(statement.results[0]), 1});
        add(statement.body, static_cast<int>(estimate_.blocks_.size()) - 1);
      } else {
        add(statement.body, block);
      }
    }
  }

 private:
  double work_of(const ir::Statement& statement) const {
    if (statement.kind != Kind::load && statement.kind != Kind::store && statement.kind != Kind::atomic)
      return statement.kind == Kind::constant || statement.kind == Kind::argument ? 0 : 1;
    const std::size_t elements =
        statement.kind == Kind::load ? statement.results.size() : statement.operands.size() - 1;
    return static_cast<double>(elements) *
           (program_.buffers[statement.immediate].is_bound() ? work_of_access : 1);
  }

  int term_of(int value) {
    const ir::Statement* const statement = definitions_[value];
    if (terms_of_values_[value] != 0 || statement == nullptr || statement->kind == Kind::load ||
        statement->kind == Kind::atomic) {
      return terms_of_values_[value];
    }
    Term term{statement->kind, statement->fn, program_.values[value], statement->immediate, {}};
    for (std::size_t i = 0; i < std::min(statement->operands.size(), term.operands.size()); ++i)
      term.operands[i] = term_of(statement->operands[i]);
    estimate_.terms_.push_back(term);
    return terms_of_values_[value] = static_cast<int>(estimate_.terms_.size()) - 1;
  }

  WorkEstimate& estimate_;
  const ir::DeviceProgram& program_;
  std::vector<const ir::Statement*> definitions_;
  std::vector<int> terms_of_values_;
};

WorkEstimate::WorkEstimate(const ir::DeviceProgram& program) : threads_(program.workgroup_size) {
  Builder(*this, program).add(program.body, 0);
}

// Where threads differ, as over a triangle or at the end of a row, the first or the last has the most work.
double WorkEstimate::of_workgroup(std::int64_t workgroups, std::span<const ir::Word> arguments) const {
  if (blocks_.size() == 1) return threads_ * blocks_[0].work;
  return threads_ * std::max(of_thread(0, 0, arguments),
                             of_thread(static_cast<double>(workgroups - 1), threads_ - 1, arguments));
}

double WorkEstimate::of_thread(double workgroup, double local, std::span<const ir::Word> arguments) const {
  SmallVector<double, 64> values;
  const auto value_of = [&](const Term& term) {
    const auto operand = [&](int i) { return values[term.operands[i]]; };
    switch (term.kind) {
      case Kind::constant: return ir::from_word(term.immediate, term.dtype).real();
      case Kind::argument: return ir::from_word(arguments[term.immediate], term.dtype).real();
      case Kind::workgroup: return workgroup;
      case Kind::local: return local;
      case Kind::convert: return operand(0);
      case Kind::apply: return evaluate(term.fn, operand(0), operand(1), operand(2));
      case Kind::loop: return (operand(0) + operand(1)) / 2;
      default: return unknown;
    }
  };
  for (const Term& term : terms_) values.push_back(value_of(term));

  SmallVector<double, 8> runs{1.0};
  double work = blocks_[0].work;
  for (const Block& block : std::span(blocks_).subspan(1)) {
    const auto [begin, end, step] = terms_[block.counter].operands;
    const double passes = std::ceil((values[end] - values[begin]) / values[step]);
    runs.push_back(runs[block.parent] * (std::isfinite(passes) ? std::max(passes, 1.0) : assumed_passes));
    work += runs.back() * block.work;
  }
  return work;
}

}  // namespace kiln::detail
