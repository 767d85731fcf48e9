#include "attention.hpp"

#include "training_step.hpp"

namespace bench {

using namespace kiln;

double attention(std::int64_t length) {
  const auto heads = [&] {
    return randn({is_on_cpu() ? 1 : 16, 12, length, 64}, {.dtype = model_dtype()}).require_grad();
  };
  const Tensor<> query = heads();
  const Tensor<> key = heads();
  const Tensor<> value = heads();
  const Tensor<> gradient = heads().detach();
  Gradients gradients;
  return median_seconds(
      [&] {
        gradients = scaled_dot_product_attention(query, key, value, {.is_causal = true}).backward(gradient);
        sync(default_device());
      },
      [] {});
}

}  // namespace bench
