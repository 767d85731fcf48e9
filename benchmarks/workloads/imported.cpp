// Models from ONNX files beside the same models written by hand. `./dev onnx speed` gives the folder of the
// files.

#include <functional>
#include <kiln/io.hpp>
#include <memory>

#include "bert.hpp"
#include "measure.hpp"
#include "resnet/model.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr std::int64_t batch = 32;
constexpr std::int64_t tokens = 128;

/// A model's inference and training step, neither of them captured.
struct Steps {
  std::string mode;
  std::function<Tensor<>()> infer, train;
};

template <class Model>
Steps steps_of(const std::string& mode, Model given, const auto&... inputs) {
  const auto model = std::make_shared<Model>(std::move(given));
  nn::eval(*model);
  const DType dtype = model_dtype();
  const auto optimizer = std::make_shared<optim::Sgd<>>(optim::Sgd(nn::parameters(*model), {.lr = 1e-6}));
  const auto infer = [=] {
    const NoGrad no_grad;
    const Autocast autocast(dtype, dtype != DType::f32);
    return (*model)(inputs...);
  };
  const auto loss = [=] { return mean(square((*model)(inputs...))); };
  return {mode, infer, [=] { return training_step(*optimizer, dtype, loss)(); }};
}

/// The models take turns, since the host's speed drifts by more than they differ.
void time_models(const std::vector<Steps>& models) {
  constexpr std::size_t rounds = 7;
  for (const bool trains : {false, true}) {
    std::vector<std::array<double, rounds>> times(models.size());
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t i = 0; i < models.size(); ++i)
        times[i][round] = trains ? time_steps(models[i].train) : time_each_result(models[i].infer);
    }
    for (std::size_t i = 0; i < models.size(); ++i) {
      std::ranges::sort(times[i]);
      report({.seconds = times[i][rounds / 2],
              .part = trains ? "training" : "inference",
              .mode = models[i].mode});
    }
  }
}

void imported_resnet(const Run& run) {
  const Tensor<> images = randn({batch, 3, 224, 224});
  time_models({steps_of("by hand", resnet::Model(resnet::Architecture::named("resnet50"), 1000), images),
               steps_of("imported", io::OnnxModel<>(run.folder / "resnet50.script/model.onnx"), images)});
}

void imported_bert(const Run& run) {
  const Tensor<> ids = randint(Bert::vocabulary, {batch, tokens});
  const Tensor<> mask = (arange(tokens) < tokens - arange(batch).unsqueeze(1)).to(DType::i64);
  std::vector<Steps> models{steps_of("by hand", Bert(4), ids, mask)};
  for (const std::string exporter : {"script", "dynamo"})
    models.push_back(
        steps_of(exporter, io::OnnxModel<>(run.folder / ("bert." + exporter) / "model.onnx"), ids, mask));
  time_models(models);
}

constexpr Workload workloads[] = {
    {"imported_resnet", imported_resnet, {}, {}, "ResNet-50, batch 32"},
    {"imported_bert", imported_bert, {}, {}, "Four layers of BERT, batch 32, 128 tokens"},
};
const Group group("imported", workloads);

}  // namespace
}  // namespace bench
