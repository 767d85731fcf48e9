#include "codegen/few_rows/products.hpp"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "codegen/few_rows/dot.hpp"
#include "codegen/few_rows/fixed_point.hpp"
#include "ops/composite/grouped.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using Segment = ProductParameters::Segment;
using Weight = ProductParameters::Weight;

class ProductEmitter {
 public:
  ProductEmitter(const FusedProducts& op, const ProductSchedule& schedule,
                 const ProductParameters& parameters)
      : builder_("few_rows", schedule.threads()),
        schedule_(schedule),
        parameters_(parameters),
        rows_(static_cast<int>(op.rows)),
        bits_(op.form.bits),
        numbers_(parameters.list.declare(builder_)),
        depth_(number(parameters.depth)),
        local_(builder_.local()),
        lane_(local_ & (schedule.subgroup_size - 1)),
        warp_(local_ / schedule.subgroup_size),
        zero_(builder_.typed(0, DType::f32)),
        sums_(shared("sums", DType::f32, schedule.slots * rows_ * most_weights() * schedule.pitch)) {}

  ir::DeviceProgram emit() && {
    builder_.batch_loads();
    const Expr workgroup = builder_.workgroup();
    for (const Segment& segment : parameters_.segments) {
      const Expr own = workgroup - number(segment.first_workgroup);
      builder_.branch((own >= 0) & (workgroup < number(segment.end_workgroup)), [&] {
        const Expr first = own * number(parameters_.span);
        emit_segment(segment, {first, minimum(number(parameters_.span), number(segment.columns) - first)});
      });
    }
    return builder_.finish();
  }

 private:
  /// The workgroup's columns.
  struct Span {
    Expr first;
    Expr count;
  };

  /// A thread's adjacent elements of each row.
  struct Stretch {
    Expr is_inside;
    std::vector<Exprs> rows = {};
    /// The same in the form that a weight in groups is multiplied with.
    std::vector<FixedPoint> fixed = {};
  };

  const Expr& number(ParameterList::Number which) const { return numbers_[static_cast<std::size_t>(which)]; }

  ir::ProgramBuilder::Buffer shared(const std::string& name, DType type, int size) {
    return builder_.buffer({name, type, ir::DeviceProgram::Buffer::Kind::workgroup, size});
  }

  void emit_segment(const Segment& segment, const Span& span) {
    const auto epilogue_at = [&](const Expr& row, const Expr& offset) {
      return MatrixPoint(builder_, numbers_, segment.epilogue,
                         {row, span.first + minimum(offset, span.count - 1)});
    };
    MatrixPoint first = epilogue_at(0, local_);
    first.load_operands();
    schedule_.by_depth ? multiply_by_depth(segment, span) : multiply_by_columns(segment, span);
    builder_.barrier();
    for (int start = 0; start < schedule_.pitch; start += schedule_.threads()) {
      const Expr offset = local_ + start;
      builder_.branch(offset < span.count, [&] {
        finish(segment, start == 0 ? first : epilogue_at(0, offset), 0, offset, span);
        if (rows_ == 1) return;
        builder_.loop(1, rows_, 1, {}, [&](const Expr& row, const Exprs& /*carried*/) {
          finish(segment, epilogue_at(row, offset), row, offset, span);
          return Exprs();
        });
      });
    }
  }

  /// The prologue's points in each row. Past the end they are at the start, and their products are discarded.
  std::vector<MatrixPoint> prologue_at(const Expr& start, int width) {
    std::vector<MatrixPoint> points;
    points.reserve(rows_);
    for (int row = 0; row < rows_; ++row)
      points.emplace_back(builder_, numbers_, parameters_.prologue,
                          MatrixPoint::Place{row, within_depth(start), width});
    return points;
  }

  Expr within_depth(const Expr& position) const { return where(position < depth_, position, 0); }

  Expr sum_position(const Expr& slot, const Expr& row, const Segment& segment, const Expr& weight,
                    const Expr& column) const {
    return ((slot * rows_ + row) * segment.weights.size() + weight) * schedule_.pitch + column;
  }

