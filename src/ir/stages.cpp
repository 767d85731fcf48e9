#include "ir/stages.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "ir/nest_builder.hpp"

namespace kiln::detail::ir {
namespace {

using Kind = Nest::Instruction::Kind;
using Binding = Stage::Binding;

/// The sweep whose combining stage computes a value that is the same along a row.
int combining_sweep(const Nest& nest, int value) { return std::max(nest.level[value] - 1, 0); }

/// Marks the values that a combining stage stores for later stages: the reductions, and the per-row results
/// that later sweeps would otherwise recompute for every element.
std::vector<bool> find_totals(const Nest& nest) {
  std::vector<bool> totals(nest.body.size());
  std::vector<bool> is_from_memory(nest.body.size());
  for (int value = 0; value < std::ssize(nest.body); ++value) {
    const Nest::Instruction& instruction = nest.body[value];
    totals[value] = instruction.kind == Kind::reduce;
    is_from_memory[value] = instruction.reads_input() || instruction.kind == Kind::reduce;
    for (const int operand : instruction.operands) {
      if (operand >= 0 && is_from_memory[operand]) is_from_memory[value] = true;
    }
  }
  for (int level = 1; level < std::ssize(nest.sweeps); ++level) {
    for (const int value : nest.sweeps[level].values) {
      for (const int operand : nest.body[value].operands) {
        if (operand >= 0 && nest.per_row[operand] && is_from_memory[operand] &&
            nest.body[operand].kind != Kind::input) {
          totals[operand] = true;
        }
      }
    }
  }
  return totals;
}

class StageBuilder {
 public:
  StageBuilder(const Nest& whole, int level, Stage::Space space)
      : whole_(whole),
        level_(level),
        sweep_(whole.sweeps[level]),
        space_(space),
        totals_(find_totals(whole)),
        values_(whole.body.size()) {
    for (const DType type : whole.arguments) arguments_.push_back(builder_.argument(type));
  }

  Stage build() {
    const std::vector<int> outputs = space_ == Stage::Space::combine ? finished_row_outputs()
                                     : space_ == Stage::Space::rows  ? remaining_outputs()
                                                                     : sweep_.outputs;
    copy_values(outputs);

    for (const int index : outputs) {
      const Nest::Output& output = whole_.outputs[index];
      store({Binding::Kind::output, index}, values_[output.value], output.dtype, output.per_row);
    }
    const auto kind = space_ == Stage::Space::combine ? Binding::Kind::total : Binding::Kind::partial;
    for (const int value : handed_on()) store({kind, value}, values_[value], whole_.body[value].dtype, true);
    return {builder_.finish(), space_, std::move(operands_)};
  }

 private:
  bool is_earlier_total(int value) const { return totals_[value] && combining_sweep(whole_, value) < level_; }

  /// The values that this stage stores for later stages.
  std::vector<int> handed_on() const {
    if (space_ == Stage::Space::rows) return {};
    if (space_ != Stage::Space::combine) return sweep_.reductions;
    std::vector<int> values;
    for (int value = 0; value < std::ssize(totals_); ++value) {
      if (totals_[value] && combining_sweep(whole_, value) == level_) values.push_back(value);
    }
    return values;
  }

  /// The per-row outputs that this sweep completes. The first sweep also takes those that need no reduction.
  std::vector<int> finished_row_outputs() const {
    std::vector<int> outputs;
    for (int index = 0; index < std::ssize(whole_.outputs); ++index) {
      const Nest::Output& output = whole_.outputs[index];
      if (output.per_row && combining_sweep(whole_, output.value) == level_) outputs.push_back(index);
    }
    return outputs;
  }

  /// The outputs of this sweep and of all later ones.
  std::vector<int> remaining_outputs() const {
    std::vector<int> outputs;
    for (const Nest::Sweep& sweep : std::span(whole_.sweeps).subspan(level_))
      outputs.insert(outputs.end(), sweep.outputs.begin(), sweep.outputs.end());
    for (int index = 0; index < std::ssize(whole_.outputs); ++index) {
      const Nest::Output& output = whole_.outputs[index];
      if (output.per_row && combining_sweep(whole_, output.value) >= level_) outputs.push_back(index);
    }
    return outputs;
  }

  std::vector<bool> needed_for(const std::vector<int>& outputs) const {
    std::vector<bool> needed(whole_.body.size());
    for (const int index : outputs) needed[whole_.outputs[index].value] = true;
    for (const int value : handed_on()) needed[value] = true;
    for (int value = static_cast<int>(needed.size()) - 1; value >= 0; --value) {
      const Nest::Instruction& instruction = whole_.body[value];
      const bool is_loaded = reloaded_.contains(value) || is_earlier_total(value) ||
                             (instruction.kind == Kind::reduce && space_ == Stage::Space::combine);
      for (const int operand : instruction.operands) {
        if (needed[value] && !is_loaded && operand >= 0) needed[operand] = true;
      }
    }
    return needed;
  }

  std::size_t bytes_at_each_point(const std::vector<bool>& needed) const {
    std::size_t bytes = 0;
    for (int value = 0; value < std::ssize(needed); ++value) {
      const Nest::Instruction& instruction = whole_.body[value];
      if (!needed[value] || whole_.per_row[value]) continue;
      if (const auto stored = reloaded_.find(value); stored != reloaded_.end()) {
        bytes += size_of(whole_.outputs[stored->second].dtype);
      } else if (instruction.reads_input() && !whole_.inputs[instruction.immediate].is_index) {
        bytes += size_of(whole_.inputs[instruction.immediate].dtype);
      }
    }
    return bytes;
  }

