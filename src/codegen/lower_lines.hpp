#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "codegen/grid.hpp"
#include "kiln/ops/descriptors.hpp"

// The programs of the ops that work along one axis: indexing, scans and sorts. Each struct holds a program's
// compile-time constants; "Numbers" lists its `Grid::number` arguments. None uses atomics, so all are
// deterministic.
namespace kiln::detail {

using Constants = std::vector<std::int64_t>;

/// (index, source) -> adds to the output, or overwrites it. The second output is the i64 [2] fault report.
/// For an index out of range the program writes 1 and that index there, and touches no other memory.
struct ScatterProgram {
  enum class Method : std::uint8_t {
    /// A thread for each index. No index may occur twice in a line.
    distinct,
    /// A thread for each line.
    serial,
    /// A thread for each index. The indices are sorted, and a third input has their positions in the source;
    /// one thread handles each run of equal indices. Numbers: the steps of a binary search over a line.
    sorted,
  };

  int axis = 0;
  Method method = Method::serial;
  bool adds = false;

  Constants constants() const { return {axis, static_cast<int>(method), adds}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

// The operands of scans and sorts are [outer, length, inner], and their lines lie along axis 1.

/// Scans each line in segments. `lanes` neighbouring threads share a segment, and each takes consecutive
/// elements of it. Numbers: the elements for each thread, and the segments in each line.
struct ScanProgram {
  enum class Pass : std::uint8_t {
    /// The op's inputs -> the result, for lines of one segment.
    whole,
    /// The op's inputs -> each segment's total: for each input, one element equivalent to the whole segment.
    totals,
    /// (the op's inputs, the scan of the totals) -> the result.
    continued,
  };

  ops::Scan::Kind kind = ops::Scan::Kind::sum;
  bool reverse = false;
  Pass pass = Pass::whole;
  /// A power of two, at most the workgroup size.
  int lanes = 1;

  Constants constants() const { return {static_cast<int>(kind), reverse, static_cast<int>(pass), lanes}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

/// One pass of a merge sort, in which a thread for each element computes that element's rank. Only the first
/// `count` elements of each sorted run are written or read. Numbers: `count`, the length of the runs that are
/// merged, and the steps of a binary search over a run.
struct SortProgram {
  /// The length of the runs that the first pass makes.
  static constexpr int first_run = 32;

  bool descending = false;
  /// (x) -> (keys, positions) if this is the first pass, and else (keys, positions) -> (keys, positions).
  bool is_first = true;

  Constants constants() const { return {descending, is_first}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

/// (x) -> the positions of the first elements of each line in order. `lanes` adjacent threads share a line,
/// and search all of it for each position, so this suits only a few.
struct SelectProgram {
  bool descending = false;
  /// A power of two, at most the subgroup size.
  int lanes = 1;

  /// The third constant sets these apart from a `SortProgram`'s.
  Constants constants() const { return {descending, lanes, 0}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

/// Binary search for the first position in [low, high) where `holds` is false, or `high`. `holds` must stay
/// false from there on. `steps` is at least the number of bits in `high - low`.
ir::Expr bisect(Grid& grid, const ir::Expr& low, const ir::Expr& high, const ir::Expr& steps,
                const std::function<ir::Expr(const ir::Expr&)>& holds);

}  // namespace kiln::detail
