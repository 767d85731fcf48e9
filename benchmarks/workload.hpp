#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

/// The sizes that a workload does not have are 0.
using Sizes = std::array<std::int64_t, 4>;

/// How far a whole model is run: until its weights and batch are written, for one step, or to the end.
enum class Stage { inputs, first_step, all };

/// What one process is asked to do. The device is the default one.
struct Run {
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  Sizes sizes = {};
  /// It holds what Kiln's side passes to PyTorch's, and the profiles.
  std::filesystem::path folder;
  Stage stage = Stage::all;
  /// A workload sets this if its steps draw random numbers, which differ between the two sides.
  bool is_random = false;
};

/// One measurement. The class `Time` of results.py describes the fields.
struct Time {
  double seconds = 0;
  std::string part = {};
  std::string mode = {};
  std::string note = {};
  std::vector<double> losses = {};
  bool uses_half = false;
  bool is_random = false;
  double plain_seconds = 0;
  std::int64_t peak_bytes = stats(kiln::default_device()).peak_bytes_in_use;
};

/// Prints it for bench.py.
void report(const Time& time);

/// What a workload's rate is counted in. The amount follows from its first size.
enum class Work { none, flops, bytes, images };

struct Workload {
  /// PyTorch's twin, if there is one, has the same name.
  std::string_view name;
  void (*run)(const Run&);
  /// The default sizes. Without any, the workload runs on that kind of device only if it is asked for by
  /// name.
  Sizes cpu;
  Sizes gpu;
  /// It has a {} for each size.
  std::string_view label;
  Work work = Work::none;
  /// If it is not empty, the GPU's sizes apply only to this backend.
  std::string_view backend = {};
};

/// Makes a workload of a function that takes one size and returns seconds.
template <double (*Measure)(std::int64_t)>
void timed(const Run& run) {
  report({.seconds = Measure(run.sizes[0])});
}

/// A whole model is measured with the functions of model.hpp.
enum class Kind { single_time, whole_model };

/// Registers workloads. Each source in workloads/ defines one of these at namespace scope.
struct Group {
  Group(std::string_view name, std::span<const Workload> workloads, Kind kind = Kind::single_time) noexcept;
};

}  // namespace bench
