#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "codegen/nest_launch.hpp"
#include "ir/program_builder.hpp"

namespace kiln::detail {

/// How a nest is spread over the threads of a GPU. This is all that its kernel is compiled for; sizes, other
/// strides and scalars are arguments.
///
/// A thread takes `width` neighbouring elements at a time along the inner axis. `lanes` threads share a row,
/// and a workgroup takes as many rows as it has threads for.
struct Schedule {
  static constexpr int usual_workgroup_size = 256;

  /// What is known about a stride, or about an index's start, when the kernel is compiled.
  enum class Known : char {
    zero = '0',
    one = '1',
    /// For an index's start: each thread's elements count up from a multiple of `width`.
    aligned = 'a',
    nothing = 'n',
  };
  static bool is_argument(Known known) { return known != Known::zero && known != Known::one; }

  const ir::Nest* nest = nullptr;
  int rank = 0;
  int kept_rank = 0;
  bool by_columns = true;
  int width = 1;
  /// If set, a thread's elements lie a `width`th of the inner axis apart, and adjacent threads take adjacent
  /// elements. Atomics have no vector form, and coalesce only in this way.
  bool is_interleaved = false;
  int lanes = 1;
  int workgroup_size = usual_workgroup_size;
  /// The steps that a lane takes, if they are few enough to unroll. A row then stays in registers from one
  /// sweep to the next. Otherwise 0, and each sweep is a loop.
  int resident_steps = 0;
  /// The steps whose loads a loop issues together.
  int unrolled_steps = 1;
  /// The steps at a long row's start whose inputs stay in workgroup memory from one sweep to the next.
  int cached_steps = 0;
  /// Whether enough steps follow the cached ones to fill an unrolled loop.
  bool has_long_rest = true;
  DType position_type = DType::i32;
  /// For each operand, a `Known` for each axis and then one for its start.
  std::string known;

  int inner_axis() const { return (by_columns ? kept_rank : rank) - 1; }
  int rows_per_workgroup() const { return workgroup_size / lanes; }
  Known stride(std::size_t operand, int axis) const { return Known{known[operand * (rank + 1) + axis]}; }
  Known start(std::size_t operand) const { return stride(operand, rank); }

  /// Whether the input has elements in workgroup memory, if there are `cached_steps`.
  bool is_cached(std::size_t input) const;

  std::size_t hash() const;
  friend bool operator==(const Schedule&, const Schedule&) = default;
};

Schedule choose_schedule(const NestLaunch& launch, int largest_workgroup = Schedule::usual_workgroup_size,
                         std::size_t workgroup_memory_bytes = 0);

std::int64_t count_workgroups(const NestLaunch& launch, const Schedule& schedule);

/// Into how many parts to cut the rows of a reducing nest, so that it fills a GPU's `resident_threads`.
std::int64_t count_row_parts(const NestLaunch& launch, int largest_workgroup, std::int64_t resident_threads);

struct KernelParameters {
  SmallVector<kiln::ir::Binding, 16> buffers;
  SmallVector<ir::Word, 32> arguments;
};

/// Appends a launch's buffers and arguments, in the order in which `emit_schedule` declares them.
void append_parameters(const NestLaunch& launch, const Schedule& schedule, KernelParameters& parameters);

/// Appends the work of workgroup number `workgroup` to a program. Declared names start with `prefix`.
void emit_schedule(ir::ProgramBuilder& builder, const Schedule& schedule, int subgroup_size,
                   const std::string& prefix, const ir::Expr& workgroup);

}  // namespace kiln::detail
