#include "nn/unlisted.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstring>
#include <ranges>
#include <set>
#include <unordered_set>

#include "core/fail.hpp"
#include "nn/registry.hpp"

namespace kiln::detail {
namespace {

/// Whether the `bytes` at `first` are exactly an array of equally sized modules or fields of `residents`.
bool is_array(const std::vector<const Resident*>& residents, const std::byte* first, std::size_t bytes) {
  const auto extent_of = [](const Resident& resident) -> std::pair<const void*, std::size_t> {
    if (resident.module != nullptr) return {resident.module->module(), resident.module->bytes()};
    return {resident.cell, sizeof(AnyCell) + sizeof(Resident)};
  };
  std::set<std::pair<const void*, std::size_t>> extents;
  for (const Resident* const resident : residents) extents.insert(extent_of(*resident));
  return std::ranges::any_of(extents, [&](const auto& extent) {
    std::size_t filled = 0;
    while (extent.first == first && filled < bytes && extents.contains({first + filled, extent.second}))
      filled += extent.second;
    return filled == bytes;
  });
}

/// Reads only the memory of the listed modules. A word found there need not be a pointer, so it is looked up
/// in the registry and never dereferenced.
class Search {
 public:
  Search(const Inventory& inventory, bool reads_members)
      : seen_(inventory.residents.begin(), inventory.residents.end()) {
    for (const Inventory::Module& module : inventory.modules) tags_.insert(module.tag);
    // Inner modules come later in the list, and name a part's location more precisely.
    for (const Inventory::Module& module : std::views::reverse(inventory.modules)) {
      add_all(residents_within(module.address, module.bytes), module);
      if (reads_members) read_members(module);
    }
  }

  std::vector<Unlisted> found;

 private:
  void read_members(const Inventory::Module& holder) {
    const auto* const first = static_cast<const std::byte*>(holder.address);
    // Listed members count as null, since an empty optional among them may still hold some stale address.
    std::vector<const std::byte*> words(holder.bytes / sizeof(void*));
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::byte* const word = first + i * sizeof(void*);
      const auto holds_word = [&](std::span<const std::byte> member) {
        return !std::less()(word, member.data()) && std::less()(word, member.data() + member.size());
      };
      if (std::ranges::none_of(holder.listed, holds_word))
        std::memcpy(static_cast<void*>(&words[i]), word, sizeof(void*));
    }
    // A vector is three ascending pointers, of which the first two bound its elements.
    for (std::size_t i = 0; i + 2 < words.size(); ++i) {
      if (words[i] == nullptr || !std::less()(words[i], words[i + 1]) ||
          std::less()(words[i + 2], words[i + 1]))
        continue;
      const std::size_t bytes =
          std::bit_cast<std::uintptr_t>(words[i + 1]) - std::bit_cast<std::uintptr_t>(words[i]);
      const std::vector<const Resident*> residents = residents_within(words[i], bytes);
      if (is_array(residents, words[i], bytes)) add_all(residents, holder);
    }
    for (const std::byte* const word : words) {
      const ModuleTag* const tag = module_at(word);
      if (tag == nullptr || !tags_.insert(tag).second) continue;
      // A pointer may lead to another network, such as a teacher, whose parts are then `is_known`.
      for (const Resident* const part : tag->inventory().residents) {
        if (!part->is_known) add(*part, holder);
      }
    }
  }

  void add_all(const std::vector<const Resident*>& residents, const Inventory::Module& holder) {
    for (const Resident* const resident : residents) {
      if (resident->module == nullptr) {
        add(*resident, holder);
      } else if (tags_.insert(resident->module).second) {
        for (const Resident* const part : resident->module->inventory().residents) add(*part, holder);
      }
    }
  }

  void add(const Resident& resident, const Inventory::Module& holder) {
    const bool is_moved_from = resident.cell != nullptr && resident.cell->identity() == nullptr;
    if (seen_.insert(&resident).second && !is_moved_from) found.push_back({&resident, &holder});
  }

  std::unordered_set<const Resident*> seen_;
  std::unordered_set<const ModuleTag*> tags_;
};

}  // namespace

std::string type_name(std::string_view signature) {
  signature = signature.substr(signature.find("T = ") + 4);
  std::string name;
  int depth = 0;
  for (std::size_t i = 0; i + 1 < signature.size(); ++i) {
    const char c = signature[i];
    if (c == '<' && depth == 0 && std::isdigit(static_cast<unsigned char>(signature[i + 1])) != 0)
      name += {signature[i + 1], 'd'};
    depth += c == '<' ? 1 : c == '>' ? -1 : 0;
    if (depth > 0 || c == '>') continue;
    name += c;
    if (c == ':') name.clear();
  }
  return name;
}

std::string Unlisted::describe() const {
  const std::string what =
      resident->cell == nullptr
          ? "a layer with a training mode"
          : fmt::format("a {} of shape {}", resident->is_parameter ? "parameter" : "buffer",
                        spec_of(*resident->cell).shape);
  return fmt::format("the {}{} holds {} that its KILN_MODULE does not list",
                     type_name(holder->type_signature),
                     holder->path.empty() ? "" : fmt::format(" '{}'", holder->path), what);
}

std::vector<Unlisted> find_unlisted(const Inventory& inventory) { return Search(inventory, false).found; }

std::vector<Unlisted> search_unlisted(const Inventory& inventory) { return Search(inventory, true).found; }

}  // namespace kiln::detail
