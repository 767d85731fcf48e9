#include "vulkan/devices.hpp"

#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::vulkan {
namespace {

struct Running {
  Mutex mutex;
  std::vector<Stream*> own_streams;
  std::vector<LogicalDevice*> contexts;
};

Running& running() {
  static Immortal<Running> all;
  return *all;
}

void drain_all() {
  const std::scoped_lock lock(running().mutex);
  for (Stream* const stream : running().own_streams) stream->drain();
}

void stop_all() {
  drain_all();
  const std::scoped_lock lock(running().mutex);
  for (LogicalDevice* const context : running().contexts) context->abandon();
}

// Lavapipe compiles while it works, with static objects that it makes on the way. Those are destroyed before
// any handler that was registered earlier runs, but after the objects of the thread that ends the program.
struct EarlyDrain {
  EarlyDrain() = default;
  EarlyDrain(const EarlyDrain&) = delete;
  EarlyDrain& operator=(const EarlyDrain&) = delete;
  ~EarlyDrain() { drain_all(); }
};

[[maybe_unused]] const bool main_thread_drains = []() noexcept {
  thread_local const EarlyDrain drain;
  return true;
}();

}  // namespace

void stop_at_exit(VulkanDriver& driver, bool is_adopted) {
  // Registered after the handlers of this device's driver, so it runs before them.
  if (std::atexit(stop_all) != 0) fail("vulkan: cannot have the device stopped at exit");
  const std::scoped_lock lock(running().mutex);
  if (!is_adopted) running().own_streams.push_back(&driver.stream());
  running().contexts.push_back(&driver.context());
}

}  // namespace kiln::detail::vulkan
