#include <array>
#include "codegen/lower_lines.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Fn;

Expr least(const Expr& a, const Expr& b) { return ir::apply(Fn::minimum, {a, b}); }

Expr is_below(const Expr& a, const Expr& b) {
  if (a.type() == DType::boolean) return b & !a;
  if (!is_floating(a.type())) return a < b;
  return (a < b) | (ir::apply(Fn::isnan, {b}) & !ir::apply(Fn::isnan, {a}));
}

/// `a_is_earlier` settles a tie.
Expr goes_before(bool descending, const Expr& a, const Expr& b, const Expr& a_is_earlier) {
  const Expr& low = descending ? b : a;
  const Expr& high = descending ? a : b;
  return where(a_is_earlier, !is_below(high, low), is_below(low, high));
}

class SortEmitter {
 public:
  SortEmitter(const SortProgram& program, Grid& grid, const Exprs& at)
      : grid_(grid),
        descending_(program.descending),
        at_(at),
        here_(at[1]),
        length_(grid.input(0).size(1)),
        count_(grid.number("count")),
        run_(grid.number("run")),
        steps_(grid.number("steps")),
        start_(here_ / run_ * run_) {}

  void sort_run() {
    const Expr key = key_at(here_);
    const auto count_one = [&](const Expr& i, const Exprs& before) {
      return Exprs{before[0] + grid_.as_position(goes_before(descending_, key_at(i), key, i < here_))};
    };
    const Expr end = start_ + least(run_, length_ - start_);
    const Expr rank = grid_.builder().loop(start_, end, 1, {grid_.as_position(0)}, count_one)[0];
    put(start_, rank, key, grid_.builder().convert(here_, DType::i64));
  }

  void merge_runs() {
    const Expr offset = here_ - start_;
    grid_.builder().branch(offset < count_, [&] {
      const Expr key = key_at(here_);
      const Expr is_second = ((here_ / run_) & 1) == 1;
      // The last run may have no partner, and is then merged with an empty run at the end.
      const Expr other = where(is_second, start_ - run_, start_ + least(run_, length_ - start_));
      const Expr other_end = other + least(least(run_, count_), length_ - other);
      const Expr passed = bisect(grid_, other, other_end, steps_, [&](const Expr& i) {
        return goes_before(descending_, key_at(i), key, is_second);
      });
      put(least(start_, other), offset + (passed - other), key, grid_.input(1).load(at_));
    });
  }

 private:
  Expr key_at(const Expr& i) const { return grid_.input(0).load(with(at_, 1, i)); }

  void put(const Expr& start, const Expr& rank, const Expr& key, const Expr& position) {
    grid_.builder().branch(rank < count_, [&] {
      const Exprs place = with(at_, 1, start + rank);
      grid_.output(0).store(place, key);
      grid_.output(1).store(place, position);
    });
  }

  Grid& grid_;
  bool descending_;
  Exprs at_;
  Expr here_;
  Expr length_;
  Expr count_;
  Expr run_;
  Expr steps_;
  /// The start of the run that holds this thread's element.
  Expr start_;
};

}  // namespace

Expr bisect(Grid& grid, const Expr& low, const Expr& high, const Expr& steps,
            const std::function<Expr(const Expr&)>& holds) {
  const auto halve = [&](const Expr& /*step*/, const Exprs& range) {
    const Expr is_open = range[0] < range[1];
    // A thread that has finished probes position 0, which always exists.
    const Expr middle = where(is_open, range[0] + (range[1] - range[0]) / 2, 0);
    const Expr goes_on = holds(middle);
    return Exprs{where(is_open & goes_on, middle + 1, range[0]), where(is_open & !goes_on, middle, range[1])};
  };
  return grid.builder().loop(0, steps, 1, {low, high}, halve)[0];
}

ir::DeviceProgram SelectProgram::lower(const GridSignature& signature) const {
  Grid grid("select", signature);
  ir::ProgramBuilder& builder = grid.builder();
  const Grid::Operand& x = grid.input(0);
  const Expr thread = grid.thread();
  const Expr is_wanted = grid.is_wanted(thread);
  const Expr lane = grid.as_position(thread % lanes);
  const Exprs line = unravel(thread / lanes, std::array{x.size(0), x.size(2)});
  // A thread beyond the launch's count has no elements, but must still reach the shuffles.
  const Expr length = where(is_wanted, x.size(1), 0);

  // An element is its key and its position, which is -1 if there is no element.
  const Exprs nothing{builder.typed(0, compute_type(x.dtype())), grid.as_position(-1)};
  const auto precedes = [&](const Exprs& a, const Exprs& b) {
    return goes_before(descending, a[0], b[0], a[1] < b[1]);
  };
  const auto first_of = [&](const Exprs& best, const Exprs& other, const Expr& counts) {
    const Expr wins = counts & ((best[1] < 0) | precedes(other, best));
    return Exprs{where(wins, other[0], best[0]), where(wins, other[1], best[1])};
  };
  builder.loop(0, grid.output(0).size(1), 1, nothing, [&](const Expr& rank, const Exprs& last) {
    Exprs best = builder.loop(lane, length, lanes, nothing, [&](const Expr& i, const Exprs& so_far) {
      const Exprs element{x.load({line[0], i, line[1]}), i};
      return first_of(so_far, element, (last[1] < 0) | precedes(last, element));
    });
    for (int distance = 1; distance < lanes; distance *= 2) {
      const Exprs other{builder.shuffle_xor(best[0], distance), builder.shuffle_xor(best[1], distance)};
      best = first_of(best, other, other[1] >= 0);
    }
    builder.branch(is_wanted & (lane == 0), [&] {
      grid.output(0).store({line[0], rank, line[1]}, builder.convert(best[1], DType::i64));
    });
    return best;
  });
  return builder.finish();
}

ir::DeviceProgram SortProgram::lower(const GridSignature& signature) const {
  Grid grid(is_first ? "sort_runs" : "merge_runs", signature);
  return grid.finish(grid.input(0), [&](const Exprs& at) {
    SortEmitter emitter(*this, grid, at);
    return is_first ? emitter.sort_run() : emitter.merge_runs();
  });
}

}  // namespace kiln::detail
