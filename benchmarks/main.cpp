// Times Kiln on random data, and a peer right after it on the same case.

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cases.hpp"
#include "dgrad.hpp"
#include "kiln/dispatch/dispatch.hpp"
#include "kiln/runtime/settings.hpp"
#include "kiln/tensor/device.hpp"
#include "peer.hpp"
#include "table.hpp"

namespace bench {
namespace {

constexpr const char* usage = R"(usage: kiln_bench [--device NAME] [--peer COMMAND] [FILTER]
  --device NAME   the device to time (default: KILN_DEVICE, else the best one present)
  --peer COMMAND  what times the same cases in PyTorch; ./dev bench passes torch_peer.py
  FILTER          run only the cases whose names contain this; dgrad runs the strided data gradients instead
)";

struct Options {
  std::optional<std::string> device;
  std::optional<std::string> peer;
  std::optional<std::string> filter;
  bool help = false;
};

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    if (argument == "--device" || argument == "--peer") {
      if (next == arguments.end()) throw std::invalid_argument(argument + " needs a value");
      (argument == "--device" ? options.device : options.peer) = *next++;
    } else if (argument == "--help" || argument == "-h") {
      options.help = true;
    } else if (argument.starts_with('-') || options.filter) {
      throw std::invalid_argument("expected --device, --peer, --help or one filter, got '" + argument + "'");
    } else {
      options.filter = argument;
    }
  }
  return options;
}

class Runner {
 public:
  explicit Runner(std::optional<std::string> peer) : peer_(std::move(peer)) {}

  /// Returns whether every case could be measured.
  bool run(const std::string& filter) {
    fmt::print("device {}, {} CPU threads\n", device_, kiln::get_num_threads());
    if (filter == "dgrad") {
      run_dgrad(peer_);
      return true;
    }
    const std::vector<Case> chosen = choose(filter);
    fmt::print("\n");
    print_head(peer_.has_value());
    bool passed = true;
    for (const Case& which : chosen) {
      try {
        report(which);
      } catch (const std::exception& error) {
        fmt::print(stderr, "error: {}: {}\n", which.name, error.what());
        passed = false;
      }
    }
    if (chosen.size() == 1) {
      const kiln::Stats memory = stats(kiln::default_device());
      fmt::print("\nKiln's tensors took at most {} MiB, tuning included\n", memory.peak_bytes_in_use >> 20);
    }
    return passed;
  }

 private:
  std::int64_t size_of(const Case& which) const {
    return device_.starts_with("cpu") ? which.cpu_size : which.gpu_size;
  }

  std::vector<Case> choose(const std::string& filter) const {
    std::vector<Case> chosen;
    std::string names;
    for (const Case& which : cases()) {
      if (size_of(which) == 0) continue;
      names += fmt::format(" {}", which.name);
      if (which.name.find(filter) != std::string_view::npos) chosen.push_back(which);
    }
    if (chosen.empty()) {
      throw std::invalid_argument(
          fmt::format("no case matches '{}'; those for {} are:{}", filter, device_, names));
    }
    return chosen;
  }

  Result measure(const Case& which) const {
    kiln::set_tf32(false);
    Result result{size_of(which), which.measure(size_of(which)), {}};
    if (peer_) result.peer = run_peer(*peer_, device_, which.name, result.size);
    return result;
  }

  const Result& copy_result() {
    if (!copy_result_) copy_result_ = measure(copy_case());
    return *copy_result_;
  }

  /// The faster side's, so that a slow copy in Kiln cannot flatter its other cases.
  double copy_rate() {
    double seconds = copy_result().seconds;
    for (const PeerTime& peer : copy_result().peer) seconds = std::min(seconds, peer.seconds);
    return amount_of(Work::bytes, copy_result().size) / seconds;
  }

  void report(const Case& which) {
    if (which.name == copy_case().name) return print_rows(which, copy_result(), {}, peer_.has_value());
    const auto reference = which.work == Work::bytes ? std::optional(copy_rate()) : std::nullopt;
    print_rows(which, measure(which), reference, peer_.has_value());
  }

  std::string device_ = kiln::default_device().name();
  std::optional<std::string> peer_;
  std::optional<Result> copy_result_;
};

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bench::Options options = bench::parse_options({argv + 1, argv + argc});
  if (options.help) {
    std::fputs(bench::usage, stdout);
    return 0;
  }
  if (options.device) kiln::set_default_device(kiln::Device(*options.device));
  return bench::Runner(options.peer).run(options.filter.value_or("")) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
