#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/word.hpp"
#include "kernel/checked.hpp"
#include "kiln/core/shape.hpp"

namespace kiln::detail::kernel {

/// How a launch holds one of a program's buffers.
struct Home {
  enum class Kind : std::uint8_t {
    unused,
    memory,
    /// Memory of which no two threads touch one element, so that its atomics are plain accesses.
    partitioned,
    /// Each thread touches only the `cells` elements from `thread * cells` on, so it keeps them in variables.
    /// Those of an output are stored at the end.
    registers,
  };

  Kind kind = Kind::unused;
  /// Of its memory. A half output that is read back is held in f32, and rounded afterwards.
  DType dtype = DType::f32;
  int cells = 0;
  /// Whether every index is known to be in range.
  bool is_safe = false;

  friend bool operator==(const Home&, const Home&) = default;
};

/// All that a launch's code depends on.
struct Variant {
  const Checked* program = nullptr;
  /// What the program's f32 stands for.
  DType real = DType::f32;
  /// By buffer.
  std::vector<Home> homes = {};
  /// As in `ir::DeviceProgram`.
  bool in_order = false;

  DType type_of(DType declared) const { return declared == DType::f32 ? real : declared; }
  bool may_fault() const;
  /// Whether the device program takes the buffer. It takes them in the order of their ids.
  bool is_bound(Id buffer) const;
  /// Whether the result may depend on the order in which threads run.
  bool depends_on_order() const;

  friend bool operator==(const Variant&, const Variant&) = default;
};

struct LaunchPlan {
  Variant variant;
  /// By buffer. Scratch memory is flat.
  std::vector<Shape> shapes;
  /// The number of threads, and then `Checked::arguments`.
  std::vector<ir::Word> arguments;
};

/// Throws an `Error` in the program's names if the tensors or the numbers do not suit it. There must be as
/// many of each as it declares.
LaunchPlan plan_launch(const Checked& program, std::int64_t threads,
                       std::span<const TensorSpec* const> inputs, std::span<const TensorSpec> outputs,
                       std::span<const Scalar> scalars);

}  // namespace kiln::detail::kernel
