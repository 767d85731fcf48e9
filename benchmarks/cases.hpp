#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace bench {

/// What a case's rate is counted in.
enum class Work { none, flops, bytes, images };

struct Case {
  std::string_view name;
  /// The seconds that Kiln takes on the default device.
  double (*measure)(std::int64_t size);
  /// The sizes that both sides are run at. With 0, the case does not apply to that kind of device.
  std::int64_t cpu_size;
  std::int64_t gpu_size;
  /// What the size counts.
  std::string_view size_unit;
  Work work = Work::none;
};

std::span<const Case> cases();

/// The case whose rate those that move `Work::bytes` are held against.
const Case& copy_case();

/// The flops, bytes or images of one call.
double amount_of(Work work, std::int64_t size);

}  // namespace bench
