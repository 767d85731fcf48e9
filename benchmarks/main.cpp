// Kiln's side of bench.py. It lists the workloads or runs one, and prints a line of JSON for each result.

#include <algorithm>
#include <iostream>
#include <kiln/kiln.hpp>
#include <nlohmann/json.hpp>

#include "common/command_line.hpp"
#include "workload.hpp"

namespace bench {
namespace {

struct Entry : Workload {
  std::string_view group;
  Kind kind;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> registered;
  return registered;
}

/// The sizes for the default device, or else those for the other kind, and whether they are its own.
std::pair<std::vector<std::int64_t>, bool> default_sizes(const Workload& workload) {
  const std::string device = kiln::default_device().name();
  const bool is_on_cpu = device.starts_with("cpu");
  const Sizes& own = is_on_cpu ? workload.cpu : workload.gpu;
  const Sizes& sizes = own[0] != 0 ? own : is_on_cpu ? workload.gpu : workload.cpu;
  return {{sizes.begin(), std::ranges::find(sizes, 0)},
          own[0] != 0 && (is_on_cpu || device.starts_with(workload.backend))};
}

void list(CommandLine& line) {
  line.device();
  line.parse();
  std::cout << nlohmann::json{{"device", kiln::default_device().name()}, {"threads", kiln::get_num_threads()}}
            << '\n';
  constexpr const char* work_names[] = {"", "flops", "bytes", "images"};
  for (const Entry& entry : entries()) {
    const auto [sizes, applies] = default_sizes(entry);
    const char* const work = work_names[static_cast<int>(entry.work)];
    const bool is_model = entry.kind == Kind::whole_model;
    std::cout << nlohmann::json{{"name", entry.name}, {"group", entry.group}, {"is_model", is_model},
                                {"sizes", sizes},     {"applies", applies},   {"label", entry.label},
                                {"work", work}}
              << '\n';
  }
}

void run_one(CommandLine& line) {
  // It comes first, so that the time of a first step includes opening the device.
  Run run;
  std::string name;
  std::vector<std::int64_t> given;
  std::string folder = ".";
  std::string stage = "all";
  line.text("NAME", name, "The workload");
  line.counts("SIZES", given, "Its sizes (default: those for the device)");
  line.text("--folder", folder, "Where it writes the inputs of PyTorch's side, and profiles");
  line.choice("--stage", stage, {"inputs", "first_step", "all"}, "How far a whole model is run");
  line.device();
  line.parse();

  const auto workload = std::ranges::find(entries(), name, &Workload::name);
  if (workload == entries().end()) throw kiln::Error("there is no workload '" + name + "'");
  const std::vector<std::int64_t> usual = default_sizes(*workload).first;
  if (!given.empty() && given.size() != usual.size())
    throw kiln::Error(name + " takes " + std::to_string(usual.size()) + " size(s)");
  std::ranges::copy(given.empty() ? usual : given, run.sizes.begin());
  run.folder = folder;
  run.stage = stage == "all" ? Stage::all : stage == "inputs" ? Stage::inputs : Stage::first_step;
  kiln::manual_seed(0);
  workload->run(run);
}

}  // namespace

Group::Group(std::string_view name, std::span<const Workload> workloads, Kind kind) noexcept {
  for (const Workload& workload : workloads) entries().push_back({workload, name, kind});
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Time, seconds, part, mode, note, losses, uses_half, is_random,
                                   plain_seconds, peak_bytes)

void report(const Time& time) { std::cout << nlohmann::json(time) << '\n'; }

}  // namespace bench

int main(int argc, char** argv) {
  return run_subcommand(
      argc, argv, "kiln_bench", "Kiln's side of ./dev bench.",
      {{"list", "Lists the workloads.", bench::list}, {"run", "Times one.", bench::run_one}});
}
