#pragma once

#include "../common/flags.hpp"

inline constexpr const char* usage =
    R"(usage: fashion_mnist [--device NAME] [--epochs N] [--data DIR] [--save FILE] [--resume FILE] [--capture on]
  --device NAME  auto, cpu, cuda[:N] or vulkan[:N] (default: KILN_DEVICE, else the best one present)
  --epochs N     passes over the training set (default: 2)
  --data DIR     the four IDX files, plain or .gz (default: /usr/share/datasets/fashion-mnist)
  --save FILE    where Ctrl-C saves the run (default: fashion_mnist.safetensors)
  --resume FILE  such a file, to go on from
  --capture on   records the step once and replays it, which is faster on a GPU (default: off)
)";

inline Flags parse_options(const Flags::Words& words) {
  return {words,
          {{"--epochs", "2"},
           {"--data", "/usr/share/datasets/fashion-mnist"},
           {"--save", "fashion_mnist.safetensors"},
           {"--resume", ""},
           {"--capture", "off"}}};
}
