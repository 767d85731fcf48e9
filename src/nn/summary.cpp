#include <algorithm>
#include <array>
#include <unordered_set>

#include "core/fail.hpp"
#include "kiln/nn/module.hpp"
#include "nn/tracking.hpp"
#include "nn/unlisted.hpp"
#include "ops/encoded.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {
namespace {

std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (auto end = std::ssize(digits) - 3; end > 0; end -= 3) digits.insert(end, 1, ',');
  return digits;
}

std::size_t bytes_of(const AnyTensor& value) {
  std::size_t bytes = 0;
  for (const AnyTensor& part : parts_of(value)) bytes += part.spec().bytes();
  return bytes;
}

}  // namespace

std::string summary(const Inventory& inventory) {
  // A field belongs to the innermost module around it, which comes last in the list.
  std::vector<const Inventory::Module*> owners(inventory.fields.size());
  for (const Inventory::Module& module : inventory.modules)
    std::fill_n(owners.data() + module.first_field, module.end_field - module.first_field, &module);

  std::vector<std::array<std::string, 4>> rows{{"Module", "Type", "Parameters", "Tensors"}};
  for (const Inventory::Module& module : inventory.modules) {
    std::unordered_set<const void*> seen;
    std::int64_t count = 0;
    std::string tensors;
    for (std::size_t i = module.first_field; i < module.end_field; ++i) {
      const auto& [path, cell, is_parameter] = inventory.fields[i];
      const Shape shape = spec_of(*cell).shape;
      if (is_parameter && seen.insert(cell->identity()).second) count += shape.numel();
      if (owners[i] != &module) continue;
      tensors += fmt::format("{}{} {}", tensors.empty() ? "" : ", ",
                             path.substr(module.path.empty() ? 0 : module.path.size() + 1), shape);
    }
    rows.push_back({module.path, type_name(module.type_signature), with_commas(count), tensors});
  }

  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& [path, type, count, tensors] : rows) {
    text += fmt::format("{:{}}  {:{}}  {:>{}}{}{}\n", path, widths[0], type, widths[1], count, widths[2],
                        tensors.empty() ? "" : "  ", tensors);
  }

  std::int64_t total = 0;
  std::int64_t trainable = 0;
  std::size_t bytes = 0;
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    const AnyTensor value = LockedCell(*field.cell).value();
    total += field.is_parameter ? value.shape().numel() : 0;
    trainable += is_tracked(value) ? value.shape().numel() : 0;
    bytes += bytes_of(value);
  }
  return text + fmt::format("{} parameters, {} of them trainable; {} bytes with the buffers\n",
                            with_commas(total), with_commas(trainable),
                            with_commas(static_cast<std::int64_t>(bytes)));
}

}  // namespace kiln::detail
