// Llama and its kin: generates from a published model with 16-, 8- or 4-bit weights, and measures it.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <kiln/data.hpp>
#include <kiln/platform/interrupt.hpp>

#include "../common/command_line.hpp"
#include "../common/tokenizer.hpp"
#include "pretrained.hpp"

namespace {

using namespace kiln;
using llama::Model;
using Tokens = std::vector<std::int64_t>;

struct ModelOptions {
  explicit ModelOptions(CommandLine& line) {
    line.text("MODEL", folder, "The model's folder");
    line.choice("--bits", bits, {"32", "16", "8", "4"}, "The bits of each weight");
    line.device();
  }

  Model load(const llama::Config& config) const { return llama::load(folder, config, std::stoi(bits)); }

  Tokenizer tokenizer() const {
    if (!exists(std::filesystem::path(folder) / "tokenizer.json"))
      throw Error(folder + ": there is no tokenizer.json");
    return Tokenizer(folder);
  }

  std::string folder;
  std::string bits = "16";
};

void require_room(std::int64_t count, std::int64_t capacity, const std::string& what,
                  const std::string& where) {
  if (count > capacity)
    throw Error(what + " has " + std::to_string(count) + " tokens, but " + where + " holds only " +
                std::to_string(capacity));
}

/// The prompt as a user's turn of a dialogue, in the markup whose tokens the tokenizer has.
std::string as_turn(const Tokenizer& tokenizer, const std::string& text) {
  const auto has = [&](const char* token) { return tokenizer.encode(token, false).size() == 1; };
  if (has("<|im_start|>")) return "<|im_start|>user\n" + text + "<|im_end|>\n<|im_start|>assistant\n";
  if (!has("<|eot_id|>"))
    throw Error("--chat knows ChatML and Llama 3's markup; write this model's own into the prompt");
  return "<|start_header_id|>user<|end_header_id|>\n\n" + text +
         "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n";
}

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void generate(CommandLine& line) {
  const ModelOptions options(line);
  std::string prompt;
  std::int64_t count = 256;
  std::int64_t context = 0;
  std::int64_t seed = 0;
  bool chats = false;
  bool shows_numbers = false;
  SampleOptions sampling{.temperature = 0};
  line.text("--prompt", prompt, "The text to continue");
  line.flag("--chat", chats, "Answers the prompt, as a model that was tuned on dialogues does");
  line.count("--tokens", count, "The most tokens to generate");
  line.count("--context", context, "The tokens that the cache holds; with 0, as many as are needed", 0);
  line.real("--temperature", sampling.temperature, "With 0 it takes the likeliest token each time");
  line.count("--top-k", sampling.top_k, "It draws from so many of the likeliest tokens, or from all if 0", 0);
  line.real("--top-p", sampling.top_p,
            "It draws from the likeliest tokens whose probabilities add up to this");
  line.count("--seed", seed, "The seed of the draws", 0);
  line.flag("--ids", shows_numbers, "Prints the tokens' numbers, the prompt's first, instead of text");
  line.parse();
  if (sampling.top_p == 0 || sampling.top_p > 1)
    throw Error("--top-p: expected a number above 0 and up to 1");

  const llama::Config config = llama::read_config(options.folder);
  const Tokens stops = llama::read_stop_tokens(options.folder);
  const Tokenizer tokenizer = options.tokenizer();
  const Tokens tokens = tokenizer.encode(chats ? as_turn(tokenizer, prompt) : prompt);
  if (tokens.empty()) throw Error("the prompt is empty; give one with --prompt");
  require_room(context, config.context, "--context", "the model's context");
  if (context == 0) context = std::min(std::ssize(tokens) + count, config.context);
  require_room(std::ssize(tokens), context, "the prompt", "the cache");

  const Model model = options.load(config);
  Decoder decoder = llama::decoder_of(model, context, sampling);
  manual_seed(seed);
  const InterruptGuard interrupt;
  const auto show = [&](std::int64_t token) {
    const std::string text = shows_numbers ? std::to_string(token) + ' ' : tokenizer.decode(token);
    std::fwrite(text.data(), 1, text.size(), stdout);
    return std::fflush(stdout) == 0 && !InterruptGuard::is_raised();
  };
  std::int64_t token = decoder.read(tokens);
  if (shows_numbers) {
    std::ranges::for_each(tokens, show);
  } else if (!chats) {
    std::fputs(prompt.c_str(), stdout);
  }
  while (std::ranges::count(stops, token) == 0 && show(token) && --count > 0 && decoder.room() > 0)
    token = decoder.next();
  std::puts("");
  std::fflush(stdout);
  if (count > 0 && decoder.room() == 0) std::fputs("the cache is full\n", stderr);
}

/// It scores the second half of each chunk, as llama.cpp does.
void perplexity(CommandLine& line) {
  const ModelOptions options(line);
  std::string text;
  std::int64_t context = 512;
  std::int64_t chunks = 1'000'000;
  line.text("TEXT", text, "A text file");
  line.count("--context", context, "The tokens in a chunk", 4);
  line.count("--chunks", chunks, "The most chunks to read");
  line.parse();

  const llama::Config config = llama::read_config(options.folder);
  const Tensor<> all = tensor(options.tokenizer().encode(read_text(text)));
  require_room(context, config.context, "--context", "the model's context");
  require_room(context, all.size(0), "a chunk", text);
  chunks = std::min(chunks, all.size(0) / context);
  const Model model = options.load(config);
  double total = 0;
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Tensor<> tokens = narrow(all, 0, chunk * context, context);
    Caches caches(model.layers.size(), nn::KvCache<>(context));
    const Tensor<> logits =
        model.logits(model.features(tokens.unsqueeze(0), caches)[0].slice(0, context / 2, -1));
    total += cross_entropy(logits.to(DType::f32), tokens.slice(0, context / 2 + 1)).item<double>();
  }
  std::printf("perplexity %.4f\n", std::exp(total / static_cast<double>(chunks)));
}

