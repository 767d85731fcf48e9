#pragma once

#include <span>

#include "kiln/ops/descriptors.hpp"
#include "runtime/array.hpp"

// A cell keeps its last good value. A GPU finds a bad index long after the host has queued the updates that
// depend on it, so the choice between the old value and the new one is made on the device.
namespace kiln::detail::runtime {

class Engine;

/// A change of a cell's value.
struct Update {
  /// Null if an `OverwritePolicy` let the op that computed `next` overwrite it.
  ArrayRef previous;
  ArrayRef next;
};

/// Replaces each `next` by what the cell is to hold: its elements if the checks that it depends on pass, and
/// otherwise those of `previous`, whose memory it may take. The result no longer depends on those checks.
void commit(Engine& engine, std::span<Update> updates);

/// Whether the result is the first input with some elements changed, as that of a scatter is.
bool writes_part(const ops::Op& op);

/// Decides whether a launch that computes the next values of cells may overwrite their current values.
class OverwritePolicy {
 public:
  /// The inputs are arrays, and must outlive the policy.
  OverwritePolicy(Engine& engine, const ops::Call& call, std::span<const ops::Handle> inputs);

  /// Whether an input that no other thread can reach may be overwritten: either the launch cannot fail on the
  /// device, or it writes only a part of that input, which `guarded_source` then protects.
  bool may_overwrite(std::size_t position) const;

 private:
  Engine& engine_;
  const ops::Op& op_;
  std::span<const ops::Handle> inputs_;
  bool may_fail_;
};

/// For an op that `writes_part`, returns a source operand that makes the op a no-op if one of `checks` fails
/// or one of the op's indices is out of range.
ArrayRef guarded_source(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs,
                        CheckRange checks);

/// The same elements as `arrays`, free of their checks, and then the `verdict_flag` of all those checks. The
/// caller must discard what it computes from them where the flag is false. A replay repeats this step.
Arrays screen(Engine& engine, std::span<const ArrayRef> arrays);

}  // namespace kiln::detail::runtime
