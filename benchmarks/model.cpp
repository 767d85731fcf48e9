#include "model.hpp"

#include <kiln/io.hpp>

#include "common/files.hpp"

namespace bench {
namespace {

using namespace kiln;

/// The second and third losses depend on the gradients and the optimizer as well.
constexpr int compared_losses = 3;

void save(const Inputs& inputs, const std::filesystem::path& folder) {
  StateDict<> batch;
  for (const Tensor<>& tensor : inputs.batch) batch.emplace(std::to_string(batch.size()), tensor);
  io::save_safetensors(folder / "weights.safetensors", inputs.weights);
  io::save_safetensors(
      folder / "batch.safetensors", batch,
      {.metadata = {{"dtype", to_string(inputs.dtype)}, {"tf32", get_tf32() ? "on" : "off"}}});
}

}  // namespace

void measure_model(const Run& run, Inputs inputs, const Steps& steps) {
  if (run.stage != Stage::first_step) save(inputs, run.folder);
  if (run.stage == Stage::inputs) return;
  // The initial weights would otherwise count in the peak memory.
  inputs.weights.clear();
  std::vector<double> losses{steps.step().item<double>()};
  if (run.stage == Stage::first_step)
    return report(
        {.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - run.start).count()});
  while (losses.size() < compared_losses) losses.push_back(steps.step().item<double>());

  Tensor<> loss;
  const std::function<void()> in_place = steps.in_place ? steps.in_place : [&] { loss = steps.step(); };
  const double seconds = median_seconds(in_place, [] { sync(default_device()); });
  // The peak is read first: beside a graph, which holds the weights' memory, a plain step must copy them.
  Time time{.seconds = seconds,
            .losses = losses,
            .uses_half = inputs.dtype != DType::f32,
            .is_random = run.is_random};
  if (steps.plain) time.plain_seconds = time_steps(steps.plain);
  report(time);
  const Profile profile = record_profile(default_device(), in_place);
  replace_file(run.folder / "profile.txt", profile.table(60));
  replace_file(run.folder / "trace.json", profile.chrome_trace());
}

}  // namespace bench
