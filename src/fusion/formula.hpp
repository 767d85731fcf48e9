#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/nest.hpp"
#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::fusion {

/// An element-wise function of several tensors that is fused once, ahead of time. Applying it to many lists
/// of operands queues one op, where calling the function would queue each of its ops for each list.
class Formula {
 public:
  using Function = std::function<AnyTensors(std::span<const AnyTensor>)>;

  /// Whether `queue` takes formulas: it fuses, and an engine runs its ops.
  static bool runs_on(Executor& queue);

  /// Calls `function` on stand-ins for `operands`. Returns nothing unless all its ops are element-wise.
  static std::optional<Formula> trace(std::span<const AnyTensor> operands, const Function& function);

  /// `operands` holds one list after another, in the dtypes that were traced. Those of a list broadcast to
  /// its first, which is not empty. Returns the lists of results in the same way, and moves from `operands`.
  AnyTensors apply(std::span<AnyTensor> operands) const;

 private:
  Formula(ir::NestRef nest, std::vector<ir::Word> arguments)
      : nest_(std::move(nest)), arguments_(std::move(arguments)) {}

  ir::NestRef nest_;
  std::vector<ir::Word> arguments_;
};

}  // namespace kiln::detail::fusion
