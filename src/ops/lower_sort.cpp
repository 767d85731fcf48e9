#include "ops/lower_lines.hpp"

namespace kiln::detail {
namespace {

using ir::Fn;
using ir::Value;
using ir::Values;

Value least(const Value& a, const Value& b) { return ir::apply(Fn::minimum, {a, b}); }

class SortEmitter {
 public:
  SortEmitter(const SortProgram& program, Grid& grid, const Values& at)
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
    const Value key = key_at(here_);
    const auto count_one = [&](const Value& i, const Values& before) {
      return Values{before[0] + grid_.as_position(goes_before(key_at(i), key, i < here_))};
    };
    const Value end = start_ + least(run_, length_ - start_);
    const Value rank = grid_.builder().loop(start_, end, 1, {grid_.as_position(0)}, count_one)[0];
    put(start_, rank, key, grid_.builder().convert(here_, DType::i64));
  }

  void merge_runs() {
    const Value offset = here_ - start_;
    grid_.builder().branch(offset < count_, [&] {
      const Value key = key_at(here_);
      const Value is_second = ((here_ / run_) & 1) == 1;
      // The last run may have no partner; that is then an empty one at the end.
      const Value other = where(is_second, start_ - run_, start_ + least(run_, length_ - start_));
      const Value other_end = other + least(least(run_, count_), length_ - other);
      const Value passed = bisect(grid_, other, other_end, steps_,
                                  [&](const Value& i) { return goes_before(key_at(i), key, is_second); });
      put(least(start_, other), offset + (passed - other), key, grid_.input(1).load(at_));
    });
  }

 private:
  Value key_at(const Value& i) const { return grid_.input(0).load(with(at_, 1, i)); }

  Value is_below(const Value& a, const Value& b) const {
    if (a.type() == DType::boolean) return b & !a;
    if (!is_floating(a.type())) return a < b;
    return (a < b) | (ir::apply(Fn::isnan, {b}) & !ir::apply(Fn::isnan, {a}));
  }

  /// `a_is_earlier` settles a tie.
  Value goes_before(const Value& a, const Value& b, const Value& a_is_earlier) const {
    const Value& low = descending_ ? b : a;
    const Value& high = descending_ ? a : b;
    return where(a_is_earlier, !is_below(high, low), is_below(low, high));
  }

  void put(const Value& start, const Value& rank, const Value& key, const Value& position) {
    grid_.builder().branch(rank < count_, [&] {
      const Values place = with(at_, 1, start + rank);
      grid_.output(0).store(place, key);
      grid_.output(1).store(place, position);
    });
  }

  Grid& grid_;
  bool descending_;
  Values at_;
  Value here_;
  Value length_;
  Value count_;
  Value run_;
  Value steps_;
  /// Of the run that this thread's element is in.
  Value start_;
};

}  // namespace

Value bisect(Grid& grid, const Value& low, const Value& high, const Value& steps,
             const std::function<Value(const Value&)>& holds) {
  const auto halve = [&](const Value& /*step*/, const Values& range) {
    const Value is_open = range[0] < range[1];
    // A thread that has finished looks at position 0, which is always there.
    const Value middle = where(is_open, range[0] + (range[1] - range[0]) / 2, 0);
    const Value goes_on = holds(middle);
    return Values{where(is_open & goes_on, middle + 1, range[0]),
                  where(is_open & !goes_on, middle, range[1])};
  };
  return grid.builder().loop(0, steps, 1, {low, high}, halve)[0];
}

ir::DeviceProgram SortProgram::lower(const GridSignature& signature) const {
  Grid grid(is_first ? "sort_runs" : "merge_runs", signature);
  return grid.finish(grid.input(0), [&](const Values& at) {
    SortEmitter emitter(*this, grid, at);
    return is_first ? emitter.sort_run() : emitter.merge_runs();
  });
}

}  // namespace kiln::detail
