#pragma once

#include <algorithm>
#include <cstdint>

#include "codegen/matrix_nest.hpp"
#include "ops/fused_products.hpp"

// The GPU kernel of a `FusedProducts`. Its time is that of reading the weights, so each thread keeps several
// wide loads in flight, and does little else.
namespace kiln::detail {

/// How the products are spread over a workgroup, which owns a span of one segment's columns.
///
/// Where a weight's depth is contiguous, a warp keeps a stretch of the rows in registers and takes it past
/// `columns` columns at a time. `slots` warps with different stretches form a team, and teams take different
/// columns. Where the columns are contiguous, `lanes` adjacent lanes cover the span, and all other threads
/// share the depth.
struct ProductSchedule {
  struct Problem {
    int rows;
    std::int64_t depth;
    /// The sum of the columns of all segments.
    std::int64_t columns;
    /// The most weights in a segment.
    int weights;
    int weight_bits;
    /// The most elements that an aligned load of any weight can take.
    int alignment;
    bool by_depth;
    int largest_workgroup;
    bool grants_registers;
  };

  /// The f32 elements of workgroup memory in which the warps' sums meet.
  static constexpr int shared_sums = 4096;

  static ProductSchedule choose(const Problem& problem, int subgroup_size, std::int64_t compute_units);

  int warps() const { return slots * teams; }
  int threads() const { return warps() * subgroup_size; }
  int sweep_width() const { return by_depth ? std::min(width, 8) : 1; }

  bool by_depth = true;
  int subgroup_size = 1;
  /// The elements in a load of a weight, and the loads along the depth that a thread issues together.
  int width = 1;
  int steps = 1;
  int slots = 1;
  int teams = 1;
  /// It counts those of both weights of a segment.
  int columns = 1;
  int lanes = 1;
  /// The loads that a thread takes to sweep a row for a reduction, or 0 if they are too many to unroll.
  int sweep_steps = 0;
  /// Whether a team's stretches cover the depth.
  bool is_one_round = false;
  /// Whether a warp loads its next columns before it multiplies by those that it has.
  bool is_pipelined = false;
  /// The longest span that workgroup memory has room for, and the span of this launch.
  int pitch = 1;
  std::int64_t span = 1;
};

/// The parameters through which the kernel finds a `FusedProducts`'s tensors.
struct ProductParameters {
  using Buffer = ParameterList::Buffer;
  using Number = ParameterList::Number;

  /// A matrix whose lines are contiguous. They are columns, unless the schedule is not `by_depth`.
  struct Part {
    Buffer buffer{};
    Number stride{};
  };
  struct Weight {
    SmallVector<Part, 3> parts;
    int group_size = 0;
  };
  struct Segment {
    SmallVector<Weight, 2> weights;
    MatrixNest epilogue;
    /// They are row-major.
    SmallVector<Buffer, 2> results;
    Number columns{};
    Number first_workgroup{};
    Number end_workgroup{};
  };

  ParameterList list;
  Number depth{};
  Number span{};
  MatrixNest prologue;
  SmallVector<Segment, 3> segments;
};

ir::DeviceProgram emit_products(const FusedProducts& op, const ProductSchedule& schedule,
                                const ProductParameters& parameters);

}  // namespace kiln::detail
