#include "cpu/nest/plan.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "core/arithmetic.hpp"
#include "cpu/nest/shortcuts.hpp"
#include "cpu/scratch.hpp"

namespace kiln::detail::cpu {
namespace {

using Instruction = ir::Nest::Instruction;

std::uint8_t bytes_of(DType dtype) { return static_cast<std::uint8_t>(size_of(dtype)); }

/// Assigns scratch memory to each step's result. Per-tile results reuse dead ones' memory, to stay in cache.
class TileAllocator {
 public:
  TileAllocator(int slots, std::int64_t lanes) : lanes_(lanes), last_reader_(slots), writer_(slots) {}

  void place(Plan& plan) {
    plan.scratch_bytes = round_up(writer_.size() * sizeof(Slot), cache_line_bytes);
    for (const Plan::Sweep& sweep : plan.sweeps) {
      for (const Step& step : sweep.per_tile) {
        for (const int slot : step.operands) last_reader_[slot] = &step;
      }
    }
    reserve(plan, plan.fixed);
    reserve(plan, plan.finish);
    for (Plan::Sweep& sweep : plan.sweeps) {
      reserve(plan, sweep.per_row);
      reserve(plan, sweep.spreads);
      reserve(plan, sweep.per_line);
      for (Step& step : sweep.per_tile) share(plan, step);
    }
  }

 private:
  void reserve(Plan& plan, Step& step) const {
    step.offset = plan.scratch_bytes;
    plan.scratch_bytes += step.result_bytes * lanes_;
  }

  void reserve(Plan& plan, std::vector<Step>& steps) const {
    for (Step& step : steps) reserve(plan, step);
  }

  void share(Plan& plan, Step& step) {
    for (const int slot : step.operands) {
      if (last_reader_[slot] != &step || writer_[slot] == nullptr) continue;
      const Step* const dead = std::exchange(writer_[slot], nullptr);
      free_[dead->result_bytes].push_back(dead->offset);
    }
    if (step.result == 0) return;
    writer_[step.result] = &step;
    std::vector<std::size_t>& places = free_[step.result_bytes];
    if (places.empty()) return reserve(plan, step);
    step.offset = places.back();
    places.pop_back();
  }

  std::int64_t lanes_;
  std::vector<const Step*> last_reader_;
  /// Null unless the slot holds a shared place.
  std::vector<const Step*> writer_;
  /// Free offsets by element size, since a loop may overwrite an operand only if the sizes are equal.
  std::map<int, std::vector<std::size_t>> free_;
};

class TilePlanner {
 public:
  TilePlanner(const Kernels& kernels, const Plan::Key& key)
      : kernels_(kernels),
        key_(key),
        nest_(*key.nest),
        fixed_(nest_.body.size()),
        flat_(nest_.body.size()),
        is_chained_(nest_.body.size()),
        row_slot_(nest_.body.size()),
        line_slot_(nest_.body.size()),
        point_slot_(nest_.body.size()) {}

  Plan build() && {
    if (is_plain_copy(nest_)) {
      add_copy();
    } else if (has_only_bytes(kernels_, nest_)) {
      add_byte_steps();
    } else {
      add_steps();
    }
    TileAllocator(slots_, key_.lanes).place(plan_);
    return std::move(plan_);
  }

 private:
  void add_copy() {
    Step step = store(0, 0);
    step.kind = Step::Kind::copy;
    step.elements = &kernels_.elements[nest_.outputs[0].dtype];
    plan_.sweeps.push_back({{}, {}, {}, {step}});
    plan_.cost = 2;
  }

