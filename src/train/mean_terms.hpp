#pragma once

#include <unordered_map>
#include <vector>

#include "core/scoped_value.hpp"
#include "ops/scopes.hpp"

namespace kiln::detail {

/// Observes this thread's ops to find the denominator of each scalar metric. The quotient of two sums, such
/// as a cross-entropy over the targets that are not ignored, is a mean over its divisor. Weighting each batch
/// by that divisor makes the overall mean independent of the batch size.
class MeanTerms final : public ScalarObserver {
 public:
  /// `factor * value`, which is a mean over `count`, or over the batch's samples if `count` is undefined.
  struct Term {
    AnyTensor value;
    double factor = 1;
    AnyTensor count = {};
    /// The number of elements that were summed to give `count`.
    std::int64_t elements = 0;
  };

  /// Splits `value` into terms that add up to it.
  std::vector<Term> of(const AnyTensor& value) const;

  void on_op(const ops::Op& op, std::span<const AnyTensor> inputs, const AnyTensor& result) override;

 private:
  struct Known {
    /// Keeps the key's address from being reused.
    AnyTensor tensor;
    /// A sum has one term, whose `count` is the sum itself.
    bool is_sum;
    std::vector<Term> terms;
  };

  const Known* find(const AnyTensor& tensor) const;
  void on_map(const ops::Map& map, std::span<const AnyTensor> inputs, const AnyTensor& result);
  void note(const AnyTensor& tensor, bool is_sum, std::vector<Term> terms);

  std::unordered_map<const void*, Known> known_;
  ScopedValue<ScalarObserver*> observing_{scalar_observer, this};
};

}  // namespace kiln::detail
