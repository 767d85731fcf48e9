// Models from ONNX files beside the same models written by hand. `./dev onnx speed` gives the folder of the
// files.

#include <kiln/io.hpp>

#include "measure.hpp"
#include "resnet/model.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr std::int64_t batch = 32;
constexpr std::int64_t tokens = 128;
constexpr std::int64_t width = 768;
constexpr std::int64_t vocabulary = 1000;

struct BertLayer {
  nn::Linear<> query{width, width}, key{width, width}, value{width, width}, out{width, width};
  nn::Linear<> up{width, 4 * width}, down{4 * width, width};
  nn::LayerNorm<> first{width}, second{width};
  KILN_MODULE(query, key, value, out, up, down, first, second);

  Tensor<> operator()(Tensor<> x, const Tensor<>& mask) const {
    const auto heads = [&](const nn::Linear<>& layer) {
      return layer(x).unflatten(2, {-1, 64}).transpose(1, 2);
    };
    const Tensor<> mixed =
        scaled_dot_product_attention(heads(query), heads(key), heads(value), {.attn_mask = mask});
    x = first(x + out(mixed.transpose(1, 2).flatten(2)));
    return second(x + down(gelu(up(x))));
  }
};

struct Bert {
  nn::Embedding<> words{vocabulary, width}, positions{512, width}, types{2, width};
  nn::LayerNorm<> norm{width};
  std::vector<BertLayer> layers{4};
  KILN_MODULE(words, positions, types, norm, layers);

  Tensor<> operator()(const Tensor<>& ids, const Tensor<>& mask) const {
    Tensor<> x = norm(words(ids) + types(zeros_like(ids)) + positions(arange(ids.size(1))));
    const Tensor<> visible = (mask != 0).unsqueeze(1).unsqueeze(1);
    for (const BertLayer& layer : layers) x = layer(x, visible);
    return x;
  }
};

/// Times inference and a training step, neither of them captured.
void time_model(const std::string& mode, auto model, const auto&... inputs) {
  nn::eval(model);
  const DType dtype = model_dtype();
  const auto infer = [&] {
    const NoGrad no_grad;
    const Autocast autocast(dtype, dtype != DType::f32);
    return model(inputs...);
  };
  report({.seconds = time_each_result(infer), .part = "inference", .mode = mode});
  optim::Sgd optimizer(nn::parameters(model), {.lr = 1e-6});
  const auto step = training_step(optimizer, dtype, [&] { return mean(square(model(inputs...))); });
  report({.seconds = time_steps(step), .part = "training", .mode = mode});
}

void imported_resnet(const Run& run) {
  const Tensor<> images = randn({batch, 3, 224, 224});
  time_model("by hand", resnet::Model(resnet::Architecture::named("resnet50"), 1000), images);
  time_model("imported", io::OnnxModel<>(run.folder / "resnet50.script/model.onnx"), images);
}

void imported_bert(const Run& run) {
  const Tensor<> ids = randint(vocabulary, {batch, tokens});
  const Tensor<> mask = (arange(tokens) < tokens - arange(batch).unsqueeze(1)).to(DType::i64);
  time_model("by hand", Bert(), ids, mask);
  for (const std::string exporter : {"script", "dynamo"})
    time_model(exporter, io::OnnxModel<>(run.folder / ("bert." + exporter) / "model.onnx"), ids, mask);
}

constexpr Workload workloads[] = {
    {"imported_resnet", imported_resnet, {}, {}, "ResNet-50, batch 32"},
    {"imported_bert", imported_bert, {}, {}, "Four layers of BERT, batch 32, 128 tokens"},
};
const Group group("imported", workloads);

}  // namespace
}  // namespace bench
