#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

class Scheduling : public testing::Test {
 protected:
  DeviceGuard on_cpu{Device("cpu")};
  nn::Linear<> model{1, 1};
  optim::Sgd<> optimizer{nn::parameters(model), {.lr = 8}};
  optim::Schedule halving = optim::schedule::step(1, 0.5);
};

TEST_F(Scheduling, EachSchedulerStartsFromTheGivenRate) {
  optim::Scheduler warmup(optimizer, optim::schedule::linear(0.25, 0, 1));
  optim::Scheduler decay(optimizer, halving);
  EXPECT_EQ(optimizer.lr(), 8);
  warmup.step();
  EXPECT_EQ(optimizer.lr(), 0);
  decay.step();
  EXPECT_EQ(optimizer.lr(), 4);

  optimizer.set_lr(3);
  const optim::Scheduler last(optimizer, optim::schedule::constant());
  EXPECT_EQ(optimizer.lr(), 3);
}

TEST_F(Scheduling, GoesOnFromARateThatIsSet) {
  optim::Scheduler scheduler(optimizer, halving);
  scheduler.step();
  optimizer.set_lr(1);
  const nn::Linear<> head(1, 1);
  optimizer.add_param_group(nn::parameters(head));
  scheduler.step();
  EXPECT_EQ(optimizer.lr(0), 0.5);
  EXPECT_EQ(optimizer.lr(1), 2);
}

TEST_F(Scheduling, TheGivenRateOutlastsACheckpoint) {
  const ScratchFolder folder;
  optim::Scheduler(optimizer, halving).step();
  io::save_checkpoint(folder.path() / "run", optimizer);
  optim::Sgd loaded(nn::parameters(model), {.lr = 1});
  io::load_checkpoint(folder.path() / "run", loaded);
  EXPECT_EQ(loaded.lr(), 4);
  const optim::Scheduler next(loaded, halving);
  EXPECT_EQ(loaded.lr(), 8);
}

}  // namespace
}  // namespace kiln::test
