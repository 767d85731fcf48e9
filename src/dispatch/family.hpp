#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/dispatch/register.hpp"

namespace kiln::detail {

/// What a `Device` stands for.
struct DeviceEntry {
  std::string name;
  std::function<DeviceInfo()> info;
  Executor* executor;

  Device device() const { return Device(*this); }
};

/// A mode of a device, named by a suffix such as "-nofusion".
struct Variant {
  /// The suffix includes its dash, and is empty for the plain name.
  std::string_view suffix;
  bool fuses = true;
};

struct FamilyDefinition {
  /// The family's names in lower case. The first appears in device names, and the rest are aliases.
  std::vector<std::string> names;
  FindDevices find;
  /// The plain variant comes first.
  std::vector<Variant> variants = {{""}, {"-nofusion", false}};
};

/// The backends that Kiln knows, the best first.
std::vector<FamilyDefinition> builtin_families();

/// The devices of one backend. They are looked for on first need: opening a GPU's driver takes time that a
/// program on the CPU should not pay.
class Family {
 public:
  /// One device, with an entry for each of the family's variants.
  struct Member {
    std::size_t number;
    std::vector<DeviceEntry> entries;

    const DeviceEntry& plain() const { return entries.front(); }
  };

  explicit Family(FamilyDefinition definition) : definition_(std::move(definition)) {}

  bool is_called(std::string_view name) const;
  const std::vector<Variant>& variants() const { return definition_.variants; }

  const std::vector<Member>& members();
  /// Why there are no members.
  const std::string& absence() const { return absence_; }

 private:
  void add(const FoundDevice& device);

  FamilyDefinition definition_;
  std::once_flag found_;
  std::vector<Member> members_;
  std::string absence_;
};

/// The device that `given` names among `families`, which are in the order in which `auto` tries them.
const DeviceEntry& find_entry(const std::vector<Family*>& families, std::string_view given);

/// Lists the hardware devices first, then those that `auto` skips.
std::vector<Device> devices_in(const std::vector<Family*>& families);

std::string lower_case(std::string_view text);

}  // namespace kiln::detail
