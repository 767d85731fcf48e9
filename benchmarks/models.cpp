#include "models.hpp"

#include "gpt2/model.hpp"
#include "resnet/model.hpp"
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

double gpt2_step(std::int64_t batch_size) {
  const gpt2::Model model({.vocabulary = 50304, .dropout = 0});
  const Tensor<> tokens = randint(50257, {batch_size, model.config.context});
  return time_step(model, tokens, roll(tokens, -1, 1),
                   [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); });
}

double resnet50_step(std::int64_t batch_size) {
  const resnet::Model model(resnet::Architecture::named("resnet50"), 1000);
  return time_step(model, randn({batch_size, 224, 224, 3}).permute({0, 3, 1, 2}), randint(1000, {batch_size}),
                   [&](const Tensor<>& x, const Tensor<>& y) { return cross_entropy(model(x), y); });
}

}  // namespace bench
