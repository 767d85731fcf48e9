// A training job for faults.sh.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "common/command_line.hpp"
#include "mpi/task.hpp"

namespace {

struct Leaving {};

void train(const kiln::distributed::World& world, const std::string& folder, const std::string& fault) {
  int steps = 0;
  const auto meet_fault = [&] {
    if (world.rank() != world.size() - 1 || ++steps != 13) return false;
    if (fault == "kill") std::raise(SIGKILL);
    if (fault == "stall") std::raise(SIGSTOP);
    if (fault == "throw") throw kiln::Error("a fault of its own");
    if (fault == "leave") throw Leaving();
    return false;
  };
  const kiln::FitResult result =
      kiln::test::Task(world).fit({.steps = 20, .folder = folder, .should_stop = meet_fault});
  if (world.rank() == 0)
    std::printf("%d rank(s) reached %.4f\n", world.size(), result.history.back().values.at("val_loss"));
}

void run(CommandLine& line) {
  std::string folder;
  std::string fault;
  line.text("FOLDER", folder, "The run's folder");
  line.choice("--fault", fault, {"kill", "stall", "throw", "leave"},
              "What the last rank meets after 13 steps");
  line.parse();

  const kiln::distributed::World world = kiln::distributed::init({.timeout = fault == "stall" ? 3.0 : 600.0});
  try {
    train(world, folder, fault);
  } catch (const Leaving&) {
    // The others' error is the one to be seen, so this rank outlasts them.
    std::atexit([] { pause(); });
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run_program(argc, argv, {"kiln_mpi_job", "Trains for 20 steps.", run});
}