  /// Plans a nest in which every value is a u8 without widening any. A byte then has the loops of a bool.
  void add_byte_steps() {
    const ElementLoops& bytes = kernels_.elements[DType::boolean];
    Plan::Sweep& sweep = plan_.sweeps.emplace_back();
    for (int value = 0; value < value_count(); ++value) {
      const Instruction& instruction = nest_.body[value];
      if (instruction.kind == Instruction::Kind::convert) {
        point_slot_[value] = point_slot_[instruction.operands[0]];
        continue;
      }
      Step step = compute(value, point_slot_);
      step.result_bytes = 1;
      step.move = bytes.load;
      step.map = kernels_.function(instruction.fn).map[DType::u8];
      step.in_place = step.kind == Step::Kind::load;
      (step.kind == Step::Kind::argument || step.kind == Step::Kind::constant ? plan_.fixed : sweep.per_tile)
          .push_back(step);
    }
    const int stored = point_slot_[nest_.outputs[0].value];
    if (!sweep.per_tile.empty() && sweep.per_tile.back().result == stored)
      sweep.per_tile.back().destination = operand_of(0);
    sweep.per_tile.push_back(store(0, stored));
    sweep.per_tile.back().move = bytes.store;
    plan_.cost = std::ssize(sweep.per_tile) / 2 + 1;
  }

  void add_steps() {
    add_fixed_values();
    find_chains();
    for (const ir::Nest::Sweep& sweep : nest_.sweeps) add_sweep(sweep);
    add_row_values(plan_.finish);
    for (std::size_t output = 0; output < nest_.outputs.size(); ++output) {
      const ir::Nest::Output& stored = nest_.outputs[output];
      if (stored.per_row) plan_.finish.push_back(store(static_cast<int>(output), row_slot_[stored.value]));
    }
  }

  int value_count() const { return static_cast<int>(nest_.body.size()); }

  /// Whether the instruction depends only on the `inputs` and on values that are `marked`.
  static bool follows(const Instruction& instruction, std::uint64_t inputs, const std::vector<bool>& marked) {
    if (instruction.kind == Instruction::Kind::reduce || instruction.kind == Instruction::Kind::gather)
      return false;
    if (instruction.kind == Instruction::Kind::input)
      return instruction.immediate < 64 && ((inputs >> instruction.immediate) & 1U) != 0;
    return std::ranges::all_of(instruction.operands, [&](int value) { return value < 0 || marked[value]; });
  }

  /// If a fixed tile is the same along a row, its first lanes are also the values of the rows. So
  /// it is with the lines.
  void add_fixed_values() {
    for (int value = 0; value < value_count(); ++value) {
      fixed_[value] = follows(nest_.body[value], key_.fixed_inputs, fixed_);
      flat_[value] =
          follows(nest_.body[value], key_.flat_inputs, flat_) && (fixed_[value] || !nest_.per_row[value]);
      if (!fixed_[value]) continue;
      plan_.fixed.push_back(compute(value, point_slot_));
      row_slot_[value] = line_slot_[value] = point_slot_[value];
    }
  }

  /// Appends steps for the per-row values that the sweeps so far have made computable.
  void add_row_values(std::vector<Step>& steps) {
    for (int value = 0; value < value_count(); ++value) {
      const bool known = std::cmp_less_equal(nest_.level[value], plan_.sweeps.size());
      if (nest_.per_row[value] && known && row_slot_[value] == 0) steps.push_back(compute(value, row_slot_));
    }
  }

  void add_sweep(const ir::Nest::Sweep& walk) {
    Plan::Sweep sweep;
    add_row_values(sweep.per_row);
    for (const int total : walk.reductions) sweep.per_row.push_back(start_total(total));

    for (const int value : walk.values) {
      if (fixed_[value] || is_chained_[value]) continue;
      if (varies(value) && is_only_summed(nest_, value)) {
        add_dot(sweep, walk, value);
        continue;
      }
      if (varies(value) && is_left_to_store(nest_, value)) {
        point_slot_[value] = point_slot_[nest_.body[value].operands[0]];
      } else if (flat_[value]) {
        sweep.per_line.push_back(compute(value, line_slot_));
        point_slot_[value] = 0;
      } else if (point_slot_[value] == 0 || !key_.whole_rows) {
        add_point_value(sweep, walk, value);
      }
      add_uses(sweep, walk, value);
    }
    // Fixed and per-row values are stored last, after every input that they may overwrite has been read.
    for (int value = 0; value < value_count(); ++value) {
      if (fixed_[value] || nest_.per_row[value]) add_uses(sweep, walk, value);
    }
    for (const int output : walk.outputs) {
      if (nest_.outputs[output].scatters()) add_scatter(sweep, output);
    }
    plan_.cost += std::ssize(sweep.per_tile);
    plan_.sweeps.push_back(std::move(sweep));
  }

