#pragma once

#include "../common/command_line.hpp"

struct DemoOptions {
  explicit DemoOptions(CommandLine& line) {
    line.device();
    line.count("--epochs", epochs, "Passes over the training set");
    line.text("--data", data, "The folder of the four IDX files, plain or .gz");
    line.text("--save", save, "The file in which Ctrl-C saves the run");
    line.text("--resume", resume, "Such a file, to go on from");
    line.capture(captures);
    line.parse();
  }

  std::int64_t epochs = 2;
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string save = "fashion_mnist.safetensors";
  std::string resume;
  bool captures = false;
};