/// As in llama.cpp's benchmark, both the prompt and the generation start from an empty cache.
void speed(CommandLine& line) {
  const ModelOptions options(line);
  std::int64_t prompt_count = 512;
  std::int64_t count = 128;
  bool is_random = false;
  line.count("--prompt-tokens", prompt_count, "The length of the prompt");
  line.count("--tokens", count, "The number of tokens to generate");
  line.flag("--random", is_random, "Makes up the weights, so that the folder needs only config.json");
  line.parse();

  const llama::Config config = llama::read_config(options.folder);
  const Model model =
      is_random ? llama::with_random_weights(config, std::stoi(options.bits)) : options.load(config);
  const std::int64_t weight_bytes = stats(default_device()).bytes_in_use;
  Decoder decoder = llama::decoder_of(model, std::max(prompt_count, count + 1), {.temperature = 0});
  const Tokens prompt = randint(config.vocabulary, {prompt_count}).to_vector<std::int64_t>();
  double reading = 0;
  double generating = 0;
  // The first round compiles and records.
  for (const std::int64_t steps : {std::min<std::int64_t>(count, 4), count}) {
    decoder.truncate(0);
    reading = seconds_of([&] { decoder.read(prompt); });
    decoder.truncate(0);
    decoder.read(std::span(prompt).first(1));
    generating = seconds_of([&] {
      for (std::int64_t step = 0; step < steps; ++step) decoder.next();
    });
  }
  const std::int64_t cache_bytes = 2 * config.layers * config.kv_heads * config.head_width *
                                   std::max(prompt_count, count + 1) *
                                   static_cast<std::int64_t>(size_of(model.config.dtype));
  std::printf(
      R"({"prompt_tokens_per_second": %.1f, "tokens_per_second": %.1f, "peak_bytes": %s, "weight_bytes": %s, "cache_bytes": %s})"
      "\n",
      static_cast<double>(prompt_count) / reading, static_cast<double>(count) / generating,
      std::to_string(stats(default_device()).peak_bytes_in_use).c_str(), std::to_string(weight_bytes).c_str(),
      std::to_string(cache_bytes).c_str());
}

}  // namespace

int main(int argc, char** argv) {
  return run_subcommand(
      argc, argv, "llama",
      "A model is a folder as Hugging Face has it, such as a download of "
      "HuggingFaceTB/SmolLM2-135M-Instruct.",
      {{"generate", "Continues or answers a prompt.", generate},
       {"perplexity", "Measures a model on a text.", perplexity},
       {"speed", "Times a prompt and generation, and prints that as JSON with the memory.", speed}});
}
