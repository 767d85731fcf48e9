#include "kiln/nn/inventory.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "kiln/nn/sequential.hpp"
#include "nn/registry.hpp"

namespace kiln::detail {

std::vector<std::string_view> split_field_names(std::string_view list) {
  constexpr std::string_view separators = ", ";
  std::vector<std::string_view> names;
  for (std::size_t start = list.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = std::min(list.find_first_of(separators, start), list.size());
    names.push_back(list.substr(start, end - start));
    start = list.find_first_not_of(separators, end);
  }
  return names;
}

std::string child_path(const std::string& path, std::string_view name) {
  return path.empty() ? std::string(name) : path + "." + std::string(name);
}

void Inventory::add(const Resident& resident, const std::string& path) {
  residents.push_back(&resident);
  if (resident.cell != nullptr) fields.push_back({path, resident.cell, resident.is_parameter});
  if (resident.mode != nullptr) modes.push_back(resident.mode);
}

void Inventory::add_copied_by(const std::function<void()>& copy, const std::string& path) {
  std::vector<const Resident*> originals;
  {
    const ScopedValue listing(copied_residents, &originals);
    copy();
  }
  const std::size_t first = fields.size();
  for (const Resident* const original : originals)
    add(*original, child_path(path, std::to_string(fields.size() - first)));
}

void refuse_layer(std::size_t index, std::size_t count) {
  if (index >= count) fail("Sequential: expected an index below {}, got {}", count, index);
  fail("Sequential: layer {} is of another type", index);
}

}  // namespace kiln::detail
