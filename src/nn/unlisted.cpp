#include "nn/unlisted.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <ranges>
#include <unordered_set>

#include "core/fail.hpp"
#include "nn/registry.hpp"

namespace kiln::detail {
namespace {

class Search {
 public:
  Search(const Inventory& inventory, bool opens_vectors)
      : opens_vectors_(opens_vectors), seen_(inventory.residents.begin(), inventory.residents.end()) {
    for (const Inventory::Module& module : inventory.modules) tags_.insert(module.tag);
    // Inner modules come later in the list, and are the better name for where something is.
    for (const Inventory::Module& module : std::views::reverse(inventory.modules))
      look_within(module.address, module.bytes, module);
  }

  std::vector<Unlisted> found;

 private:
  void look_within(const void* first, std::size_t bytes, const Inventory::Module& holder) {
    for (const Resident* const resident : residents_within(first, bytes)) {
      if (resident->module == nullptr) {
        add(*resident, holder);
      } else if (tags_.insert(resident->module).second) {
        for (const Resident* const part : resident->module->inventory().residents) add(*part, holder);
      }
    }
    if (opens_vectors_) look_in_vectors(static_cast<const std::byte*>(first), bytes, holder);
    if (opens_vectors_) look_behind_pointers(static_cast<const std::byte*>(first), bytes, holder);
  }

  /// A pointer may also lead to another network, such as a teacher, which the application has then named.
  void look_behind_pointers(const std::byte* first, std::size_t bytes, const Inventory::Module& holder) {
    const void* pointer = nullptr;
    for (std::size_t offset = 0; offset + sizeof(pointer) <= bytes; offset += alignof(void*)) {
      std::memcpy(static_cast<void*>(&pointer), first + offset, sizeof(pointer));
      const ModuleTag* const tag = module_at(pointer);
      if (tag == nullptr || !tags_.insert(tag).second) continue;
      for (const Resident* const part : tag->inventory().residents) {
        if (!part->is_known) add(*part, holder);
      }
    }
  }

  /// A vector is three ascending pointers, of which the first is its first element's address.
  void look_in_vectors(const std::byte* first, std::size_t bytes, const Inventory::Module& holder) {
    std::array<const std::byte*, 3> words{};
    for (std::size_t offset = 0; offset + sizeof(words) <= bytes; offset += alignof(void*)) {
      std::memcpy(static_cast<void*>(words.data()), first + offset, sizeof(words));
      const auto [begin, end, end_of_storage] = words;
      if (!std::less()(begin, end) || std::less()(end_of_storage, end)) continue;
      const auto size = static_cast<std::size_t>(end - begin);
      const auto is_first_element = [start = begin, size](const Resident* resident) {
        if (resident->module != nullptr)
          return resident->module->module() == start && size % resident->module->bytes() == 0;
        return static_cast<const void*>(resident->cell) == start &&
               size % (sizeof(AnyCell) + sizeof(Resident)) == 0;
      };
      if (std::ranges::any_of(residents_within(begin, size), is_first_element) &&
          vectors_.insert(begin).second)
        look_within(begin, size, holder);
    }
  }

  void add(const Resident& resident, const Inventory::Module& holder) {
    const bool is_moved_from = resident.cell != nullptr && resident.cell->identity() == nullptr;
    if (seen_.insert(&resident).second && !is_moved_from) found.push_back({&resident, &holder});
  }

  bool opens_vectors_;
  std::unordered_set<const Resident*> seen_;
  std::unordered_set<const ModuleTag*> tags_;
  std::unordered_set<const void*> vectors_;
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
