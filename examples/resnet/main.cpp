// ResNet: classifies a picture with a published model, and fine-tunes one on a folder of images.
#include <cstdio>
#include <kiln/data.hpp>
#include <kiln/io.hpp>
#include <kiln/train.hpp>
#include <sstream>

#include "../common/command_line.hpp"
#include "../common/model_folder.hpp"
#include "pretrained.hpp"

namespace {

using namespace kiln;
using resnet::Config;

void classify(CommandLine& line) {
  std::string folder;
  std::string picture;
  std::string labels;
  line.text("MODEL", folder, "The model's folder");
  line.text("IMAGE", picture, "An image file");
  line.text("--labels", labels, "A file with each class's name on a line, for a model that has none");
  line.device();
  line.parse();

  Config config = Config::load(folder);
  if (!labels.empty()) {
    std::istringstream lines(read_text(labels));
    for (std::string& name : config.classes) {
      if (!std::getline(lines, name))
        throw Error("--labels: expected " + std::to_string(config.classes.size()) + " lines");
    }
  }
  const Tensor<> image = config.preprocessing.for_evaluation(load_image(picture, {.dtype = DType::u8}));
  const NoGrad no_grad;
  const Tensor<> shares = softmax(resnet::load(folder)(image.unsqueeze(0))[0], 0);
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

struct FinetuneOptions {
  explicit FinetuneOptions(CommandLine& line) {
    line.text("MODEL", model, "The model's folder");
    line.text("IMAGES", images, "A folder that has a folder of images for each class");
    line.text("OUT", out, "The folder for the result");
    line.text("--validation", validation, "Another such folder of images, to validate on");
    line.count("--epochs", epochs, "Passes over the images");
    line.count("--batch", batch, "Images in a batch");
    line.real("--lr", lr, "The peak learning rate");
    line.precision(autocast);
    line.choice("--train", trained, {"all", "head"}, "The layers to train");
    line.count("--workers", workers, "Threads that load images", 0);
    line.capture(captures);
    line.device();
    line.parse();
  }

  std::string model;
  std::string images;
  std::string out;
  std::string validation;
  std::int64_t epochs = 5;
  std::int64_t batch = 32;
  double lr = 1e-3;
  std::optional<DType> autocast;
  std::string trained = "all";
  std::int64_t workers = 2;
  bool captures = false;
};

void finetune(CommandLine& line) {
  const FinetuneOptions given(line);
  const std::filesystem::path out = given.out;
  require_free_folder(given.model, out, /*resumes=*/true);
  Config config = Config::load(given.model);
  const resnet::Preprocessing& prepare = config.preprocessing;
  const ImageFolder<> images =
      open_images(given.images, [&](const Tensor<>& image) { return prepare.for_training(image); });
  config.classes = images.classes();

  resnet::Model model = resnet::load(given.model);
  if (given.trained == "head") {
    nn::freeze(model);
  } else {
    nn::train(model);
  }
  model.fc = nn::Linear<>(model.fc.weight.value().size(1), std::ssize(config.classes));
  optim::AdamW optimizer(nn::parameters(model), {.lr = given.lr});

  // Batch norm cannot train on a last batch of one.
  const std::int64_t batch = std::min(given.batch, images.size());
  const auto workers = static_cast<int>(given.workers);
  DataLoader training(images,
                      {.batch_size = batch, .shuffle = true, .num_workers = workers, .drop_last = true});
  const auto measure = [&](const Tensor<>& x, const Tensor<>& labels) {
    const Tensor<> logits = model(x);
    return Metrics<>{{"loss", cross_entropy(logits, labels)}, {"accuracy", accuracy(logits, labels)}};
  };
  const FitOptions options{.epochs = given.epochs,
                           .schedule = optim::schedule::one_cycle(given.epochs * training.size()),
                           .autocast = given.autocast,
                           .capture = given.captures,
                           .folder = out,
                           .stream = stdout,
                           .config = given.model};
  const InterruptGuard interrupt;
  FitResult result;
  if (!given.validation.empty()) {
    const ImageFolder<> held_out =
        open_images(given.validation, [&](const Tensor<>& image) { return prepare.for_evaluation(image); });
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

}  // namespace

int main(int argc, char** argv) {
  return run_subcommand(
      argc, argv, "resnet",
      "A model is a folder as timm has it, such as a download of timm/resnet18.a1_in1k.",
      {{"classify", "Prints the five likeliest classes of an image.", classify},
       {"finetune", "Fine-tunes a model. Ctrl-C saves, and the same command goes on from there.", finetune}});
}
