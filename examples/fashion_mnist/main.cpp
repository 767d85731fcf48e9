// Trains a small convolutional network on Fashion-MNIST, on the best device present.

#include <algorithm>
#include <cstdio>
#include <kiln/io.hpp>
#include <kiln/kiln.hpp>
#include <kiln/train.hpp>
#include <numeric>
#include <random>

#include "dataset.hpp"
#include "options.hpp"
#include "small_cnn.hpp"

using namespace kiln;

namespace {

constexpr std::int64_t batch_size = 128;

/// The numbers below `count`, in an order that depends only on `seed`.
Tensor<> shuffled_indices(std::int64_t count, std::int64_t seed) {
  std::vector<std::int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::shuffle(indices.begin(), indices.end(), std::mt19937(seed));
  return tensor(indices);
}

/// Returns false if Ctrl-C ended it.
bool train(SmallCnn& model, const Examples& data, const Flags& options) {
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-3});
  auto step = capture([&](const Tensor<>& images, const Tensor<>& labels) {
    Tensor<> loss = cross_entropy(model(images), labels);
    optimizer.step(loss.backward());
    return loss;
  });

  nn::Buffer<> images_seen(tensor(0));
  if (options.has("--resume")) io::load_checkpoint(options.text("--resume"), model, optimizer, images_seen);
  auto seen = images_seen.value().item<std::int64_t>();

  const InterruptGuard interrupt;
  for (std::int64_t epoch = seen / data.size() + 1; epoch <= options.count("--epochs"); ++epoch) {
    const Tensor<> order = shuffled_indices(data.size(), epoch);
    Tensor<> loss;
    ProgressBar bar(epoch * data.size() - seen,
                    {.label = "epoch " + std::to_string(epoch), .unit = "images", .stream = stdout});
    bar.watch("loss", [&] { return loss.item<double>(); });
    for (std::int64_t start = seen % data.size(); start < data.size(); start += batch_size) {
      if (InterruptGuard::is_raised()) {
        images_seen.set(tensor(seen));
        io::save_checkpoint(options.text("--save"), model, optimizer, images_seen);
        return false;
      }
      const Tensor<> batch = order.slice(0, start, start + batch_size);
      loss = step(index_select(data.images, 0, batch), index_select(data.labels, 0, batch));
      seen += batch.size(0);
      bar.advance(batch.size(0));
    }
  }
  return true;
}

double test_accuracy(const SmallCnn& model, const Examples& data) {
  const NoGrad no_grad;
  Tensor<> correct = tensor(0);
  for (std::int64_t start = 0; start < data.size(); start += batch_size) {
    const Tensor<> logits = model(data.images.slice(0, start, start + batch_size));
    correct += sum(argmax(logits, 1) == data.labels.slice(0, start, start + batch_size));
  }
  return correct.item<double>() / static_cast<double>(data.size());
}

void demo(const Flags::Words& words) {
  const Flags options = parse_options(words);
  options.choose_device();
  set_tf32(true);
  manual_seed(0);

  const Examples train_set = load_dataset(options.text("--data"), "train");
  const Examples test_set = load_dataset(options.text("--data"), "t10k");
  std::printf("training on %s\n", default_device().name().c_str());

  SmallCnn model;
  if (train(model, train_set, options)) {
    std::printf("test accuracy %.4f\n", test_accuracy(model, test_set));
  } else {
    std::printf("saved; go on with --resume %s\n", options.text("--save").c_str());
  }
}

}  // namespace

int main(int argc, char** argv) { return run_program(argc, argv, usage, demo); }
