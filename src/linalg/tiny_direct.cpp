// The methods that end after a fixed number of steps.
#include <fmt/format.h>

#include <algorithm>

#include "kernel/library.hpp"
#include "linalg/registers.hpp"
#include "linalg/tiny.hpp"

namespace kiln::detail::linalg {
namespace {

using namespace kiln::ir;
using kernel::library_kernel;

/// One step of Gaussian elimination with partial pivoting, which leaves its multipliers below the diagonal.
/// Rows are swapped from the column `first_swapped` on. Returns the row that was swapped in.
Value eliminate(Builder& k, Registers& a, int step, int first_swapped) {
  Variable pivot = k.var(step);
  Variable largest = k.var(abs(a(step, step)));
  for (int i = step + 1; i < a.rows(); ++i) {
    pivot = select(abs(a(i, step)) > largest, i, pivot);
    largest = max(largest, abs(a(i, step)));
  }
  for (int i = step + 1; i < a.rows(); ++i) {
    const Value is_pivot = pivot == i;
    for (int j = first_swapped; j < a.columns(); ++j) swap_if(is_pivot, a(step, j), a(i, j));
  }
  const Value divisor = select(a(step, step) == 0.0, 1.0, a(step, step));
  for (int i = step + 1; i < a.rows(); ++i) {
    a(i, step) /= divisor;
    for (int j = step + 1; j < a.columns(); ++j) a(i, j) -= a(i, step) * a(step, j);
  }
  return pivot;
}

/// A square matrix with one column of the right-hand side beside it.
class System {
 public:
  System(Builder& k, int size) : System(k, size, k.input("a")) {}

  Registers& matrix() { return matrix_; }
  const Value& sample() const { return sample_; }
  const Value& column() const { return column_; }

  /// Solves with one triangle of the matrix, and stores the solution.
  void substitute(const Output& x, bool is_upper, bool has_unit_diagonal) {
    const int size = matrix_.rows();
    for (int step = 0; step < size; ++step) {
      const int i = is_upper ? size - 1 - step : step;
      for (int j = is_upper ? i + 1 : 0; j < (is_upper ? size : i); ++j)
        matrix_(i, size) -= matrix_(i, j) * matrix_(j, size);
      if (!has_unit_diagonal) matrix_(i, size) /= matrix_(i, i);
      x[position(i, size)] = matrix_(i, size);
    }
  }

 private:
  System(Builder& k, int size, const Input& a)
      : b_(k.input("b")),
        sample_(k.thread() / b_.size(-1)),
        column_(k.thread() % b_.size(-1)),
        matrix_(k, size, size + 1, [&](int i, int j) {
          return j < size ? a[sample_ * (size * size) + (i * size + j)] : b_[position(i, size)];
        }) {}

  Value position(int row, int size) const { return (sample_ * size + row) * b_.size(-1) + column_; }

