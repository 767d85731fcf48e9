#include "pretrained.hpp"

#include <kiln/io.hpp>

#include "../common/model_folder.hpp"

namespace resnet {

using nlohmann::json;

Config Config::load(const std::filesystem::path& folder) {
  return read_json(folder / "config.json", [](const json& file) {
    Config config{file.at("architecture"), file.value("label_names", std::vector<std::string>()), {}};
    const json settings = file.value("pretrained_cfg", json::object());
    Preprocessing& p = config.preprocessing;
    p = {settings.value("input_size", json{3, p.size, p.size}).at(1), settings.value("crop_pct", p.crop),
         settings.value("interpolation", "") == "bicubic", settings.value("mean", p.mean),
         settings.value("std", p.deviation)};
    const std::int64_t classes = file.at("num_classes");
    if (classes < 1 || classes > 1'000'000 || p.size < 1 || !(p.crop > 0.1 && p.crop <= 1))
      throw kiln::Error("config.json: num_classes, input_size or crop_pct is out of range");
    while (std::ssize(config.classes) < classes)
      config.classes.push_back(std::to_string(config.classes.size()));
    return config;
  });
}

void Config::save(const std::filesystem::path& folder) const {
  const Preprocessing& p = preprocessing;
  write_config(folder, {{"architecture", architecture},
                        {"num_classes", classes.size()},
                        {"label_names", classes},
                        {"pretrained_cfg",
                         {{"input_size", {3, p.size, p.size}},
                          {"crop_pct", p.crop},
                          {"interpolation", p.is_bicubic ? "bicubic" : "bilinear"},
                          {"mean", p.mean},
                          {"std", p.deviation},
                          {"num_classes", classes.size()},
                          {"first_conv", "conv1"},
                          {"classifier", "fc"}}}});
}

Model load(const std::filesystem::path& folder) {
  const Config config = Config::load(folder);
  const nn::SkipInit skip_init;
  Model model(Architecture::named(config.architecture), std::ssize(config.classes));
  nn::load_state_dict(model, kiln::io::load_safetensors(folder));
  nn::eval(model);
  return model;
}

}  // namespace resnet
