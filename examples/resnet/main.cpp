// ResNet: classifies a picture with a published model, and fine-tunes one on a folder of images.
#include <cstdio>
#include <kiln/data.hpp>
#include <kiln/io.hpp>
#include <kiln/train.hpp>
#include <sstream>

#include "../common/flags.hpp"
#include "../common/model_folder.hpp"
#include "pretrained.hpp"

namespace {

using namespace kiln;
using resnet::Config;

constexpr const char* usage = R"(usage: resnet COMMAND ... [--device NAME]
MODEL and OUT are folders as timm has them, such as a download of timm/resnet18.a1_in1k.

  classify MODEL IMAGE [--labels FILE]
      Prints the five likeliest classes. FILE has a name for each on a line, for a model that has none.
  finetune MODEL IMAGES OUT [--validation IMAGES] [--epochs 5] [--batch 32] [--lr 1e-3] [--precision f32|bf16|f16]
                            [--train all|head] [--workers 2] [--capture on]
      IMAGES has a folder for each class. Ctrl-C saves, and the same command goes on from there.
      --capture replays a recording of the step.
)";

void classify(const Flags& flags) {
  Config config = Config::load(flags.text("MODEL"));
  if (flags.has("--labels")) {
    std::istringstream lines(read_text(flags.text("--labels")));
    for (std::string& name : config.classes) {
      if (!std::getline(lines, name))
        throw Error("--labels: expected " + std::to_string(config.classes.size()) + " lines");
    }
  }
  const Tensor<> image =
      config.preprocessing.for_evaluation(load_image(flags.text("IMAGE"), {.dtype = DType::u8}));
  const NoGrad no_grad;
  const Tensor<> shares = softmax(resnet::load(flags.text("MODEL"))(image.unsqueeze(0))[0], 0);
  const auto [best, classes] = topk(shares, std::min<std::int64_t>(5, shares.size(0)));
  for (std::int64_t i = 0; i < best.size(0); ++i)
    std::printf("%5.1f%%  %s\n", 100 * best[i].item<double>(),
                config.classes[classes[i].item<int>()].c_str());
}

ImageFolder<> open_images(const std::string& folder, const ImageFolder<>::Transform& transform) {
  ImageFolder<> images(folder, transform, DType::u8);
  if (const auto& skipped = images.skipped(); !skipped.empty())
    std::printf("leaving out %zu file(s), such as %s\n", skipped.size(), skipped[0].c_str());
  return images;
}

void finetune(const Flags& flags) {
  const std::filesystem::path out = flags.text("OUT");
  require_free_folder(flags.text("MODEL"), out, /*resumes=*/true);
  Config config = Config::load(flags.text("MODEL"));
  const resnet::Preprocessing& prepare = config.preprocessing;
  const ImageFolder<> images =
      open_images(flags.text("IMAGES"), [&](const Tensor<>& image) { return prepare.for_training(image); });
  config.classes = images.classes();

  resnet::Model model = resnet::load(flags.text("MODEL"));
  if (flags.text("--train") == "head") {
    nn::freeze(model);
  } else if (flags.text("--train") == "all") {
    nn::train(model);
  } else {
    throw std::invalid_argument("--train: expected all or head, got '" + flags.text("--train") + "'");
  }
  model.fc = nn::Linear<>(model.fc.weight.value().size(1), std::ssize(config.classes));
  optim::AdamW optimizer(nn::parameters(model), {.lr = flags.real("--lr")});

  // Batch norm cannot train on a last batch of one.
  const std::int64_t batch = std::min(flags.count("--batch"), images.size());
  const auto workers = static_cast<int>(flags.count("--workers", 0));
  DataLoader training(images,
                      {.batch_size = batch, .shuffle = true, .num_workers = workers, .drop_last = true});
  const auto measure = [&](const Tensor<>& x, const Tensor<>& labels) {
    const Tensor<> logits = model(x);
    return Metrics<>{{"loss", cross_entropy(logits, labels)}, {"accuracy", accuracy(logits, labels)}};
  };
  const FitOptions options{.epochs = flags.count("--epochs"),
                           .schedule = optim::schedule::one_cycle(flags.count("--epochs") * training.size()),
                           .autocast = flags.precision("--precision"),
                           .capture = flags.is_on("--capture"),
                           .folder = out,
                           .stream = stdout,
                           .config = flags.text("MODEL")};
  const InterruptGuard interrupt;
  FitResult result;
  if (flags.has("--validation")) {
    const ImageFolder<> held_out = open_images(
        flags.text("--validation"), [&](const Tensor<>& image) { return prepare.for_evaluation(image); });
    if (held_out.classes() != images.classes())
      throw Error("--validation: expected the same classes as in IMAGES");
    DataLoader validation(held_out, {.batch_size = batch, .num_workers = workers});
    result = fit(model, optimizer, training, validation, measure, options);
  } else {
    result = fit(model, optimizer, training, measure, options);
  }
  config.save(out);
  io::save_safetensors(out / "model.safetensors", nn::state_dict(model));
  std::printf("%s %s\n", result.end == FitResult::End::interrupted ? "interrupted; saved" : "saved",
              out.c_str());
}

void run(const Flags::Words& words) {
  run_command(words, {{"classify", classify, {"MODEL", "IMAGE"}, {{"--labels", ""}}},
                      {"finetune",
                       finetune,
                       {"MODEL", "IMAGES", "OUT"},
                       {{"--validation", ""},
                        {"--epochs", "5"},
                        {"--batch", "32"},
                        {"--lr", "1e-3"},
                        {"--precision", "f32"},
                        {"--train", "all"},
                        {"--workers", "2"},
                        {"--capture", "off"}}}});
}

}  // namespace

int main(int argc, char** argv) { return run_program(argc, argv, usage, run); }
