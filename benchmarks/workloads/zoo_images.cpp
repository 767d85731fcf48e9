// The zoo's models of images and sound. Their twins are in zoo_images.py.

#include "workloads/zoo.hpp"

namespace bench {
namespace {

using namespace kiln;

struct TimedBlock {
  Sequential first, second;
  Linear time;
  Conv2d skip;
  KILN_MODULE(first, second, time, skip);

  TimedBlock(Size in, Size out)
      : first(nn::GroupNorm<>(8, in), nn::Silu{}, Conv2d(in, out, 3, {.padding = 1})),
        second(nn::GroupNorm<>(8, out), nn::Silu{}, Conv2d(out, out, 3, {.padding = 1})),
        time(128, out),
        skip(in, out, 1) {}

  T operator()(const T& x, const T& t) const {
    return second(first(x) + time(t).unsqueeze(2).unsqueeze(3)) + skip(x);
  }
};

/// A diffusion model's U-Net.
struct UNet {
  Sequential time = mlp<nn::Silu>({64, 128, 128});
  Conv2d stem{3, 64, 3, {.padding = 1}};
  std::vector<TimedBlock> down{{64, 64}, {64, 128}, {128, 256}};
  TimedBlock middle{256, 256};
  std::vector<TimedBlock> up{{512, 128}, {256, 64}, {128, 64}};
  Sequential head{nn::GroupNorm<>(8, 64), nn::Silu{}, Conv2d(64, 3, 3, {.padding = 1})};
  KILN_MODULE(time, stem, down, middle, up, head);

  T operator()(const T& noisy, const T& steps, const T& noise) const {
    const T angles = steps.unsqueeze(1) * exp(arange(32) * -0.3);
    const T t = time(cat({sin(angles), cos(angles)}, 1));
    T x = stem(noisy);
    std::vector<T> skips;
    for (const TimedBlock& block : down) x = avg_pool2d(skips.emplace_back(block(x, t)), 2);
    x = middle(x, t);
    for (const TimedBlock& block : up) {
      x = block(cat({interpolate(x, {.scale_factor = 2.0}), skips.back()}, 1), t);
      skips.pop_back();
    }
    return mse_loss(head(x), noise);
  }
};

void unet(const Run& run) {
  const Size batch = run.sizes[0], width = run.sizes[1];
  train_model(run, UNet{}, images(batch, 3, width), 100 * rand({batch}), images(batch, 3, width));
}

Sequential conv_norm(Size in, Size out, Size kernel, Size stride = 1, Size groups = 1) {
  return {Conv2d(in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}),
          nn::BatchNorm2d<>(out)};
}

/// An inverted residual block with a squeeze-and-excitation gate.
struct MobileBlock {
  Sequential widen, depthwise, gate, project;
  KILN_MODULE(widen, depthwise, gate, project);

  MobileBlock(Size in, Size out, Size kernel, Size stride)
      : widen(conv_norm(in, 4 * in, 1)),
        depthwise(conv_norm(4 * in, 4 * in, kernel, stride, 4 * in)),
        gate(mlp<nn::Relu>({4 * in, in, 4 * in})),
        project(conv_norm(4 * in, out, 1)) {}

  T operator()(const T& x) const {
    T y = hardswish(depthwise(hardswish(widen(x))));
    y = project(y * sigmoid(gate(mean(y, {2, 3}))).unsqueeze(2).unsqueeze(3));
    return y.shape() == x.shape() ? x + y : y;
  }
};

struct MobileNet {
  Sequential stem = conv_norm(3, 16, 3, 2);
  std::vector<MobileBlock> blocks{{16, 24, 3, 2}, {24, 24, 3, 1}, {24, 40, 5, 2},  {40, 40, 5, 1},
                                  {40, 80, 3, 2}, {80, 80, 3, 1}, {80, 160, 5, 2}, {160, 160, 5, 1}};
  Linear head{160, 1000};
  KILN_MODULE(stem, blocks, head);

  T operator()(const T& photos, const T& labels) const {
    T x = hardswish(stem(photos));
    for (const MobileBlock& block : blocks) x = block(x);
    return cross_entropy(head(mean(x, {2, 3})), labels);
  }
};

struct ConvNextBlock {
  Conv2d depthwise;
  nn::LayerNorm<> norm;
  Sequential mix;
  nn::Parameter<> scale;
  KILN_MODULE(depthwise, norm, mix, scale);

  explicit ConvNextBlock(Size width)
      : depthwise(width, width, 7, {.padding = 3, .groups = width}),
        norm(width),
        mix(mlp<nn::Gelu>({width, 4 * width, width})),
        scale(full({width}, 0.1)) {}

  T operator()(const T& x) const {
    return x + (scale.value() * mix(norm(depthwise(x).permute({0, 2, 3, 1})))).permute({0, 3, 1, 2});
  }
};

struct ConvNext {
  Sequential body{Conv2d(3, 96, 4, {.stride = 4}),    ConvNextBlock(96),  ConvNextBlock(96),
                  Conv2d(96, 192, 2, {.stride = 2}),  ConvNextBlock(192), ConvNextBlock(192),
                  Conv2d(192, 384, 2, {.stride = 2}), ConvNextBlock(384), ConvNextBlock(384)};
  Sequential head{nn::LayerNorm<>(384), Linear(384, 1000)};
  KILN_MODULE(body, head);

