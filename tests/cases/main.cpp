#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "cases/runner.hpp"
#include "common/command_line.hpp"
#include "kiln/kiln.hpp"

namespace kiln::cases {
namespace {

enum ExitStatus : std::uint8_t { all_passed = 0, some_failed = 1, could_not_run = 2, nothing_ran = 77 };

ExitStatus run(CommandLine& line) {
  std::string folder;
  std::string device;
  std::string only;
  bool each_candidate = false;
  bool skip_if_absent = false;
  line.text("DIR", folder, "A folder of *.jsonl and *.jsonl.gz files");
  line.text("--device", device, "Run on this device instead of the default one");
  line.text("--only", only, "Skip the cases whose id does not contain this");
  line.flag("--each-candidate", each_candidate,
            "Also force each of the tuner's candidates for a convolution's data gradient");
  line.flag("--skip-if-absent", skip_if_absent,
            "Skip all cases if the device cannot be opened, unless KILN_REQUIRE_GPU is set");
  line.parse();

  std::vector<Case> cases = read_cases(folder);
  const std::size_t total = cases.size();
  std::erase_if(cases, [&](const Case& call) { return call.id.find(only) == std::string::npos; });

  std::optional<DeviceGuard> guard;
  try {
    if (!device.empty()) guard.emplace(Device(device));
  } catch (const Error& error) {
    if (!skip_if_absent || std::getenv("KILN_REQUIRE_GPU") != nullptr) throw;
    std::cout << error.what() << '\n';
    cases.clear();
  }
  const std::size_t failed = count_failures(cases, std::cout, each_candidate);
  std::cout << cases.size() - failed << " passed, " << failed << " failed, " << total - cases.size()
            << " skipped\n";
  if (cases.empty()) return nothing_ran;
  return failed == 0 ? all_passed : some_failed;
}

}  // namespace
}  // namespace kiln::cases

int main(int argc, char** argv) {
  try {
    CommandLine line("kiln_cases", "Checks the ops against reference cases.", {argv + 1, argv + argc});
    return kiln::cases::run(line);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return kiln::cases::could_not_run;
  }
}
