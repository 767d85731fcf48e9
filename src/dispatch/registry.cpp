#include "dispatch/registry.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <list>
#include <mutex>
#include <optional>
#include <ostream>

#include "core/fail.hpp"

namespace kiln {
namespace detail {
namespace {

/// A family whose devices are looked for on first need: opening a GPU's driver takes time that a program on
/// the CPU should not pay.
class LazyFamily {
 public:
  explicit LazyFamily(const DeviceFamily& family) : family_(family) {}

  std::string_view name() const { return family_.name; }

  const std::vector<DeviceVariants>& entries() {
    std::call_once(found_, [&] {
      try {
        entries_ = family_.find_devices();
      } catch (const Error& error) {
        absence_ = error.what();
      }
    });
    return entries_;
  }

  /// Why there are no entries.
  const std::string& absence() const { return absence_; }

 private:
  DeviceFamily family_;
  std::once_flag found_;
  std::vector<DeviceVariants> entries_;
  std::string absence_;
};

std::list<LazyFamily>& families() {
  static Immortal<std::list<LazyFamily>> list([] {
    const std::vector<DeviceFamily> builtin = builtin_families();
    return std::list<LazyFamily>(builtin.begin(), builtin.end());
  }());
  return *list;
}

[[noreturn]] void refuse(std::string_view name, std::string_view problem) {
  std::string present;
  for (const Device& device : devices()) present += (present.empty() ? "" : ", ") + device.name();
  fail("device \"{}\": {}. Devices present: {}", name, problem, present.empty() ? "none" : present);
}

std::optional<std::size_t> parse_index(std::string_view digits) {
  std::size_t index = 0;
  const char* const end = digits.data() + digits.size();
  const std::from_chars_result parsed = std::from_chars(std::to_address(digits.begin()), end, index);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(index) : std::nullopt;
}

const DeviceVariants& find_device(std::string_view given, const std::string& name) {
  const std::size_t colon = name.find(':');
  const std::optional<std::size_t> index =
      colon == std::string::npos ? 0 : parse_index(std::string_view(name).substr(colon + 1));

  for (LazyFamily& family : families()) {
    if (name == "auto" && !family.entries().empty()) return family.entries()[0];
    if (family.name() != name.substr(0, colon)) continue;
    if (!index) refuse(given, "expected a number after the colon");
    if (family.entries().empty()) refuse(given, family.absence());
    if (*index >= family.entries().size()) refuse(given, "there is no device with that number");
    return family.entries()[*index];
  }
  refuse(given, "unknown name");
}

const DeviceEntry& find_entry(std::string_view given) {
  std::string name(given);
  std::ranges::transform(name, name.begin(),
                         [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  if (!name.ends_with(unfused_suffix)) return find_device(given, name).fused;
  return find_device(given, name.substr(0, name.size() - unfused_suffix.size())).unfused;
}

}  // namespace
}  // namespace detail

Device::Device(std::string_view name) : entry_(&detail::find_entry(name)) {}

const std::string& Device::name() const { return entry_->name; }

std::ostream& operator<<(std::ostream& stream, const Device& device) { return stream << device.name(); }

std::vector<Device> devices() {
  std::vector<Device> present;
  for (detail::LazyFamily& family : detail::families()) {
    for (const detail::DeviceVariants& found : family.entries()) present.push_back(found.fused.device());
  }
  return present;
}

}  // namespace kiln
