#include "dgrad.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <kiln/kiln.hpp>
#include <limits>
#include <numeric>
#include <vector>

#include "peer.hpp"
#include "table.hpp"
#include "timing.hpp"

namespace bench {
namespace {

using namespace kiln;

struct Layer {
  std::string_view name;
  std::int64_t batch;
  std::int64_t in_channels;
  std::int64_t size;
  std::int64_t out_channels;
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t padding;
};

constexpr Layer layers[] = {
    {"ResNet-50 3x3, 56", 128, 128, 56, 128, 3, 2, 1}, {"ResNet-50 3x3, 28", 128, 256, 28, 256, 3, 2, 1},
    {"ResNet-50 3x3, 14", 128, 512, 14, 512, 3, 2, 1}, {"ResNet-18 3x3, 56", 128, 64, 56, 128, 3, 2, 1},
    {"DCGAN 4x4, 32", 128, 64, 32, 128, 4, 2, 1},      {"DCGAN 4x4, 16", 128, 128, 16, 256, 4, 2, 1},
    {"VAE 3x3, 256", 8, 128, 256, 128, 3, 2, 1},       {"Atari 8x8, 84", 256, 32, 84, 64, 8, 4, 0},
    {"Stem 7x7, 224", 64, 3, 224, 64, 7, 2, 3},        {"DCGAN RGB 4x4, 64", 128, 3, 64, 64, 4, 2, 1},
};
constexpr std::int64_t cpu_batch = 8;
/// A GPU replays so many calls as one graph, so that the host's speed does not count.
constexpr int graphed_calls = 10;
constexpr TunedOp op = TunedOp::conv_data_grad;

struct Precision {
  std::string_view name;
  DType dtype;
};

/// What a kind of device is timed in, and the family of its own candidates that it is held against.
struct Contest {
  std::vector<Precision> precisions;
  std::string_view rival;
};

Contest contest_for(std::string_view device) {
  if (device.starts_with("cuda")) return {{{"bf16", DType::bf16}, {"tf32", DType::f32}}, "cudnn"};
  if (device.starts_with("vulkan")) return {{{"f16", DType::f16}, {"f32", DType::f32}}, "phases/tiles"};
  return {{{"f32", DType::f32}}, {}};
}

bool is_on_cpu() { return default_device().name().starts_with("cpu"); }
std::int64_t batch_of(const Layer& layer) { return is_on_cpu() ? cpu_batch : layer.batch; }

struct Timing {
  double seconds;
  std::string candidate;
};

Timing time_layer(const Layer& layer, DType dtype, std::string_view forced) {
  const auto channels_last = [&](std::int64_t count, std::int64_t channels, std::int64_t size) {
    return randn({count, size, size, channels}, {.dtype = dtype}).permute({0, 3, 1, 2});
  };
  const std::int64_t spare = layer.size + 2 * layer.padding - layer.kernel;
  const Tensor<> dy = channels_last(batch_of(layer), layer.out_channels, spare / layer.stride + 1);
  const Tensor<> weight = channels_last(layer.out_channels, layer.in_channels, layer.kernel);
  const ConvTransposeOptions options{layer.stride, layer.padding, spare % layer.stride};
  const int calls = is_on_cpu() ? 1 : graphed_calls;
  // A result that nothing reads is not computed, so one more kernel adds up a number from each.
  auto step = capture([&] {
    std::vector<Tensor<>> results(calls);
    for (Tensor<>& result : results) result = conv_transpose2d(dy, weight, {}, options)[{0, 0, 0, 0}];
    return std::accumulate(results.begin() + 1, results.end(), results.front());
  });

  force_candidate(op, forced);
  const Device device = default_device();
  const double seconds = median_seconds([&] { static_cast<void>(step()); }, [&] { sync(device); });
  const std::int64_t launches = stats(device).kernels_launched;
  static_cast<void>(step());
  force_candidate(op, {});
  if (stats(device).kernels_launched < launches + calls)
    throw Error("the work to be timed was optimised away");
  const std::vector<TuningChoice> choices = tuning_choices();
  return {seconds / calls, choices.empty() ? "" : choices.back().winner};
}

/// One time for each layer, or none.
std::vector<PeerTime> time_peer(std::string command, const Precision& precision) {
  for (const Layer& layer : layers) {
    command += fmt::format(" --layer {},{},{},{},{},{},{}", batch_of(layer), layer.in_channels, layer.size,
                           layer.out_channels, layer.kernel, layer.stride, layer.padding);
  }
  return run_peer(command, default_device().name(), fmt::format("dgrad_{}", precision.name), graphed_calls);
}

void print_row(std::string_view layer, std::string_view own, std::string_view candidate,
               std::string_view rival, std::string_view peer, std::string_view speed_up) {
  fmt::print("| {:<17} | {:<9} | {:<28} | {:<12} | {:<9} | {:<8} |\n", layer, own, candidate, rival, peer,
             speed_up);
  std::fflush(stdout);
}

void run_table(const Precision& precision, std::string_view rival, const std::optional<std::string>& peer) {
  set_tf32(precision.name == "tf32");
  const std::vector<PeerTime> peer_times = peer ? time_peer(*peer, precision) : std::vector<PeerTime>();
  fmt::print("\n");
  print_row(precision.name, "Kiln", "candidate", rival, "PyTorch", "speed-up");
  print_row("---", "---", "---", "---", "---", "---");

  std::vector<double> ratios;
  for (std::size_t i = 0; i < std::size(layers); ++i) {
    constexpr double none = std::numeric_limits<double>::infinity();
    const Timing own = time_layer(layers[i], precision.dtype, {});
    const double rival_seconds = rival.empty() ? none : time_layer(layers[i], precision.dtype, rival).seconds;
    const double peer_seconds = peer_times.empty() ? none : peer_times.at(i).seconds;
    const double ratio = std::min(rival_seconds, peer_seconds) / own.seconds;
    if (ratio != none) ratios.push_back(ratio);
    const auto cell = [](double seconds) { return seconds != none ? duration(seconds) : ""; };
    print_row(layers[i].name, cell(own.seconds), own.candidate, cell(rival_seconds), cell(peer_seconds),
              ratio != none ? fmt::format("{:.2f}x", ratio) : "");
  }
  if (ratios.empty()) return;
  double logarithms = 0;
  for (const double ratio : ratios) logarithms += std::log(ratio);
  fmt::print("\ngeometric mean {:.2f}x, least {:.2f}x\n",
             std::exp(logarithms / static_cast<double>(ratios.size())), std::ranges::min(ratios));
}

}  // namespace

void run_dgrad(const std::optional<std::string>& peer) {
  const std::string name = default_device().name();
  const Contest contest = contest_for(name);
  // PyTorch has no Vulkan, and its time on CUDA would stand in for the rival's.
  for (const Precision& precision : contest.precisions)
    run_table(precision, contest.rival, name.starts_with("vulkan") ? std::nullopt : peer);
}

}  // namespace bench
