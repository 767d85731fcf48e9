#pragma once

#include <array>
#include <cstdint>
#include <kiln/kiln.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

// The residual networks of He et al. (2016), with the parameter names of torchvision and timm.
namespace resnet {

using kiln::Tensor;
namespace nn = kiln::nn;

struct Architecture {
  std::array<int, 4> blocks;
  bool has_bottlenecks;

  /// Such as "resnet18".
  static Architecture named(const std::string& name) {
    static const std::map<std::string, Architecture> known{{"resnet18", {{2, 2, 2, 2}, false}},
                                                           {"resnet34", {{3, 4, 6, 3}, false}},
                                                           {"resnet50", {{3, 4, 6, 3}, true}},
                                                           {"resnet101", {{3, 4, 23, 3}, true}},
                                                           {"resnet152", {{3, 8, 36, 3}, true}}};
    if (!known.contains(name)) throw kiln::Error("expected resnet18, 34, 50, 101 or 152, got '" + name + "'");
    return known.at(name);
  }

  std::int64_t expansion() const { return has_bottlenecks ? 4 : 1; }
};

inline nn::Conv2d<> conv(std::int64_t in, std::int64_t out, int size, int stride = 1) {
  nn::Conv2d<> layer(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
  nn::init::kaiming_normal(layer.weight, {.fan_out = true});
  return layer;
}

/// Two 3x3 convolutions, or in a bottleneck one between two of 1x1, beside a shortcut.
struct Block {
  nn::Conv2d<> conv1;
  nn::BatchNorm2d<> bn1;
  nn::Conv2d<> conv2;
  nn::BatchNorm2d<> bn2;
  std::optional<nn::Conv2d<>> conv3;
  std::optional<nn::BatchNorm2d<>> bn3;
  /// Empty where the shape stays.
  nn::Sequential<> downsample;
  KILN_MODULE(conv1, bn1, conv2, bn2, conv3, bn3, downsample);

  Block(const Architecture& kind, std::int64_t in, std::int64_t width, int stride)
      : conv1(kind.has_bottlenecks ? conv(in, width, 1) : conv(in, width, 3, stride)),
        bn1(width),
        conv2(conv(width, width, 3, kind.has_bottlenecks ? stride : 1)),
        bn2(width) {
    const std::int64_t out = width * kind.expansion();
    if (kind.has_bottlenecks) {
      conv3 = conv(width, out, 1);
      bn3.emplace(out);
    }
    if (stride != 1 || in != out) downsample = {conv(in, out, 1, stride), nn::BatchNorm2d<>(out)};
  }

  Tensor<> operator()(const Tensor<>& x) const {
    Tensor<> y = bn2(conv2(relu(bn1(conv1(x)))));
    if (conv3) y = (*bn3)((*conv3)(relu(std::move(y))));
    return relu(std::move(y) + downsample(x));
  }
};

struct Model {
  nn::Conv2d<> conv1 = conv(3, 64, 7, 2);
  nn::BatchNorm2d<> bn1{64};
  nn::Sequential<> layer1, layer2, layer3, layer4;
  nn::Linear<> fc;
  KILN_MODULE(conv1, bn1, layer1, layer2, layer3, layer4, fc);

  Model(const Architecture& kind, std::int64_t classes) : fc(512 * kind.expansion(), classes) {
    std::int64_t channels = 64;
    int stage = 0;
    for (nn::Sequential<>* layer : {&layer1, &layer2, &layer3, &layer4}) {
      const std::int64_t width = 64 << stage;
      for (int i = 0; i < kind.blocks[stage]; ++i) {
        layer->push_back(Block(kind, channels, width, i == 0 && stage > 0 ? 2 : 1));
        channels = width * kind.expansion();
      }
      ++stage;
    }
  }

  /// The logits [N, classes] of normalized images [N, 3, H, W].
  Tensor<> operator()(const Tensor<>& images) const {
    Tensor<> x = max_pool2d(relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    return fc(mean(layer4(layer3(layer2(layer1(std::move(x))))), {2, 3}));
  }
};

}  // namespace resnet
