// The ranks together against one process with whole batches, which each rank also runs by itself.
#include <algorithm>
#include "mpi/in_world.hpp"
#include "mpi/task.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using distributed::World;
using T = Tensor<>;

constexpr double allowed = 1e-5;

class Training : public InWorld {
 protected:
  /// Also that all ranks have the same bits.
  void expect_same_weights(const Task& together, const Task& alone) const {
    const StateDict<> want = nn::state_dict(alone.model);
    for (const auto& [name, value] : nn::state_dict(together.model)) {
      EXPECT_LT(amax(abs(value - want.at(name))).item<double>(), allowed) << name;
      EXPECT_TRUE(agrees(broadcast(world, value), value)) << name;
    }
  }

  static void expect_same_history(const FitResult& got, const FitResult& want) {
    ASSERT_EQ(got.history.size(), want.history.size());
    for (std::size_t round = 0; round < want.history.size(); ++round) {
      for (const auto& [name, value] : want.history[round].values)
        EXPECT_NEAR(got.history[round].values.at(name), value, allowed) << name << " in round " << round;
    }
  }

  /// That of rank 0.
  std::filesystem::path shared_folder() const {
    std::vector<std::int64_t> text(folder_.path().native().begin(), folder_.path().native().end());
    text.resize(4096);
    text = broadcast(world, tensor(text)).to_vector<std::int64_t>();
    return std::string(text.begin(), std::ranges::find(text, 0));
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Training, TwentyStepsOfALoopMatchOneRank) {
  const auto train = [](Task& task) {
    optim::Sgd optimizer(nn::parameters(task.model), {.lr = 0.2});
    for (int step = 0; step < 20; ++step) {
      const auto [x, y] = task.training.next();
      optimizer.step((cross_entropy(task.model(x), y) * task.training.weight()).backward());
    }
  };
  Task together(world);
  Task alone({});
  const T before = nn::parameters(alone.model)[0].value();
  train(together);
  train(alone);
  expect_same_weights(together, alone);
  EXPECT_FALSE(agrees(nn::parameters(alone.model)[0].value(), before, 0.1));
}

TEST_F(Training, SoDoTheTrainerAndItsMetrics) {
  for (const FitOptions& options :
       {FitOptions{.steps = 20, .stream = nullptr},
        FitOptions{.steps = 20, .max_grad_norm = 0.5, .capture = true, .stream = nullptr},
        FitOptions{.steps = 20, .accumulation = 4, .capture = true, .stream = nullptr}}) {
    Task together(world);
    Task alone({});
    expect_same_history(together.fit(options), alone.fit(options));
    expect_same_weights(together, alone);
  }
}

TEST_F(Training, OneRankCanStopAllAndAnyNumberCanGoOn) {
  FitOptions options{.steps = 20, .stream = nullptr};
  Task alone({});
  const FitResult want = alone.fit(options);

  options.folder = shared_folder();
  const auto run_for = [&](const World& ranks, bool asks, int steps) {
    options.should_stop = [&, left = steps]() mutable { return asks && --left == 0; };
    return Task(ranks).fit(options);
  };
  const FitResult first = run_for(world, is_last, 8);
  EXPECT_EQ(first.end, FitResult::End::interrupted);
  EXPECT_EQ(first.steps, 8);
  on_first_rank(world, [&] { EXPECT_EQ(run_for({}, true, 2).steps, 10); });

  options.should_stop = {};
  Task together(world);
  expect_same_history(together.fit(options), want);
  expect_same_weights(together, alone);
}

TEST_F(Training, LoadersWithoutASeedTakeThatOfTheFirstRank) {
  const auto batch_of = [](int seed, const Shard& shard) {
    manual_seed(seed);
    return DataLoader(TensorDataset(arange(60)), {.batch_size = 60, .shuffle = true, .shard = shard})
        .next()[0];
  };
  const T own = batch_of(5 + world.rank(), world.shard());
  EXPECT_TRUE(agrees(all_gather(world, own), batch_of(5, {})));
}

TEST_F(Training, AllRanksSkipTheStepThatOneSpoils) {
  nn::Parameter<> w(zeros({1}));
  distribute(world, w);
  optim::Sgd optimizer(nn::parameters(w), {.lr = 1});
  const T x = slice_scatter(ones({3 * world.size()}), NAN, {world.size()});
  DataLoader loader(TensorDataset{x}, {.batch_size = world.size(), .shard = world.shard()});
  const FitResult result =
      fit(w, optimizer, loader, [&](const T& a) { return mean(w.value() * a); }, {.stream = nullptr});
  EXPECT_EQ(result.history.at(0).values.at("skipped_steps"), 1);
  EXPECT_TRUE(holds_about(w.value(), {-2}));
}

TEST_F(Training, AShardedLoaderNeedsEveryTrainedParameterDistributed) {
  Task task(world);
  const auto step = [&](auto& model, optim::Optimizer& optimizer) {
    const auto [x, y] = task.training.next();
    optimizer.step(cross_entropy(model(x), y).backward());
  };
  nn::Sequential<> clone = nn::clone(task.model);
  optim::Sgd of_clone(nn::parameters(clone), {.lr = 0.2});
  const T before = nn::parameters(clone)[0].value();
  EXPECT_ERROR("is not distributed", step(clone, of_clone));
  EXPECT_TRUE(agrees(nn::parameters(clone)[0].value(), before));

  distributed::keep_local(clone);
  step(clone, of_clone);
  EXPECT_FALSE(agrees(nn::parameters(clone)[0].value(), before));

  optim::Sgd of_model(nn::parameters(task.model), {.lr = 0.2});
  task.model.at<nn::Linear<>>(2) = nn::Linear<>(16, 3);
  EXPECT_ERROR("is not distributed", step(task.model, of_model));
  distribute(world, task.model.at<nn::Linear<>>(2));
  step(task.model, of_model);
  for (const auto& [name, value] : nn::state_dict(task.model))
    EXPECT_TRUE(agrees(broadcast(world, value), value)) << name;
}

TEST_F(Training, RanksWithOneSeedDrawTheSameDataAndDifferentDropoutMasks) {
  nn::Linear<> model(2, 2);
  distribute(world, model);
  manual_seed(3);
  const T data = rand({256});
  const T masked = dropout(ones({256}), 0.5);
  EXPECT_TRUE(agrees(broadcast(world, data), data));
  EXPECT_EQ(static_cast<bool>(agrees(broadcast(world, masked), masked)), world.rank() == 0);
}

TEST_F(Training, RanksStillDrawDifferentNumbersAfterALoad) {
  const std::filesystem::path file = shared_folder() / "run.safetensors";
  manual_seed(7 + world.rank());
  static_cast<void>(rand({5}));
  save_checkpoint(world, file);
  const T next = rand({5});
  manual_seed(100 + world.rank());
  load_checkpoint(world, file);
  EXPECT_TRUE(agrees(rand({5}), next));
  EXPECT_ERROR("elsewhere", load_checkpoint(world, is_last ? "elsewhere" : file));
  EXPECT_ERROR("nowhere", save_checkpoint(world, file / "nowhere"));
}

}  // namespace
}  // namespace kiln::test
