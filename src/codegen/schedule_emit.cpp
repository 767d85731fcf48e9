#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <span>

#include "codegen/schedule.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Fn;
using Kind = ir::Nest::Instruction::Kind;
using Known = Schedule::Known;
using BufferKind = ir::DeviceProgram::Buffer::Kind;

/// Writes out a scheduled nest. Each of the nest's values becomes `width` values of the program, one for each
/// of the thread's elements; elements that are known to be equal share one.
class Emitter {
 public:
  Emitter(ir::ProgramBuilder& builder, const Schedule& schedule, int subgroup_size, const std::string& prefix)
      : builder_(builder),
        schedule_(schedule),
        nest_(*schedule.nest),
        subgroup_size_(subgroup_size),
        prefix_(prefix),
        values_(nest_.body.size()),
        resident_(schedule.resident_steps, Points(nest_.body.size())) {
    declare_parameters();
  }

  void emit(const Expr& workgroup) {
    const int rows = schedule_.rows_per_workgroup();
    local_ = builder_.local();
    const Expr lane = schedule_.by_columns ? local_ / rows : local_ % schedule_.lanes;
    const Expr slot = schedule_.by_columns ? local_ % rows : local_ / schedule_.lanes;
    const Expr first_row = as_position(workgroup) * rows;
    const Expr row = first_row + as_position(schedule_.lanes == 1 ? local_ : slot);
    const Expr has_row = row < count(0, schedule_.kept_rank);
    const Exprs origin(operands_.size(), 0);

    if (!nest_.reduces) {
      return builder_.branch(has_row, [&] {
        const Exprs positions = advance(origin, row, 0, schedule_.rank);
        compute_row_values(0, positions);
        Points points(nest_.body.size());
        compute_points(nest_.sweeps[0], positions, points);
        store_points(nest_.sweeps[0], positions);
      });
    }
    // A thread without a row must still reach the barriers, so it takes the first row with a length of 0.
    const Exprs row_start = advance(origin, where(has_row, row, first_row), 0, schedule_.kept_rank);
    const Expr length = where(has_row, count(schedule_.kept_rank, schedule_.rank), 0);
    compute_row_values(0, row_start);
    for (int level = 0; level < std::ssize(nest_.sweeps); ++level) {
      sweep_row(nest_.sweeps[level], row_start, as_position(lane), length);
      compute_row_values(level + 1, row_start);
    }
    builder_.branch(has_row & (as_position(lane) == 0), [&] {
      for (std::size_t output = 0; output < nest_.outputs.size(); ++output) {
        if (nest_.outputs[output].per_row) store(output, row_start);
      }
    });
  }

 private:
  struct Operand {
    ir::ProgramBuilder::Buffer buffer{};
    Exprs strides;
    Expr start;
    /// These are set for a table; see `NestLaunch::Operand::indexed`.
    ir::ProgramBuilder::Buffer report{};
    Expr indexed_size;
    Expr indexed_stride;
  };

  /// An index into a table, and whether it is in range.
  struct Check {
    const Operand* table;
    Expr index;
    Expr inside;
  };

  /// For each of the nest's values, its elements at one step, or nothing if it has not been computed there.
  using Points = std::vector<Exprs>;

  struct Step {
    Exprs positions;
    Points points;
  };

  Expr as_position(const Expr& value) { return builder_.convert(value, schedule_.position_type); }

  Expr parameter(Known known, const std::string& name, DType type) {
    if (Schedule::is_argument(known)) return builder_.argument(name, type);
    return known == Known::one ? 1 : 0;
  }

  void declare_parameters() {
    for (const DType type : nest_.arguments) {
      arguments_.push_back(builder_.argument(fmt::format("{}scalar{}", prefix_, arguments_.size()), type));
    }
    for (int axis = 0; axis < schedule_.rank; ++axis) {
      sizes_.push_back(builder_.argument(fmt::format("{}size{}", prefix_, axis), schedule_.position_type));
    }
    const std::size_t inputs = nest_.inputs.size();
    for (std::size_t i = 0; i < inputs + nest_.outputs.size(); ++i) {
      const std::string name =
          i < inputs ? fmt::format("{}in{}", prefix_, i) : fmt::format("{}out{}", prefix_, i - inputs);
      Operand& operand = operands_.emplace_back();
      if (i >= inputs) {
        operand.buffer = builder_.buffer({name, nest_.outputs[i - inputs].dtype, BufferKind::output});
      } else if (!nest_.inputs[i].is_index) {
        operand.buffer = builder_.buffer({name, nest_.inputs[i].dtype, BufferKind::input});
      }
      for (int axis = 0; axis < schedule_.rank; ++axis) {
        operand.strides.push_back(parameter(schedule_.stride(i, axis), fmt::format("{}_stride{}", name, axis),
                                            schedule_.position_type));
      }
      operand.start = parameter(schedule_.start(i), name + "_start", DType::i64);
      if (!nest_.is_table(i)) continue;
      operand.report = builder_.buffer({name + "_report", DType::i64, BufferKind::output});
      operand.indexed_size = builder_.argument(name + "_indexed_size", DType::i64);
      operand.indexed_stride = builder_.argument(name + "_indexed_stride", schedule_.position_type);
    }
  }

