#include "kiln/nn/module.hpp"

#include <fmt/format.h>

#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/fail.hpp"
#include "kiln/tensor/quantize.hpp"
#include "nn/tracking.hpp"
#include "ops/quantized.hpp"
#include "runtime/stack.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {
namespace {

using autodiff::Graph;
using Changes = std::vector<std::pair<AnyCell, AnyTensor>>;

Commit committing(Changes changes) {
  return [all = std::move(changes)] {
    for (const auto& [cell, value] : all) cell.set(value);
  };
}

/// Changes all fields or none. `change` returns an undefined tensor to leave one alone.
void change_fields(const Inventory& inventory, const auto& change) {
  const NoGrad no_grad;
  Changes changes;
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    if (AnyTensor next = change(field.cell->value(), field); next.defined())
      changes.emplace_back(*field.cell, next);
  }
  committing(std::move(changes))();
}

std::string list_of(std::string_view kind, const std::vector<std::string>& keys) {
  constexpr std::size_t most_shown = 8;
  if (keys.empty()) return "";
  const auto shown = std::span(keys).first(std::min(keys.size(), most_shown));
  return fmt::format("; {}: {}{}", kind, fmt::join(shown, ", "),
                     keys.size() > most_shown ? fmt::format(" and {} more", keys.size() - most_shown) : "");
}

}  // namespace

std::vector<Inventory::Field> distinct_fields(const Inventory& inventory) {
  std::vector<Inventory::Field> fields;
  std::unordered_set<const void*> seen;
  for (const Inventory::Field& field : inventory.fields) {
    if (seen.insert(field.cell->identity()).second) fields.push_back(field);
  }
  return fields;
}

std::vector<AnyCell> parameters(const Inventory& inventory) {
  std::vector<AnyCell> cells;
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    if (field.is_parameter) cells.push_back(*field.cell);
  }
  return cells;
}

NamedTensors state_dict(const Inventory& inventory) {
  NamedTensors values;
  for (const Inventory::Field& field : inventory.fields)
    values.emplace(field.path, detached(field.cell->value()));
  return values;
}

Commit prepare_load(const Inventory& inventory, const NamedTensors& values, bool strict,
                    nn::LoadReport& report) {
  // Of a tied cell's names the last one counts, as in PyTorch.
  std::unordered_map<const void*, const AnyTensor*> sources;
  std::set<std::string_view> known;
  for (const auto& [path, cell, is_parameter] : inventory.fields) {
    known.insert(path);
    const auto found = values.find(path);
    if (found == values.end()) continue;
    const AnyTensor& value = *(sources[cell->identity()] = &found->second);
    const auto [shape, dtype] = cell->value().spec();
    if (value.shape() != shape || (is_floating(dtype) && !is_floating(value.dtype()))) {
      fail("load_state_dict: expected {} {} for {}, got {} {}", dtype, shape, path, value.dtype(),
           value.shape());
    }
  }
  for (const Inventory::Field& field : inventory.fields) {
    if (!sources.contains(field.cell->identity())) report.missing_keys.push_back(field.path);
  }
  for (const auto& [name, value] : values) {
    if (!known.contains(name)) report.unexpected_keys.push_back(name);
  }
  if (strict && !(report.missing_keys.empty() && report.unexpected_keys.empty())) {
    fail("load_state_dict: the keys do not match{}{}", list_of("missing", report.missing_keys),
         list_of("unexpected", report.unexpected_keys));
  }

  const NoGrad no_grad;
  Changes changes;
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    const auto source = sources.find(field.cell->identity());
    if (source == sources.end()) continue;
    const AnyTensor old = field.cell->value();
    changes.emplace_back(*field.cell, conformed(*source->second, old.executor(), old.dtype()));
  }
  return committing(std::move(changes));
}

void set_training(const Inventory& inventory, bool is_training) {
  for (const Setting* mode : inventory.modes) mode->set(is_training ? 1 : 0);
}

void set_trainable(const Inventory& inventory, bool is_trainable) {
  if (cell_observer != nullptr)
    fail("{}: call it outside a captured or checkpointed function", is_trainable ? "unfreeze" : "freeze");
  for (const AnyCell& cell : parameters(inventory)) {
    LockedCell locked(cell);
    const AnyTensor& value = locked.value();
    locked.replace(value.is_quantized() ? Quantized::of(value).marked(is_trainable)
                   : is_trainable       ? Graph::require_grad(value)
                                        : Graph::detach(value));
  }
}

void move_to(const Inventory& inventory, Executor& target) {
  change_fields(inventory, [&](const AnyTensor& value, const Inventory::Field& /*field*/) {
    return conformed(value, target, value.dtype());
  });
}

void cast_to(const Inventory& inventory, DType dtype) {
  if (!is_floating(dtype)) fail("nn::to: expected a floating dtype, got {}", dtype);
  change_fields(inventory, [&](const AnyTensor& value, const Inventory::Field& /*field*/) {
    return is_floating(value.dtype()) ? conformed(value, value.executor(), dtype) : AnyTensor();
  });
}

void quantize_weights(const Inventory& inventory) {
  change_fields(inventory, [](const AnyTensor& value, const Inventory::Field& field) {
    if (!field.is_parameter || value.rank() < 2 || value.is_quantized()) return AnyTensor();
    AnyTensor quantized = quantize(value, 0);
    runtime::throw_if_failed(Quantized::of(quantized).values);
    return quantized;
  });
}

void copy_ties(const Inventory& original, const Inventory& copy) {
  if (copy.fields.size() != original.fields.size()) fail("clone: the module's copy has other fields");
  std::unordered_map<const void*, const AnyCell*> firsts;
  for (std::size_t i = 0; i < copy.fields.size(); ++i) {
    const AnyCell* const own = copy.fields[i].cell;
    *const_cast<AnyCell*>(own) = *firsts.try_emplace(original.fields[i].cell->identity(), own).first->second;
  }
}

}  // namespace kiln::detail
