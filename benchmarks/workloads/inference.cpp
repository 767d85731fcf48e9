// Inference on the CPU with weights and activations in f32 or in bf16. The twins are in inference.py.

#include "bert.hpp"
#include "model.hpp"
#include "resnet/model.hpp"

namespace bench {
namespace {

using namespace kiln;

void infer(const Run& run, auto& model, DType dtype, const auto&... batch) {
  nn::eval(model);
  Inputs inputs{nn::state_dict(model), {batch...}, dtype};
  nn::to(model, dtype);
  const NoGrad no_grad;
  auto step = capture([&](const auto&... given) { return mean(square(model(given...).to(DType::f32))); });
  measure_model(run, std::move(inputs), {[&] { return step(batch...); }});
}

template <DType Type>
void resnet50(const Run& run) {
  resnet::Model model(resnet::Architecture::named("resnet50"), 1000);
  infer(run, model, Type,
        randn({run.sizes[0], run.sizes[1], run.sizes[1], 3}).permute({0, 3, 1, 2}).to(Type));
}

template <DType Type>
void bert(const Run& run) {
  Bert model(12);
  const Tensor<> ids = randint(Bert::vocabulary, {run.sizes[0], run.sizes[1]});
  infer(run, model, Type, ids, ones_like(ids));
}

constexpr Workload workloads[] = {
    {"serve_resnet_f32", resnet50<DType::f32>, {16, 224}, {}, "ResNet-50 in f32, batch {}, width {}"},
    {"serve_resnet_bf16", resnet50<DType::bf16>, {16, 224}, {}, "ResNet-50 in bf16, batch {}, width {}"},
    {"serve_bert_f32", bert<DType::f32>, {8, 128}, {}, "BERT in f32, batch {}, {} tokens"},
    {"serve_bert_bf16", bert<DType::bf16>, {8, 128}, {}, "BERT in bf16, batch {}, {} tokens"},
};
const Group group("serving", workloads, Kind::whole_model);

}  // namespace
}  // namespace bench