  bool varies(int value) const { return !fixed_[value] && !flat_[value] && !nest_.per_row[value]; }

  bool stays_narrow(int value) const { return varies(value) && is_only_moved(nest_, value); }

  void find_chains() {
    for (int value = value_count() - 1; value >= 0; --value) {
      const int side = varies(value) && !is_chained_[value] && !is_only_summed(nest_, value)
                           ? chained_operand(kernels_, nest_, value)
                           : -1;
      if (side >= 0 && varies(nest_.body[value].operands[side]))
        is_chained_[nest_.body[value].operands[side]] = true;
    }
  }

  /// The slot that has the value's one lane for each line of a tile, or 0 if a loop must read a whole tile.
  int scalar_slot(int value) const {
    if (value < 0 || (!key_.has_long_lines && !fixed_[value])) return 0;
    if (flat_[value]) return line_slot_[value];
    return key_.has_long_lines && nest_.per_row[value] && !key_.by_columns ? row_slot_[value] : 0;
  }

  unsigned scalars_among(std::span<const int> operands) const {
    unsigned scalars = 0;
    for (unsigned i = 0; i < operands.size(); ++i) scalars |= scalar_slot(operands[i]) != 0 ? 1U << i : 0;
    return scalars;
  }

  /// `scalars` has a bit for each operand that the step's loop reads as one value.
  void set_operands(Plan::Sweep& sweep, Step& step, std::span<const int> operands, unsigned scalars) {
    for (unsigned i = 0; i < operands.size() && operands[i] >= 0; ++i) {
      const bool is_scalar = (scalars >> i & 1U) != 0;
      if (!is_scalar) spread(sweep, operands[i]);
      if (is_scalar && !fixed_[operands[i]]) step.flat_operands |= 1U << i;
      step.operands[i] = is_scalar ? scalar_slot(operands[i]) : point_slot_[operands[i]];
    }
    step.operand_bytes = bytes_of(nest_.body[operands[1]].type());
  }

  /// The step for the form of a loop that reads the fewest whole tiles.
  Step map_in_form(Plan::Sweep& sweep, int value, const std::array<int, 3>& operands, const MapForms& forms,
                   MapLoop plain) {
    const unsigned scalars = scalars_among(operands);
    unsigned form = scalars;
    while (form != 0 && forms[form] == nullptr) form = (form - 1) & scalars;
    Step step = define(Step::Kind::map, value, point_slot_);
    step.map = form == 0 ? plain : forms[form];
    set_operands(sweep, step, operands, form);
    return step;
  }

  /// The step for a `where` whose condition is computed on the way.
  Step selection(Plan::Sweep& sweep, int value) {
    const auto [condition, yes, no] = nest_.body[value].operands;
    const Instruction& comparison = nest_.body[condition];
    const int first = comparison.operands[0];
    const std::array operands{first, comparison.operands[1] < 0 ? first : comparison.operands[1], yes, no};
    Step step = define(Step::Kind::select, value, point_slot_);
    step.select = kernels_.function(comparison.fn).select[nest_.body[first].type()];
    step.scalar_operands = static_cast<std::uint8_t>(scalars_among(operands));
    set_operands(sweep, step, operands, step.scalar_operands);
    return step;
  }

  /// The step for a value whose operand `side` is computed on the way.
  Step chain(Plan::Sweep& sweep, int value, int side) {
    const Instruction& outer = nest_.body[value];
    const Instruction& inner = nest_.body[outer.operands[side]];
    std::array operands{inner.operands[0], inner.operands[1], outer.operands[1 - side]};
    if (inner.fn != ir::Fn::sub && scalar_slot(operands[0]) != 0) std::swap(operands[0], operands[1]);
    const MapForms& forms =
        *kernels_.chains[kernels_.function(outer.fn).link][side][kernels_.function(inner.fn).link];
    return map_in_form(sweep, value, operands, forms, forms[0]);
  }