  /// Every workgroup computes each reduction of the prologue, which costs less than a launch for it would.
  void reduce_rows() {
    totals_.assign(rows_, {});
    const std::vector<ir::Nest::Instruction>& body = parameters_.prologue.nest->body;
    for (int value = 0; value < std::ssize(body); ++value) {
      if (body[value].kind == ir::Nest::Instruction::Kind::reduce) reduce_rows(value, body[value]);
    }
  }

  void reduce_rows(int value, const ir::Nest::Instruction& reduction) {
    const int width = schedule_.sweep_width();
    const int stride = schedule_.threads() * width;
    const auto combine = [&](const Expr& a, const Expr& b) { return ir::apply(reduction.fn, {a, b}); };
    const auto add_terms = [&](const Expr& column, Exprs partials) {
      const Expr is_inside = column < depth_;
      std::vector<MatrixPoint> points = prologue_at(column, width);
      for (int row = 0; row < rows_; ++row) {
        points[row].set_totals(totals_[row]);
        Expr next = partials[row];
        for (const Expr& term : points[row].value(reduction.operands[0])) next = combine(next, term);
        partials[row] = where(is_inside, next, partials[row]);
      }
      return partials;
    };
    Exprs totals(rows_, builder_.constant(ir::identity(reduction.fn, reduction.dtype), reduction.dtype));
    if (schedule_.sweep_steps == 0) totals = builder_.loop(local_ * width, depth_, stride, totals, add_terms);
    for (int step = 0; step < schedule_.sweep_steps; ++step)
      totals = add_terms(local_ * width + step * stride, totals);
    const int warps = schedule_.warps();
    const auto exchange = shared("exchange" + std::to_string(exchanges_++), reduction.dtype, rows_ * warps);
    for (int row = 0; row < rows_; ++row) {
      totals[row] = combine_lanes(builder_, reduction.fn, totals[row], 1, schedule_.subgroup_size);
      builder_.branch(lane_ == 0, [&] { builder_.store(exchange, warp_ + row * warps, {totals[row]}); });
    }
    builder_.barrier();
    for (int row = 0; row < rows_; ++row) {
      Expr total = builder_.load(exchange, row * warps);
      for (int warp = 1; warp < warps; ++warp)
        total = combine(total, builder_.load(exchange, row * warps + warp));
      totals_[row][value] = total;
    }
  }

  Stretch stretch_at(const Expr& start, std::vector<MatrixPoint> points) {
    Stretch stretch{start < depth_};
    for (int row = 0; row < rows_; ++row) {
      points[row].set_totals(totals_[row]);
      const Exprs& elements =
          stretch.rows.emplace_back(points[row].value(parameters_.prologue.nest->outputs[0].value));
      if (bits_ != 0) stretch.fixed.emplace_back(builder_, elements, bits_);
    }
    return stretch;
  }

  int elements_per_word() const { return bits_ == 0 ? 1 : static_cast<int>(integers_per_word(bits_)); }

  /// Appends the elements or the words of one column along a stretch, and then any scale and zero point.
  void load_column(const Weight& weight, const Expr& column, const Expr& start, Exprs& loaded) {
    for (const auto& [buffer, stride] : weight.parts) {
      const bool is_first = buffer == weight.parts[0].buffer;
      const Expr position =
          column * number(stride) + start / (is_first ? elements_per_word() : weight.group_size);
      for (const Expr& element :
           builder_.load(buffer, position, is_first ? schedule_.width / elements_per_word() : 1))
        loaded.push_back(element);
    }
  }

  Expr as_real(const Expr& element) { return builder_.convert(element, DType::f32); }

  /// Adds the products of a stretch with what `load_column` gave to the sum of each row.
  void accumulate(const Stretch& stretch, std::span<const Expr> column,
                  const std::function<Expr&(int)>& sum_of) {
    const std::size_t words = stretch.rows[0].size() / elements_per_word();
    Exprs elements(column.begin(), column.begin() + static_cast<std::ptrdiff_t>(words));
    if (bits_ == 0) {
      for (Expr& element : elements) element = as_real(element);
      for (int row = 0; row < rows_; ++row)
        sum_of(row) = where(stretch.is_inside, dot(stretch.rows[row], elements, sum_of(row)), sum_of(row));
      return;
    }
    const Exprs bytes = as_bytes(elements, bits_);
    const Expr zero = column.size() > words + 1 ? as_real(column.back()) : Expr(default_zero_point(bits_));
    for (int row = 0; row < rows_; ++row) {
      const Expr next = fma(stretch.fixed[row].dot(bytes, zero), column[words], sum_of(row));
      sum_of(row) = where(stretch.is_inside, next, sum_of(row));
    }
  }

