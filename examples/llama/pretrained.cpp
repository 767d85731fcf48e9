#include "pretrained.hpp"

#include <algorithm>
#include <functional>
#include <kiln/io.hpp>
#include <set>
#include <string>

namespace llama {
namespace {

/// `source` gives the weight of a name, whose cell has a value that is made up when it is first read.
Model assemble(Config config, int bits,
               const std::function<Tensor<>(const std::string&, const kiln::Cell<>&)>& source) {
  if (bits == 32) config.dtype = kiln::DType::f32;
  const nn::SkipInit skip_init;
  Model model(config);
  nn::to(model, config.dtype);
  nn::freeze(model);
  const auto fill = [&](const std::string& name, const kiln::Cell<>& cell, int own_bits) {
    Tensor<> weight = source(name, cell);
    if (own_bits < 16 && weight.rank() == 2 && !is_quantized(weight))
      weight = quantize(weight, {.bits = own_bits});
    nn::load_state_dict(model, kiln::StateDict<>{{name, weight}}, {.strict = false});
  };
  // The largest come first, while little else is in memory.
  auto cells = nn::named_parameters(model);
  for (const char* const name : {"embed_tokens.weight", "lm_head.weight"}) {
    if (const auto entry = cells.extract(name)) fill(name, entry.mapped(), std::max(bits, 8));
    release_unused_memory(kiln::default_device());
  }
  for (const auto& [name, cell] : cells) fill(name, cell, bits);
  release_unused_memory(kiln::default_device());
  return model;
}

}  // namespace

Model load(const std::filesystem::path& folder, const Config& config, int bits) {
  const kiln::io::SafetensorsFile file(folder);
  const std::vector<std::string> names = file.names();
  std::set<std::string> unread(names.begin(), names.end());
  Model model = assemble(config, bits, [&](const std::string& name, const kiln::Cell<>& /*cell*/) {
    const std::string stored = name.starts_with("lm_head.") ? name : "model." + name;
    unread.erase(stored);
    return file.load(stored);
  });
  for (const std::string& name : unread) {
    // Some files repeat the tied weight, or hold the frequencies.
    if (name != "lm_head.weight" && !name.ends_with(".inv_freq"))
      throw kiln::Error(folder.string() + ": the model that config.json describes has no use for " + name);
  }
  return model;
}

Model with_random_weights(const Config& config, int bits) {
  return assemble(config, bits,
                  [](const std::string& /*name*/, const kiln::Cell<>& cell) { return cell.value(); });
}

Decoder decoder_of(const Model& model, std::int64_t capacity, const kiln::SampleOptions& sampling) {
  const auto logits = [&model](const Tensor<>& tokens, Caches& caches) {
    return model.logits(model.features(tokens, caches).select(1, -1));
  };
  return {logits, model.layers.size(), capacity, sampling};
}

}  // namespace llama
