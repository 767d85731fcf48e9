// GPT-2: generates from a published model, trains or fine-tunes on a text file, and quantizes.
#include <cmath>
#include <cstdio>
#include <kiln/data.hpp>
#include <kiln/train.hpp>

#include "../common/command_line.hpp"
#include "../common/model_folder.hpp"
#include "../common/tokenizer.hpp"
#include "generate.hpp"
#include "pretrained.hpp"

namespace {

using namespace kiln;
using gpt2::Model;

Tokenizer tokenizer_of(const Model& model, const std::string& folder) {
  Tokenizer tokenizer(folder);
  // A model may have added tokens, or padding. But one of more than bytes has lost its tokenizer.
  if (tokenizer.size() > model.config.vocabulary ||
      (tokenizer.size() == 256 && model.config.vocabulary > 256)) {
    throw Error(folder + ": the model has " + std::to_string(model.config.vocabulary) +
                " tokens, but the tokenizer " + std::to_string(tokenizer.size()) +
                "; it needs vocab.json and merges.txt, or tokenizer.json");
  }
  return tokenizer;
}

void generate(CommandLine& line) {
  std::string folder;
  std::string prompt;
  std::int64_t count = 50;
  std::int64_t seed = 0;
  SampleOptions sampling{.temperature = 0, .top_k = 40};
  line.text("MODEL", folder, "The model's folder");
  line.text("--prompt", prompt, "The text to continue");
  line.count("--tokens", count, "The number of tokens to generate");
  line.real("--temperature", sampling.temperature, "With 0 it takes the likeliest token each time");
  line.count("--top-k", sampling.top_k, "It draws from so many of the likeliest tokens");
  line.count("--seed", seed, "The seed of the draws", 0);
  line.device();
  line.parse();

  const Model model = gpt2::load(folder);
  const Tokenizer tokenizer = tokenizer_of(model, folder);
  manual_seed(seed);
  const InterruptGuard interrupt;
  const auto show = [](const std::string& text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    return std::fflush(stdout) == 0 && !InterruptGuard::is_raised();
  };
  show(prompt);
  gpt2::generate(model, tokenizer.encode(prompt.empty() ? "\n" : prompt), count, sampling,
                 [&](std::int64_t token) { return show(tokenizer.decode(token)); });
  show("\n");
  std::fprintf(stderr, "at most %.1f MB of tensors on %s\n",
               static_cast<double>(stats(default_device()).peak_bytes_in_use) / 1e6,
               default_device().name().c_str());
}

/// Only matrices decay.
optim::AdamW<> optimizer_for(const Model& model, double lr) {
  std::vector<Cell<>> matrices;
  std::vector<Cell<>> vectors;
  for (const Cell<>& cell : nn::parameters(model))
    (cell.value().rank() > 1 ? matrices : vectors).push_back(cell);
  optim::AdamW optimizer(matrices, {.lr = lr, .betas = {0.9, 0.99}, .weight_decay = 0.1});
  optimizer.add_param_group(vectors, [](auto& options) { options.weight_decay = 0; });
  return optimizer;
}

struct TrainOptions {
  explicit TrainOptions(CommandLine& line) {
    line.text("TEXT", text, "A text file, of which the last tenth validates");
    line.text("OUT", out, "The folder for the result");
    line.text("--from", from, "The folder of a model to fine-tune (default: a new model on bytes)");
    line.count("--steps", steps, "The number of training steps");
    line.count("--batch", batch, "Sequences in a batch");
    line.count("--context", context, "Tokens in a sequence");
    line.real("--lr", lr, "The peak learning rate");
    line.real("--dropout", dropout, "The probability of dropout");
    line.precision(autocast);
    line.count("--width", width, "The width of a new model");
    line.count("--layers", layers, "The layers of a new model");
    line.count("--heads", heads, "The attention heads of a new model");
    line.count("--seed", seed, "The seed of the weights and of the batches", 0);
    line.capture(captures);
    line.device();
    line.parse();
  }

