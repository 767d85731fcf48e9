#include "kernel/random_program.hpp"

#include <deque>
#include <functional>
#include <vector>

#include "support/array.hpp"

namespace kiln::test {
namespace {

using ir::Value;
using Sizes = RandomProgram;

/// Operands are named before they are combined, since compilers evaluate a call's arguments in different
/// orders.
class Generator {
 public:
  Generator(ir::Builder& k, std::uint64_t seed)
      : k_(k), rng_(seed), shares_(seed % 3 == 0), reads_back_(seed % 2 == 0) {
    for (int i = 0; i < 3; ++i) declare();
    block(0, 3, 6);
    for (int i = 0; i < Sizes::cells; ++i) own_[Sizes::cells * k.thread() + i] += variables_[i];
  }

 private:
  int pick(std::size_t count) {
    return static_cast<int>(rng_.integer(0, static_cast<std::int64_t>(count) - 1));
  }
  ir::Variable& variable() { return variables_[pick(variables_.size())]; }
  void declare() { variables_.push_back(k_.var(real(1))); }

  /// Not negative.
  Value integer() {
    switch (pick(5)) {
      case 0: return k_.thread();
      case 1: return counters_.empty() ? k_.local() : counters_[pick(counters_.size())];
      case 2: return cursor_;
      case 3: return cast(3.3 * abs(sin(leaf() + 0.1)), DType::i32);
      default: return pick(4);
    }
  }

  Value own_index() {
    const Value cell = pick(2) == 0 ? Value(pick(Sizes::cells)) : integer() % Sizes::cells;
    return Sizes::cells * k_.thread() + cell;
  }

  Value leaf() {
    const int choice = pick(10);
    if (choice == 0) return x_[k_.thread()];
    if (choice == 1) return w_[integer() % Sizes::w_size];
    if (choice == 2 && reads_back_ && is_bounded_) return own_[own_index()];
    if (choice == 3 && shares_ && is_bounded_) return tile_[integer() % Sizes::workgroup_size];
    if (choice == 4 && !values_.empty()) return values_[pick(values_.size())];
    if (choice == 5 || variables_.empty()) return x_[pick(Sizes::x_size)];
    return variable();
  }

  /// The slopes stay near 1, so that finite differences stay accurate.
  Value real(int depth) {
    if (depth == 0) return leaf();
    const Value a = real(depth - 1);
    const Value b = real(pick(depth));
    const double weight = rng_.real(0.2, 0.8);
    switch (pick(11)) {
      case 0: return weight * a + (1 - weight) * b;
      case 1: return weight * (a - b);
      case 2: return tanh(a) * cos(b);
      case 3: return sin(a + weight);
      case 4: return a / (1.5 + b * b);
      case 5: return min(a, b + weight);
      case 6: return max(a, b - weight);
      case 7: return select(condition(), a, b);
      case 8: return fma(sigmoid(a), b, weight);
      case 9: return select(a > weight, sqrt(a), -b);
      default: return log1p(a * a) - weight;
    }
  }

  Value condition() {
    if (pick(3) == 0) return integer() % 2 == 0;
    const Value compared = leaf();
    return compared > rng_.real(-0.5, 0.5);
  }

  void block(int depth, int least, int most) {
    const std::size_t variables = variables_.size();
    const std::size_t values = values_.size();
    for (auto count = rng_.integer(least, most); count > 0; --count) statement(depth);
    while (depth > 0 && variables_.size() > variables) variables_.pop_back();
    while (values_.size() > values) values_.pop_back();
  }

  void branch(int depth) {
    const bool was_uniform = std::exchange(is_uniform_, false);
    const Value test = condition();
    k_.branch(test, [&] { block(depth + 1, 1, 3); }, [&] { block(depth + 1, 0, 2); });
    is_uniform_ = was_uniform;
  }

  void loop(int depth) {
    const bool was_uniform = is_uniform_;
    const bool was_bounded = is_bounded_;
    const auto body = [&](const Value& counter) {
      counters_.push_back(counter);
      block(depth + 1, 1, 3);
      counters_.pop_back();
    };
    const int choice = pick(7);
    is_uniform_ = was_uniform && choice < 3;
    if (choice == 0) k_.loop(0, pick(4), body);
    if (choice == 1) k_.loop(2, w_.size(), body);
    if (choice == 2) k_.loop(w_.size(), 0, -2, body);
    if (choice == 3) k_.loop(k_.local(), 3, body);
    if (choice == 4) k_.loop(0, min(integer(), 3), body);
    if (choice == 5) {
      // The host knows no bound of this, so the gradient could keep no loads from it.
      is_bounded_ = false;
      k_.loop(0, cast(3.9 * abs(sin(leaf() + 0.2)), DType::i64),
              [&](const Value& j) { body(cast(j, DType::i32)); });
    }
    if (choice == 6) {
      // Longer than the stack of checkpoints.
      k_.loop(0, 70 + 9 * k_.thread(), [&](const Value& /*j*/) {
        const Value next = real(1);
        ir::Variable& target = variable();
        target = lerp(target, next, 0.02);
      });
    }
    is_uniform_ = was_uniform;
    is_bounded_ = was_bounded;
  }

  void share() {
    const Value value = real(1);
    const Value index = integer() % Sizes::workgroup_size;
    k_.barrier();
    if (pick(3) == 0) {
      tile_.atomic_add(index, 0.3 * value);
    } else {
      tile_[k_.local()] = value;
    }
    k_.barrier();
  }

  void statement(int depth) {
    const int choice = pick(depth < 3 ? 14 : 8);
    if (choice >= 11) return loop(depth);
    if (choice >= 9) return branch(depth);
    if (choice >= 7 && shares_ && is_uniform_) return share();
    if (choice == 0) return declare();
    if (choice == 1) {
      cursor_ = (integer() + 1) % 7;
      return;
    }
    const Value value = real(2);
    if (choice == 2) return values_.push_back(value);
    if (choice == 3) return own_[own_index()] = value;
    if (choice == 4) return static_cast<void>(total_.atomic_add(integer() % Sizes::total_size, 0.1 * value));
    variable() = value;
  }

  ir::Builder& k_;
  Rng rng_;
  bool shares_;
  bool reads_back_;
  bool is_uniform_ = true;
  bool is_bounded_ = true;
  ir::Input x_ = k_.input("x");
  ir::Input w_ = k_.input("w");
  ir::Output own_ = k_.output("own");
  ir::Output total_ = k_.output("total");
  ir::Output tile_ = k_.shared("tile", Sizes::workgroup_size);
  ir::Variable cursor_ = k_.var("cursor", 1);
  std::deque<ir::Variable> variables_;
  std::vector<Value> values_;
  std::vector<Value> counters_;
};

}  // namespace

ir::Program RandomProgram::make(std::uint64_t seed) {
  return ir::kernel("random", [&](ir::Builder& k) { const Generator generator(k, seed); },
                    {.workgroup_size = workgroup_size});
}

}  // namespace kiln::test
