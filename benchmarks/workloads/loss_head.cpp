// A language model's last projection and its cross-entropy, in both directions.

#include "measure.hpp"

namespace bench {
namespace {

using namespace kiln;

/// The chunks come first, since the peak of the memory never falls.
void loss_head(const Run& run) {
  const auto [tokens, width, classes, unused] = run.sizes;
  const Tensor<> weight = (randn({classes, width}) * 0.02).require_grad();
  const Tensor<> target = randint(classes, {tokens});
  const Tensor<> features = randn({tokens, width}, {.dtype = model_dtype()}).require_grad();
  const auto time = [&](const char* part, const auto& loss_of) {
    auto step = capture([&] {
      const Autocast autocast(model_dtype(), model_dtype() != DType::f32);
      const Gradients gradients = loss_of().backward();
      return sum(gradients[weight]) + sum(gradients[features]);
    });
    const double seconds = time_steps([&] { return step(); });
    report({.seconds = seconds, .part = part});
  };
  time("in chunks", [&] { return linear_cross_entropy(features, weight, target); });
  time("whole", [&] { return cross_entropy(linear(features, weight), target); });
}

constexpr Workload workloads[] = {
    {"loss_head", loss_head, {}, {16384, 768, 50304}, "{} tokens, {} wide, {} classes"},
};
const Group group("loss_head", workloads);

}  // namespace
}  // namespace bench
