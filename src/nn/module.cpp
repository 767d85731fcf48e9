#include "kiln/nn/module.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/fail.hpp"
#include "kiln/tensor/quantize.hpp"
#include "nn/provenance.hpp"
#include "nn/registry.hpp"
#include "nn/tracking.hpp"
#include "nn/unlisted.hpp"
#include "ops/encoded.hpp"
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

/// Converts each field to the executor and dtype that `place_of(value)` returns. An error changes no field.
void conform_fields(const Inventory& inventory, const auto& place_of) {
  const NoGrad no_grad;
  Changes changes;
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    const AnyTensor value = value_to_copy(*field.cell);
    const auto [executor, dtype] = place_of(value);
    if (LockedCell locked(*field.cell); locked.initializer()) {
      locked.restate(expand(full(*executor, {{}, dtype}, 0), value.shape()));
    } else {
      changes.emplace_back(*field.cell, conformed(value, *executor, dtype));
    }
  }
  committing(std::move(changes))();
}

/// Throws for a part that `KILN_MODULE` omits and `is_affected` selects, unless the part is `is_known`.
void refuse_forgotten(std::string_view op, const Inventory& inventory, const auto& is_affected) {
  for (const Unlisted& part : find_unlisted(inventory)) {
    if (part.resident->is_known || !is_affected(*part.resident)) continue;
    fail("{}: {}; add the member there, or give it to nn::eval first if it is meant to be left out", op,
         part.describe());
  }
}

/// PyTorch accepts old weights that lack this counter, and in Kiln the counter affects no result.
bool is_optional(const Inventory::Field& field) {
  return !field.is_parameter && field.path.substr(field.path.rfind('.') + 1) == "num_batches_tracked";
}

/// Checks the value against the field's shape and dtype. As in PyTorch, a scalar may come with shape [1].
AnyTensor shaped_for(const Inventory::Field& field, const AnyTensor& value) {
  const auto [shape, dtype] = spec_of(*field.cell);
  const bool is_number = shape.rank() == 0 && value.shape() == Shape{1};
  if ((value.shape() != shape && !is_number) || (is_floating(dtype) && !is_floating(value.dtype()))) {
    fail("load_state_dict: expected {} {} for {}, got {} {}", dtype, shape, field.path, value.dtype(),
         value.shape());
  }
  return is_number ? reshape(value, shape) : value;
}

bool has_same_elements(const AnyTensor& a, const AnyTensor& b) {
  return a.stored() == b.stored() || (a.dtype() == b.dtype() && download(a).bytes == download(b).bytes);
}

/// Products are fast where each group lies along the axis that they sum over.
AnyTensor in_groups(const AnyCell& cell, const AnyTensor& weight, const QuantizeOptions& options) {
  if (weight.rank() != 2 || !Provenance::of(cell)->has_outputs_last) return quantize(weight, options);
  return transpose(quantize(transpose(weight, 0, 1), options), 0, 1);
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

void note_listing(const Inventory& inventory) {
  static std::atomic<std::uint64_t> last_id{0};
  Listing listing;
  if (!inventory.modules.empty() && inventory.modules[0].path.empty()) {
    const Inventory::Module& root = inventory.modules[0];
    std::uint64_t none = 0;
    if (root.tag->id == 0) root.tag->id.compare_exchange_strong(none, ++last_id);
    listing = {root.tag->id, root.address, root.bytes, {}};
  }
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    listing.path = field.path;
    Provenance::of(*field.cell)->set_listing(listing);
  }
}

NamedTensors state_dict(const Inventory& inventory) {
  refuse_forgotten("state_dict", inventory, [](const Resident& part) { return part.cell != nullptr; });
  NamedTensors values;
  for (const Inventory::Field& field : inventory.fields)
    values.emplace(field.path, detached(field.cell->value()));
  return values;
}

