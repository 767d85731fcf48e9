// The other tests turn lavapipe's optimizer off to save time. Users leave it on, and so do these.
#include <cstdlib>
#include <functional>
#include <string>

#include "fixtures.hpp"
#include "kiln/ir.hpp"
#include "support/checks.hpp"
#include "support/fresh_process.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;
using Formula = std::function<T(const T&, const T&)>;

void expect_as_on_the_cpu(const std::vector<Formula>& formulas, DType dtype) {
  const auto compute = [&](const Formula& formula, const char* device) {
    const DeviceGuard guard{Device(device)};
    const T x = tensor({0.0, 0.37, -0.37, 1.5, -2.0, 7.25, -10.0}, {.dtype = dtype});
    const T y = tensor({3.0}, {.dtype = dtype});
    return Array::of(formula(x, y));
  };
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    EXPECT_TRUE(is_near(compute(formulas[i], "vulkan"), compute(formulas[i], "cpu"), tolerance(dtype)))
        << "formula " << i << " in " << dtype;
  }
}

T merged_bits(const T& x, const T& y) {
  const ir::Program merge = ir::kernel("merge", [](ir::Builder& k) {
    const ir::Value a = k.input("a", DType::i32)[k.thread()];
    const ir::Value b = k.input("b", DType::i32)[0];
    k.output("merged", DType::i32)[k.thread()] = select(a > b, (a & 0xF0F) | (b & ~0xF0F), a);
  });
  return launch(merge, {(x * 999).to(DType::i32), (y * 99).to(DType::i32)},
                {.threads = x.numel(), .outputs = {{x.shape(), DType::i32}}})[0];
}

class OptimizerOnVulkan : public NeedsVulkan {
 protected:
  // The driver reads this when it is loaded, so only a fresh process follows it. That inherits the empty
  // value.
  void SetUp() override {
    if (const char* const usual = std::getenv(variable)) usual_ = usual;
    NeedsVulkan::SetUp();
    setenv(variable, "", /*overwrite=*/1);
  }
  void TearDown() override { setenv(variable, usual_.c_str(), /*overwrite=*/1); }

 private:
  static constexpr const char* variable = "GALLIVM_PERF";
  std::string usual_;
};

// Each formula takes bits from two values by a constant mask, under a condition.
TEST_F(OptimizerOnVulkan, KeepsConditionalChoicesOfBits) {
  const auto without_tiny = [](const T& x) { return x - where(abs(x) < 1e-30, x, 0); };
  const std::vector<Formula> formulas{
      [&](const T& x, const T& y) { return without_tiny(pow(x, y)); },
      [](const T& x, const T& y) {
        const T base = x.require_grad();
        return pow(base, y).backward(ones_like(x))[base];
      },
      [](const T& x, const T& y) { return where(x < y, trunc(x), abs(x)) + where(x > 0, round(x), x); },
      [](const T& x, const T& y) { return floor_divide(x, y) + remainder(x, y) + atan2(x, y); },
      [](const T& x, const T& y) { return where(x < y, tanh(x), erf(x)) * asinh(x); },
      merged_bits};
  in_fresh_process([&] {
    for (const DType dtype : {DType::f32, DType::f64}) expect_as_on_the_cpu(formulas, dtype);
  });
}

}  // namespace
}  // namespace kiln::test
