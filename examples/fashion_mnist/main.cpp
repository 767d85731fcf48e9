// Trains a small convolutional network on Fashion-MNIST, on the best device present. Built WITH_MPI, it
// shares the work among the ranks of a job.

#include <algorithm>
#include <cstdio>
#include <functional>
#include <kiln/distributed.hpp>
#include <kiln/kiln.hpp>
#include <kiln/train.hpp>
#include <numeric>
#include <random>

#include "dataset.hpp"
#include "options.hpp"
#include "small_cnn.hpp"

using namespace kiln;
using distributed::World;

namespace {

constexpr std::int64_t batch_size = 128;

/// The numbers below `count`, in an order that depends only on `seed`.
Tensor<> shuffled_indices(std::int64_t count, std::int64_t seed) {
  std::vector<std::int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::shuffle(indices.begin(), indices.end(), std::mt19937(seed));
  return tensor(indices);
}

/// The job's ranks, each on its device, or this process alone.
World join_world() {
#if defined(WITH_MPI)
  const World world = distributed::init();
  if (world.size() > batch_size) throw Error("there are more ranks than images in a batch");
  set_default_device(local_device(world));
  set_num_threads(std::max(get_num_threads() / world.local_size(), 1));
  return world;
#else
  return {};
#endif
}

/// Returns false if Ctrl-C ended it.
bool train(const World& world, SmallCnn& model, const Examples& data, const DemoOptions& options) {
  distribute(world, model);
  optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-3});
  std::function<Tensor<>(Tensor<>, Tensor<>)> step = [&](const Tensor<>& images, const Tensor<>& labels) {
    Tensor<> loss = cross_entropy(model(images), labels);
    optimizer.step(loss.backward());
    return loss;
  };
  auto captured = capture(step);
  if (options.captures) step = std::ref(captured);

  nn::Buffer<> images_seen(tensor(0));
  if (!options.resume.empty()) load_checkpoint(world, options.resume, model, optimizer, images_seen);
  auto seen = images_seen.value().item<std::int64_t>();

  const InterruptGuard interrupt;
  for (std::int64_t epoch = seen / data.size() + 1; epoch <= options.epochs; ++epoch) {
    const Tensor<> order = shuffled_indices(data.size(), epoch);
    Tensor<> loss;
    ProgressBar bar(epoch * data.size() - seen, {.label = "epoch " + std::to_string(epoch),
                                                 .unit = "images",
                                                 .stream = world.rank() == 0 ? stdout : nullptr});
    bar.watch("loss", [&] { return loss.item<double>(); });
    for (std::int64_t start = seen % data.size(); start < data.size(); start += batch_size) {
      if (on_any_rank(world, InterruptGuard::is_raised())) {
        images_seen.set(tensor(seen));
        save_checkpoint(world, options.save, model, optimizer, images_seen);
        return false;
      }
      const Tensor<> batch = order.slice(0, start, start + batch_size);
      // The last batch may have fewer images than there are ranks.
      const Tensor<> own = batch.slice(0, world.rank() % batch.size(0), {}, world.size());
      loss = step(index_select(data.images, 0, own), index_select(data.labels, 0, own));
      seen += batch.size(0);
      bar.advance(batch.size(0));
    }
  }
  return true;
}

double test_accuracy(const World& world, const SmallCnn& model, const Examples& data) {
  const NoGrad no_grad;
  Tensor<> correct = tensor(0);
  for (std::int64_t start = world.rank() * batch_size; start < data.size();
       start += world.size() * batch_size) {
    const Tensor<> logits = model(data.images.slice(0, start, start + batch_size));
    correct += sum(argmax(logits, 1) == data.labels.slice(0, start, start + batch_size));
  }
  return all_reduce(world, correct).item<double>() / static_cast<double>(data.size());
}

void demo(CommandLine& line) {
  const DemoOptions options(line);
  const World world = join_world();
  const auto say = [&](const std::string& text) {
    if (world.rank() == 0) std::puts(text.c_str());
  };
  set_tf32(true);
  manual_seed(0);

  const Examples train_set = load_dataset(options.data, "train");
  const Examples test_set = load_dataset(options.data, "t10k");
  say("training on " + default_device().name() +
      (world.size() > 1 ? " as one of " + std::to_string(world.size()) + " ranks" : ""));

  SmallCnn model;
  if (train(world, model, train_set, options)) {
    say("test accuracy " + std::to_string(test_accuracy(world, model, test_set)).substr(0, 6));
  } else {
    say("saved; go on with --resume " + options.save);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_program(argc, argv, {"fashion_mnist", "Trains a small CNN on Fashion-MNIST.", demo});
}
