#pragma once

#include <charconv>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

inline constexpr const char* usage = R"(usage: fashion_mnist [--device NAME] [--epochs N] [--data DIR]
  --device NAME  auto, cpu, cuda[:N] or vulkan[:N] (default: KILN_DEVICE, else the best one present)
  --epochs N     passes over the training set (default: 2)
  --data DIR     the four IDX files, plain or .gz (default: /usr/share/datasets/fashion-mnist)
)";

struct Options {
  std::optional<std::string> device;
  int epochs = 2;
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  bool help = false;
};

inline int parse_epochs(const std::string& text) {
  int epochs = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, epochs).ptr != end || epochs < 1) {
    throw std::invalid_argument("--epochs: expected a whole number of 1 or more, got '" + text + "'");
  }
  return epochs;
}

/// Reads `--flag value` and `--flag=value`. Throws `std::invalid_argument` for anything else.
inline Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    const std::string flag = argument.substr(0, argument.find('='));
    const auto value = [&] {
      if (flag != argument) return argument.substr(flag.size() + 1);
      if (next == arguments.end() || next->starts_with("--"))
        throw std::invalid_argument(flag + " needs a value");
      return *next++;
    };
    if (flag == "--device") {
      options.device = value();
    } else if (flag == "--epochs") {
      options.epochs = parse_epochs(value());
    } else if (flag == "--data") {
      options.data = value();
    } else if (flag == "--help" || flag == "-h") {
      options.help = true;
    } else {
      throw std::invalid_argument("expected --device, --epochs, --data or --help, got '" + argument + "'");
    }
  }
  return options;
}