Commit prepare_load(const Inventory& inventory, const NamedTensors& values, bool strict,
                    nn::LoadReport& report) {
  const NoGrad no_grad;
  struct Source {
    const std::string* path;
    AnyTensor value;
  };
  std::unordered_map<const void*, Source> sources;
  std::set<std::string_view> known;
  for (const Inventory::Field& field : inventory.fields) {
    known.insert(field.path);
    const auto found = values.find(field.path);
    if (found == values.end()) continue;
    const AnyTensor value = shaped_for(field, found->second);
    const Source& first =
        sources.try_emplace(field.cell->identity(), Source{&field.path, value}).first->second;
    if (!has_same_elements(first.value, value)) {
      fail(
          "load_state_dict: {} and {} are tied, but their values differ; untie them, or leave one of the "
          "names out",
          *first.path, field.path);
    }
  }
  for (const Inventory::Field& field : inventory.fields) {
    if (!sources.contains(field.cell->identity()) && !is_optional(field))
      report.missing_keys.push_back(field.path);
  }
  for (const auto& [name, value] : values) {
    if (!known.contains(name)) report.unexpected_keys.push_back(name);
  }
  if (strict && !(report.missing_keys.empty() && report.unexpected_keys.empty())) {
    fail("load_state_dict: the keys do not match{}{}", list_of("missing", report.missing_keys),
         list_of("unexpected", report.unexpected_keys));
  }

  Changes changes;
  for (const Inventory::Field& field : distinct_fields(inventory)) {
    const auto source = sources.find(field.cell->identity());
    if (source == sources.end()) continue;
    const AnyTensor old = LockedCell(*field.cell).value();
    changes.emplace_back(*field.cell, conformed(source->second.value, old.executor(), old.dtype()));
  }
  return committing(std::move(changes));
}

void set_training(const Inventory& inventory, bool is_training) {
  if (!is_training)
    refuse_forgotten("eval", inventory, [](const Resident& part) { return part.mode != nullptr; });
  for (const Setting* mode : inventory.modes) mode->set(is_training ? 1 : 0);
}

void set_trainable(const Inventory& inventory, bool is_trainable) {
  if (cell_observer != nullptr)
    fail("{}: call it outside a captured function", is_trainable ? "unfreeze" : "freeze");
  const NoGrad no_grad;
  for (const AnyCell& cell : parameters(inventory)) {
    LockedCell locked(cell);
    const AnyTensor value = locked.value();
    if (!value.is_quantized()) {
      locked.replace(is_trainable ? Graph::require_grad(value) : Graph::detach(value));
    } else if (is_trainable) {
      locked.replace(Graph::require_grad(conformed(decode(value), value.executor(), value.dtype())));
    } else {
      locked.replace(Encoded::of(value).marked(false));
    }
  }
}

void move_to(const Inventory& inventory, Executor& target) {
  conform_fields(inventory, [&](const AnyTensor& value) { return std::pair(&target, value.dtype()); });
}

void cast_to(const Inventory& inventory, DType dtype) {
  if (!is_floating(dtype)) fail("nn::to: expected a floating dtype, got {}", dtype);
  conform_fields(inventory, [&](const AnyTensor& value) {
    return std::pair(&value.executor(), is_floating(value.dtype()) ? dtype : value.dtype());
  });
}

void quantize_weights(const Inventory& inventory, const std::optional<QuantizeOptions>& groups) {
  const NoGrad no_grad;
  Changes changes;
  for (const AnyCell& cell : parameters(inventory)) {
    if (spec_of(cell).shape.rank() < 2) continue;
    AnyTensor value = cell.value();
    if (!value.is_quantized())
      value = groups ? in_groups(cell, detached(value), *groups) : quantize(value, 0);
    std::ranges::for_each(parts_of(value), runtime::throw_if_failed);
    changes.emplace_back(cell, std::move(value));
  }
  committing(changes)();
  for (const auto& [cell, value] : changes) Provenance::of(cell)->was_quantized = true;
}

void finish_clone(const Inventory& original, const Inventory& copy) {
  if (copy.fields.size() != original.fields.size()) fail("clone: the module's copy has other fields");
  copy_ties(original, copy);
  for (const Inventory::Field& field : copy.fields) Provenance::of(*field.cell)->forget_original();
}

}  // namespace kiln::detail
