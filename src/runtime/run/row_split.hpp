#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "codegen/nest_launch.hpp"
#include "ir/stages.hpp"
#include "runtime/memory/pool.hpp"

namespace kiln::detail::runtime {

/// Binds the stages of a launch whose rows are reduced in parts, and owns the results that they hand on.
class RowSplit {
 public:
  /// Consecutive parts of equal length along the outermost reduced axis.
  struct Run {
    std::int64_t first_part;
    std::int64_t parts;
    std::int64_t start;
    std::int64_t length;
  };

  RowSplit(const NestLaunch& whole, std::int64_t parts, MemoryPool& pool)
      : whole_(whole), cut_(whole.kept_rank), parts_(parts), pool_(pool) {}

  Run everything() const { return {0, 1, 0, whole_.sizes[cut_]}; }

  /// A stage's launch has the axes of the whole, plus a last axis that indexes the parts.
  NestLaunch bind(const ir::Stage& stage, const Run& run);
  /// The same, ready to launch.
  NestLaunch arranged(const ir::Stage& stage, const Run& run);

 private:
  int part_axis() const { return whole_.rank; }
  NestLaunch::Operand original(const ir::Stage::Binding& binding, const Run& run) const;
  NestLaunch::Operand scratch(const ir::Stage::Binding& binding, const Run& run);

  const NestLaunch& whole_;
  int cut_;
  std::int64_t parts_;
  MemoryPool& pool_;
  std::map<int, Ref<Allocation>> partials_;
  std::map<int, Ref<Allocation>> totals_;
};

/// Runs a reducing nest with its rows cut into about `parts` parts, as a series of calls of `launch`. Returns
/// false, having done nothing, if the rows cannot be cut.
bool launch_in_parts(const NestLaunch& whole, std::int64_t parts, MemoryPool& pool,
                     const std::function<void(const NestLaunch&)>& launch);

}  // namespace kiln::detail::runtime