  T operator()(const T& photos, const T& labels) const {
    return cross_entropy(head(mean(body(photos), {2, 3})), labels);
  }
};

struct VisionTransformer {
  static constexpr Size width = 384;
  Conv2d patches{3, width, 16, {.stride = 16}};
  nn::Parameter<> token{0.02 * randn({1, 1, width})};
  nn::Parameter<> positions{0.02 * randn({1025, width})};
  std::vector<nn::TransformerEncoderLayer<>> blocks = several<nn::TransformerEncoderLayer<>>(
      6, width, 6,
      nn::TransformerEncoderLayerOptions<>{.dim_feedforward = 4 * width,
                                           .dropout = 0,
                                           .activation = nn::Gelu{},
                                           .batch_first = true,
                                           .norm_first = true});
  Sequential head{nn::LayerNorm<>(width), Linear(width, 1000)};
  KILN_MODULE(patches, token, positions, blocks, head);

  T operator()(const T& photos, const T& labels) const {
    T x = cat({token.value().expand({photos.size(0), 1, width}), patches(photos).flatten(2).transpose(1, 2)},
              1);
    x = x + positions.value().slice(0, 0, x.size(1));
    for (const auto& block : blocks) x = block(x);
    return cross_entropy(head(x.select(1, 0)), labels);
  }
};

template <class Model>
void classifier(const Run& run) {
  train_model(run, Model{}, images(run.sizes[0], 3, run.sizes[1]), randint(1000, {run.sizes[0]}));
}

/// A feature pyramid and a one-stage detector's head, with a focal loss.
struct Detector {
  static constexpr Size width = 128;
  static constexpr Size classes = 80;
  std::vector<Conv2d> lateral{{64, width, 1}, {128, width, 1}, {256, width, 1}};
  Sequential tower{Conv2d(width, width, 3, {.padding = 1}), nn::GroupNorm<>(32, width), nn::Relu{},
                   Conv2d(width, width, 3, {.padding = 1}), nn::GroupNorm<>(32, width), nn::Relu{}};
  Conv2d scores{width, classes, 3, {.padding = 1}};
  Conv2d boxes{width, 4, 3, {.padding = 1}};
  KILN_MODULE(lateral, tower, scores, boxes);

  T operator()(const T& fine, const T& medium, const T& coarse, const T& labels, const T& targets) const {
    const T top = lateral[2](coarse);
    const T middle = lateral[1](medium) + interpolate(top, {.scale_factor = 2.0});
    const T bottom = lateral[0](fine) + interpolate(middle, {.scale_factor = 2.0});
    std::vector<T> all_scores, all_boxes;
    for (const T& level : {bottom, middle, top}) {
      const T features = tower(level);
      all_scores.push_back(scores(features).flatten(2).transpose(1, 2));
      all_boxes.push_back(boxes(features).flatten(2).transpose(1, 2));
    }
    const T logits = cat(all_scores, 1).to(DType::f32);
    const T hot = (labels.unsqueeze(2) == arange(classes)).to(DType::f32);
    const T focal = square(hot - sigmoid(logits)) *
                    binary_cross_entropy_with_logits(logits, hot, {.reduction = Reduction::none});
    const T is_object = (labels < classes).unsqueeze(2);
    return (sum(focal) + sum(abs(cat(all_boxes, 1) - targets) * is_object)) / sum(is_object);
  }
};

void detector(const Run& run) {
  const Size batch = run.sizes[0], width = run.sizes[1], anchors = width * width * 21 / 16;
  train_model(run, Detector{}, images(batch, 64, width), images(batch, 128, width / 2),
              images(batch, 256, width / 4), randint(400, {batch, anchors}), randn({batch, anchors, 4}));
}

/// Gated, dilated, causal convolutions over a waveform.
struct WaveNet {
  static constexpr Size width = 64;
  nn::Conv1d<> stem{1, width, 1};
  std::vector<nn::Conv1d<>> dilated;
  std::vector<nn::Conv1d<>> mix = several<nn::Conv1d<>>(8, width, 2 * width, 1);
  nn::Conv1d<> head{width, 256, 1};
  KILN_MODULE(stem, dilated, mix, head);

  WaveNet() {
    for (int layer = 0; layer < 8; ++layer)
      dilated.push_back({width, 2 * width, 3, {.dilation = 1 << layer}});
  }

  T operator()(const T& wave, const T& next) const {
    T x = stem(wave), skips;
    for (int layer = 0; layer < 8; ++layer) {
      const std::vector<T> gates = chunk(dilated[layer](pad(x, {2 << layer, 0})), 2, 1);
      const std::vector<T> parts = chunk(mix[layer](tanh(gates[0]) * sigmoid(gates[1])), 2, 1);
      x = x + parts[0];
      skips = layer == 0 ? parts[1] : skips + parts[1];
    }
    return cross_entropy(head(relu(skips)), next);
  }
};

void wavenet(const Run& run) {
  const Size batch = run.sizes[0], length = run.sizes[1];
  train_model(run, WaveNet{}, randn({batch, 1, length}), randint(256, {batch, length}));
}

constexpr Workload workloads[] = {
    {"unet", unet, {2, 32}, {64, 64}, "Diffusion U-Net, batch {}, width {}"},
    {"mobilenet", classifier<MobileNet>, {8, 96}, {128, 224}, "Mobile network, batch {}, width {}"},
    {"convnext", classifier<ConvNext>, {2, 96}, {64, 224}, "ConvNeXt, batch {}, width {}"},
    {"vit", classifier<VisionTransformer>, {2, 96}, {128, 224}, "Vision transformer, batch {}, width {}"},
    {"detector", detector, {2, 16}, {16, 80}, "Detection head, batch {}, width {}"},
    {"wavenet", wavenet, {2, 1024}, {16, 16000}, "WaveNet, batch {}, {} samples"},
};
const Group group("zoo", workloads, Kind::whole_model);

}  // namespace
}  // namespace bench