  /// Folds a product that only one sum reads, without storing it.
  void add_dot(Plan::Sweep& sweep, const ir::Nest::Sweep& walk, int value) {
    const Instruction& product = nest_.body[value];
    spread(sweep, product.operands[0]);
    spread(sweep, product.operands[1]);
    const int total =
        *std::ranges::find(walk.reductions, value, [&](int sum) { return nest_.body[sum].operands[0]; });
    sweep.per_tile.push_back(
        {.kind = Step::Kind::fold,
         .operand_bytes = bytes_of(product.dtype),
         .operands = {point_slot_[product.operands[0]], row_slot_[total], point_slot_[product.operands[1]]},
         .fold = (key_.by_columns ? kernels_.dot_outer : kernels_.dot_inner)[product.dtype]});
  }

  Step point_step(Plan::Sweep& sweep, int value) {
    const Instruction& instruction = nest_.body[value];
    for (const int side : {0, 1}) {
      if (instruction.operands[side] >= 0 && is_chained_[instruction.operands[side]])
        return instruction.fn == ir::Fn::where ? selection(sweep, value) : chain(sweep, value, side);
    }
    if (instruction.kind == Instruction::Kind::apply && instruction.operands[1] >= 0) {
      const FunctionLoops& loops = kernels_.function(instruction.fn);
      const DType type = nest_.body[instruction.operands[1]].type();
      if (loops.forms[type] != nullptr)
        return map_in_form(sweep, value, instruction.operands, *loops.forms[type], loops.map[type]);
    }
    const bool has_flat_index =
        instruction.kind == Instruction::Kind::gather && flat_[instruction.operands[0]];
    for (const int operand : instruction.operands) {
      if (operand >= 0 && !has_flat_index) spread(sweep, operand);
    }
    Step step = compute(value, point_slot_);
    step.has_flat_index = has_flat_index;
    step.has_fixed_index = instruction.kind == Instruction::Kind::gather && fixed_[instruction.operands[0]];
    if (has_flat_index) step.operands[0] = line_slot_[instruction.operands[0]];
    if (stays_narrow(value)) step.result_bytes = step.operand_bytes;
    step.in_place = step.kind == Step::Kind::load && step.operand_bytes == step.result_bytes;
    return step;
  }

  void add_point_value(Plan::Sweep& sweep, const ir::Nest::Sweep& walk, int value) {
    Step step = point_step(sweep, value);
    for (const int output : walk.outputs) {
      const ir::Nest::Output& stored = nest_.outputs[output];
      if (stored.value == value && !stored.scatters() && size_of(stored.dtype) == step.result_bytes)
        step.destination = operand_of(output);
    }
    sweep.per_tile.push_back(step);
  }

  /// Appends the sweep's folds and stores of `value`.
  void add_uses(Plan::Sweep& sweep, const ir::Nest::Sweep& walk, int value) {
    for (const int total : walk.reductions) {
      const Instruction& reduction = nest_.body[total];
      if (reduction.operands[0] != value) continue;
      spread(sweep, value);
      const FunctionLoops& loops = kernels_.function(reduction.fn);
      sweep.per_tile.push_back(
          {.kind = Step::Kind::fold,
           .operand_bytes = bytes_of(reduction.type()),
           .operands = {point_slot_[value], row_slot_[total], 0},
           .fold = (key_.by_columns ? loops.fold_outer : loops.fold_inner)[reduction.type()]});
    }
    for (const int output : walk.outputs) {
      if (nest_.outputs[output].value != value || nest_.outputs[output].scatters()) continue;
      spread(sweep, value);
      Step& step = sweep.per_tile.emplace_back(store(output, point_slot_[value]));
      const DType dtype = nest_.outputs[output].dtype;
      if (stays_narrow(value)) {
        step.move = kernels_.elements[dtype].store_as_is;
      } else if (!is_left_to_store(nest_, value) && ir::is_representable(nest_, value, dtype)) {
        step.move = kernels_.elements[dtype].store_exact;
      }
    }
  }

