#include "pretrained.hpp"

#include <kiln/io.hpp>
#include <string>
#include <string_view>

#include "../common/model_folder.hpp"

namespace gpt2 {
namespace {

using nlohmann::json;

/// A linear layer's name there, and here.
constexpr std::pair<std::string_view, std::string_view> layer_names[] = {{"attn.c_attn.", "attn.in_proj_"},
                                                                         {"attn.c_proj.", "attn.out_proj."},
                                                                         {"mlp.c_fc.", "up."},
                                                                         {"mlp.c_proj.", "down."}};

/// Between the two conventions. Theirs keeps a linear layer's weight as [in, out].
kiln::StateDict<> translated(const kiln::StateDict<>& tensors, bool to_theirs) {
  kiln::StateDict<> result;
  for (const auto& [old_name, tensor] : tensors) {
    std::string name = old_name;
    for (const auto& [theirs, ours] : layer_names) {
      const std::string_view from = to_theirs ? ours : theirs;
      if (const std::size_t at = name.find(from); at != std::string::npos)
        name.replace(at, from.size(), to_theirs ? theirs : ours);
    }
    result[name] = name != old_name && tensor.rank() == 2 ? tensor.transpose(0, 1) : tensor;
  }
  return result;
}

/// Leaves out the causal masks that older files hold, and the output's weight, which is the embedding's.
std::optional<std::string> without_extras(const std::string& name) {
  constexpr std::string_view prefix = "transformer.";
  if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name == "lm_head.weight")
    return std::nullopt;
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

/// What `Model` cannot vary.
json fixed_settings() {
  return {{"model_type", "gpt2"},
          {"activation_function", "gelu_new"},
          {"tie_word_embeddings", true},
          {"scale_attn_weights", true},
          {"scale_attn_by_inverse_layer_idx", false}};
}

Config config_from(const json& file) {
  const json fixed = fixed_settings();
  for (const auto& setting : fixed.items()) {
    if (file.value(setting.key(), setting.value()) != setting.value())
      throw kiln::Error("config.json: expected " + setting.key() + " to be " + setting.value().dump() +
                        ", got " + file[setting.key()].dump());
  }
  const Config config{file.at("vocab_size"),
                      file.at("n_positions"),
                      file.at("n_embd"),
                      file.at("n_layer"),
                      file.at("n_head"),
                      file.value("resid_pdrop", 0.1),
                      file.value("layer_norm_epsilon", 1e-5)};
  if (config.layers < 1 || config.layers > 1000) throw kiln::Error("config.json: expected 1 to 1000 layers");
  return config;
}

}  // namespace

Model load(const std::filesystem::path& folder, std::optional<double> dropout) {
  Config config = read_json(folder / "config.json", config_from);
  config.dropout = dropout.value_or(config.dropout);
  const nn::SkipInit skip_init;
  Model model(config);
  nn::load_state_dict(model,
                      translated(kiln::io::load_safetensors(folder, {.rename = without_extras}), false));
  nn::eval(model);
  return model;
}

void save(const Model& model, const std::filesystem::path& folder) {
  const Config& c = model.config;
  json config = fixed_settings();
  config.update({{"architectures", {"GPT2LMHeadModel"}},
                 {"vocab_size", c.vocabulary},
                 {"n_positions", c.context},
                 {"n_embd", c.width},
                 {"n_layer", c.layers},
                 {"n_head", c.heads},
                 {"resid_pdrop", c.dropout},
                 {"embd_pdrop", c.dropout},
                 {"attn_pdrop", c.dropout},
                 {"layer_norm_epsilon", c.eps}});
  write_config(folder, config);
  kiln::io::save_safetensors(folder / "model.safetensors", translated(nn::state_dict(model), true));
}

}  // namespace gpt2
