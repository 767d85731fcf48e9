// Trains a small convolutional network on Fashion-MNIST, on the best device present.

#include <algorithm>
#include <cstdio>
#include <kiln/kiln.hpp>
#include <numeric>
#include <random>

#include "dataset.hpp"
#include "options.hpp"
#include "small_cnn.hpp"

using namespace kiln;

namespace {

constexpr std::int64_t batch_size = 128;

/// The numbers below `count`, in an order that depends only on `seed`.
Tensor<> shuffled_indices(std::int64_t count, int seed) {
  std::vector<std::int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::shuffle(indices.begin(), indices.end(), std::mt19937(seed));
  return tensor(indices);
}

void train(SmallCnn& model, const Dataset& data, int epochs) {
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-3});
  auto step = capture([&](const Tensor<>& images, const Tensor<>& labels) {
    Tensor<> loss = cross_entropy(model(images), labels);
    optimizer.step(loss.backward());
    return loss;
  });

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Tensor<> order = shuffled_indices(data.size(), epoch);
    Tensor<> loss;
    ProgressBar bar(data.size(),
                    {.label = "epoch " + std::to_string(epoch), .unit = "images", .stream = stdout});
    bar.watch("loss", [&] { return loss.item<double>(); });
    for (std::int64_t start = 0; start < data.size(); start += batch_size) {
      const Tensor<> batch = order.slice(0, start, start + batch_size);
      loss = step(index_select(data.images, 0, batch), index_select(data.labels, 0, batch));
      bar.advance(batch.size(0));
    }
  }
}

double accuracy(const SmallCnn& model, const Dataset& data) {
  const NoGrad no_grad;
  Tensor<> correct = tensor(0);
  for (std::int64_t start = 0; start < data.size(); start += batch_size) {
    const Tensor<> logits = model(data.images.slice(0, start, start + batch_size));
    correct += sum(argmax(logits, 1) == data.labels.slice(0, start, start + batch_size));
  }
  return correct.item<double>() / static_cast<double>(data.size());
}

}  // namespace

int main(int argc, char** argv) try {
  const Options options = parse_options({argv + 1, argv + argc});
  if (options.help) {
    std::fputs(usage, stdout);
    return 0;
  }
  if (options.device) set_default_device(Device(*options.device));
  set_tf32(true);
  manual_seed(0);

  const Dataset train_set = load_dataset(options.data, "train");
  const Dataset test_set = load_dataset(options.data, "t10k");
  std::printf("training on %s\n", default_device().name().c_str());

  SmallCnn model;
  train(model, train_set, options.epochs);
  std::printf("test accuracy %.4f\n", accuracy(model, test_set));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
