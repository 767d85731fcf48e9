#include "settings.hpp"

#include <limits>
#include <map>

#include "toml_table.hpp"

#if defined(KILN_WITH_VULKAN)
#include <kiln/vulkan.hpp>
#endif

namespace bdh {
namespace {

constexpr std::int64_t most_steps = 1 << 30;
constexpr std::int64_t largest_size = 1 << 20;

Config read_model(TomlTable table) {
  Config model;
  table.read("layers", model.layers, 1, 1024);
  table.read("width", model.width, 1, 1 << 16);
  table.read("heads", model.heads, 1, 1024);
  table.read("multiplier", model.multiplier, 1, 4096);
  table.read("dropout", model.dropout, 0, 1);
  std::string positions = "decay";
  table.read("positions", positions, {"decay", "rotary"});
  model.positions = positions == "rotary" ? Positions::rotary : Positions::decay;
  table.read("rollout", model.rollout, {1, 2, 4, 8, 16});
  table.finish();

  const std::string all_neurons = "multiplier * width = " + std::to_string(model.multiplier * model.width);
  if (model.multiplier * model.width % model.heads != 0)
    table.refuse("heads", "expected a divisor of " + all_neurons + ", got " + std::to_string(model.heads));
  if (model.positions == Positions::rotary && model.neurons() % 2 != 0) {
    table.refuse("positions", "\"rotary\" needs an even number of neurons in a head, but there are " +
                                  std::to_string(model.neurons()));
  }
  return model;
}

FusedKernels read_fused_kernels(TomlTable table) {
  FusedKernels fused;
  table.read("enabled", fused.enabled);
  table.read("recurrent", fused.recurrent);
  table.read("rollout", fused.rollout);
  table.finish();
  return fused;
}

Training read_training(TomlTable table) {
  Training training;
  table.read("steps", training.steps, 1, most_steps);
  table.read("validate_every", training.validate_every, 1, most_steps);
  table.read("batch", training.batch, 1, largest_size);
  table.read("context", training.context, 1, largest_size);
  table.read("lr", training.lr, 0, 10);
  table.read("weight_decay", training.weight_decay, 0, 10);
  std::string precision = "f32";
  table.read("precision", precision, {"f32", "bf16", "f16"});
  if (precision != "f32") training.autocast = precision == "f16" ? kiln::DType::f16 : kiln::DType::bf16;
  table.read("seed", training.seed, 0, std::numeric_limits<std::int64_t>::max());
  table.finish();
  return training;
}

Overrides read_overrides(TomlTable table) {
  Overrides overrides;
  table.read("fused_core_recurrent", overrides.recurrent);
  table.read("fused_core_rollout", overrides.rollout);
  table.finish();
  return overrides;
}

VulkanSettings read_vulkan(TomlTable table) {
  VulkanSettings vulkan;
  table.read("backend", vulkan.backend, {"auto", "vulkan", "metal", "dx12", "opengl"});
  table.read("tasks_max", vulkan.tasks_max, 1, largest_size);
  table.read("memory", vulkan.memory, {"subslices", "exclusive"});
  vulkan.training = read_overrides(table.table("training"));
  vulkan.inference = read_overrides(table.table("inference"));
  table.finish();
  return vulkan;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace

Settings Settings::parse(std::string_view text, const std::string& source) {
  const toml::table document = TomlTable::parse(text, source);
  TomlTable root(&document);
  Settings settings{read_model(root.table("model")),
                    read_fused_kernels(root.table("fused_kernels")),
                    read_training(root.table("training")),
                    {}};
  const TomlTable vulkan = root.table("vulkan");
  const TomlTable wgpu = root.table("wgpu");
  if (root.has("vulkan") && root.has("wgpu"))
    root.refuse("wgpu", "it is another name for [vulkan], which is there too; keep one");
  settings.vulkan = read_vulkan(root.has("wgpu") ? wgpu : vulkan);
  root.finish();
  return settings;
}

FusedKernels Settings::fused_kernels_for(std::string_view device, Phase phase) const {
  FusedKernels fused = fused_kernels;
  if (!is_vulkan(device)) return fused;
  auto [recurrent, rollout] = phase == Phase::training ? vulkan.training : vulkan.inference;
  if (!recurrent && lower_case(device).ends_with("-fused-core")) recurrent = true;
  if (recurrent) {
    fused.recurrent = *recurrent;
    fused.enabled = fused.enabled || *recurrent;
  }
  fused.rollout = rollout.value_or(recurrent.value_or(fused.rollout));
  return fused;
}

bool is_vulkan(std::string_view device) {
  const std::string family = lower_case(device.substr(0, device.find_first_of(":-")));
  return family == "vulkan" || family == "wgpu";
}

void configure([[maybe_unused]] const kiln::Device& device, [[maybe_unused]] const VulkanSettings& settings) {
#if defined(KILN_WITH_VULKAN)
  using kiln::Vulkan;
  if (!is_vulkan(device.name())) return;
  const std::map<std::string, Vulkan::Api> apis{{"auto", Vulkan::Api::automatic},
                                                {"vulkan", Vulkan::Api::vulkan},
                                                {"metal", Vulkan::Api::metal},
                                                {"dx12", Vulkan::Api::dx12},
                                                {"opengl", Vulkan::Api::opengl}};
  Vulkan::configure({std::stoi(device.name().substr(device.name().find(':') + 1))},
                    {static_cast<int>(settings.tasks_max),
                     settings.memory == "exclusive" ? Vulkan::Memory::exclusive : Vulkan::Memory::subslices,
                     apis.at(settings.backend)});
#endif
}

}  // namespace bdh