  // A round is a team's stretches along the depth, and a tile is the columns that the teams take at once.

  int warp_columns() const { return schedule_.columns / most_weights(); }
  int tile() const { return schedule_.teams * warp_columns(); }
  int round() const { return schedule_.slots * schedule_.steps * schedule_.subgroup_size * schedule_.width; }
  Expr first_column(const Expr& tile_start) const {
    return tile_start + warp_ / schedule_.slots * warp_columns();
  }
  Expr stretch_start(const Expr& round_start, int step) const {
    return round_start +
           ((warp_ % schedule_.slots * schedule_.steps + step) * schedule_.subgroup_size + lane_) *
               schedule_.width;
  }

  /// All of a tile's loads are in flight before the arithmetic waits for one.
  Exprs load_tile(const Segment& segment, const Span& span, const Expr& round_start, const Expr& tile_start) {
    Exprs loaded;
    for (int i = 0; i < warp_columns(); ++i) {
      const Expr column = span.first + minimum(first_column(tile_start) + i, span.count - 1);
      for (const Weight& weight : segment.weights) {
        for (int step = 0; step < schedule_.steps; ++step)
          load_column(weight, column, within_depth(stretch_start(round_start, step)), loaded);
      }
    }
    return loaded;
  }

  void multiply_tile(const Segment& segment, const std::vector<Stretch>& stretches, const Exprs& loaded,
                     const Expr& round_start, const Expr& tile_start) {
    const std::size_t weights = segment.weights.size();
    std::vector<Exprs> sums(rows_, Exprs(warp_columns() * weights, zero_));
    const std::size_t loads = sums[0].size() * stretches.size();
    for (std::size_t i = 0, size = loaded.size() / loads; i < loads; ++i) {
      accumulate(stretches[i % stretches.size()], std::span(loaded).subspan(i * size, size),
                 [&](int row) -> Expr& { return sums[row][i / stretches.size()]; });
    }
    for (int row = 0; row < rows_; ++row) {
      store_sums(sums[row], 1, round_start > 0, [&](const Expr& i) {
        return sum_position(warp_ % schedule_.slots, row, segment, i % weights,
                            first_column(tile_start) + i / weights);
      });
    }
  }

  void multiply_by_depth(const Segment& segment, const Span& span) {
    const Expr origin = builder_.typed(0, DType::i32);
    const Exprs first_tile = schedule_.is_pipelined ? load_tile(segment, span, origin, origin) : Exprs();
    const auto run_round = [&](const Expr& start, const Exprs& carried) {
      std::vector<std::vector<MatrixPoint>> points;
      for (int step = 0; step < schedule_.steps; ++step) {
        for (MatrixPoint& point :
             points.emplace_back(prologue_at(stretch_start(start, step), schedule_.width)))
          point.load_operands();
      }
      if (schedule_.is_one_round) reduce_rows();
      std::vector<Stretch> stretches;
      stretches.reserve(points.size());
      for (int step = 0; step < schedule_.steps; ++step)
        stretches.push_back(stretch_at(stretch_start(start, step), std::move(points[step])));
      return builder_.loop(0, span.count, tile(), carried, [&](const Expr& offset, const Exprs& loaded) {
        if (!schedule_.is_pipelined) {
          multiply_tile(segment, stretches, load_tile(segment, span, start, offset), start, offset);
          return Exprs();
        }
        // The last tile loads itself again, from the cache.
        const Expr has_tile = offset + tile() < span.count;
        const Expr turns = (!has_tile) & (start + round() < depth_);
        Exprs next = load_tile(segment, span, where(turns, start + round(), start),
                               where(has_tile, offset + tile(), where(turns, 0, offset)));
        // The branch also keeps compilers from moving the loads after the arithmetic. Whole warps take it.
        builder_.branch(first_column(offset) < span.count,
                        [&] { multiply_tile(segment, stretches, loaded, start, offset); });
        return next;
      });
    };
    if (schedule_.is_one_round) return void(run_round(origin, first_tile));
    reduce_rows();
    builder_.loop(0, depth_, round(), first_tile, run_round);
  }

