#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "../common/model_folder.hpp"
#include "pretrained.hpp"

namespace llama {
namespace {

using nlohmann::json;

[[noreturn]] void refuse(const std::string& complaint) { throw kiln::Error("config.json: " + complaint); }

/// The files write null for a setting that has its default.
template <class T>
T value_or(const json& object, const char* key, const T& fallback) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : fallback;
}

std::int64_t count_of(const json& file, const char* key, std::int64_t fallback = 0,
                      std::int64_t most = 1 << 24) {
  const std::int64_t count = value_or(file, key, fallback);
  if (count < 1 || count > most)
    refuse("expected " + std::string(key) + " to be from 1 to " + std::to_string(most));
  return count;
}

std::vector<float> frequencies_from(const json& file, std::int64_t head_width) {
  const json rope = value_or(file, "rope_parameters", value_or(file, "rope_scaling", json::object()));
  const std::string type = value_or(rope, "rope_type", value_or<std::string>(rope, "type", "default"));
  if (value_or(rope, "partial_rotary_factor", value_or(file, "partial_rotary_factor", 1.0)) != 1)
    refuse("expected partial_rotary_factor to be 1");
  std::vector<float> frequencies =
      frequencies_for(value_or(rope, "rope_theta", value_or(file, "rope_theta", 1e4)), head_width);
  if (type == "default") return frequencies;
  if (type != "linear" && type != "llama3")
    refuse("expected the rope_type default, linear or llama3, got " + type);
  for (float& frequency : frequencies) {
    // Llama 3 slows only the pairs that turn few times within the context that it was first trained on.
    double kept = 0;
    if (type == "llama3") {
      const double turns =
          rope.at("original_max_position_embeddings").get<double>() * frequency / (2 * std::numbers::pi);
      const double low = rope.at("low_freq_factor");
      kept = std::clamp((turns - low) / (rope.at("high_freq_factor").get<double>() - low), 0.0, 1.0);
    }
    frequency =
        static_cast<float>(std::lerp(frequency / rope.at("factor").get<double>(), double{frequency}, kept));
  }
  return frequencies;
}

Config config_from(const json& file) {
  const std::string type = value_or<std::string>(file, "model_type", "");
  if (type != "llama" && type != "mistral" && type != "qwen2")
    refuse("unknown architecture '" + type + "'; expected the model_type llama, mistral or qwen2");
  const json fixed = {{"hidden_act", "silu"},
                      {"attention_bias", false},
                      {"mlp_bias", false},
                      {"rope_interleaved", false},
                      {"quantization_config", nullptr}};
  for (const auto& setting : fixed.items()) {
    if (file.value(setting.key(), setting.value()) != setting.value())
      refuse("expected " + setting.key() + " to be " + setting.value().dump() + ", got " +
             file[setting.key()].dump());
  }
  Config c{count_of(file, "vocab_size"), count_of(file, "hidden_size"), count_of(file, "intermediate_size"),
           count_of(file, "num_hidden_layers", 0, 1000), count_of(file, "num_attention_heads")};
  c.kv_heads = count_of(file, "num_key_value_heads", c.heads);
  c.head_width = count_of(file, "head_dim", c.width / c.heads);
  if (c.heads % c.kv_heads != 0 || c.head_width % 2 != 0)
    refuse("expected num_key_value_heads to divide num_attention_heads, and an even head_dim");
  c.is_tied = value_or(file, "tie_word_embeddings", false);
  c.context = count_of(file, "max_position_embeddings", 2048);
  // Within its window, sliding attention is full attention.
  if (value_or(file, "use_sliding_window", type == "mistral"))
    c.context = std::min(c.context, count_of(file, "sliding_window", c.context));
  c.eps = value_or(file, "rms_norm_eps", 1e-6);
  c.frequencies = frequencies_from(file, c.head_width);
  const auto is_positive = [](double number) { return number > 0 && std::isfinite(number); };
  if (!is_positive(c.eps) || !std::ranges::all_of(c.frequencies, is_positive))
    refuse("expected rms_norm_eps, rope_theta and the rope's factors to be positive");
  c.has_qkv_bias = type == "qwen2";
  if (value_or(file, "dtype", value_or<std::string>(file, "torch_dtype", "")) == "float16")
    c.dtype = kiln::DType::f16;
  return c;
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  return read_json(folder / "config.json", config_from);
}

std::vector<std::int64_t> read_stop_tokens(const std::filesystem::path& folder) {
  std::vector<std::int64_t> tokens;
  for (const char* const name : {"config.json", "generation_config.json"}) {
    if (!exists(folder / name)) continue;
    read_json(folder / name, [&](const json& file) {
      // Iterating over a number gives that number.
      for (const json& token : file.value("eos_token_id", json())) tokens.push_back(token);
    });
  }
  return tokens;
}

std::vector<float> frequencies_for(double base, std::int64_t head_width) {
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < head_width; i += 2)
    frequencies.push_back(
        static_cast<float>(std::pow(base, -static_cast<double>(i) / static_cast<double>(head_width))));
  return frequencies;
}

}  // namespace llama
