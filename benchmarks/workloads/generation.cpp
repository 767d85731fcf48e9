// Greedy decoding at batch 1 in bf16, with random weights. The twins are in generation.py.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/files.hpp"
#include "gpt2/generate.hpp"
#include "llama/pretrained.hpp"
#include "measure.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr std::int64_t positions = 512;
constexpr std::int64_t prompt_tokens = 128;
constexpr SampleOptions greedy{.temperature = 0};

/// The host reads each token before it asks for the next, as a program that streams text does.
double seconds_per_token(Decoder& decoder, std::int64_t count, bool is_captured) {
  const std::vector<std::int64_t> prompt(prompt_tokens, 1);
  std::array<double, 5> times{};
  for (double& time : times) {
    decoder.truncate(0);
    decoder.read(prompt);
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < count; ++i) decoder.next(is_captured);
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2] / static_cast<double>(count);
}

/// `unread` is the part of the weights that a token does not read.
void measure(const Run& run, Decoder decoder, const Tensor<>& unread) {
  sync(default_device());
  const std::int64_t held = stats(default_device()).bytes_in_use;
  // An 8-bit weight has a scale of 2 bytes for each 32.
  const double bytes = static_cast<double>(held) -
                       static_cast<double>(unread.numel()) * (is_quantized(unread) ? 34.0 / 32 : 2);
  Time time{.seconds = seconds_per_token(decoder, run.sizes[0], true)};
  time.plain_seconds = seconds_per_token(decoder, run.sizes[0] / 4 + 1, false);
  time.note = fmt::format("{:.0f} MB of weights, {:.0f} GB/s", bytes / 1e6, bytes / time.seconds / 1e9);
  report(time);
  replace_file(run.folder / "profile.txt",
               record_profile(default_device(), [&] { decoder.next(false); }).table(60));
}

void gpt2_tokens(const Run& run) {
  if (run.stage != Stage::all) return;
  gpt2::Model model({});
  nn::eval(model);
  nn::to(model, DType::bf16);
  measure(run, gpt2::decoder_of(model, positions, greedy), model.wpe.weight.value());
}

void llama_tokens(const Run& run, llama::Config config, int bits) {
  if (run.stage != Stage::all) return;
  config.frequencies = llama::frequencies_for(500'000, config.head_width);
  const llama::Model model = llama::with_random_weights(config, bits);
  measure(run, llama::decoder_of(model, positions, greedy),
          config.is_tied ? zeros({0}) : model.embed_tokens.weight.value());
}

template <int Bits>
void llama_1b(const Run& run) {
  llama_tokens(run, {128256, 2048, 8192, 16, 32, 8, 64, true}, Bits);
}

template <int Bits>
void llama_8b(const Run& run) {
  llama_tokens(run, {128256, 4096, 14336, 32, 32, 8, 128}, Bits);
}

constexpr Workload workloads[] = {
    {"generation", gpt2_tokens, {}, {256}, "GPT-2 124M, each of {} tokens"},
    {"llama_1b", llama_1b<16>, {}, {256}, "Llama 3.2 1B, each of {} tokens"},
    {"llama_8b", llama_8b<16>, {}, {256}, "Llama 3 8B, each of {} tokens"},
    {"llama_8b_int8", llama_8b<8>, {}, {256}, "Llama 3 8B in 8 bits, each of {} tokens"},
    {"llama_8b_int4", llama_8b<4>, {}, {256}, "Llama 3 8B in 4 bits, each of {} tokens"},
};
const Group group("tokens", workloads);

}  // namespace
}  // namespace bench
