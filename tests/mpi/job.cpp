// A training job for faults.sh. usage: kiln_mpi_job FOLDER [kill|stall|throw|leave]
// The last rank meets the fault after 13 steps.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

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

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string fault = words.size() > 1 ? words[1] : "";
  const kiln::distributed::World world = kiln::distributed::init({.timeout = fault == "stall" ? 3.0 : 600.0});
  try {
    train(world, words.at(0), fault);
  } catch (const Leaving&) {
    // The others' error is the one to be seen, so this rank outlasts them.
    std::atexit([] { pause(); });
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
