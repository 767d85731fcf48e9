#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/word.hpp"
#include "kernel/checked.hpp"
#include "kiln/core/shape.hpp"

namespace kiln::detail::kernel {

/// How a launch holds one of a program's buffers.
struct Placement {
  enum class Kind : std::uint8_t {
    unused,
    memory,
    /// Memory in which no two threads touch the same element, so that atomics become plain accesses.
    partitioned,
    /// Each thread touches only the `cells` elements from `thread * cells` on, and keeps them in registers.
    /// An output's cells are stored at the end.
    registers,
  };

  Kind kind = Kind::unused;
  /// The storage dtype. A half output that is read back is held in f32, and rounded afterwards.
  DType dtype = DType::f32;
  int cells = 0;
  /// Whether every index is known to be in range.
  bool is_safe = false;

  friend bool operator==(const Placement&, const Placement&) = default;
};

/// Everything that a launch's generated code depends on.
struct Variant {
  const Checked* program = nullptr;
  /// The dtype in which the program's f32 values are computed: f32 or f64.
  DType real = DType::f32;
  /// Indexed by buffer id.
  std::vector<Placement> homes = {};
  /// See `ir::DeviceProgram::in_order`.
  bool in_order = false;

  DType type_of(DType declared) const { return declared == DType::f32 ? real : declared; }
  bool may_fault() const;
  /// Whether the buffer is a parameter of the device program. Parameters are in the order of their ids.
  bool is_bound(Id buffer) const;
  /// Whether the result may depend on the order in which threads run.
  bool depends_on_order() const;

  friend bool operator==(const Variant&, const Variant&) = default;
};

struct LaunchPlan {
  Variant variant;
  /// Indexed by buffer id. Scratch memory has one axis.
  std::vector<Shape> shapes;
  /// The number of threads, and then `Checked::arguments`.
  std::vector<ir::Word> arguments;
};

/// Throws an `Error` if the tensors or scalars do not suit the program. Their counts must already match.
LaunchPlan plan_launch(const Checked& program, std::int64_t threads,
                       std::span<const TensorSpec* const> inputs, std::span<const TensorSpec> outputs,
                       std::span<const Scalar> scalars);

}  // namespace kiln::detail::kernel