  /// The number of steps over the axes from `first` to `last`; the inner axis is counted in vectors.
  Expr count(int first, int last) const {
    Expr product = 1;
    for (int axis = first; axis < last; ++axis) product = product * sizes_[axis];
    return product;
  }

  /// Each operand's position after `step` steps over the axes from `first` to `last`.
  Exprs advance(Exprs positions, const Expr& step, int first, int last) const {
    const Exprs coordinates = unravel(step, std::span(sizes_).subspan(first, last - first));
    for (int axis = first; axis < last; ++axis) {
      const Expr coordinate =
          coordinates[axis - first] *
          (axis == schedule_.inner_axis() && !schedule_.is_interleaved ? schedule_.width : 1);
      for (std::size_t i = 0; i < operands_.size(); ++i)
        positions[i] = positions[i] + coordinate * operands_[i].strides[axis];
    }
    return positions;
  }

  /// `make(e)` for each element, or for the first alone if they are all the same.
  template <class Make>
  Exprs for_elements(bool all_same, const Make& make) const {
    Exprs elements{make(0)};
    for (int e = 1; e < schedule_.width; ++e) elements.push_back(all_same ? Expr(elements[0]) : make(e));
    return elements;
  }

  bool is_vector(std::size_t operand) const {
    return schedule_.stride(operand, schedule_.inner_axis()) == Known::one && !schedule_.is_interleaved;
  }

  bool is_broadcast(std::size_t operand) const {
    return schedule_.stride(operand, schedule_.inner_axis()) == Known::zero;
  }

  static bool are_same(const Exprs& elements) { return elements[0].id() == elements.back().id(); }

  /// The position of the thread's element `e`, given that of its first.
  Expr position_of(std::size_t operand, const Expr& first, int e) const {
    const int inner = schedule_.inner_axis();
    return first + operands_[operand].strides[inner] * (schedule_.is_interleaved ? sizes_[inner] * e : e);
  }

  Exprs load(std::size_t input, const Expr& first) {
    const Operand& operand = operands_[input];
    const bool is_index = nest_.inputs[input].is_index;
    if (is_vector(input) && !is_index) return builder_.load(operand.buffer, first, schedule_.width);
    if (schedule_.start(input) == Known::aligned) {
      // The mask changes nothing, but shows the compiler which elements share one Philox block.
      const Expr aligned = (builder_.convert(first, DType::i64) + operand.start) & -schedule_.width;
      return for_elements(false, [&](int e) { return aligned | e; });
    }
    return for_elements(is_broadcast(input), [&](int e) {
      const Expr position = position_of(input, first, e);
      return is_index ? builder_.convert(position, DType::i64) + operand.start
                      : builder_.load(operand.buffer, position);
    });
  }

  /// The offset of a table's element at `index`, or 0 if that is out of range. It is `checks_.back()` then.
  Expr checked_offset(std::size_t table, const Expr& index) {
    const Operand& operand = operands_[table];
    const Expr inside = (index >= 0) & (index < operand.indexed_size);
    checks_.push_back({&operand, index, inside});
    return as_position(where(inside, index, 0)) * operand.indexed_stride;
  }

  /// The reports come after all of a step's loads, which the compiler could not move past their stores.
  void report_checks() {
    for (const Check& check : std::exchange(checks_, {})) {
      builder_.branch(!check.inside, [&] {
        builder_.store(check.table->report, 0, {1});
        builder_.store(check.table->report, 1, {check.index});
      });
    }
  }

  Exprs gather(std::size_t table, const Expr& first, const Exprs& indices) {
    if (are_same(indices)) return load(table, first + checked_offset(table, indices[0]));
    return for_elements(false, [&](int e) {
      return builder_.load(operands_[table].buffer,
                           position_of(table, first, e) + checked_offset(table, indices[e]));
    });
  }

