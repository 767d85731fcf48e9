#include "kiln/nn/functional_call.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {
namespace {

/// Shows this thread other values for some cells. What it writes to those is dropped in the end.
class Substitution final : public CellObserver {
 public:
  void on_creation(const AnyCell& cell) override {
    if (outer_ != nullptr) outer_->on_creation(cell);
  }

  AnyTensor read(const AnyCell& cell) override {
    if (const auto found = values.find(cell.identity()); found != values.end()) return found->second;
    return outer_ != nullptr ? outer_->read(cell) : LockedCell(cell).value();
  }

  void write(const AnyCell& cell, const AnyTensor& value) override {
    if (const auto found = values.find(cell.identity()); found != values.end()) {
      found->second = value;
    } else {
      outer_ != nullptr ? outer_->write(cell, value) : LockedCell(cell).update(value);
    }
  }

  std::int64_t read(const Setting::Shared& setting) override {
    return outer_ != nullptr ? outer_->read(setting) : setting->load();
  }

  void write(const Setting::Shared& setting, std::int64_t value) override {
    outer_ != nullptr ? outer_->write(setting, value) : setting->store(value);
  }

  std::unordered_map<const void*, AnyTensor> values;

 private:
  CellObserver* outer_ = cell_observer;
};

}  // namespace

void call_with_values(const Inventory& inventory, const NamedTensors& values,
                      const std::function<void()>& call) {
  Substitution substitution;
  for (const auto& [name, value] : values) {
    const auto field = std::ranges::find(inventory.fields, name, &Inventory::Field::path);
    if (field == inventory.fields.end())
      fail("functional_call: the module has no parameter or buffer '{}'", name);
    if (const Shape shape = LockedCell(*field->cell).value().shape(); shape != value.shape())
      fail("functional_call: expected the shape {} for '{}', got {}", shape, name, value.shape());
    // A tied field has several names in a state dict. The first counts, so that one tensor gets its whole
    // gradient.
    substitution.values.try_emplace(field->cell->identity(), value);
  }
  const ScopedValue<CellObserver*> substituting(cell_observer, &substitution);
  call();
}

}  // namespace kiln::detail
