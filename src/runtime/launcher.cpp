#include "runtime/launcher.hpp"

#include <algorithm>
#include <limits>

#include "codegen/batch.hpp"
#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/hash.hpp"
#include "kernel/lower.hpp"
#include "runtime/log.hpp"
#include "runtime/run/row_split.hpp"
#include "runtime/tuning/key.hpp"

namespace kiln::detail::runtime {

namespace {

constinit thread_local std::int64_t thread_launches = 0;

std::size_t count_statements(const std::vector<ir::Statement>& body) {
  std::size_t count = body.size();
  for (const ir::Statement& statement : body) count += count_statements(statement.body);
  return count;
}

/// About the memory that a device's runtime spends on the kernel.
std::size_t kernel_bytes(const ir::DeviceProgram& program) {
  return (32 << 10) + 256 * count_statements(program.body);
}

/// The vector width: how many adjacent channels every operand can access at once, in at most 16 bytes.
int longest_run(const GridLaunch& grid) {
  if (grid.thread_axes[-1] != 1) return 1;
  // The width must divide every number ORed in here, so it is the lowest set bit.
  std::int64_t multiples = grid.longest_run;
  for (const std::span<const ArrayRef> arrays : {grid.inputs, grid.outputs}) {
    for (const ArrayRef& array : arrays) {
      const auto& [shape, strides, offset] = array->layout();
      if (strides[1] != 1) return 1;
      const auto bytes = static_cast<std::int64_t>(size_of(array->dtype()));
      multiples |= shape[1] | std::min(alignment_of(array->data()), 16) / bytes;
      for (int axis = 0; axis < shape.rank(); ++axis)
        multiples |= axis != 1 && shape[axis] > 1 ? strides[axis] : 0;
    }
  }
  return static_cast<int>(multiples & -multiples);
}

}  // namespace

Launcher::Compiled::~Compiled() {
  try {
    if (driver_to_await != nullptr) driver_to_await->sync();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next use of the device reports it.
  }
}

void Launcher::count_launches(std::int64_t count) {
  launches_.fetch_add(count, std::memory_order_relaxed);
  thread_launches += count;
}

std::int64_t Launcher::launches_of_thread() { return thread_launches; }

std::size_t Launcher::cached_bytes() const {
  return nest_kernels_.bytes() + batch_kernels_.bytes() + grid_kernels_.bytes() + listed_kernels_.bytes() +
         user_kernels_.bytes();
}

void Launcher::clear_caches() {
  nest_kernels_.clear();
  batch_kernels_.clear();
  grid_kernels_.clear();
  listed_kernels_.clear();
  user_kernels_.clear();
}

Launcher::Referents Launcher::referents_of(std::span<const Schedule> schedules) {
  Referents referents;
  for (const Schedule& schedule : schedules) {
    referents.owners.push_back(schedule.nest->shared_from_this());
    referents.bytes += ir::bytes_of(*schedule.nest);
  }
  return referents;
}

Launcher::Referents Launcher::referents_of(const kernel::Variant& variant) {
  return {{variant.program->shared_from_this()}, kernel::bytes_of(*variant.program)};
}

std::shared_ptr<Mutex> Launcher::lock_for(std::size_t hash) {
  const std::scoped_lock lock(compiling_mutex_);
  std::erase_if(compiling_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Mutex> mutex = compiling_[hash].lock();
  if (!mutex) compiling_[hash] = mutex = std::make_shared<Mutex>();
  return mutex;
}

template <class Key>
std::shared_ptr<Launcher::Compiled> Launcher::compile(DeviceCache<Key, Compiled> Launcher::* cache,
                                                      const Key& key, std::size_t hash,
                                                      const std::function<ir::DeviceProgram()>& build) {
  // A recording must not wait for a thread that may be waiting for its end, to unload a kernel.
  const std::shared_ptr<Mutex> mutex = driver_.is_recording() ? std::make_shared<Mutex>() : lock_for(hash);
  const std::scoped_lock lock(*mutex);
  return (this->*cache).find_or_make(key, hash, [&] {
    Launcher* const other = listing_.other;
    const bool is_needed = other == nullptr || !(other->*cache).find(key, hash);
    const ir::DeviceProgram program = is_needed ? build() : ir::DeviceProgram();
    const auto made = std::make_shared<Compiled>();
    made->kernel = pool_.retry_on_oom([&] { return driver_.compile(program); });
    made->referents = referents_of(key);
    if (!traits_.synchronous && !traits_.defers_kernel_release) made->driver_to_await = &driver_;
    if (other != nullptr && is_needed) {
      listing_.missing->push_back([other, cache, key, hash, program, referents = made->referents] {
        other->compile(cache, key, hash, [&] { return ir::DeviceProgram(program); });
      });
    }
    return CacheEntry<Compiled>{made, made->referents.bytes + kernel_bytes(program)};
  });
}

template <class Key, class Build>
std::shared_ptr<const Launcher::Compiled> Launcher::kernel_for(DeviceCache<Key, Compiled> Launcher::* cache,
                                                               const Key& key, std::size_t hash,
                                                               const Build& build) {
  std::shared_ptr<Compiled> compiled = (this->*cache).find(key, hash);
  if (!compiled) compiled = compile(cache, key, hash, build);
  if (is_logging() && !compiled->is_logged.exchange(true)) write_log(driver_.source_of(build()));
  return compiled;
}

void Launcher::launch(const NestLaunch& nest) {
  if (nest.nest->reduces) {
    const std::int64_t parts = driver_.row_parts(nest, traits_);
    if (parts > 1 && launch_in_parts(nest, parts, pool_, [&](const NestLaunch& stage) { launch(stage); }))
      return;
  }
  if (driver_.run_nests(&nest, 1)) return count_launches();
  launch_scheduled(nest);
}

void Launcher::launch_together(std::span<const NestLaunch> nests) {
  if (nests.size() == 1) return launch(nests[0]);
  if (driver_.run_nests(nests.data(), nests.size())) return count_launches();
  launch_batches(nests);
}

void Launcher::launch_scheduled(const NestLaunch& nest) {
  const Schedule schedule = choose_schedule(nest, traits_.largest_workgroup, traits_.workgroup_memory_bytes);
  const auto kernel = kernel_for(&Launcher::nest_kernels_, schedule, schedule.hash(), [&] {
    const char* const reduction = schedule.by_columns ? "reduce_columns" : "reduce_rows";
    ir::ProgramBuilder builder(nest.nest->reduces ? reduction : "elementwise", schedule.workgroup_size);
    emit_schedule(builder, schedule, traits_.subgroup_size, "", builder.workgroup());
    return builder.finish();
  });
  KernelParameters parameters;
  append_parameters(nest, schedule, parameters);
  launch_kernel(*kernel, count_workgroups(nest, schedule), parameters.buffers, parameters.arguments);
}

void Launcher::launch_batches(std::span<const NestLaunch> nests) {
  const std::vector<Batch> batches = form_batches(nests);
  // Compile every batch before launching any, so that a compile error leaves the inputs unchanged.
  SmallVector<std::shared_ptr<const Compiled>, 8> kernels;
  for (const Batch& batch : batches) {
    std::uint64_t hash = 0;
    for (const Schedule& schedule : batch.schedules) hash = hash_combine(hash, schedule.hash());
    kernels.push_back(
        kernel_for(&Launcher::batch_kernels_, batch.schedules, hash, [&] { return batch.program(); }));
  }
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const KernelParameters& parameters = batches[i].parameters;
    launch_kernel(*kernels[i], batches[i].workgroups, parameters.buffers, parameters.arguments);
  }
}

void Launcher::launch(const GridLaunch& grid) {
  std::int64_t threads = 1;
  for (const std::int64_t axis : grid.thread_axes)
    threads *= grid.outputs[0]->shape()[static_cast<int>(axis)];
  threads = grid.threads.value_or(threads);
  if (threads == 0) return;
  const int run_length = grid.longest_run > 1 ? longest_run(grid) : 1;
  threads /= run_length;

  GridKey key{grid.op, grid.constants, {{}, grid.inputs.size(), grid.thread_axes, DType::i32, run_length}};
  std::vector<const Layout*> layouts;
  std::vector<Binding> buffers;
  std::int64_t largest = threads;
  std::uint64_t hash = grid.op;
  for (const std::span<const ArrayRef> arrays : {grid.inputs, grid.outputs}) {
    for (const ArrayRef& array : arrays) {
      key.signature.operands.push_back({array->dtype(), array->shape().rank()});
      layouts.push_back(&array->layout());
      buffers.push_back({array->data(), array->bytes_reached()});
      largest = std::max({largest, array->layout().reach(), array->shape().numel()});
      hash = hash_combine(hash, static_cast<std::uint64_t>(array->dtype()));
    }
  }
  // A window's coordinates are sums of products of two constants, or of a constant and a size.
  std::int64_t largest_constant = 0;
  for (const std::int64_t constant : grid.constants) {
    largest_constant = std::max(largest_constant, constant);
    hash = hash_combine(hash, static_cast<std::uint64_t>(constant));
  }
  if (largest > (1 << 30) || largest_constant > (1 << 9)) key.signature.position_type = DType::i64;

  const auto kernel =
      kernel_for(&Launcher::grid_kernels_, key, hash, [&] { return grid.lower(key.signature); });
  std::vector<ir::Word> arguments = grid_arguments(threads, layouts);
  arguments.insert(arguments.end(), grid.numbers.begin(), grid.numbers.end());
  launch_kernel(*kernel, ceil_div<std::int64_t>(threads, Grid::workgroup_size), buffers, arguments);
}

void Launcher::launch(const ListedLaunch& listed, const std::function<ir::DeviceProgram()>& build) {
  const ListedKey key{listed.kind, listed.parameters.key, {listed.nests.begin(), listed.nests.end()}};
  std::uint64_t hash = key.kind.size();
  for (const std::int64_t number : key.numbers) hash = hash_combine(hash, static_cast<std::uint64_t>(number));
  for (const ir::NestRef& nest : key.nests)
    hash = hash_combine(hash, reinterpret_cast<std::uintptr_t>(nest.get()));
  const KernelParameters& values = listed.parameters.values();
  launch_kernel(*kernel_for(&Launcher::listed_kernels_, key, hash, build), listed.workgroups, values.buffers,
                values.arguments);
}

void Launcher::launch(const kernel::Variant& variant, std::int64_t workgroups,
                      std::span<const Binding> buffers, std::span<const ir::Word> arguments) {
  const std::size_t hash = hash_combine(0, reinterpret_cast<std::uintptr_t>(variant.program));
  launch_kernel(*kernel_for(&Launcher::user_kernels_, variant, hash, [&] { return kernel::lower(variant); }),
                workgroups, buffers, arguments);
}

void Launcher::launch_kernel(const Compiled& compiled, std::int64_t workgroups,
                             std::span<const Binding> buffers, std::span<const ir::Word> arguments) {
  if (workgroups > std::numeric_limits<std::int32_t>::max()) {
    fail("{}: the op needs {} workgroups, and a launch has at most 2^31 - 1", traits_.name, workgroups);
  }
  compiled.kernel->launch(workgroups, buffers, arguments);
  count_launches();
}

}  // namespace kiln::detail::runtime