  void scatter(std::size_t table, const Expr& first, const Exprs& indices, const Exprs& terms) {
    const int run = are_same(indices) ? schedule_.width : 1;
    for (int start = 0; start < schedule_.width; start += run) {
      const Expr line = first + checked_offset(table, indices[start]);
      builder_.branch(checks_.back().inside, [&] {
        for (int e = start; e < start + run; ++e)
          builder_.atomic(Fn::add, operands_[table].buffer, position_of(table, line, e), terms[e],
                          /*returns=*/false);
      });
    }
    report_checks();
  }

  void store(std::size_t output, const Exprs& positions) {
    const std::size_t i = nest_.inputs.size() + output;
    const ir::Nest::Output& stored = nest_.outputs[output];
    const Exprs& elements = values_[stored.value];
    if (stored.scatters()) return scatter(i, positions[i], values_[stored.index], elements);
    if (is_vector(i)) return builder_.store(operands_[i].buffer, positions[i], elements);
    for (int e = 0; e < (is_broadcast(i) ? 1 : schedule_.width); ++e)
      builder_.store(operands_[i].buffer, position_of(i, positions[i], e), {elements[e]});
  }

  Exprs compute(const ir::Nest::Instruction& instruction, const Exprs& positions) {
    const std::size_t input = instruction.immediate;
    if (instruction.kind == Kind::input) return load(input, positions[input]);
    if (instruction.kind == Kind::gather)
      return gather(input, positions[input], values_[instruction.operands[0]]);
    const auto is_uniform = [&](int operand) { return operand < 0 || are_same(values_[operand]); };
    return for_elements(std::ranges::all_of(instruction.operands, is_uniform), [&](int e) {
      if (instruction.kind == Kind::argument) return arguments_[instruction.immediate];
      if (instruction.kind == Kind::constant)
        return builder_.constant(instruction.immediate, instruction.dtype);
      Exprs operands;
      for (const int operand : instruction.operands) {
        if (operand >= 0) operands.push_back(values_[operand][e]);
      }
      return instruction.kind == Kind::apply ? builder_.apply(instruction.fn, operands)
                                             : builder_.convert(operands[0], instruction.dtype);
    });
  }

  void compute_row_values(int level, const Exprs& positions) {
    for (std::size_t value = 0; value < nest_.body.size(); ++value) {
      if (nest_.per_row[value] && nest_.level[value] == level && nest_.body[value].kind != Kind::reduce) {
        values_[value] = compute(nest_.body[value], positions);
      }
    }
    report_checks();
  }

  void load_points(const ir::Nest::Sweep& sweep, const Exprs& positions, Points& points) {
    for (const int value : sweep.values) {
      if (nest_.body[value].kind == Kind::input && points[value].empty())
        points[value] = compute(nest_.body[value], positions);
    }
  }

  void compute_points(const ir::Nest::Sweep& sweep, const Exprs& positions, Points& points) {
    // The loads go first, so that they are all in flight before the arithmetic waits for one.
    load_points(sweep, positions, points);
    for (const int value : sweep.values) {
      if (points[value].empty()) points[value] = compute(nest_.body[value], positions);
      values_[value] = points[value];
    }
    report_checks();
  }

  void store_points(const ir::Nest::Sweep& sweep, const Exprs& positions) {
    for (const int output : sweep.outputs) store(output, positions);
  }

  /// Takes and returns `width` partial results for each of the sweep's reductions.
  Exprs accumulate(const ir::Nest::Sweep& sweep, Exprs partials) const {
    const auto width = static_cast<std::size_t>(schedule_.width);
    for (std::size_t i = 0; i < partials.size(); ++i) {
      const ir::Nest::Instruction& instruction = nest_.body[sweep.reductions[i / width]];
      partials[i] = ir::apply(instruction.fn, {partials[i], values_[instruction.operands[0]][i % width]});
    }
    return partials;
  }

  /// The steps of one trip of a lane's loop. `place` maps their numbers to places in the row.
  template <class Place>
  std::vector<Step> steps_from(const Expr& first, int count, const Exprs& row_start,
                               const Place& place) const {
    std::vector<Step> steps;
    steps.reserve(static_cast<std::size_t>(count));
    for (int i = 0; i < count; ++i) {
      steps.push_back(
          {advance(row_start, place(first + i * schedule_.lanes), schedule_.kept_rank, schedule_.rank),
           Points(nest_.body.size())});
    }
    return steps;
  }

