#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kiln/core/dtype.hpp"
#include "kiln/ir/functions.hpp"

namespace kiln::ir {

/// A scalar function, such as `Fn::add` or `Fn::exp`. Later releases add more.
using Fn = detail::ir::Fn;

/// A value of a compute type (bool, i32, i64, f32 or f64), held in the low bytes of the word. The half types
/// are computed as f32, and the narrow integers as i32.
using Word = std::uint64_t;

/// One step of a program. Values are numbered, assigned once, and visible to the end of their block.
struct Statement {
  /// Later releases append kinds, so a driver must refuse one that it does not know.
  enum class Kind : std::uint8_t {
    constant,   ///< The word `immediate`.
    argument,   ///< The launch's argument `immediate`.
    workgroup,  ///< The workgroup's number, as i32.
    local,      ///< The thread's number within its workgroup, as i32.
    apply,      ///< `fn` of the operands.
    convert,    ///< The operand converted to `dtype`, as `Tensor::to` does, then widened again.
    /// (position) -> as many consecutive elements of buffer `immediate` as there are results, widened to the
    /// compute type. The position is i32 or i64. Several elements must be aligned to their total size.
    load,
    /// (position, values...): the reverse of `load`, narrowing each value.
    store,
    /// (condition): `body` runs in the threads where it holds.
    branch,
    /// (begin, end, step, initial values...) -> (counter, carried values...). While the counter is below the
    /// end, `body` runs and the carried values become `next`. They stay visible after the loop; the counter
    /// does not. The bounds may differ between threads, and the step is positive.
    loop,
    /// Waits for the whole workgroup, and orders its accesses to all memory.
    barrier,
    /// (value) -> that value in the thread whose local number differs by xor with `immediate`, which is less
    /// than the subgroup size. Like `barrier`, it must be reached by all threads of the workgroup.
    shuffle_xor,
    /// (position, value) -> the element of buffer `immediate`, if there is a result. In the same indivisible
    /// step the element becomes `fn` of it and the value, for `add`, `minimum` and `maximum`, or the value
    /// for `copy`. The buffer is an output or workgroup memory, of i32, i64, f32 or f64.
    atomic,

    // Kiln sends the remaining kinds only to its own GPU drivers.

    /// (an f32) -> the i32 with the same bits.
    bits_of,
    /// (a, b, c), all i32 -> c plus the products of a's four unsigned bytes with b's four signed bytes.
    dot_bytes,
  };

  Kind kind = Kind::constant;
  Fn fn = Fn::copy;
  DType dtype = DType::f32;
  Word immediate = 0;
  /// `operands`, `results` and `next` hold value numbers.
  std::vector<int> operands = {};
  std::vector<int> results = {};
  std::vector<Statement> body = {};
  std::vector<int> next = {};
};

/// A kernel as a driver gets it, for a one-dimensional grid of workgroups. Both ops and users' `Program`s are
/// lowered to device programs.
struct DeviceProgram {
  /// An array that `load` and `store` name by its position in `buffers`.
  struct Buffer {
    enum class Kind : std::uint8_t { input, output, workgroup, thread };

    std::string name;
    DType dtype = DType::f32;
    /// An output may also be read, and may share its memory with an input.
    Kind kind = Kind::input;
    /// The element count of workgroup or thread memory, which starts out undefined. Thread memory has a
    /// compute type, and is accessed one element at a time.
    int size = 0;

    /// Whether a launch supplies the buffer's memory.
    bool is_bound() const { return kind == Kind::input || kind == Kind::output; }
  };

  /// A scalar argument of the launch.
  struct Argument {
    std::string name;
    DType dtype = DType::i32;
  };

  /// An identifier, which is also the name of the compiled kernel's entry point.
  std::string name;
  int workgroup_size = 256;
  /// A launch gives a binding for each input and output, in this order.
  std::vector<Buffer> buffers;
  std::vector<Argument> arguments;
  /// The compute type of each value.
  std::vector<DType> values;
  std::vector<Statement> body;
  /// Whether integer arithmetic may overflow, and must then wrap.
  bool may_overflow = false;
  /// Whether atomics must run in the same order in every launch. See `DeviceTraits::runs_in_order`.
  bool in_order = false;
  /// Whether each thread hides the latency of memory by issuing many loads at once, which is worth the
  /// registers.
  bool batches_loads = false;
};

/// The memory behind one of a program's buffers in one launch.
struct Binding {
  std::byte* address;
  /// The extent that the launch may touch from `address` on, so that a driver can detect conflicts.
  std::size_t bytes;
};

}  // namespace kiln::ir
