#include <mutex>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"
#include "kiln/dispatch/device.hpp"
#include "platform/host.hpp"

namespace kiln {
namespace {

thread_local const Device* guarded = nullptr;

struct ProcessDefault {
  detail::Mutex mutex;
  std::optional<Device> device;
};

ProcessDefault& process_default() {
  static detail::Immortal<ProcessDefault> instance;
  return *instance;
}

Device from_environment() {
  const std::string name = detail::environment_variable("KILN_DEVICE");
  if (name.empty()) return Device("auto");
  try {
    return Device(name);
  } catch (const Error& error) {
    detail::fail("KILN_DEVICE: {}", error.what());
  }
}

}  // namespace

Device default_device() {
  if (guarded != nullptr) return *guarded;
  ProcessDefault& process = process_default();
  const std::scoped_lock lock(process.mutex);
  if (!process.device) process.device = from_environment();
  return *process.device;
}

void set_default_device(const Device& device) {
  ProcessDefault& process = process_default();
  const std::scoped_lock lock(process.mutex);
  process.device = device;
}

DeviceGuard::DeviceGuard(const Device& device) : device_(device), outer_(std::exchange(guarded, &device_)) {}

DeviceGuard::~DeviceGuard() { guarded = outer_; }

}  // namespace kiln
