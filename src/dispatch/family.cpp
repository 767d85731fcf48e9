#include "dispatch/family.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/fail.hpp"

namespace kiln::detail {
namespace {

bool is_passed_over(const DeviceInfo& info) { return info.is_software || !info.limitation.empty(); }

std::optional<std::size_t> parse_number(std::string_view digits) {
  std::size_t number = 0;
  const char* const end = digits.data() + digits.size();
  const std::from_chars_result parsed = std::from_chars(std::to_address(digits.begin()), end, number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

/// Reads a name of the form family[:number][-variant].
class Lookup {
 public:
  Lookup(const std::vector<Family*>& families, std::string_view given) : families_(families), given_(given) {
    const std::string name = lower_case(given);
    const std::size_t dash = std::min(name.find('-'), name.size());
    const std::size_t colon = std::min(name.find(':'), dash);
    family_ = name.substr(0, colon);
    suffix_ = name.substr(dash);
    if (colon < dash) digits_ = name.substr(colon + 1, dash - colon - 1);
  }

  const DeviceEntry& entry() const {
    if (family_ == "auto") return best();
    const auto family = std::ranges::find_if(families_, [&](Family* f) { return f->is_called(family_); });
    if (family == families_.end()) refuse("unknown name");
    const std::optional<std::size_t> number = parse_number(digits_.value_or("0"));
    if (!number) refuse("expected a number after the colon");
    const std::size_t variant = variant_in(**family);

    for (const Family::Member& member : (*family)->members()) {
      if (!digits_ || member.number == *number) return member.entries[variant];
    }
    refuse((*family)->members().empty() ? (*family)->absence() : "there is no device with that number");
  }

 private:
  const DeviceEntry& best() const {
    if (digits_) refuse("auto takes no number");
    for (Family* family : families_) {
      for (const Family::Member& member : family->members()) {
        if (!is_passed_over(member.plain().info())) return member.entries[variant_in(*family)];
      }
    }
    refuse("there is no device");
  }

  std::size_t variant_in(const Family& family) const {
    std::string known;
    for (std::size_t i = 0; i < family.variants().size(); ++i) {
      if (family.variants()[i].suffix == suffix_) return i;
      known.append(known.empty() ? "" : ", ").append(family.variants()[i].suffix);
    }
    refuse(fmt::format("unknown variant \"{}\"; the variants are: {}", suffix_, known));
  }

  [[noreturn]] void refuse(std::string_view problem) const {
    std::string present;
    for (const Device& device : devices_in(families_))
      present += (present.empty() ? "" : ", ") + device.name();
    fail("device \"{}\": {}. Devices present: {}", given_, problem, present.empty() ? "none" : present);
  }

  const std::vector<Family*>& families_;
  std::string_view given_;
  std::string family_;
  std::optional<std::string> digits_;
  std::string suffix_;
};

}  // namespace

bool Family::is_called(std::string_view name) const {
  return std::ranges::find(definition_.names, name) != definition_.names.end();
}

const std::vector<Family::Member>& Family::members() {
  std::call_once(found_, [&] {
    try {
      for (const FoundDevice& device : definition_.find()) add(device);
      if (members_.empty()) absence_ = "the backend found no device";
    } catch (const Error& error) {
      absence_ = error.what();
    }
  });
  return members_;
}

// A device keeps its backend's number for it, so the numbers may skip devices that cannot be used.
void Family::add(const FoundDevice& device) {
  const std::string& family = definition_.names.front();
  const std::size_t colon = device.name.find(':');
  const std::optional<std::size_t> own = colon == std::string::npos
                                             ? std::nullopt
                                             : parse_number(std::string_view(device.name).substr(colon + 1));
  Member member{own.value_or(members_.size()), {}};
  const bool is_bare = members_.empty() && !own;
  const std::string name = is_bare ? family : fmt::format("{}:{}", family, member.number);
  for (const Variant& variant : variants()) {
    member.entries.push_back(
        {name + std::string(variant.suffix), device.info, variant.fuses ? device.fused : device.unfused});
  }
  members_.push_back(std::move(member));
}

const DeviceEntry& find_entry(const std::vector<Family*>& families, std::string_view given) {
  return Lookup(families, given).entry();
}

std::vector<Device> devices_in(const std::vector<Family*>& families) {
  std::vector<Device> present;
  for (const bool passed_over : {false, true}) {
    for (Family* family : families) {
      for (const Family::Member& member : family->members()) {
        if (is_passed_over(member.plain().info()) == passed_over) present.push_back(member.plain().device());
      }
    }
  }
  return present;
}

// Not `std::tolower`, which follows the locale.
std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace kiln::detail