  Input b_;
  Value sample_;
  Value column_;
  Registers matrix_;
};

void assign_product(Registers& target, const Registers& a, const Registers& b, const auto& finish) {
  target.assign([&](int i, int j) {
    return finish(i, j, total(0, a.columns(), [&](int l) { return a(i, l) * b(l, j); }));
  });
}

}  // namespace

// The signs are LAPACK's.
Registers householder(Builder& k, Registers& a, int width) {
  const int rows = a.rows();
  const int steps = std::min(rows - 1, a.columns());
  std::vector<Value> factors;
  // The reflection's vector is 1 at `step`, and lies in that column of `a` below.
  const auto reflect = [&](int step, Registers& target, int column) {
    const Value along =
        factors[step] *
        (target(step, column) + total(step + 1, rows, [&](int i) { return a(i, step) * target(i, column); }));
    target(step, column) -= along;
    for (int i = step + 1; i < rows; ++i) target(i, column) -= along * a(i, step);
  };
  for (int step = 0; step < steps; ++step) {
    const Value head = a(step, step);
    // A column may be so much smaller than the first that its squares underflow.
    Variable scale = k.var(abs(head));
    for (int i = step + 1; i < rows; ++i) scale = max(scale, abs(a(i, step)));
    scale = select(scale == 0.0, 1.0, scale);
    const Value tail =
        total(step + 1, rows, [&](int i) { return (a(i, step) / scale) * (a(i, step) / scale); });
    const Value length = sqrt((head / scale) * (head / scale) + tail) * scale;
    const Value is_done = tail == 0.0;
    a(step, step) = select(is_done, head, select(head < 0.0, length, -length));
    factors.push_back(select(is_done, 0.0, (a(step, step) - head) / a(step, step)));
    const Value divisor = select(is_done, 1.0, head - a(step, step));
    for (int i = step + 1; i < rows; ++i) a(i, step) /= divisor;
    for (int j = step + 1; j < a.columns(); ++j) reflect(step, a, j);
  }
  Registers q = Registers::identity(k, rows, width);
  for (int step = steps; step-- > 0;) {
    for (int j = step; j < width; ++j) reflect(step, q, j);
  }
  a.assign([&](int i, int j) { return i > j ? Value(0.0) : a(i, j); });
  return q;
}

Program tiny::cholesky(int size) {
  return library_kernel(fmt::format("cholesky_{}", size), [&](Builder& k) {
    Registers a = Registers::load(k, k.input("a"), k.thread(), size, size);
    Variable failure = k.var(0);
    for (int j = 0; j < size; ++j) {
      for (int i = j; i < size; ++i) {
        const Value rest = a(i, j) - total(0, j, [&](int l) { return a(i, l) * a(j, l); });
        a(i, j) = i == j ? sqrt(rest) : rest / a(j, j);
      }
      for (int i = 0; i < j; ++i) a(i, j) = 0.0;
      failure = select(failure == 0 && !(a(j, j) > 0.0), j + 1, failure);
    }
    a.store(k.output("factor"), k.thread());
    k.output("info", DType::i32)[k.thread()] = failure;
  });
}

Program tiny::lu(int rows, int columns) {
  return library_kernel(fmt::format("lu_{}x{}", rows, columns), [&](Builder& k) {
    Registers a = Registers::load(k, k.input("a"), k.thread(), rows, columns);
    const Output factors = k.output("factors");
    const Output swaps = k.output("swaps", DType::i32);
    const int steps = std::min(rows, columns);
    for (int step = 0; step < steps; ++step) swaps[k.thread() * steps + step] = eliminate(k, a, step, 0) + 1;
    a.store(factors, k.thread());
  });
}

Program tiny::qr(int rows, int columns, int width) {
  return library_kernel(fmt::format("qr_{}x{}_{}", rows, columns, width), [&](Builder& k) {
    Registers a = Registers::load(k, k.input("a"), k.thread(), rows, columns);
    householder(k, a, width).store(k.output("q"), k.thread());
    Registers(k, width, columns, [&](int i, int j) {
      return Value(a(i, j));
    }).store(k.output("r"), k.thread());
  });
}

Program tiny::solve_triangular(int size, bool is_upper, bool has_unit_diagonal) {
  const auto name =
      fmt::format("solve_{}{}_{}", has_unit_diagonal ? "unit_" : "", is_upper ? "upper" : "lower", size);
  return library_kernel(
      name, [&](Builder& k) { System(k, size).substitute(k.output("x"), is_upper, has_unit_diagonal); });
}

Program tiny::solve(int size) {
  return library_kernel(fmt::format("solve_{}", size), [&](Builder& k) {
    System system(k, size);
    Variable failure = k.var(0);
    for (int step = 0; step < size; ++step) {
      eliminate(k, system.matrix(), step, step);
      failure = select(failure == 0 && system.matrix()(step, step) == 0.0, step + 1, failure);
    }
    system.substitute(k.output("x"), /*is_upper=*/true, /*has_unit_diagonal=*/false);
    const Output info = k.output("info", DType::i32);
    k.branch(system.column() == 0, [&] { info[system.sample()] = failure; });
  });
}

// Scaling and squaring, with as many squarings as this thread's matrix needs.
Program tiny::matrix_exp(int size) {
  return library_kernel(fmt::format("matrix_exp_{}", size), [&](Builder& k) {
    Registers a = Registers::load(k, k.input("a"), k.thread(), size, size);
    Variable norm = k.var(1.0);
    for (int j = 0; j < size; ++j) norm = max(norm, total(0, size, [&](int i) { return abs(a(i, j)); }));
    // A norm that is not finite makes the scale, and so every element, NaN.
    const Value halvings = ceil(log2(norm)) + (norm - norm);
    a.assign([&, scale = exp2(-halvings)](int i, int j) { return a(i, j) * scale; });
    Registers power = Registers::identity(k, size, size);
    k.loop(k.scalar("degree", DType::i32), 0, -1, [&](const Value& term) {
      assign_product(power, a, power,
                     [&](int i, int j, const Value& sum) { return sum / term + (i == j ? 1.0 : 0.0); });
    });
    k.loop(0, cast(halvings, DType::i32), [&](const Value& /*squaring*/) {
      assign_product(power, power, power, [](int /*i*/, int /*j*/, const Value& sum) { return sum; });
    });
    power.store(k.output("result"), k.thread());
  });
}

}  // namespace kiln::detail::linalg
