// GPT-2: generates from a published model, trains or fine-tunes on a text file, and quantizes.
#include <cmath>
#include <cstdio>
#include <kiln/data.hpp>
#include <kiln/train.hpp>

#include "../common/flags.hpp"
#include "../common/model_folder.hpp"
#include "generate.hpp"
#include "pretrained.hpp"
#include "tokenizer.hpp"

namespace {

using namespace kiln;
using gpt2::Model;
using gpt2::Tokenizer;

constexpr const char* usage = R"(usage: gpt2 COMMAND ... [--device NAME]
MODEL and OUT are folders as Hugging Face has them, such as a download of openai-community/gpt2.

  generate MODEL [--prompt TEXT] [--tokens 50] [--temperature 0] [--top-k 40] [--seed 0]
      Continues the prompt. With a temperature of 0 it takes the likeliest token each time.
  train TEXT OUT [--from MODEL] [--steps 2000] [--batch 64] [--context 128] [--lr 1e-3] [--dropout 0.1]
                 [--precision f32|bf16|f16] [--width 256] [--layers 4] [--heads 4] [--seed 0] [--capture on]
      Fine-tunes MODEL, or trains a new one of that size on bytes. The last tenth of the text validates.
      Ctrl-C saves, and the same command goes on from there. --capture replays a recording of the step.
  quantize MODEL OUT
      Writes the model with int8 weights.
  perplexity MODEL TEXT [--tokens N]
      Over the first N tokens, in whole contexts.
)";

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

void generate(const Flags& flags) {
  const Model model = gpt2::load(flags.text("MODEL"));
  const Tokenizer tokenizer = tokenizer_of(model, flags.text("MODEL"));
  const Sampling sampling{flags.real("--temperature"), flags.count("--top-k")};
  const std::int64_t count = flags.count("--tokens");
  manual_seed(flags.count("--seed", 0));
  const InterruptGuard interrupt;
  const auto show = [](const std::string& text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    return std::fflush(stdout) == 0 && !InterruptGuard::is_raised();
  };
  show(flags.text("--prompt"));
  gpt2::generate(model, tokenizer.encode(flags.has("--prompt") ? flags.text("--prompt") : "\n"), count,
                 sampling, [&](std::int64_t token) { return show(tokenizer.decode(token)); });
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

void train(const Flags& flags) {
  const std::string& out = flags.text("OUT");
  const std::string& from = flags.text("--from");
  require_free_folder(from, out, /*resumes=*/true);
  const std::int64_t context = flags.count("--context");
  const std::int64_t steps = flags.count("--steps");
  const auto seed = static_cast<std::uint64_t>(flags.count("--seed", 0));
  manual_seed(seed);
  Model model = from.empty() ? Model({256, context, flags.count("--width"), flags.count("--layers"),
                                      flags.count("--heads"), flags.real("--dropout")})
                             : gpt2::load(from, flags.real("--dropout"));
  if (context > model.config.context)
    throw Error("--context: the model's is only " + std::to_string(model.config.context));
  nn::train(model);

  const Tensor<> tokens =
      tensor((from.empty() ? Tokenizer() : tokenizer_of(model, from)).encode(read_text(flags.text("TEXT"))));
  const std::int64_t split = tokens.size(0) * 9 / 10;
  DataLoader training(TextDataset(tokens.slice(0, 0, split), context, 1),
                      {.batch_size = flags.count("--batch"),
                       .shuffle = true,
                       .num_workers = 1,
                       .drop_last = true,
                       .seed = seed});
  DataLoader validation(TextDataset(tokens.slice(0, split), context), {.batch_size = flags.count("--batch")});

  optim::AdamW optimizer = optimizer_for(model, flags.real("--lr"));
  const InterruptGuard interrupt;
  const FitResult result =
      fit(model, optimizer, training, validation,
          [&](const Tensor<>& x, const Tensor<>& y) { return model.loss(x, y); },
          {.steps = steps,
           .validate_every = (steps + 9) / 10,
           .max_grad_norm = 1,
           .schedule = optim::schedule::warmup(steps / 20, optim::schedule::cosine(steps - steps / 20, 0.1)),
           .autocast = flags.precision("--precision"),
           .capture = flags.is_on("--capture"),
           .folder = out,
           .stream = stdout,
           .config = "--from " + from + " --heads " + flags.text("--heads") + " --dropout " +
                     flags.text("--dropout")});
  gpt2::save(model, out);
  if (!from.empty()) Tokenizer::copy(from, out);
  std::printf("%s %s after %lld steps\n",
              result.end == FitResult::End::interrupted ? "interrupted; saved" : "saved", out.c_str(),
              static_cast<long long>(result.steps));
}

void quantize_model(const Flags& flags) {
  require_free_folder(flags.text("MODEL"), flags.text("OUT"), /*resumes=*/false);
  Model model = gpt2::load(flags.text("MODEL"));
  // The embedding is also the output's weight, and a few features meet it at many times the others' size.
  // With a scale for each token, those lose their digits and the perplexity rises by 5%.
  model.wte.weight.set(quantize(model.wte.weight.value(), 1));
  nn::quantize(model);
  gpt2::save(model, flags.text("OUT"));
  Tokenizer::copy(flags.text("MODEL"), flags.text("OUT"));
}

void perplexity(const Flags& flags) {
  const Model model = gpt2::load(flags.text("MODEL"));
  const Tensor<> tokens =
      tensor(tokenizer_of(model, flags.text("MODEL")).encode(read_text(flags.text("TEXT"))))
          .slice(0, 0, flags.count("--tokens") + 1);
  DataLoader loader(
      TextDataset(tokens, std::clamp<std::int64_t>(tokens.size(0) - 1, 1, model.config.context)));
  const NoGrad no_grad;
  double total = 0;
  for (const auto& [x, y] : loader) total += model.loss(x, y).item<double>();
  std::printf("perplexity %.4f\n", std::exp(total / static_cast<double>(loader.size())));
}

void run(const Flags::Words& words) {
  run_command(
      words,
      {{"generate",
        generate,
        {"MODEL"},
        {{"--prompt", ""}, {"--tokens", "50"}, {"--temperature", "0"}, {"--top-k", "40"}, {"--seed", "0"}}},
       {"train",
        train,
        {"TEXT", "OUT"},
        {{"--from", ""},
         {"--steps", "2000"},
         {"--batch", "64"},
         {"--context", "128"},
         {"--lr", "1e-3"},
         {"--dropout", "0.1"},
         {"--precision", "f32"},
         {"--width", "256"},
         {"--layers", "4"},
         {"--heads", "4"},
         {"--seed", "0"},
         {"--capture", "off"}}},
       {"quantize", quantize_model, {"MODEL", "OUT"}},
       {"perplexity", perplexity, {"MODEL", "TEXT"}, {{"--tokens", "2000000000"}}}});
}

}  // namespace

int main(int argc, char** argv) { return run_program(argc, argv, usage, run); }