  Exprs compute_steps(const ir::Nest::Sweep& sweep, std::span<Step> steps, Exprs partials) {
    for (Step& step : steps) load_points(sweep, step.positions, step.points);
    for (Step& step : steps) {
      compute_points(sweep, step.positions, step.points);
      store_points(sweep, step.positions);
      partials = accumulate(sweep, std::move(partials));
    }
    return partials;
  }

  /// The first sweep that reads an input fills its cache. A lane reads only what it stored, so no barrier is
  /// needed.
  Exprs sweep_cached_steps(const ir::Nest::Sweep& sweep, const Exprs& row_start, const Expr& lane,
                           const Exprs& initial) {
    std::vector<int> loaded;
    std::vector<int> stored;
    for (const int value : sweep.values) {
      const std::size_t input = nest_.body[value].immediate;
      if (nest_.body[value].kind != Kind::input || !schedule_.is_cached(input)) continue;
      (caches_.contains(value) ? loaded : stored).push_back(value);
    }
    for (const int value : stored) {
      caches_[value] = builder_.buffer({fmt::format("{}cache{}", prefix_, value),
                                        nest_.inputs[nest_.body[value].immediate].dtype,
                                        BufferKind::workgroup, schedule_.cached_steps * schedule_.width});
    }
    const auto trip = [&](const Expr& first, Exprs partials) {
      const auto in_cache = [&](std::size_t i) { return (first + i * schedule_.lanes) * schedule_.width; };
      std::vector<Step> steps = steps_from(first, schedule_.unrolled_steps, row_start, std::identity{});
      for (std::size_t i = 0; i < steps.size(); ++i) {
        for (const int value : loaded)
          steps[i].points[value] = builder_.load(caches_[value], in_cache(i), schedule_.width);
      }
      partials = compute_steps(sweep, steps, std::move(partials));
      for (std::size_t i = 0; i < steps.size(); ++i) {
        for (const int value : stored) builder_.store(caches_[value], in_cache(i), steps[i].points[value]);
      }
      return partials;
    };
    return builder_.loop(lane, as_position(schedule_.cached_steps),
                         schedule_.unrolled_steps * schedule_.lanes, initial, trip);
  }

  /// Every second sweep over a long row runs backward, and so starts with the data that the hardware has
  /// cached.
  Exprs sweep_in_loop(const ir::Nest::Sweep& sweep, const Exprs& row_start, const Expr& lane,
                      const Expr& length, Exprs partials) {
    const bool goes_back =
        (&sweep - nest_.sweeps.data()) % 2 == 1 && schedule_.lanes >= Schedule::usual_workgroup_size;
    const auto in_order = [&](const Expr& step) {
      return goes_back ? length + (schedule_.cached_steps - 1) - step : step;
    };
    const auto loop = [&](const Expr& begin, const Expr& end, int count) {
      partials = builder_.loop(begin + lane, end, count * schedule_.lanes, partials,
                               [&](const Expr& first, Exprs carried) {
                                 std::vector<Step> steps = steps_from(first, count, row_start, in_order);
                                 return compute_steps(sweep, steps, std::move(carried));
                               });
    };
    if (schedule_.cached_steps > 0) partials = sweep_cached_steps(sweep, row_start, lane, partials);
    if (schedule_.unrolled_steps == 1 || !schedule_.has_long_rest) {
      loop(schedule_.cached_steps, length, 1);
    } else {
      const Expr whole = length & -(schedule_.unrolled_steps * schedule_.lanes);
      loop(schedule_.cached_steps, whole, schedule_.unrolled_steps);
      loop(whole, length, 1);
    }
    return partials;
  }

  /// A step past the row's end reads the row's start, and its result is discarded.
  Exprs sweep_in_registers(const ir::Nest::Sweep& sweep, const Exprs& row_start, const Expr& lane,
                           const Expr& length, Exprs partials) {
    for (std::size_t i = 0; i < resident_.size(); ++i) {
      const Expr step = lane + i * schedule_.lanes;
      const Expr inside = step < length;
      const Exprs positions = advance(row_start, where(inside, step, 0), schedule_.kept_rank, schedule_.rank);
      compute_points(sweep, positions, resident_[i]);
      if (!sweep.outputs.empty()) builder_.branch(inside, [&] { store_points(sweep, positions); });
      const Exprs next = accumulate(sweep, partials);
      for (std::size_t e = 0; e < next.size(); ++e) partials[e] = where(inside, next[e], partials[e]);
    }
    return partials;
  }

