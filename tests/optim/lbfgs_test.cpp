#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(Lbfgs, main_device_names());

struct Valley {
  nn::Parameter<> x{tensor(-1.2f)}, y{tensor({1.f})};
  KILN_MODULE(x, y);

  T operator()() const { return sum(100 * square(y.value() - square(x.value())) + square(1 - x.value())); }
};

TEST_P(Lbfgs, FindsTheEndOfRosenbrocksValley) {
  const Valley valley;
  optim::Lbfgs optimizer(nn::parameters(valley),
                         {.max_iter = 60, .line_search_fn = optim::LineSearch::strong_wolfe});
  EXPECT_NEAR(optimizer.step(valley), 24.2, 1e-4);
  EXPECT_NEAR(valley.x.value().item<double>(), 1, 1e-3);
  EXPECT_NEAR(valley.y.value().item<double>(), 1, 1e-3);
}

TEST_P(Lbfgs, ResumesFromACheckpoint) {
  const ScratchFolder folder;
  Valley first;
  Valley second;
  optim::Lbfgs running(nn::parameters(first), {.max_iter = 4});
  optim::Lbfgs resumed(nn::parameters(second), {.max_iter = 4});
  running.step(first);
  io::save_checkpoint(folder.path() / "state", first, running);
  io::load_checkpoint(folder.path() / "state", second, resumed);
  running.step(first);
  resumed.step(second);
  EXPECT_TRUE(agrees(second.x.value(), first.x.value(), 1e-5));
}

TEST_P(Lbfgs, KeepsTheParametersIfTheLossThrows) {
  const Valley valley;
  int calls = 0;
  optim::Lbfgs optimizer(nn::parameters(valley));
  EXPECT_ERROR("second call",
               optimizer.step([&] { return ++calls == 2 ? throw Error("second call") : valley(); }));
  EXPECT_TRUE(holds(valley.y.value(), {1}));
}

}  // namespace
}  // namespace kiln::test
