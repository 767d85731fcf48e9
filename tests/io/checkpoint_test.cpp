#include "kiln/data.hpp"
#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Resuming, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

using T = Tensor<>;

/// Every kind of part. fixtures/checkpoint-1.safetensors is such a run after three steps on the CPU.
struct Session {
  nn::Sequential<> model{nn::Conv2d<>{2, 4, 2}, nn::BatchNorm2d<>{4}, nn::Dropout<>{0.25}, nn::Flatten{},
                         nn::Linear<>{16, 1}};
  optim::AdamW<> optimizer;
  optim::Scheduler scheduler{optimizer, optim::schedule::cosine(10)};
  optim::GradScaler scaler{{.init_scale = 4, .growth_interval = 2}};
  DataLoader<TensorDataset<Default, 1>> loader;

  explicit Session(const optim::AdamWOptions& options, std::uint64_t seed = 7)
      : optimizer(nn::parameters(model), options),
        loader(TensorDataset(sin(arange(8.0 * 18)).reshape({8, 2, 3, 3})),
               {.batch_size = 4, .shuffle = true, .num_workers = 1, .seed = seed}) {}

  Captured<std::function<T(T)>> step{[this](const T& x) {
    T loss = mean(square(model(x) - 1));
    optimizer.step(scaler.backward(loss));
    return loss;
  }};

  std::vector<double> train(int steps) {
    std::vector<double> losses;
    for (; steps > 0; --steps, scheduler.step()) losses.push_back(step(loader.next()[0]).item<double>());
    return losses;
  }
  void save(const std::filesystem::path& path) const {
    io::save_checkpoint(path, model, optimizer, scheduler, scaler, loader);
  }
  void load(const std::filesystem::path& path) {
    io::load_checkpoint(path, model, optimizer, scheduler, scaler, loader);
  }
};

constexpr optim::AdamWOptions first_options{.lr = 0.1, .betas = {0.8, 0.9}, .amsgrad = true};

TEST_P(Resuming, RepeatsARunBitForBit) {
  set_deterministic(true);
  const ScratchFolder folder;
  Session straight(first_options);
  straight.train(3);
  straight.save(folder.path() / "run");
  const std::vector<double> want = straight.train(4);

  Session resumed({.lr = 0.5}, 8);
  resumed.train(2);
  resumed.load(folder.path() / "run");
  EXPECT_EQ(resumed.train(4), want);
  EXPECT_EQ(resumed.scaler.scale(), straight.scaler.scale());
  set_deterministic(false);
}

TEST_P(Resuming, OpensVersionOne) {
  Session session({});
  session.load(fixture("checkpoint-1.safetensors"));
  EXPECT_TRUE(session.optimizer.options().amsgrad);
  EXPECT_EQ(session.scheduler.steps_taken(), 3);
  EXPECT_EQ(session.scaler.scale(), 8);
  EXPECT_TRUE(is_near({{3}, session.train(3)}, {{3}, {2.135722, 0.122385, 0.754334}}, 1e-3));
}

TEST(CheckpointFiles, HoldNoMomentsOfWhatWasAlwaysFrozen) {
  const DeviceGuard on_cpu(Device("cpu"));
  const ScratchFolder folder;
  nn::Linear<> model(2, 2);
  nn::freeze(model.weight);
  optim::Adam optimizer(nn::parameters(model));
  io::save_checkpoint(folder.path() / "run", optimizer);
  EXPECT_EQ(io::SafetensorsFile(folder.path() / "run").names().size(), 3);
  nn::unfreeze(model);
  optimizer.step(sum(model(ones({2}))).backward());
  io::load_checkpoint(folder.path() / "run", optimizer);
  EXPECT_TRUE(holds(optimizer.state(model.weight.cell()).at("exp_avg").value(), {0, 0, 0, 0}));
}

TEST(CheckpointFiles, HoldTheParametersThatOnlyTheOptimizerHas) {
  const DeviceGuard on_cpu(Device("cpu"));
  const ScratchFolder folder;
  nn::Linear<> model(2, 2);
  const nn::Parameter<> temperature(tensor({3.F}));
  optim::Sgd optimizer(nn::parameters(model));
  optimizer.add_param_group(nn::parameters(temperature));
  io::save_checkpoint(folder.path() / "run", optimizer, model);
  EXPECT_EQ(io::SafetensorsFile(folder.path() / "run").names().size(), 3);
  temperature.cell().set(zeros({1}));
  io::load_checkpoint(folder.path() / "run", model, optimizer);
  EXPECT_TRUE(holds(temperature.value(), {3}));
  EXPECT_TRUE(temperature.value().requires_grad());
}

TEST(CheckpointFiles, ModulesAloneLeaveTheRandomStream) {
  const DeviceGuard on_cpu(Device("cpu"));
  const ScratchFolder folder;
  nn::Linear<> model(2, 2);
  optim::Sgd optimizer(nn::parameters(model));
  const auto draw_after = [&](auto&... parts) {
    manual_seed(9);
    io::load_checkpoint(folder.path() / "run", parts...);
    return rand({1}).item<float>();
  };
  io::save_checkpoint(folder.path() / "run", model, optimizer);
  const auto saved = rand({1}).item<float>();
  manual_seed(9);
  const auto seeded = rand({1}).item<float>();
  EXPECT_EQ(draw_after(model), seeded);
  EXPECT_EQ(draw_after(model, optimizer), saved);
  EXPECT_EQ(draw_after(), saved);
}

TEST(CheckpointFiles, AFailedLoadChangesNothing) {
  const DeviceGuard on_cpu(Device("cpu"));
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "run";
  nn::Linear<> saved(2, 2);
  io::save_checkpoint(path, saved, optim::Sgd(nn::parameters(saved)));

  nn::Linear<> model(2, 2);
  const T before = model.weight.value();
  optim::Adam adam(nn::parameters(model));
  optim::Sgd partial(nn::parameters(model.weight));
  nn::Linear<> wider(3, 2);
  optim::GradScaler scaler;
  EXPECT_ERROR("optimizer: expected Adam with 1 group(s), got Sgd with 1",
               io::load_checkpoint(path, model, adam));
  EXPECT_ERROR("expected 1 parameter(s) in group 0, got 2", io::load_checkpoint(path, model, partial));
  EXPECT_ERROR("it holds no scaler, only: model optimizer random", io::load_checkpoint(path, model, scaler));
  EXPECT_ERROR("expected f32 [2, 3] for weight", io::load_checkpoint(path, wider));
  EXPECT_TRUE(agrees(model.weight.value(), before));
  io::load_checkpoint(path, model);
  EXPECT_TRUE(agrees(model.weight.value(), saved.weight.value()));

  io::save_safetensors(path, {});
  EXPECT_ERROR("not a checkpoint", io::load_checkpoint(path, model));
  io::save_safetensors(path, {}, {{{"kiln.checkpoint", "2"}}});
  EXPECT_ERROR("of version 1, got 2", io::load_checkpoint(path, model));
}

}  // namespace
}  // namespace kiln::test
