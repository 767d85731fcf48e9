// The examples' models on random data. Their twins are in models.py.

#include "fashion_mnist/small_cnn.hpp"
#include "gpt2/model.hpp"
#include "model.hpp"
#include "resnet/model.hpp"

namespace bench {
namespace {

using namespace kiln;

auto classification_loss(const auto& model) {
  return [&model](const Tensor<>& x, const Tensor<>& y) { return cross_entropy(model(x), y); };
}

void train_classifier(const Run& run, const auto& model, DType dtype, const Tensor<>& images,
                      std::int64_t classes) {
  train(run, model, dtype, classification_loss(model), images, randint(classes, {images.size(0)}));
}

void train_gpt(const Run& run, const gpt2::Config& config, DType dtype) {
  const gpt2::Model model(config);
  const Tensor<> tokens = randint(config.vocabulary, {run.sizes[0], config.context});
  const auto loss_of = [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); };
  train(run, model, dtype, loss_of, tokens, roll(tokens, -1, 1));
}

/// They are square and channels-last.
Tensor<> photos(const Run& run) {
  return randn({run.sizes[0], run.sizes[1], run.sizes[1], 3}).permute({0, 3, 1, 2});
}

void cnn(const Run& run) {
  set_tf32(true);
  train_classifier(run, SmallCnn{run.sizes[1]}, DType::f32, randn({run.sizes[0], 1, 28, 28}), 10);
}

void small_gpt(const Run& run) {
  train_gpt(run, {256, 128, run.sizes[1], 4, run.sizes[1] / 32, 0}, DType::f32);
}

void large_gpt(const Run& run) {
  train_gpt(run, {50304, 1024, run.sizes[1], 12, run.sizes[1] / 64, 0}, model_dtype());
}

void resnet50(const Run& run) {
  train_classifier(run, resnet::Model(resnet::Architecture::named("resnet50"), 1000), model_dtype(),
                   photos(run), 1000);
}

void resnet18_inference(const Run& run) {
  resnet::Model model(resnet::Architecture::named("resnet18"), 1000);
  nn::eval(model);
  const NoGrad no_grad;
  const Tensor<> images = photos(run);
  const Tensor<> labels = randint(1000, {images.size(0)});
  auto step = capture(classification_loss(model));
  measure_model(run, {nn::state_dict(model), {images, labels}, DType::f32},
                {[&] { return step(images, labels); }});
}

constexpr Workload workloads[] = {
    {"cnn", cnn, {128, 32}, {128, 32}, "Small CNN step, batch {}, width {}"},
    {"small_gpt", small_gpt, {16, 128}, {}, "Small GPT step, batch {}, width {}"},
    {"resnet18_inference", resnet18_inference, {16, 224}, {}, "ResNet-18 inference, batch {}, width {}"},
    {"gpt2", large_gpt, {}, {16, 768}, "GPT-2 step, batch {}, width {}"},
    {"resnet50", resnet50, {}, {128, 224}, "ResNet-50 step, batch {}, width {}"},
};
const Group group("models", workloads, Kind::whole_model);

}  // namespace
}  // namespace bench
