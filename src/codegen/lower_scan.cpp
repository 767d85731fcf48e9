#include <fmt/format.h>

#include "codegen/lower_lines.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using Kind = ops::Scan::Kind;
using Pass = ScanProgram::Pass;

/// A "step" is the effect of one or more consecutive elements on the running value: a term for a sum, a
/// factor for a product, or a factor and then a term for the linear scan.
class ScanEmitter {
 public:
  ScanEmitter(const ScanProgram& program, Grid& grid)
      : program_(program), grid_(grid), builder_(grid.builder()), length_(grid.input(0).size(1)) {
    const DType type = compute_type(grid.input(0).dtype());
    if (program.kind != Kind::sum) no_step_.push_back(builder_.typed(1, type));
    if (program.kind != Kind::product) no_step_.push_back(builder_.typed(0, type));
    for (std::size_t i = 0; program.lanes > 1 && i < no_step_.size(); ++i) {
      shared_.push_back(builder_.buffer({fmt::format("steps{}", i), type,
                                         ir::DeviceProgram::Buffer::Kind::workgroup, Grid::workgroup_size}));
    }

    const Expr items = grid.number("items");
    const Exprs sizes{grid.input(0).size(0), grid.number("segments"), grid.input(0).size(2)};
    const Expr thread = grid.thread();
    is_wanted_ = grid.is_wanted(thread);
    lane_ = grid.as_position(thread % program.lanes);
    segment_ = unravel(thread / program.lanes, sizes);
    begin_ = (segment_[1] * program.lanes + lane_) * items;
    // A thread beyond the launch's count has no elements, but must still reach the barriers.
    end_ = where(is_wanted_, ir::apply(ir::Fn::minimum, {begin_ + items, length_}), 0);
  }

  void write_totals() {
    const Exprs total = steps_up_to_this_lane();
    builder_.branch(is_wanted_ & (lane_ == program_.lanes - 1), [&] {
      for (std::size_t i = 0; i < total.size(); ++i) grid_.output(i).store(segment_, total[i]);
    });
  }

  void write_scan() {
    Expr value = no_step_.back();
    if (program_.pass == Pass::continued) {
      const Expr follows = is_wanted_ & (segment_[1] > 0);
      const Grid::Operand& carried = grid_.input(no_step_.size());
      value = where(follows, carried.load_if(follows, with(segment_, 1, segment_[1] - 1)), value);
    }
    if (program_.lanes > 1) value = advance(value, from_earlier_lane(steps_up_to_this_lane(), 1));
    builder_.loop(begin_, end_, 1, {value}, [&](const Expr& i, const Exprs& before) {
      const Exprs at = coordinates(i);
      const Expr after = advance(before[0], step_at(at));
      grid_.output(0).store(at, after);
      return Exprs{after};
    });
  }

 private:
  Exprs coordinates(const Expr& i) const { return with(segment_, 1, program_.reverse ? length_ - 1 - i : i); }

  Exprs step_at(const Exprs& at) const {
    Exprs step;
    for (std::size_t i = 0; i < no_step_.size(); ++i) step.push_back(grid_.input(i).load(at));
    return step;
  }

  Expr advance(const Expr& value, const Exprs& step) const {
    if (program_.kind == Kind::sum) return value + step[0];
    return program_.kind == Kind::product ? value * step[0] : value * step[0] + step[1];
  }

  Exprs chain(const Exprs& first, const Exprs& second) const {
    if (program_.kind != Kind::linear) return {advance(first[0], second)};
    return {first[0] * second[0], advance(first[1], second)};
  }

  /// The `step` of the lane that is `distance` before this one, if there is such a lane.
  Exprs from_earlier_lane(const Exprs& step, int distance) {
    const Expr local = builder_.local();
    for (std::size_t i = 0; i < step.size(); ++i) builder_.store(shared_[i], local, {step[i]});
    builder_.barrier();
    const Expr exists = lane_ >= distance;
    const Expr partner = where(exists, local - distance, local);
    Exprs earlier;
    for (std::size_t i = 0; i < step.size(); ++i)
      earlier.push_back(where(exists, builder_.load(shared_[i], partner), no_step_[i]));
    builder_.barrier();
    return earlier;
  }

  /// A Hillis-Steele scan: each round doubles the number of lanes that a thread's step covers.
  Exprs steps_up_to_this_lane() {
    Exprs step = builder_.loop(begin_, end_, 1, no_step_, [&](const Expr& i, const Exprs& before) {
      return chain(before, step_at(coordinates(i)));
    });
    for (int distance = 1; distance < program_.lanes; distance *= 2)
      step = chain(from_earlier_lane(step, distance), step);
    return step;
  }

  const ScanProgram& program_;
  Grid& grid_;
  ir::ProgramBuilder& builder_;
  Expr length_;
  Exprs no_step_;
  std::vector<ir::ProgramBuilder::Buffer> shared_;
  Expr is_wanted_;
  Expr lane_;
  /// The coordinates of this thread's segment, and the range of its own elements.
  Exprs segment_;
  Expr begin_;
  Expr end_;
};

}  // namespace

ir::DeviceProgram ScanProgram::lower(const GridSignature& signature) const {
  Grid grid(pass == Pass::totals ? "scan_totals" : "scan", signature);
  ScanEmitter emitter(*this, grid);
  if (pass == Pass::totals) {
    emitter.write_totals();
  } else {
    emitter.write_scan();
  }
  return grid.builder().finish();
}

}  // namespace kiln::detail