  /// The value that an output holds exactly, or the body's size if there is none.
  int value_in(const Nest::Output& output) const {
    if (is_representable(whole_, output.value, output.dtype)) return output.value;
    const Nest::Instruction narrowing{
        .kind = Kind::convert, .dtype = output.dtype, .operands = {output.value, -1, -1}};
    return static_cast<int>(std::ranges::find(whole_.body, narrowing) - whole_.body.begin());
  }

  /// Reads an earlier sweep's output back wherever that loads fewer bytes than recomputing it.
  void choose_reloads(const std::vector<int>& outputs) {
    for (int level = 0; level < level_; ++level) {
      for (const int index : whole_.sweeps[level].outputs) {
        const int value = value_in(whole_.outputs[index]);
        if (value == std::ssize(whole_.body) || whole_.per_row[value]) continue;
        const std::size_t without = bytes_at_each_point(needed_for(outputs));
        const auto [entry, is_new] = reloaded_.emplace(value, index);
        if (is_new && bytes_at_each_point(needed_for(outputs)) >= without) reloaded_.erase(entry);
      }
    }
  }

  void copy_values(const std::vector<int>& outputs) {
    choose_reloads(outputs);
    const std::vector<bool> needed = needed_for(outputs);
    // Values keep their order in the whole, since `Nest::may_overwrite` relies on that order.
    for (int value = 0; value < std::ssize(needed); ++value) {
      if (needed[value]) values_[value] = copy(value);
    }
  }

  Expr copy(int value) {
    const Nest::Instruction& instruction = whole_.body[value];
    if (const auto stored = reloaded_.find(value); stored != reloaded_.end())
      return load({Binding::Kind::output, stored->second}, {.dtype = whole_.outputs[stored->second].dtype});
    if (is_earlier_total(value))
      return load({Binding::Kind::total, value}, {.dtype = instruction.dtype, .per_row = true});
    std::vector<Expr> operands;
    for (const int operand : instruction.operands) {
      if (operand >= 0) operands.push_back(values_[operand]);
    }
    switch (instruction.kind) {
      case Kind::input:
        return load({Binding::Kind::input, static_cast<int>(instruction.immediate)},
                    whole_.inputs[instruction.immediate]);
      case Kind::gather:
        return builder_.gather(declare({Binding::Kind::input, static_cast<int>(instruction.immediate)},
                                       whole_.inputs[instruction.immediate]),
                               operands[0]);
      case Kind::argument: return arguments_[instruction.immediate];
      case Kind::constant: return builder_.constant(instruction.immediate, instruction.dtype);
      case Kind::apply: return builder_.apply(instruction.fn, operands);
      case Kind::convert: return builder_.convert(operands[0], instruction.dtype);
      case Kind::reduce: break;
    }
    if (space_ != Stage::Space::combine) return builder_.reduce(instruction.fn, operands[0]);
    return builder_.reduce(instruction.fn,
                           load({Binding::Kind::partial, value}, {.dtype = instruction.dtype}));
  }

  Expr load(Binding binding, Nest::Input input) { return builder_.input(declare(binding, input)); }

  Nest::Input declare(Binding binding, Nest::Input input) {
    operands_.push_back(binding);
    input.per_row = input.per_row && space_ != Stage::Space::points;
    return input;
  }

  void store(Binding binding, const Expr& value, DType dtype, bool per_row) {
    operands_.push_back(binding);
    builder_.output(value, dtype, per_row);
  }

  const Nest& whole_;
  int level_;
  const Nest::Sweep& sweep_;
  Stage::Space space_;
  std::vector<bool> totals_;
  NestBuilder builder_;
  std::vector<Expr> arguments_;
  std::vector<Expr> values_;
  std::vector<Binding> operands_;
  /// Maps each value that is read back from an output to that output's index.
  std::map<int, int> reloaded_;
};

/// Only the first `split_sweeps` are cut into parts.
std::vector<Stage> build_stages(const Nest& nest, std::size_t split_sweeps) {
  std::vector<Stage> stages;
  for (int level = 0; level < std::ssize(nest.sweeps); ++level) {
    if (nest.sweeps[level].reductions.empty()) {
      stages.push_back(StageBuilder(nest, level, Stage::Space::points).build());
    } else if (std::cmp_equal(level, split_sweeps)) {
      stages.push_back(StageBuilder(nest, level, Stage::Space::rows).build());
      break;
    } else {
      stages.push_back(StageBuilder(nest, level, Stage::Space::parts).build());
      stages.push_back(StageBuilder(nest, level, Stage::Space::combine).build());
    }
  }
  return stages;
}

}  // namespace

const std::vector<Stage>& stages_of(const Nest& nest) {
  static constexpr char key = 0;
  return nest.attachments.find_or_make<std::vector<Stage>>(
      &key, [&] { return std::make_shared<std::vector<Stage>>(build_stages(nest, nest.sweeps.size())); });
}

const std::vector<Stage>& stages_around_first_sweep(const Nest& nest) {
  static constexpr char key = 0;
  return nest.attachments.find_or_make<std::vector<Stage>>(
      &key, [&] { return std::make_shared<std::vector<Stage>>(build_stages(nest, 1)); });
}

}  // namespace kiln::detail::ir
