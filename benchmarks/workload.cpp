// Kiln's side of compare_models.py: runs one of the examples' models, and prints what it measured as JSON.

#include <chrono>
#include <iostream>
#include <kiln/io.hpp>
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "common/flags.hpp"
#include "fashion_mnist/small_cnn.hpp"
#include "gpt2/generate.hpp"
#include "gpt2/pretrained.hpp"
#include "resnet/model.hpp"
#include "training_step.hpp"

namespace bench {
namespace {

using namespace kiln;
using std::filesystem::path;
using Clock = std::chrono::steady_clock;

constexpr const char* usage = R"(usage: kiln_workload NAME BATCH WIDTH FOLDER [--device NAME] [--first-only 1]
Runs cnn, small_gpt, gpt2, resnet50, resnet18_inference or generation on random data. It writes the weights,
the batch and a profile of one step into the folder. `./dev compare` calls it.
)";

/// The second and third show the gradients and the optimizer as well.
constexpr int compared_losses = 3;
constexpr std::int64_t generated_tokens = 256;

class Workload {
 public:
  explicit Workload(const Flags& flags)
      : batch(flags.count("BATCH")),
        width(flags.count("WIDTH")),
        folder(flags.text("FOLDER")),
        is_first_only_(flags.has("--first-only")) {}

  /// `step` returns a loss. `timed` stands in for it after the first few.
  void measure(StateDict<> tensors, const Tensor<>& x, const Tensor<>& y,
               const std::function<Tensor<>()>& step, std::function<void()> timed = {}) const {
    if (!is_first_only_) {
      tensors.insert({{"inputs", x}, {"targets", y}});
      io::save_safetensors(folder / "workload.safetensors", tensors);
    }
    tensors.clear();
    std::vector<double> losses{step().item<double>()};
    if (is_first_only_)
      return print({{"seconds", std::chrono::duration<double>(Clock::now() - start_).count()}});
    while (losses.size() < compared_losses) losses.push_back(step().item<double>());

    Tensor<> loss;
    if (!timed) timed = [&] { loss = step(); };
    const double seconds = median_seconds(timed, [] { sync(default_device()); });
    print({{"losses", losses}, {"seconds", seconds}, {"bytes", stats(default_device()).peak_bytes_in_use}});
    const Profile profile = record_profile(default_device(), timed);
    replace_file(folder / "profile.txt", profile.table(60));
    replace_file(folder / "trace.json", profile.chrome_trace());
  }

  void train(const auto& model, DType dtype, const Tensor<>& x, const Tensor<>& y,
             const auto& loss_of) const {
    optim::AdamW optimizer(nn::parameters(model), {.lr = 1e-4});
    auto step = training_step(optimizer, dtype, loss_of);
    measure(nn::state_dict(model), x, y, [&] { return step(x, y); });
  }

  void train_classifier(const auto& model, DType dtype, const Tensor<>& images, std::int64_t classes) const {
    train(model, dtype, images, randint(classes, {batch}),
          [&](const Tensor<>& x, const Tensor<>& y) { return cross_entropy(model(x), y); });
  }

  void train_gpt(const gpt2::Config& config, DType dtype) const {
    const gpt2::Model model(config);
    const Tensor<> tokens = randint(config.vocabulary, {batch, config.context});
    train(model, dtype, tokens, roll(tokens, -1, 1),
          [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); });
  }

  /// Channels-last, and as high as they are wide.
  Tensor<> photos() const { return randn({batch, width, width, 3}).permute({0, 3, 1, 2}); }

  const std::int64_t batch;
  const std::int64_t width;
  const path folder;

 private:
  static void print(const nlohmann::json& result) { std::cout << result << '\n'; }

  const bool is_first_only_;
  const Clock::time_point start_ = Clock::now();
};

void cnn(const Workload& w) {
  set_tf32(true);
  w.train_classifier(SmallCnn{w.width}, DType::f32, randn({w.batch, 1, 28, 28}), 10);
}

void small_gpt(const Workload& w) { w.train_gpt({256, 128, w.width, 4, w.width / 32, 0}, DType::f32); }

void large_gpt(const Workload& w) { w.train_gpt({50304, 1024, w.width, 12, w.width / 64, 0}, model_dtype()); }

void resnet50(const Workload& w) {
  w.train_classifier(resnet::Model(resnet::Architecture::named("resnet50"), 1000), model_dtype(), w.photos(),
                     1000);
}

void resnet18_inference(const Workload& w) {
  resnet::Model model(resnet::Architecture::named("resnet18"), 1000);
  nn::eval(model);
  const NoGrad no_grad;
  const Tensor<> images = w.photos();
  const Tensor<> labels = randint(1000, {w.batch});
  auto step = capture([&](const Tensor<>& x, const Tensor<>& y) { return cross_entropy(model(x), y); });
  w.measure(nn::state_dict(model), images, labels, [&] { return step(images, labels); });
}

void generation(const Workload& w) {
  if (w.batch != 1) throw Error("generation has a batch of 1");
  gpt2::Model model({.width = w.width, .heads = w.width / 64});
  gpt2::save(model, w.folder);
  nn::eval(model);
  nn::to(model, model_dtype());
  const NoGrad no_grad;
  const Tensor<> tokens = randint(model.config.vocabulary, {1, generated_tokens});
  const Tensor<> targets = roll(tokens, -1, 1);
  w.measure(
      {}, tokens, targets, [&] { return model.loss(tokens, targets); },
      [&] { gpt2::generate(model, {0}, generated_tokens, {}, [](std::int64_t) { return true; }); });
}

void run(const Flags::Words& words) {
  const Flags flags(words, {{"--first-only", ""}}, {"NAME", "BATCH", "WIDTH", "FOLDER"});
  const Workload workload(flags);
  const std::map<std::string, void (*)(const Workload&)> known{
      {"cnn", cnn},           {"small_gpt", small_gpt},   {"gpt2", large_gpt},
      {"resnet50", resnet50}, {"generation", generation}, {"resnet18_inference", resnet18_inference}};
  if (!known.contains(flags.text("NAME")))
    throw Error("unknown workload '" + flags.text("NAME") + "'; see --help");
  flags.choose_device();
  manual_seed(0);
  known.at(flags.text("NAME"))(workload);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return run_program(argc, argv, bench::usage, bench::run); }
