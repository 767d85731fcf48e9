#include <algorithm>
#include <list>
#include <mutex>
#include <ostream>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "dispatch/family.hpp"

namespace kiln {
namespace detail {
namespace {

/// The built-in families, then the registered ones, which follow the CPU so that `auto` never picks them.
class Families {
 public:
  Families() {
    for (FamilyDefinition& builtin : builtin_families()) all_.emplace_back(std::move(builtin));
  }

  /// Returns a copy, so that no lock is held while a backend looks for its devices.
  std::vector<Family*> list() {
    const std::scoped_lock lock(mutex_);
    std::vector<Family*> families;
    for (Family& family : all_) families.push_back(&family);
    return families;
  }

  void add(const std::string& name, FindDevices find) {
    const std::scoped_lock lock(mutex_);
    const auto has_name = [&](const Family& family) { return family.is_called(name); };
    if (name == "auto" || std::ranges::any_of(all_, has_name))
      fail("register_backend: the name \"{}\" is taken", name);
    all_.emplace_back(FamilyDefinition{{name}, find});
  }

 private:
  Mutex mutex_;
  std::list<Family> all_;
};

Families& families() {
  static Immortal<Families> instance;
  return *instance;
}

}  // namespace

void register_family(std::string_view name, FindDevices find) {
  const std::string lower = lower_case(name);
  if (lower.empty() || lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
    fail("register_backend: expected a name of letters, digits and underscores, got \"{}\"", name);
  families().add(lower, find);
}

}  // namespace detail

Device::Device(std::string_view name) : entry_(&detail::find_entry(detail::families().list(), name)) {}

const std::string& Device::name() const { return entry_->name; }

DeviceInfo Device::info() const { return entry_->info(); }

std::ostream& operator<<(std::ostream& stream, const Device& device) { return stream << device.name(); }

std::vector<Device> devices() { return detail::devices_in(detail::families().list()); }

}  // namespace kiln
