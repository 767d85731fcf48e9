#pragma once

#include <unordered_map>
#include <vector>

#include "core/scoped_value.hpp"
#include "ops/scalar_observer.hpp"

namespace kiln::detail {

/// Finds out what the one-element tensors that this thread computes are means over. The quotient of two sums,
/// such as a cross-entropy over the targets that are not ignored, is a mean over its divisor. Weighted with
/// that, the means of the batches add up to the same for any batch size.
class MeanTerms final : public ScalarObserver {
 public:
  /// `factor * value`, which is a mean over `count`, or over the batch's samples if that is undefined.
  struct Term {
    AnyTensor value;
    double factor = 1;
    AnyTensor count = {};
    /// The elements whose sum `count` is.
    std::int64_t elements = 0;
  };

  /// The terms whose sum `value` is.
  std::vector<Term> of(const AnyTensor& value) const;

  void on_op(const ops::Op& op, std::span<const AnyTensor> inputs, const AnyTensor& result) override;

 private:
  struct Known {
    /// Keeps the key's address from being reused.
    AnyTensor tensor;
    /// A sum has one term, whose `count` is itself.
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
