#include "ir/stages.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "core/hash.hpp"
#include "ir/nest_builder.hpp"
#include "kiln/core/append_only_map.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::ir {
namespace {

using Kind = Nest::Instruction::Kind;
using Binding = Stage::Binding;

/// Builds one stage for one sweep of the whole.
class StageBuilder {
 public:
  StageBuilder(const Nest& whole, int level, Stage::Space space)
      : whole_(whole), level_(level), sweep_(whole.sweeps[level]), space_(space), values_(whole.body.size()) {
    for (const DType type : whole.arguments) arguments_.push_back(builder_.argument(type));
  }

  Stage build() {
    const std::vector<int> outputs =
        space_ == Stage::Space::combine ? finished_row_outputs() : sweep_.outputs;
    copy_values(outputs);

    for (const int index : outputs) {
      const Nest::Output& output = whole_.outputs[index];
      store({Binding::Kind::output, index}, values_[output.value], output.dtype, output.per_row);
    }
    for (const int reduction : sweep_.reductions) {
      const auto kind = space_ == Stage::Space::combine ? Binding::Kind::total : Binding::Kind::partial;
      store({kind, reduction}, values_[reduction], whole_.body[reduction].dtype, true);
    }
    return {&builder_.finish(), space_, std::move(operands_)};
  }

 private:
  bool is_this_sweeps(int reduction) const { return whole_.level[reduction] == level_ + 1; }

  /// The outputs per row that this sweep completes. The first sweep takes those that wait for none.
  std::vector<int> finished_row_outputs() const {
    std::vector<int> outputs;
    for (int index = 0; index < std::ssize(whole_.outputs); ++index) {
      const Nest::Output& output = whole_.outputs[index];
      if (output.per_row && std::max(whole_.level[output.value] - 1, 0) == level_) outputs.push_back(index);
    }
    return outputs;
  }

  std::vector<bool> needed_for(const std::vector<int>& outputs) const {
    std::vector<bool> needed(whole_.body.size());
    for (const int index : outputs) needed[whole_.outputs[index].value] = true;
    for (const int reduction : sweep_.reductions) needed[reduction] = true;
    for (int value = static_cast<int>(needed.size()) - 1; value >= 0; --value) {
      const Nest::Instruction& instruction = whole_.body[value];
      const bool is_loaded =
          reloaded_.contains(value) ||
          (instruction.kind == Kind::reduce && (space_ != Stage::Space::parts || !is_this_sweeps(value)));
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
      if (reloaded_.contains(value)) {
        bytes += size_of(instruction.dtype);
      } else if (instruction.kind == Kind::input && !whole_.inputs[instruction.immediate].is_index) {
        bytes += size_of(whole_.inputs[instruction.immediate].dtype);
      }
    }
    return bytes;
  }

  /// The value that an output holds exactly, or else the end of the body.
  int value_in(const Nest::Output& output) const {
    if (whole_.body[output.value].dtype == output.dtype) return output.value;
    const Nest::Instruction narrowing{
        .kind = Kind::convert, .dtype = output.dtype, .operands = {output.value, -1, -1}};
    return static_cast<int>(std::ranges::find(whole_.body, narrowing) - whole_.body.begin());
  }

  /// What an earlier sweep has stored is read back, if its own inputs would take more reading.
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
    // In the same order as the whole, since that is what lets an output overwrite an input.
    for (int value = 0; value < std::ssize(needed); ++value) {
      if (needed[value]) values_[value] = copy(value);
    }
  }

  Value copy(int value) {
    const Nest::Instruction& instruction = whole_.body[value];
    if (const auto stored = reloaded_.find(value); stored != reloaded_.end())
      return load({Binding::Kind::output, stored->second}, {.dtype = instruction.dtype});
    std::vector<Value> operands;
    for (const int operand : instruction.operands) {
      if (operand >= 0) operands.push_back(values_[operand]);
    }
    switch (instruction.kind) {
      case Kind::input:
        return load({Binding::Kind::input, static_cast<int>(instruction.immediate)},
                    whole_.inputs[instruction.immediate]);
      case Kind::argument: return arguments_[instruction.immediate];
      case Kind::constant: return builder_.constant(instruction.immediate, instruction.dtype);
      case Kind::apply: return builder_.apply(instruction.fn, operands);
      case Kind::convert: return builder_.convert(operands[0], instruction.dtype);
      case Kind::reduce: break;
    }
    if (!is_this_sweeps(value))
      return load({Binding::Kind::total, value}, {.dtype = instruction.dtype, .per_row = true});
    if (space_ == Stage::Space::parts) return builder_.reduce(instruction.fn, operands[0]);
    return builder_.reduce(instruction.fn,
                           load({Binding::Kind::partial, value}, {.dtype = instruction.dtype}));
  }

  Value load(Binding binding, Nest::Input input) {
    operands_.push_back(binding);
    input.per_row = input.per_row && space_ != Stage::Space::points;
    return builder_.input(input);
  }

  void store(Binding binding, const Value& value, DType dtype, bool per_row) {
    operands_.push_back(binding);
    builder_.output(value, dtype, per_row);
  }

  const Nest& whole_;
  int level_;
  const Nest::Sweep& sweep_;
  Stage::Space space_;
  NestBuilder builder_;
  std::vector<Value> arguments_;
  std::vector<Value> values_;
  std::vector<Binding> operands_;
  /// For values that are read from an output, its number.
  std::map<int, int> reloaded_;
};

std::vector<Stage> build_stages(const Nest& nest) {
  std::vector<Stage> stages;
  for (int level = 0; level < std::ssize(nest.sweeps); ++level) {
    if (nest.sweeps[level].reductions.empty()) {
      stages.push_back(StageBuilder(nest, level, Stage::Space::points).build());
    } else {
      stages.push_back(StageBuilder(nest, level, Stage::Space::parts).build());
      stages.push_back(StageBuilder(nest, level, Stage::Space::combine).build());
    }
  }
  return stages;
}

}  // namespace

const std::vector<Stage>& stages_of(const Nest& nest) {
  static Immortal<AppendOnlyMap<const Nest*, std::vector<Stage>>> stages;
  return stages->find_or_make(&nest, hash_combine(0, std::hash<const Nest*>{}(&nest)),
                              [&] { return build_stages(nest); });
}

}  // namespace kiln::detail::ir
