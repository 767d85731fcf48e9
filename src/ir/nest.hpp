#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/attachments.hpp"
#include "ir/word.hpp"
#include "kiln/core/dtype.hpp"
#include "kiln/ir/functions.hpp"

namespace kiln::detail::ir {

/// A loop nest: a scalar body that runs at every point of an iteration space, on strided operands. Sizes,
/// strides, addresses and scalars come with each launch, so one kernel serves them all.
///
/// A nest may reduce. Then the space's axes are either kept or reduced, and the points that share their kept
/// coordinates form a row. A row is swept once for each level of reductions that depend on each other:
/// softmax sweeps for the maximum, for the sum, and to store.
///
/// Nests are interned, so a nest's address identifies its structure for as long as someone owns it.
struct Nest : std::enable_shared_from_this<Nest> {
  struct Input {
    DType dtype = DType::f32;
    /// An index input has no memory: its value is the i64 offset that its strides give at the point.
    bool is_index = false;
    /// Whether the input's strides are zero on every reduced axis. False in a nest that does not reduce.
    bool per_row = false;
    /// A table is read only by `gather`. Its strides give a line at each point, and an index selects from
    /// that.
    bool is_table = false;

    friend bool operator==(const Input&, const Input&) = default;
  };

  /// Defines the value whose number is the instruction's position in the body.
  struct Instruction {
    enum class Kind : std::uint8_t {
      input,     ///< The element of input `immediate`, widened to its compute type.
      argument,  ///< The launch's argument `immediate`.
      constant,  ///< The word `immediate`.
      apply,     ///< `fn` of the operands.
      convert,   ///< The operand converted to `dtype`, as `convert_element` does, then widened again.
      gather,    ///< The element of table `immediate` at the operand, an i64 index that the launch checks.
      reduce,    ///< The operand combined over the row by `fn`: add, mul, maximum or minimum.
    };

    Kind kind = Kind::constant;
    Fn fn = Fn::copy;
    /// A compute type, except in a `convert`.
    DType dtype = DType::f32;
    /// The numbers of earlier values, padded with -1.
    std::array<int, 3> operands = {-1, -1, -1};
    Word immediate = 0;

    DType type() const { return compute_type(dtype); }
    bool reads_input() const { return kind == Kind::input || kind == Kind::gather; }
    friend bool operator==(const Instruction&, const Instruction&) = default;
  };

  struct Output {
    /// The value has this dtype's compute type, and the store narrows it.
    DType dtype = DType::f32;
    int value = 0;
    /// Stored once for each row, not at each point. False in a nest that does not reduce.
    bool per_row = false;
    /// If set, the output is an f32 table, to whose element at this i64 value each point adds, in any order.
    /// Such a nest does not reduce.
    int index = -1;

    bool scatters() const { return index >= 0; }

    friend bool operator==(const Output&, const Output&) = default;
  };

  std::vector<Input> inputs;
  std::vector<DType> arguments;
  /// Holds no dead values, and reads each input at most once.
  std::vector<Instruction> body;
  std::vector<Output> outputs;

  // `intern` derives the remaining members from those above.

  /// One walk over the points of a row, or over the whole space of a nest that does not reduce.
  struct Sweep {
    /// The values that vary within a row and that this sweep needs, in the body's order.
    std::vector<int> values;
    /// The `reduce` instructions that the sweep accumulates, and the outputs that it stores at each point.
    std::vector<int> reductions;
    std::vector<int> outputs;
  };

  /// For each value: whether it is constant along a row (or everywhere, if the nest does not reduce).
  std::vector<bool> per_row;
  /// For each value: how many sweeps must have ended before it can be computed.
  std::vector<int> level;
  std::vector<Sweep> sweeps;
  bool reduces = false;
  /// Whether some operand is a table, and whether an output is.
  bool has_tables = false;
  bool scatters = false;
  /// For each output: the inputs whose memory it may take if their layouts are equal. The input is not used
  /// after the output's value, in the order of sweeps and then of the body, so the store may follow at once.
  std::vector<std::vector<std::size_t>> may_overwrite;
  /// For each output: the inputs that its value depends on.
  std::vector<std::vector<std::size_t>> reads;

  Attachments attachments;

  /// Operands are numbered as in a launch: the inputs, then the outputs.
  DType dtype_of(std::size_t operand) const {
    return operand < inputs.size() ? inputs[operand].dtype : outputs[operand - inputs.size()].dtype;
  }
  bool is_table(std::size_t operand) const {
    return operand < inputs.size() ? inputs[operand].is_table : outputs[operand - inputs.size()].scatters();
  }
};

using NestRef = std::shared_ptr<const Nest>;

/// The unique nest with these inputs, arguments, body and outputs. A malformed nest is an `Error`.
NestRef intern(Nest nest);

/// Whether `dtype` can be shown to hold every result of `value`, so that converting to it changes nothing.
bool is_representable(const Nest& nest, int value, DType dtype);

/// Marks the values that storing `output` reads.
void mark_needed(const Nest::Output& output, std::vector<bool>& needed);

/// Whether `fn` only passes on one of its operands, or zero.
bool selects(Fn fn);

/// The approximate memory that a nest takes with its attachments.
std::size_t bytes_of(const Nest& nest);

/// The identity element of a reduction by `fn`, in the compute type `dtype`.
Word identity(Fn fn, DType dtype);

std::string to_string(const Nest& nest);

}  // namespace kiln::detail::ir
