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
  /// The axes of the first output that threads spread over, the one that neighbouring threads differ in last.
  AxisOrder thread_axes;
  /// i32 if every position fits, since 64-bit division is several times slower on a GPU.
  DType position_type = DType::i32;
  /// The neighbours along the last thread axis that a thread takes. If there are several, they are side by
  /// side and aligned in every operand.
  int run_length = 1;

  friend bool operator==(const GridSignature&, const GridSignature&) = default;
};

/// The arguments of a grid program: the number of threads, then each operand's sizes and strides. Those of
/// `Grid::number` follow.
std::vector<ir::Word> grid_arguments(std::int64_t threads, std::span<const Layout* const> operands);

/// Builds a program over strided tensors, usually with a thread for each element of its first output.
class Grid {
 public:
  static constexpr int workgroup_size = 256;

  /// A tensor as the program sees it.
  class Operand {
   public:
    const ir::Value& size(int axis) const { return sizes_[axis]; }
    int rank() const { return static_cast<int>(sizes_.size()); }
    DType dtype() const { return dtype_; }

    ir::Value load(const ir::Values& coordinates) const;
    /// Where `inside` is false the coordinates may be anything, and so may the result.
    ir::Value load_if(const ir::Value& inside, const ir::Values& coordinates) const;
    void store(const ir::Values& coordinates, const ir::Value& value) const;
    /// The same for a thread's run of elements, which starts at the coordinates.
    ir::Values load_run_if(const ir::Value& inside, const ir::Values& coordinates) const;
    void store_run(const ir::Values& coordinates, const ir::Values& values) const;

   private:
    friend class Grid;
    ir::Value position(const ir::Values& coordinates) const;

    ir::ProgramBuilder* builder_ = nullptr;
    ir::ProgramBuilder::Buffer buffer_{};
    DType dtype_ = DType::f32;
    int run_length_ = 1;
    ir::Values sizes_;
    ir::Values strides_;
  };

  Grid(std::string name, const GridSignature& signature);

  ir::ProgramBuilder& builder() { return builder_; }
  std::size_t run_length() const { return signature_.run_length; }
  const Operand& input(std::size_t position) const { return operands_[position]; }
  const Operand& output(std::size_t position) const { return operands_[signature_.input_count + position]; }

  /// `value` in the type of positions.
  ir::Value as_position(const ir::Value& value) { return builder_.convert(value, signature_.position_type); }

  /// The next of the numbers that the launch gives, in the type of positions.
  ir::Value number(std::string name) { return builder_.argument(std::move(name), signature_.position_type); }

  /// This thread's number in the launch, and whether it is one of those that were asked for.
  ir::Value thread();
  ir::Value is_wanted(const ir::Value& thread) const { return thread < threads_; }

  /// The sum, in the compute type of `dtype`, of `term(i)` for `i` below `count`.
  ir::Value sum(const ir::Value& count, DType dtype, const std::function<ir::Value(const ir::Value&)>& term);

  /// Runs `body` for each `i` from `begin` to `end`, unless `witness` is finite.
  void unless_finite(const ir::Value& witness, const ir::Value& begin, const ir::Value& end,
                     const std::function<void(const ir::Value&)>& body);

  /// The program in which each thread runs `body` with its coordinates; those off the thread axes are 0.
  ir::DeviceProgram finish(const std::function<void(const ir::Values&)>& body) {
    return finish(output(0), body);
  }
  /// The same with the threads spread over another operand.
  ir::DeviceProgram finish(const Operand& space, const std::function<void(const ir::Values&)>& body);

 private:
  GridSignature signature_;
  ir::ProgramBuilder builder_;
  ir::Value threads_;
  std::vector<Operand> operands_;
};

/// `coordinates` with `value` for that of `axis`.
inline ir::Values with(ir::Values coordinates, int axis, const ir::Value& value) {
  coordinates[axis] = value;
  return coordinates;
}

}  // namespace kiln::detail
