#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/program_builder.hpp"
#include "kiln/core/layout.hpp"

namespace kiln::detail {

/// What a program over strided tensors is compiled for. Sizes and strides are arguments, not part of this.
struct GridSignature {
  struct Operand {
    DType dtype;
    int rank;

    friend bool operator==(const Operand&, const Operand&) = default;
  };

  /// The inputs, then the outputs.
  std::vector<Operand> operands;
  std::size_t input_count = 0;
  /// The axes of the first output that threads spread over. Adjacent threads differ in the last one listed.
  AxisOrder thread_axes;
  /// i32 if every position fits, since 64-bit division is several times slower on a GPU.
  DType position_type = DType::i32;
  /// The vector width along the last thread axis. Each run is contiguous and aligned in every operand.
  int run_length = 1;

  friend bool operator==(const GridSignature&, const GridSignature&) = default;
};

/// The arguments that precede any `Grid::number`: the thread count, then each operand's sizes and strides.
std::vector<ir::Word> grid_arguments(std::int64_t threads, std::span<const Layout* const> operands);

/// Builds a program over strided tensors, usually with a thread for each element of its first output.
class Grid {
 public:
  static constexpr int workgroup_size = 256;

  class Operand {
   public:
    const ir::Expr& size(int axis) const { return sizes_[axis]; }
    int rank() const { return static_cast<int>(sizes_.size()); }
    DType dtype() const { return dtype_; }

    ir::Expr load(const ir::Exprs& coordinates) const;
    /// Where `inside` is false the coordinates may be anything, and so may the result.
    ir::Expr load_if(const ir::Expr& inside, const ir::Exprs& coordinates) const;
    void store(const ir::Exprs& coordinates, const ir::Expr& value) const;
    /// The vector forms, for the `run_length` elements that start at the coordinates.
    ir::Exprs load_run(const ir::Exprs& coordinates) const;
    ir::Exprs load_run_if(const ir::Expr& inside, const ir::Exprs& coordinates) const;
    void store_run(const ir::Exprs& coordinates, const ir::Exprs& values) const;

   private:
    friend class Grid;
    ir::Expr position(const ir::Exprs& coordinates) const;

    ir::ProgramBuilder* builder_ = nullptr;
    ir::ProgramBuilder::Buffer buffer_{};
    DType dtype_ = DType::f32;
    int run_length_ = 1;
    ir::Exprs sizes_;
    ir::Exprs strides_;
  };

  Grid(std::string name, const GridSignature& signature);

  ir::ProgramBuilder& builder() { return builder_; }
  std::size_t run_length() const { return signature_.run_length; }
  const Operand& input(std::size_t position) const { return operands_[position]; }
  const Operand& output(std::size_t position) const { return operands_[signature_.input_count + position]; }

  ir::Expr as_position(const ir::Expr& value) { return builder_.convert(value, signature_.position_type); }

  /// Declares the next extra scalar argument of the launch, in the position type.
  ir::Expr number(std::string name) { return builder_.argument(std::move(name), signature_.position_type); }

  /// The thread's global index, and whether an index is below the launch's thread count.
  ir::Expr thread();
  ir::Expr is_wanted(const ir::Expr& thread) const { return thread < threads_; }

  /// The sum, in the compute type of `dtype`, of `term(i)` for `i` below `count`.
  ir::Expr sum(const ir::Expr& count, DType dtype, const std::function<ir::Expr(const ir::Expr&)>& term);

  /// Runs `body` for each `i` from `begin` to `end`, unless `witness` is finite.
  void unless_finite(const ir::Expr& witness, const ir::Expr& begin, const ir::Expr& end,
                     const std::function<void(const ir::Expr&)>& body);

  /// Builds the program: each thread runs `body` with its coordinates, which are 0 off the thread axes.
  ir::DeviceProgram finish(const std::function<void(const ir::Exprs&)>& body) {
    return finish(output(0), body);
  }
  /// Like the overload above, but spreads the threads over `space` instead of the first output.
  ir::DeviceProgram finish(const Operand& space, const std::function<void(const ir::Exprs&)>& body);

 private:
  GridSignature signature_;
  ir::ProgramBuilder builder_;
  ir::Expr threads_;
  std::vector<Operand> operands_;
};

inline ir::Exprs with(ir::Exprs coordinates, int axis, const ir::Expr& value) {
  coordinates[axis] = value;
  return coordinates;
}

}  // namespace kiln::detail
