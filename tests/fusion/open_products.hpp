#pragma once

#include <cmath>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/tuning.hpp"

// What the tests of prologues and epilogues share.
namespace kiln::test::open_products {

using T = Tensor<>;
using Tensors = std::vector<T>;

/// The product is `a @ b` [rows, columns], and the others are shaped as their names say.
struct Operands {
  T a, b, matrix, wide_matrix, per_column, per_row;

  static Operands random(std::int64_t rows, std::int64_t columns, std::int64_t depth, DType dtype,
                         unsigned transposes) {
    const auto factor = [&](std::int64_t first, std::int64_t second, bool is_transposed) {
      const T values = (randn({first * second}) / std::pow(depth, 0.25)).to(dtype);
      return is_transposed ? values.reshape({second, first}).transpose(0, 1)
                           : values.reshape({first, second});
    };
    Operands made{factor(rows, depth, (transposes & 1) != 0),
                  factor(depth, columns, (transposes & 2) != 0),
                  randn({rows, columns}).to(dtype),
                  randn({rows, columns}),
                  randn({columns}).to(dtype),
                  randn({rows, 1})};
    sync(default_device());
    return made;
  }

  Operands to(const Device& device) const {
    return {a.to(device),           b.to(device),          matrix.to(device),
            wide_matrix.to(device), per_column.to(device), per_row.to(device)};
  }
  T product() const { return matmul(a, b); }
  T biased() const { return linear(a, b.transpose(0, 1), per_column); }
};

using Compute = std::function<Tensors(const Operands&)>;

/// Elements near a threshold or a rounding may go either way, so masks count by their mean.
inline void expect_agreement(const Compute& compute, const Operands& operands, const std::string& unfused) {
  const auto results_on = [&](const Operands& given) {
    const DeviceGuard guard(given.a.device());
    sync(given.a.device());
    manual_seed(5);
    Tensors results = compute(given);
    sync(given.a.device());
    for (T& result : results)
      result = (result.dtype() == DType::boolean ? mean(result.to(DType::f32)) : result).to(Device("cpu"));
    return results;
  };
  const Tensors got = results_on(operands);
  const Tensors want = results_on(operands.to(Device(unfused)));
  for (std::size_t i = 0; i < want.size(); ++i) EXPECT_TRUE(agrees(got[i], want[i], 2e-2)) << "result " << i;
}

/// Runs separately, and then with each kernel of the default device. The last product must be the tuned one.
inline void expect_each_kernel_to_agree(const Compute& compute, const Operands& operands) {
  const std::string unfused =
      default_device().name().starts_with("cuda") ? "cuda-nofusion" : "vulkan-nofusion";
  {
    const Forced separate(TunedOp::epilogue, "separate");
    expect_agreement(compute, operands, unfused);
  }
  const TuningChoice choice = latest_choice(TunedOp::epilogue);
  ASSERT_TRUE(mentions(choice.problem, std::to_string(operands.a.size(0))));
  EXPECT_GT(choice.candidates.size(), 1);
  for (const TuningChoice::Candidate& candidate : std::span(choice.candidates).subspan(1)) {
    SCOPED_TRACE(candidate.name);
    const Forced own(TunedOp::epilogue, candidate.name);
    expect_agreement(compute, operands, unfused);
    EXPECT_EQ(latest_choice(TunedOp::epilogue).winner, candidate.name);
  }
}

}  // namespace kiln::test::open_products
