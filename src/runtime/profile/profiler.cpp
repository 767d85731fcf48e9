#include "runtime/profile/profiler.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail {
namespace runtime {
namespace {

constinit thread_local std::int64_t listed_by_thread = 0;

double in_seconds(std::chrono::duration<double> time) { return time.count(); }

}  // namespace

Profile Profiler::record(const std::function<void()>& work) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_on()) fail("record_profile: the device is already being profiled");
    threads_.clear();
    start_ = Clock::now();
    is_on_ = true;
  }
  const auto stop = [&] {
    const std::scoped_lock lock(mutex_);
    is_on_ = false;
    return Profile{{}, std::exchange(kernels_, {}), in_seconds(Clock::now() - start_)};
  };
  try {
    work();
  } catch (...) {
    stop();
    throw;
  }
  return stop();
}

Arrays Profiler::time(Profile::Kernel kernel, const std::function<Arrays()>& run) {
  // A graph build cannot be timed. It gets here only if another thread started the profile meanwhile.
  if (thread_modes.graph != nullptr) return run();

  const std::int64_t launches = Launcher::launches_of_thread();
  const std::int64_t listed = listed_by_thread;
  driver_.sync();
  const Clock::time_point start = Clock::now();
  Arrays results = run();
  if (Launcher::launches_of_thread() == launches || listed_by_thread != listed) return results;
  driver_.sync();
  kernel.seconds = in_seconds(Clock::now() - start);
  ++listed_by_thread;

  const std::scoped_lock lock(mutex_);
  if (!is_on() || start < start_) return results;
  kernel.start = in_seconds(start - start_);
  kernel.thread =
      static_cast<int>(std::ranges::find(threads_, std::this_thread::get_id()) - threads_.begin());
  if (kernel.thread == std::ssize(threads_)) threads_.push_back(std::this_thread::get_id());
  kernels_.push_back(std::move(kernel));
  return results;
}

}  // namespace runtime

Profile record_profile(Executor& executor, const std::function<void()>& work) {
  runtime::Engine& engine = runtime::engine_below("record_profile", executor);
  if (runtime::thread_modes.trace != nullptr) fail("record_profile: call it outside a captured function");
  executor.sync();
  Profile profile = engine.profiler().record([&] {
    work();
    executor.sync();
  });
  profile.device = fmt::format("{} ({})", engine.name(), engine.traits().hardware);
  profile.bytes_per_second = runtime::copy_ceiling(engine);
  for (const Profile::Kernel& kernel : profile.kernels) {
    if (kernel.is_product && !profile.operations_per_second.contains(kernel.dtype))
      profile.operations_per_second[kernel.dtype] = runtime::product_ceiling(engine, kernel.dtype);
  }
  return profile;
}

}  // namespace kiln::detail
