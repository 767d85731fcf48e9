#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <kiln/kiln.hpp>
#include <random>

#include "../support/missing_device.hpp"
#include "common/command_line.hpp"

namespace {

using namespace kiln;

struct Model {
  nn::Embedding<> embed{16, 8};
  nn::TransformerEncoderLayer<> block{8, 2, {.dim_feedforward = 16, .batch_first = true}};
  nn::Linear<> head{8, 16};
  KILN_MODULE(embed, block, head);
};

struct Training {
  Tensor<> step(std::int64_t batch, std::int64_t length) {
    const Tensor<> tokens = randint(16, {batch, length});
    Tensor<> loss =
        cross_entropy(model.head(model.block(model.embed(tokens))).flatten(0, 1), tokens.flatten());
    optimizer.step(loss.backward());
    return loss;
  }

  Model model;
  optim::AdamW<> optimizer{nn::parameters(model)};
};

/// It is destroyed after all that the first use of a device has made.
struct {
  Tensor<> computed, queued, tracked;
} outlasting;

void exit_with_work_left(CommandLine& line) {
  line.parse();
  static Training training;
  static auto captured = capture([] { return training.step(2, 3); });
  for (int i = 0; i < 3; ++i) outlasting.computed = captured();
  outlasting.tracked = training.model.head(ones({1, 8}));
  thread_local const Tensor<> of_thread = outlasting.computed * 2;
  outlasting.queued = matmul(ones({64, 64}), ones({64, 64})) + of_thread;
}

void print_result(CommandLine& line) {
  line.parse();
  set_deterministic(true);
  Training training;
  static_cast<void>(training.step(3, 5));
  std::printf("%a\n", training.step(3, 5).item<double>());
}

double resident_megabytes() {
  double all = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
}

/// The second half of the steps must need no more than the first.
void change_sizes(CommandLine& line) {
  std::int64_t steps = 0;
  line.count("STEPS", steps, "The number of training steps");
  line.parse();

  struct Level {
    double host = 0;
    Stats device;
  };
  Training training;
  std::mt19937 random(0);
  std::uniform_int_distribution<std::int64_t> size(1, 32);
  const auto train = [&](std::int64_t count) {
    Level level;
    for (std::int64_t i = 0; i < count; ++i) {
      static_cast<void>(training.step(size(random), size(random)));
      if (i % 64 == 0) level.host = std::max(level.host, resident_megabytes());
    }
    sync(default_device());
    level.device = stats(default_device());
    std::printf("at most %.0f MB resident, %.1f MB reserved, %lld kernels compiled\n", level.host,
                static_cast<double>(level.device.bytes_reserved) / 1e6,
                static_cast<long long>(level.device.kernels_compiled));
    return level;
  };
  const Level first = train(steps / 2);
  const Level second = train(steps / 2);
  const bool is_level = second.host < 1.05 * first.host &&
                        second.device.bytes_reserved <= first.device.bytes_reserved * 21 / 20 &&
                        second.device.kernels_compiled == first.device.kernels_compiled;
  if (!is_level) throw Error("the second half of the steps needed more than the first");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    default_device();
  } catch (const Error& error) {
    return test::status_without_device(error);
  }
  return run_subcommand(
      argc, argv, "kiln_stress", "Checks what only a whole process can show.",
      {{"exit", "Exits with tensors alive and work queued.", exit_with_work_left},
       {"result", "Prints a deterministic loss.", print_result},
       {"sizes", "Checks that memory and compilations level off as sizes change.", change_sizes}});
}
