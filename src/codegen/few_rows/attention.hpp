#pragma once

#include <array>
#include <optional>

#include "codegen/parameters.hpp"

// The GPU kernels of attention for a few queries. There are too few heads to fill the device, so the first
// kernel splits the keys among workgroups, and the second merges their results. With one split, the first
// kernel finishes the op.
namespace kiln::detail {

/// A workgroup takes `rows` of the queries that share a head of keys, and one chunk of keys in each round of
/// the splits. A team of `lanes` lanes takes a key, with `width` adjacent features in each lane.
struct SplitAttention {
  using Buffer = ParameterList::Buffer;
  using Number = ParameterList::Number;

  static constexpr int width = 8;

  /// An array [N, H, L, features] whose features are contiguous and aligned.
  struct Rows {
    Buffer buffer{};
    std::array<Number, 3> strides{};
  };

  /// What the first kernel appends to the cache, at the sample's length.
  struct Appended {
    Rows key, value;
    /// Each i64 length as two i32s. The upper one is 0 between launches.
    Buffer lengths{};
  };

  /// What the op's last kernel writes.
  struct Result {
    Rows rows = {};
    /// Either the lengths, which it advances, or the two statistics that backward reads.
    std::optional<Buffer> lengths = {};
    Buffer peaks{}, log_totals{};
  };

  int threads() const { return warps * subgroup_size; }
  int teams() const { return threads() / lanes; }
  int chunk() const { return teams() * steps; }

  int subgroup_size = 1;
  int warps = 4;
  int lanes = 1;
  int rows = 1;
  /// The keys that a team loads before it waits for one.
  int steps = 4;
  int key_features = 0;
  int value_features = 0;

  ParameterList list = {};
  Rows query = {}, key = {}, value = {};
  std::optional<Appended> appended = {};
  /// A mask has any strides, and `mask_stride` between keys.
  std::optional<Rows> mask = {};
  Number mask_stride{};
  /// Set if there is one split.
  std::optional<Result> result = {};
  /// Otherwise, for each query and split: the maximum and the sum of the exponentials, and the weighted sum
  /// of the values.
  Buffer statistics{}, sums{};
  Number scale{}, key_heads{}, sharing_heads{}, queries{}, splits{};
  /// Unless keys are appended, query `i` sees those below `end` and up to `diagonal + i`.
  Number diagonal{}, end{};
};

/// A warp merges the splits of `width` features of one query.
struct SplitMerge {
  using Buffer = ParameterList::Buffer;
  using Number = ParameterList::Number;

  static constexpr int width = 4;
  static constexpr int warps = 4;

  int subgroup_size = 1;
  ParameterList list = {};
  Buffer statistics{}, sums{};
  SplitAttention::Result result = {};
  /// `rows` counts the queries of all samples and heads.
  Number rows{}, heads{}, queries{}, features{}, splits{};
};

ir::DeviceProgram emit_split_attention(const SplitAttention& attention);
ir::DeviceProgram emit_split_merge(const SplitMerge& merge);

}  // namespace kiln::detail
