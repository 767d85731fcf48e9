#include "models.hpp"

#include "gpt2/model.hpp"
#include "resnet/model.hpp"
#include "results.hpp"

namespace bench {
namespace {

using namespace kiln;

DType half_dtype() { return default_device().name().starts_with("vulkan") ? DType::f16 : DType::bf16; }

double time_step(const auto& model, const auto& loss_of, const Tensor<>& inputs, const Tensor<>& targets) {
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-4});
  auto step = capture([&](const Tensor<>& x, const Tensor<>& y) {
    const Autocast autocast(half_dtype());
    Tensor<> loss = loss_of(x, y);
    optimizer.step(loss.backward());
    return loss;
  });
  Tensor<> loss;
  return median_seconds([&] { loss = step(inputs, targets); }, [] { sync(default_device()); });
}

}  // namespace

double attention(std::int64_t length) {
  const bool is_cpu = default_device().name().starts_with("cpu");
  const auto heads = [&] {
    return randn({is_cpu ? 1 : 16, 12, length, 64}, {.dtype = is_cpu ? DType::f32 : half_dtype()})
        .require_grad();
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
  return time_step(
      model, [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); }, tokens,
      roll(tokens, -1, 1));
}

double resnet50_step(std::int64_t batch_size) {
  const resnet::Model model(resnet::Architecture::named("resnet50"), 1000);
  return time_step(
      model, [&](const Tensor<>& x, const Tensor<>& y) { return cross_entropy(model(x), y); },
      randn({batch_size, 224, 224, 3}).permute({0, 3, 1, 2}), randint(1000, {batch_size}));
}

}  // namespace bench