  void sweep_row(const ir::Nest::Sweep& sweep, const Exprs& row_start, const Expr& lane, const Expr& length) {
    const auto width = static_cast<std::size_t>(schedule_.width);
    Exprs initial;
    for (const int reduction : sweep.reductions) {
      const ir::Nest::Instruction& instruction = nest_.body[reduction];
      initial.insert(initial.end(), width,
                     builder_.constant(ir::identity(instruction.fn, instruction.dtype), instruction.dtype));
    }
    const Exprs partials = resident_.empty() ? sweep_in_loop(sweep, row_start, lane, length, initial)
                                             : sweep_in_registers(sweep, row_start, lane, length, initial);

    for (std::size_t i = 0; i < sweep.reductions.size(); ++i) {
      const Fn fn = nest_.body[sweep.reductions[i]].fn;
      const std::span<const Expr> mine = std::span(partials).subspan(i * width, width);
      Exprs totals =
          combine_lanes(fn, schedule_.by_columns ? Exprs(mine.begin(), mine.end()) : Exprs{fold(fn, mine)});
      totals.resize(width, Expr(totals[0]));
      values_[sweep.reductions[i]] = totals;
    }
  }

  static Expr fold(Fn fn, std::span<const Expr> values) {
    if (values.size() == 1) return values[0];
    return ir::apply(
        fn, {fold(fn, values.first(values.size() / 2)), fold(fn, values.subspan(values.size() / 2))});
  }

  /// An all-reduce over the lanes of a row: by shuffles within a subgroup, then through workgroup memory.
  Exprs combine_lanes(Fn fn, Exprs values) {
    int distance = schedule_.by_columns ? schedule_.rows_per_workgroup() : 1;
    const int span = distance * schedule_.lanes;
    for (; distance < std::min(span, subgroup_size_); distance *= 2) {
      for (Expr& value : values) value = ir::apply(fn, {value, builder_.shuffle_xor(value, distance)});
    }
    if (distance == span) return values;

    const ir::ProgramBuilder::Buffer exchange = exchange_buffer(values[0].type());
    const auto slot = [&](const Expr& thread, std::size_t e) {
      return thread + e * schedule_.workgroup_size;
    };
    const auto read = [&](const Expr& thread) {
      Exprs elements;
      for (std::size_t e = 0; e < values.size(); ++e)
        elements.push_back(builder_.load(exchange, slot(thread, e)));
      return elements;
    };
    for (std::size_t e = 0; e < values.size(); ++e) builder_.store(exchange, slot(local_, e), {values[e]});
    builder_.barrier();
    const Expr first = local_ & ~(span - distance);
    values =
        builder_.loop(distance, span, distance, read(first), [&](const Expr& offset, const Exprs& totals) {
          Exprs next = read(first + offset);
          for (std::size_t e = 0; e < next.size(); ++e) next[e] = ir::apply(fn, {totals[e], next[e]});
          return next;
        });
    builder_.barrier();
    return values;
  }

  ir::ProgramBuilder::Buffer exchange_buffer(DType type) {
    if (!exchanges_.contains(type)) {
      const int size = schedule_.workgroup_size * (schedule_.by_columns ? schedule_.width : 1);
      exchanges_[type] =
          builder_.buffer({prefix_ + "exchange_" + to_string(type), type, BufferKind::workgroup, size});
    }
    return exchanges_[type];
  }

  ir::ProgramBuilder& builder_;
  const Schedule& schedule_;
  const ir::Nest& nest_;
  int subgroup_size_;
  const std::string& prefix_;

  Exprs arguments_;
  Exprs sizes_;
  std::vector<Operand> operands_;
  std::map<DType, ir::ProgramBuilder::Buffer> exchanges_;
  /// The workgroup memory of each value that is a cached input.
  std::map<int, ir::ProgramBuilder::Buffer> caches_;
  Expr local_;
  std::vector<Exprs> values_;
  std::vector<Points> resident_;
  std::vector<Check> checks_;
};

}  // namespace

void emit_schedule(ir::ProgramBuilder& builder, const Schedule& schedule, int subgroup_size,
                   const std::string& prefix, const Expr& workgroup) {
  Emitter(builder, schedule, subgroup_size, prefix).emit(workgroup);
}

}  // namespace kiln::detail
