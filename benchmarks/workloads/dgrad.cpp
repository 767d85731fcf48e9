// The data gradients of ten strided convolutions.

#include <fmt/format.h>

#include <numeric>
#include <vector>

#include "common/files.hpp"
#include "measure.hpp"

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
constexpr TunedOp op = TunedOp::conv_data_grad;

std::int64_t batch_of(const Layer& layer) { return is_on_cpu() ? cpu_batch : layer.batch; }

Time time_layer(const Layer& layer, DType dtype, std::int64_t calls, std::string_view forced) {
  const auto channels_last = [&](std::int64_t count, std::int64_t channels, std::int64_t size) {
    return randn({count, size, size, channels}, {.dtype = dtype}).permute({0, 3, 1, 2});
  };
  const std::int64_t spare = layer.size + 2 * layer.padding - layer.kernel;
  const Tensor<> dy = channels_last(batch_of(layer), layer.out_channels, spare / layer.stride + 1);
  const Tensor<> weight = channels_last(layer.out_channels, layer.in_channels, layer.kernel);
  const ConvTransposeOptions options{layer.stride, layer.padding, spare % layer.stride};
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
  return {.seconds = seconds / static_cast<double>(calls),
          .part = std::string(layer.name),
          .mode = std::string(forced),
          .note = choices.empty() ? "" : choices.back().winner};
}

/// On a GPU, the tuner's choice is also held against the best of one family of its own candidates.
template <DType Type, bool UsesTf32 = false>
void data_gradients(const Run& run) {
  set_tf32(UsesTf32);
  const std::string_view rival = default_device().name().starts_with("cuda") ? "cudnn" : "phases/tiles";
  std::string for_twin;
  for (const Layer& layer : layers) {
    report(time_layer(layer, Type, run.sizes[0], {}));
    if (!is_on_cpu()) report(time_layer(layer, Type, run.sizes[0], rival));
    for_twin += fmt::format("{}:{},{},{},{},{},{},{}\n", layer.name, batch_of(layer), layer.in_channels,
                            layer.size, layer.out_channels, layer.kernel, layer.stride, layer.padding);
  }
  replace_file(run.folder / "layers.txt", for_twin);
}

// A GPU replays ten calls as one graph, so that the host's speed does not count.
constexpr Workload workloads[] = {
    {"dgrad_bf16", data_gradients<DType::bf16>, {}, {10}, "{} calls", Work::none, "cuda"},
    {"dgrad_tf32", data_gradients<DType::f32, true>, {}, {10}, "{} calls", Work::none, "cuda"},
    {"dgrad_f16", data_gradients<DType::f16>, {}, {10}, "{} calls", Work::none, "vulkan"},
    {"dgrad_f32", data_gradients<DType::f32>, {1}, {10}, "{} calls", Work::none, "vulkan"},
};
const Group group("dgrad", workloads);

}  // namespace
}  // namespace bench