  std::string text;
  std::string out;
  std::string from;
  std::int64_t steps = 2000;
  std::int64_t batch = 64;
  std::int64_t context = 128;
  double lr = 1e-3;
  /// It stays text because a checkpoint identifies its run by this spelling.
  std::string dropout = "0.1";
  std::optional<DType> autocast;
  std::int64_t width = 256;
  std::int64_t layers = 4;
  std::int64_t heads = 4;
  std::int64_t seed = 0;
  bool captures = false;
};

void train(CommandLine& line) {
  const TrainOptions options(line);
  const std::string& out = options.out;
  const std::string& from = options.from;
  require_free_folder(from, out, /*resumes=*/true);
  const std::int64_t context = options.context;
  const std::int64_t steps = options.steps;
  const double dropout = std::stod(options.dropout);
  const auto seed = static_cast<std::uint64_t>(options.seed);
  manual_seed(seed);
  Model model = from.empty() ? Model({256, context, options.width, options.layers, options.heads, dropout})
                             : gpt2::load(from, dropout);
  if (context > model.config.context)
    throw Error("--context: the model's is only " + std::to_string(model.config.context));
  nn::train(model);

  const Tensor<> tokens =
      tensor((from.empty() ? Tokenizer() : tokenizer_of(model, from)).encode(read_text(options.text)));
  const std::int64_t split = tokens.size(0) * 9 / 10;
  DataLoader training(
      TextDataset(tokens.slice(0, 0, split), context, 1),
      {.batch_size = options.batch, .shuffle = true, .num_workers = 1, .drop_last = true, .seed = seed});
  DataLoader validation(TextDataset(tokens.slice(0, split), context), {.batch_size = options.batch});

  optim::AdamW optimizer = optimizer_for(model, options.lr);
  const InterruptGuard interrupt;
  const FitResult result =
      fit(model, optimizer, training, validation,
          [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); },
          {.steps = steps,
           .validate_every = (steps + 9) / 10,
           .max_grad_norm = 1,
           .schedule = optim::schedule::warmup(steps / 20, optim::schedule::cosine(steps - steps / 20, 0.1)),
           .autocast = options.autocast,
           .capture = options.captures,
           .folder = out,
           .stream = stdout,
           .config = "--from " + from + " --heads " + std::to_string(options.heads) + " --dropout " +
                     options.dropout});
  gpt2::save(model, out);
  if (!from.empty()) Tokenizer::copy(from, out);
  std::printf("%s %s after %lld steps\n",
              result.end == FitResult::End::interrupted ? "interrupted; saved" : "saved", out.c_str(),
              static_cast<long long>(result.steps));
}

void quantize_model(CommandLine& line) {
  std::string folder;
  std::string out;
  line.text("MODEL", folder, "The model's folder");
  line.text("OUT", out, "The folder for the result");
  line.device();
  line.parse();

  require_free_folder(folder, out, /*resumes=*/false);
  Model model = gpt2::load(folder);
  // The embedding is also the output's weight, and a few features meet it at many times the others' size.
  // With a scale for each token, those lose their digits and the perplexity rises by 5%.
  model.wte.weight.set(quantize(model.wte.weight.value(), 1));
  nn::quantize(model);
  gpt2::save(model, out);
  Tokenizer::copy(folder, out);
}

void perplexity(CommandLine& line) {
  std::string folder;
  std::string text;
  std::int64_t count = 2'000'000'000;
  line.text("MODEL", folder, "The model's folder");
  line.text("TEXT", text, "A text file");
  line.count("--tokens", count, "It reads at most so many tokens, in whole contexts");
  line.device();
  line.parse();

  const Model model = gpt2::load(folder);
  const Tensor<> tokens = tensor(tokenizer_of(model, folder).encode(read_text(text))).slice(0, 0, count + 1);
  DataLoader loader(
      TextDataset(tokens, std::clamp<std::int64_t>(tokens.size(0) - 1, 1, model.config.context)));
  const NoGrad no_grad;
  double total = 0;
  for (const auto& [x, y] : loader) total += model.loss(x, y).item<double>();
  std::printf("perplexity %.4f\n", std::exp(total / static_cast<double>(loader.size())));
}

}  // namespace

int main(int argc, char** argv) {
  return run_subcommand(
      argc, argv, "gpt2",
      "A model is a folder as Hugging Face has it, such as a download of openai-community/gpt2.",
      {{"generate", "Continues a prompt.", generate},
       {"train", "Trains or fine-tunes. Ctrl-C saves, and the same command goes on from there.", train},
       {"quantize", "Writes a model with int8 weights.", quantize_model},
       {"perplexity", "Measures a model on a text.", perplexity}});
}
