#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kiln/ops/descriptors.hpp"
#include "ops/grid.hpp"

// The programs of the ops that work along one axis: indexing, scans and sorts. Each is a struct of what is
// built into it. None needs atomics, so all are deterministic. Numbers are listed in the order of the launch.
namespace kiln::detail {

using Constants = std::vector<std::int64_t>;

// The indexing programs have a second output, i64 [2]. For an index out of range they write 1 and that index
// to it, and touch no other memory.

/// (x, index) -> the gathered elements.
struct GatherProgram {
  int axis = 0;

  Constants constants() const { return {axis}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

/// (index, source) -> adds to the output, or overwrites it.
struct ScatterProgram {
  enum class Method : std::uint8_t {
    /// A thread for each index. None occurs twice in a line.
    distinct,
    /// A thread for each line.
    serial,
    /// A thread for each index. They are sorted, and a third input has their positions in the source; one
    /// thread does the work for each run of equal ones. Number: the steps that bisect a line.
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
    /// The op's inputs -> for each segment, the one element of each input that has the same effect.
    totals,
    /// (the op's inputs, the scan of the totals) -> the result.
    continued,
  };

  ops::Scan::Kind kind = ops::Scan::Kind::sum;
  bool reverse = false;
  Pass pass = Pass::whole;
  /// A power of two, up to a workgroup.
  int lanes = 1;

  Constants constants() const { return {static_cast<int>(kind), reverse, static_cast<int>(pass), lanes}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

/// One pass of a merge sort, in which a thread for each element counts those that go before it. Only the
/// first `count` elements of each sorted run are written or read. Numbers: `count`, the length of the runs
/// that are merged, and the steps that bisect one.
struct SortProgram {
  /// The length of the runs that the first pass makes.
  static constexpr int first_run = 32;

  bool descending = false;
  /// (x) -> (keys, positions) if this is the first pass, and else (keys, positions) -> (keys, positions).
  bool is_first = true;

  Constants constants() const { return {descending, is_first}; }
  ir::DeviceProgram lower(const GridSignature& signature) const;
};

/// The first position from `low` up to `high` at which `holds` fails, or `high`. It holds nowhere after that.
/// `steps` is at least the number of bits in `high - low`.
ir::Value bisect(Grid& grid, const ir::Value& low, const ir::Value& high, const ir::Value& steps,
                 const std::function<ir::Value(const ir::Value&)>& holds);

}  // namespace kiln::detail
