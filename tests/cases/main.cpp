#include <cstdlib>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cases/runner.hpp"
#include "core/fail.hpp"
#include "kiln/kiln.hpp"

namespace kiln::cases {
namespace {

constexpr std::string_view usage =
    R"(usage: kiln_cases DIR [--device NAME] [--only TEXT] [--each-candidate] [--skip-if-absent]
  Runs the cases of every *.jsonl and *.jsonl.gz file in DIR.
  --device NAME      run on this device instead of the default one
  --only TEXT        skip the cases whose id does not contain TEXT
  --each-candidate   also force each of the tuner's candidates for a convolution's data gradient
  --skip-if-absent   skip all cases if the device cannot be opened, unless KILN_REQUIRE_GPU is set
)";

enum ExitStatus : std::uint8_t { all_passed = 0, some_failed = 1, could_not_run = 2, nothing_ran = 77 };

struct Options {
  std::optional<std::string> folder;
  std::optional<std::string> device;
  std::string only;
  bool each_candidate = false;
  bool skip_if_absent = false;
  bool help = false;
};

Options parse_options(std::span<char*> words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i];
    const std::string name = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      if (name != word) return word.substr(name.size() + 1);
      if (++i == words.size()) detail::fail("cases: {} needs a value", name);
      return words[i];
    };
    if (name == "--device") {
      options.device = value();
    } else if (name == "--only") {
      options.only = value();
    } else if (word == "--each-candidate") {
      options.each_candidate = true;
    } else if (word == "--skip-if-absent") {
      options.skip_if_absent = std::getenv("KILN_REQUIRE_GPU") == nullptr;
    } else if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (word.starts_with('-') || options.folder) {
      detail::fail("cases: unexpected argument '{}'; see --help", word);
    } else {
      options.folder = word;
    }
  }
  return options;
}

ExitStatus run(const Options& options) {
  if (options.help || !options.folder) {
    (options.help ? std::cout : std::cerr) << usage;
    return options.help ? all_passed : could_not_run;
  }
  std::vector<Case> cases = read_cases(*options.folder);
  const std::size_t total = cases.size();
  std::erase_if(cases, [&](const Case& call) { return call.id.find(options.only) == std::string::npos; });

  std::optional<DeviceGuard> guard;
  try {
    if (options.device) guard.emplace(Device(*options.device));
  } catch (const Error& error) {
    if (!options.skip_if_absent) throw;
    std::cout << error.what() << '\n';
    cases.clear();
  }
  const std::size_t failed = count_failures(cases, std::cout, options.each_candidate);
  std::cout << cases.size() - failed << " passed, " << failed << " failed, " << total - cases.size()
            << " skipped\n";
  if (cases.empty()) return nothing_ran;
  return failed == 0 ? all_passed : some_failed;
}

}  // namespace
}  // namespace kiln::cases

int main(int argc, char** argv) {
  try {
    return kiln::cases::run(kiln::cases::parse_options(std::span(argv, argc).subspan(1)));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return kiln::cases::could_not_run;
  }
}