  void multiply_by_columns(const Segment& segment, const Span& span) {
    const int width = schedule_.width;
    const int sharers = schedule_.threads() / schedule_.lanes;
    const std::size_t per_row = segment.weights.size() * width;
    const Expr first = local_ % schedule_.lanes * width;
    const Expr column = span.first + minimum(first, span.count - width);
    reduce_rows();
    const Exprs sums =
        builder_.loop(0, depth_, sharers * schedule_.steps, Exprs(rows_ * per_row, zero_),
                      [&](const Expr& start, Exprs next) {
                        for (int i = 0; i < schedule_.steps; ++i) {
                          const Expr position = start + i * sharers + local_ / schedule_.lanes;
                          const Stretch stretch = stretch_at(position, prologue_at(position, 1));
                          std::size_t own = 0;
                          for (const Weight& weight : segment.weights) {
                            const auto [buffer, stride] = weight.parts[0];
                            for (const Expr& element : builder_.load(
                                     buffer, within_depth(position) * number(stride) + column, width)) {
                              accumulate(stretch, {&element, 1},
                                         [&](int row) -> Expr& { return next[row * per_row + own]; });
                              ++own;
                            }
                          }
                        }
                        return next;
                      });
    for (int row = 0; row < rows_; ++row) {
      const auto own = std::span(sums).subspan(row * per_row, per_row);
      store_sums(
          {own.begin(), own.end()}, schedule_.lanes, builder_.typed(false, DType::boolean),
          [&](const Expr& i) { return sum_position(warp_, row, segment, i / width, first + i % width); });
    }
  }

  /// Sums the values over the warp's lanes that are a multiple of `distance` apart, into workgroup memory.
  void store_sums(const Exprs& values, int distance, const Expr& continues,
                  const std::function<Expr(const Expr&)>& position_of) {
    const ScatteredSums own = scatter_sums(builder_, values, lane_, distance, schedule_.subgroup_size);
    builder_.branch(own.is_owner, [&] {
      for (std::size_t i = 0; i < own.sums.size(); ++i) {
        const Expr position = position_of(own.first + i);
        builder_.store(sums_, position, {own.sums[i] + where(continues, builder_.load(sums_, position), 0)});
      }
    });
  }

  int most_weights() const {
    const auto count = [](const Segment& segment) { return static_cast<int>(segment.weights.size()); };
    return count(std::ranges::max(parameters_.segments, {}, count));
  }

  void finish(const Segment& segment, MatrixPoint point, const Expr& row, const Expr& offset,
              const Span& span) {
    Exprs totals(segment.weights.size(), zero_);
    for (std::size_t weight = 0; weight < totals.size(); ++weight) {
      for (int slot = 0; slot < schedule_.slots; ++slot)
        totals[weight] =
            totals[weight] + builder_.load(sums_, sum_position(slot, row, segment, weight, offset));
    }
    point.set_first_inputs(totals);
    for (std::size_t i = 0; i < segment.results.size(); ++i) {
      builder_.store(segment.results[i], row * number(segment.columns) + span.first + offset,
                     point.value(segment.epilogue.nest->outputs[i].value));
    }
  }

  ir::ProgramBuilder builder_;
  const ProductSchedule& schedule_;
  const ProductParameters& parameters_;
  int rows_;
  int bits_;
  Exprs numbers_;
  Expr depth_;
  Expr local_;
  Expr lane_;
  Expr warp_;
  Expr zero_;
  ir::ProgramBuilder::Buffer sums_;
  int exchanges_ = 0;
  /// For each row, the results of the prologue's reductions by their numbers.
  std::vector<std::map<int, Expr>> totals_;
};

}  // namespace

ir::DeviceProgram emit_products(const FusedProducts& op, const ProductSchedule& schedule,
                                const ProductParameters& parameters) {
  return ProductEmitter(op, schedule, parameters).emit();
}

}  // namespace kiln::detail
