#include "codegen/schedule.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "core/hash.hpp"

namespace kiln::detail {
namespace {

using Known = Schedule::Known;

/// Leaves room below 2^31 for the threads and loop steps that overshoot the end.
constexpr std::int64_t largest_narrow_position = (std::int64_t{1} << 31) - (1 << 16);

constexpr std::int64_t steps_per_lane = 4;

std::int64_t element_bytes(const ir::Nest& nest, std::size_t operand) {
  return static_cast<std::int64_t>(size_of(nest.dtype_of(operand)));
}

std::int64_t power_of_two_above(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// The vector width: enough for a 16-byte access of the narrowest operand, as far as alignment allows. An
/// operand with under a tenth of a flat loop's bytes, like a half gradient in Adam, is ignored, since it is
/// not worth splitting the other operands' accesses.
int choose_width(const NestLaunch& launch) {
  const int inner = launch.inner_axis();
  // Eight adjacent threads must be left to cover a sector of the cache.
  if (launch.nest->scatters) return launch.sizes[inner] % 32 == 0 ? 4 : 1;
  SmallVector<std::int64_t, 16> sizes;
  // The lowest set bit of `multiples` is the widest vector that every access is aligned for.
  std::int64_t multiples = 8 | launch.sizes[inner];
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    const NestLaunch::Operand& operand = launch.operands[i];
    if (operand.data == nullptr || operand.strides[inner] != 1) continue;
    const std::int64_t bytes = element_bytes(*launch.nest, i);
    sizes.push_back(bytes);
    multiples |=
        32 / bytes | static_cast<std::int64_t>(std::bit_cast<std::uintptr_t>(operand.data) % 32) / bytes;
    for (int axis = 0; axis < launch.rank; ++axis) multiples |= axis == inner ? 0 : operand.strides[axis];
    if (launch.nest->is_table(i)) multiples |= operand.indexed.stride;
  }
  if (sizes.empty()) return 1;
  std::ranges::sort(sizes);
  const bool is_flat = launch.rank == 1 && !launch.nest->reduces;
  const bool is_minor =
      is_flat && sizes.size() > 1 && 10 * sizes[0] < std::reduce(sizes.begin(), sizes.end());
  return static_cast<int>(std::min(16 / sizes[is_minor ? 1 : 0], multiples & -multiples));
}

/// Large workgroups keep few rows in flight, so that the rows stay in cache between sweeps. Beyond this size
/// a multiprocessor would hold a single workgroup, and idle whenever it waits. Their loops are unrolled, so
/// that two of them have enough loads in flight.
constexpr int large_workgroup_size = 512;

bool wants_large_workgroups(const NestLaunch& launch) {
  return launch.nest->sweeps.size() > 1 && !launch.by_columns && launch.row_length() >= 1 << 14;
}

int choose_lanes(const NestLaunch& launch, int width, std::int64_t all) {
  if (!launch.nest->reduces) return 1;
  const std::int64_t length = launch.row_length();
  if (launch.by_columns) {
    // Eight threads side by side cover a cache line; the rest go down the columns.
    const std::int64_t across = std::min<std::int64_t>(power_of_two_above(launch.rows() / width), 8);
    return static_cast<int>(std::min(all / across, power_of_two_above(ceil_div<std::int64_t>(length, 4))));
  }
  // A lane that takes several steps has several loads in flight, and the row needs fewer shuffles.
  const std::int64_t steps = length / width;
  return static_cast<int>(std::min(
      all, power_of_two_above(std::max(std::min<std::int64_t>(steps, 32), ceil_div(steps, steps_per_lane)))));
}

int choose_resident_steps(const NestLaunch& launch, int width, int lanes) {
  const std::int64_t steps = ceil_div<std::int64_t>(launch.row_length() / width, lanes);
  const bool gains = launch.nest->sweeps.size() > 1 && steps > 0 && steps <= steps_per_lane &&
                     !launch.by_columns && !wants_large_workgroups(launch);
  return gains ? static_cast<int>(power_of_two_above(steps)) : 0;
}

/// Chooses how much of a long row stays in workgroup memory. Whether it would stay in the hardware's cache
/// depends on how many workgroups the registers happen to allow.
void cache_row(Schedule& schedule, const NestLaunch& launch, std::size_t workgroup_memory_bytes) {
  if (schedule.lanes != large_workgroup_size) return;
  std::int64_t step_bytes = 0;
  for (std::size_t input = 0; input < launch.nest->inputs.size(); ++input)
    step_bytes += schedule.is_cached(input) ? schedule.width * element_bytes(*launch.nest, input) : 0;
  // The lanes combine their results through a buffer for each compute type.
  constexpr std::int64_t exchange_bytes = large_workgroup_size * (1 + 4 + 4 + 8 + 8);
  const std::int64_t room = static_cast<std::int64_t>(workgroup_memory_bytes) - exchange_bytes;
  if (step_bytes == 0 || room < 0) return;
  const std::int64_t steps = launch.row_length() / schedule.width;
  const std::int64_t trip = std::int64_t{schedule.unrolled_steps} * schedule.lanes;
  // Each count has a kernel of its own, so narrow steps are counted in several trips.
  const std::int64_t unit = trip * std::max<std::int64_t>(16 / step_bytes, 1);
  schedule.cached_steps = static_cast<int>(std::min(steps, room / step_bytes) / unit * unit);
  schedule.has_long_rest = steps - schedule.cached_steps >= trip;
}

/// The position of an operand's last element.
std::int64_t reach(const NestLaunch& launch, std::size_t number) {
  const NestLaunch::Operand& operand = launch.operands[number];
  std::int64_t last = 0;
  if (launch.nest->is_table(number))
    last = std::max<std::int64_t>(operand.indexed.size - 1, 0) * operand.indexed.stride;
  for (int axis = 0; axis < launch.rank; ++axis) {
    last += std::max<std::int64_t>(launch.sizes[axis] - 1, 0) * operand.strides[axis];
  }
  return last;
}

/// If rows are empty, only the per-row operands are accessed.
bool is_touched(const NestLaunch& launch, std::size_t operand) {
  const ir::Nest& nest = *launch.nest;
  const std::size_t inputs = nest.inputs.size();
  return launch.row_length() > 0 ||
         (operand < inputs ? nest.inputs[operand].per_row : nest.outputs[operand - inputs].per_row);
}

bool is_aligned_index(const NestLaunch& launch, const NestLaunch::Operand& operand, int width) {
  const int inner = launch.inner_axis();
  if (operand.data != nullptr || width == 1 || launch.nest->scatters || operand.strides[inner] != 1)
    return false;
  std::int64_t multiples = operand.start;
  for (int axis = 0; axis < launch.rank; ++axis) multiples |= axis == inner ? 0 : operand.strides[axis];
  return multiples % width == 0;
}

DType choose_position_type(const NestLaunch& launch) {
  std::int64_t largest = std::max(launch.rows(), launch.row_length());
  for (std::size_t i = 0; i < launch.operands.size(); ++i) largest = std::max(largest, reach(launch, i));
  return largest <= largest_narrow_position ? DType::i32 : DType::i64;
}

}  // namespace

bool Schedule::is_cached(std::size_t input) const {
  const auto is_input = [&](int value) {
    return nest->body[value].kind == ir::Nest::Instruction::Kind::input &&
           nest->body[value].immediate == input;
  };
  const auto reads = [&](const ir::Nest::Sweep& sweep) {
    return std::ranges::any_of(sweep.values, is_input);
  };
  // A mask or a gain that all rows share stays in the hardware's cache.
  const bool is_shared = std::ranges::all_of(std::views::iota(0, kept_rank),
                                             [&](int axis) { return stride(input, axis) == Known::zero; });
  return !nest->inputs[input].is_index && !is_shared && stride(input, inner_axis()) != Known::zero &&
         std::ranges::count_if(nest->sweeps, reads) > 1;
}

std::size_t Schedule::hash() const {
  return hash_combine(std::hash<const ir::Nest*>{}(nest),
                      std::hash<std::string>{}(known) + static_cast<std::size_t>(lanes));
}

Schedule choose_schedule(const NestLaunch& launch, int largest_workgroup,
                         std::size_t workgroup_memory_bytes) {
  const int width = choose_width(launch);
  const int workgroup_size = wants_large_workgroups(launch)
                                 ? std::min(large_workgroup_size, largest_workgroup)
                                 : Schedule::usual_workgroup_size;
  const int lanes = choose_lanes(launch, width, workgroup_size);
  Schedule schedule{.nest = launch.nest,
                    .rank = launch.rank,
                    .kept_rank = launch.kept_rank,
                    .by_columns = launch.by_columns,
                    .width = width,
                    .is_interleaved = launch.nest->scatters,
                    .lanes = lanes,
                    .workgroup_size = workgroup_size,
                    .resident_steps = choose_resident_steps(launch, width, lanes),
                    .unrolled_steps = workgroup_size == large_workgroup_size ? 4 : 1,
                    .position_type = choose_position_type(launch),
                    .known = {}};
  schedule.known.resize(launch.operands.size() * (launch.rank + 1));
  char* next = schedule.known.data();
  const auto note = [&](std::int64_t value, bool one_counts) {
    const Known nonzero = value == 1 && one_counts ? Known::one : Known::nothing;
    *next++ = static_cast<char>(value == 0 ? Known::zero : nonzero);
  };
  for (const NestLaunch::Operand& operand : launch.operands) {
    for (int axis = 0; axis < launch.rank; ++axis) note(operand.strides[axis], true);
    if (is_aligned_index(launch, operand, width)) {
      *next++ = static_cast<char>(Known::aligned);
    } else {
      note(operand.start, false);
    }
  }
  cache_row(schedule, launch, workgroup_memory_bytes);
  return schedule;
}

std::int64_t count_workgroups(const NestLaunch& launch, const Schedule& schedule) {
  return ceil_div<std::int64_t>(launch.rows() / (schedule.by_columns ? schedule.width : 1),
                                schedule.rows_per_workgroup());
}

void append_parameters(const NestLaunch& launch, const Schedule& schedule, KernelParameters& parameters) {
  const auto append = [&](std::int64_t value) {
    parameters.arguments.push_back(static_cast<ir::Word>(value));
  };
  for (const ir::Word argument : launch.arguments) parameters.arguments.push_back(argument);
  for (int axis = 0; axis < launch.rank; ++axis)
    append(launch.sizes[axis] / (axis == launch.inner_axis() ? schedule.width : 1));
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    const NestLaunch::Operand& operand = launch.operands[i];
    if (operand.data != nullptr) {
      const std::int64_t elements = is_touched(launch, i) ? reach(launch, i) + 1 : 0;
      const std::int64_t bytes = elements * element_bytes(*launch.nest, i);
      parameters.buffers.push_back({operand.data, static_cast<std::size_t>(bytes)});
    }
    for (int axis = 0; axis < launch.rank; ++axis) {
      if (Schedule::is_argument(schedule.stride(i, axis))) append(operand.strides[axis]);
    }
    if (Schedule::is_argument(schedule.start(i))) append(operand.start);
    if (!launch.nest->is_table(i)) continue;
    parameters.buffers.push_back({operand.indexed.report, 2 * sizeof(std::int64_t)});
    append(operand.indexed.size);
    append(operand.indexed.stride);
  }
}

std::int64_t count_row_parts(const NestLaunch& launch, int largest_workgroup, std::int64_t resident_threads) {
  // A part must give each thread enough to do, and the gain must pay for the launch that combines the parts.
  constexpr std::int64_t least_elements_per_thread = 16;
  constexpr std::int64_t least_parts = 8;
  const Schedule schedule = choose_schedule(launch, largest_workgroup);
  const std::int64_t threads = count_workgroups(launch, schedule) * schedule.workgroup_size;
  const std::int64_t useful = launch.rows() * launch.row_length() / least_elements_per_thread;
  const std::int64_t parts = std::min(resident_threads, useful) / threads;
  return parts >= least_parts ? parts : 1;
}

}  // namespace kiln::detail