  void add_scatter(Plan::Sweep& sweep, int output) {
    const ir::Nest::Output& table = nest_.outputs[output];
    const bool is_flat = flat_[table.index];
    if (!is_flat) spread(sweep, table.index);
    spread(sweep, table.value);
    sweep.per_tile.push_back(
        {.kind = Step::Kind::scatter,
         .has_flat_index = is_flat,
         .has_fixed_index = fixed_[table.index],
         .operands = {(is_flat ? line_slot_ : point_slot_)[table.index], point_slot_[table.value], 0},
         .operand = operand_of(output)});
  }

  /// Makes sure that `value` has a lane for each point.
  void spread(Plan::Sweep& sweep, int value) {
    if (point_slot_[value] != 0) return;
    Step step = define(flat_[value] ? Step::Kind::stretch : Step::Kind::spread, value, point_slot_);
    step.operands[0] = (flat_[value] ? line_slot_ : row_slot_)[value];
    (flat_[value] ? sweep.per_tile : sweep.spreads).push_back(step);
  }

  Step start_total(int total) {
    Step step = define(Step::Kind::constant, total, row_slot_);
    step.word = ir::identity(nest_.body[total].fn, nest_.body[total].type());
    return step;
  }

  /// A step whose result is `value`, in a new slot.
  Step define(Step::Kind kind, int value, std::vector<int>& slot_of) {
    const DType type = nest_.body[value].type();
    slot_of[value] = slots_++;
    return {.kind = kind,
            .result_bytes = bytes_of(type),
            .result = slot_of[value],
            .move = kernels_.elements[type].load};
  }

  Step compute(int value, std::vector<int>& slot_of) {
    const Instruction& instruction = nest_.body[value];
    Step step = define(Step::Kind::map, value, slot_of);
    DType operand_type = instruction.type();
    for (std::size_t i = 0; i < instruction.operands.size() && instruction.operands[i] >= 0; ++i) {
      step.operands[i] = slot_of[instruction.operands[i]];
      operand_type = nest_.body[instruction.operands[i]].type();
    }
    if (instruction.kind == Instruction::Kind::apply) {
      step.map = kernels_.function(instruction.fn).map[operand_type];
    } else if (instruction.kind == Instruction::Kind::convert) {
      step.map = kernels_.elements[instruction.dtype].convert_from[operand_type];
    } else if (instruction.kind == Instruction::Kind::constant) {
      step.kind = Step::Kind::constant;
      step.word = instruction.immediate;
    } else if (instruction.kind == Instruction::Kind::argument) {
      step.kind = Step::Kind::argument;
      step.operand = static_cast<int>(instruction.immediate);
    } else {
      const ir::Nest::Input& input = nest_.inputs[instruction.immediate];
      step.kind = input.is_index   ? Step::Kind::positions
                  : input.is_table ? Step::Kind::gather
                                   : Step::Kind::load;
      step.operand = static_cast<int>(instruction.immediate);
      step.operand_bytes = bytes_of(input.dtype);
      step.elements = &kernels_.elements[input.dtype];
      step.move = step.elements->load;
    }
    return step;
  }

  Step store(int output, int slot) const {
    const DType dtype = nest_.outputs[output].dtype;
    return {.kind = Step::Kind::store,
            .operand_bytes = bytes_of(dtype),
            .operands = {slot, 0, 0},
            .operand = operand_of(output),
            .move = kernels_.elements[dtype].store};
  }

  int operand_of(int output) const { return static_cast<int>(nest_.inputs.size()) + output; }

  const Kernels& kernels_;
  const Plan::Key& key_;
  const ir::Nest& nest_;
  Plan plan_;
  int slots_ = 1;
  std::vector<bool> fixed_;
  /// For each value: whether it is constant along each line of a tile.
  std::vector<bool> flat_;
  /// For each value: whether its one reader computes it.
  std::vector<bool> is_chained_;
  /// For each value: its slots with a lane for each row, for each line of a tile, and for each point.
  std::vector<int> row_slot_;
  std::vector<int> line_slot_;
  std::vector<int> point_slot_;
};

}  // namespace

Plan make_plan(const Kernels& kernels, const Plan::Key& key) { return TilePlanner(kernels, key).build(); }

}  // namespace kiln::detail::cpu
