#include "nn/registry.hpp"

#include <algorithm>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/fork.hpp"
#include "kiln/core/immortal.hpp"
#include "nn/provenance.hpp"
#include "tensor/cell_state.hpp"

namespace kiln::detail {
namespace {

struct Registry {
  Mutex mutex;
  std::set<const Resident*, std::less<>> residents;
};

Registry& registry() {
  static Immortal<Registry> instance;
  return *instance;
}

void enter(const Resident* resident) {
  const std::scoped_lock lock(registry().mutex);
  registry().residents.insert(resident);
  ++living_module_parts;
}

/// Until some field is tied, copying a module skips the inventories that `copy_ties` needs.
std::atomic<bool> has_ties{false};

std::shared_ptr<Provenance> attached_provenance(const AnyCell& cell) {
  if (cell.identity() == nullptr) return nullptr;
  const LockedCell locked(cell);
  if (!locked.listener()) {
    locked.listener() = std::make_shared<Provenance>();
    locked.listener()->on_store(locked.value(), false);
  }
  return std::static_pointer_cast<Provenance>(locked.listener());
}

void release(const std::shared_ptr<Provenance>& provenance) {
  if (!provenance) return;
  --provenance->fields;
  provenance->note_departure();
}

}  // namespace

Resident::Resident(const AnyCell& field, bool is_learned) : cell(&field), is_parameter(is_learned) {
  provenance_ = attached_provenance(field);
  if (provenance_) ++provenance_->fields;
  enter(this);
}

Resident::Resident(const Setting& of_mode) : mode(&of_mode) { enter(this); }

Resident::Resident(const ModuleTag& of_module) : module(&of_module) { enter(this); }

Resident::~Resident() {
  release(provenance_);
  const std::scoped_lock lock(registry().mutex);
  registry().residents.erase(this);
  --living_module_parts;
}

void Resident::note_copy_of(const Resident& original) {
  is_known = true;
  if (copied_residents != nullptr) copied_residents->push_back(&original);
  if (cell == nullptr) return;
  provenance_->note_copy_of(*original.cell);
  provenance_->was_quantized = original.provenance_->was_quantized.load();
  provenance_->is_rank_local = original.provenance_->is_rank_local.load();
  const Initializer initializer = LockedCell(*original.cell).initializer();
  LockedCell(*cell).initializer() = initializer;
}

void Resident::note_move_from(Resident& original) {
  is_known = original.is_known.load();
  original.rebind();
  rebind();
}

void Resident::rebind() {
  std::shared_ptr<Provenance> present = cell != nullptr ? attached_provenance(*cell) : nullptr;
  if (present == provenance_) return;
  if (present && ++present->fields > 1) has_ties = true;
  release(std::exchange(provenance_, std::move(present)));
}

ModuleTag::ModuleTag(const ModuleTag& other)
    : list_(other.list_), offset_(other.offset_), bytes_(other.bytes_) {
  if (has_ties && copied_residents == nullptr) copy_ties(other.inventory(), inventory());
}

ModuleTag::ModuleTag(ModuleTag&& other) noexcept
    : id(other.id.exchange(0)), list_(other.list_), offset_(other.offset_), bytes_(other.bytes_) {}

// The id follows the cells. If `other` has no id, this module keeps its own, and with it its optimizer.
ModuleTag& ModuleTag::operator=(ModuleTag&& other) noexcept {
  if (const std::uint64_t taken = other.id.exchange(0); taken != 0) id = taken;
  return *this;
}

Inventory ModuleTag::inventory() const {
  Inventory contents;
  list_(module(), contents);
  return contents;
}

AnyTensor value_to_copy(const AnyCell& cell) {
  if (const LockedCell locked(cell); locked.initializer()) return locked.value();
  return cell.value();
}

TensorSpec spec_of(const AnyCell& cell) { return LockedCell(cell).value().spec(); }

std::vector<const Resident*> residents_within(const void* first, std::size_t bytes) {
  const void* const end = static_cast<const std::byte*>(first) + bytes;
  const std::scoped_lock lock(registry().mutex);
  return {registry().residents.lower_bound(first), registry().residents.lower_bound(end)};
}

const ModuleTag* find_module(std::uint64_t id) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = std::ranges::find_if(registry().residents, [&](const Resident* resident) {
    return resident->module != nullptr && resident->module->id == id;
  });
  return found != registry().residents.end() ? (*found)->module : nullptr;
}

const ModuleTag* module_at(const void* address) {
  const std::scoped_lock lock(registry().mutex);
  const ModuleTag* found = nullptr;
  const auto& residents = registry().residents;
  // A module's first resident lies near its start, and its tag follows its fields.
  constexpr std::uintptr_t near = 256;
  auto next = residents.lower_bound(address);
  if (next == residents.end() ||
      reinterpret_cast<std::uintptr_t>(*next) - reinterpret_cast<std::uintptr_t>(address) > near)
    return nullptr;
  for (; next != residents.end(); ++next) {
    const ModuleTag* const tag = (*next)->module;
    if (tag == nullptr) continue;
    if (std::less<const void*>()(tag->module(), address)) break;
    if (tag->module() == address) found = tag;
  }
  return found;
}

void copy_ties(const Inventory& original, const Inventory& copy) {
  std::unordered_map<const void*, const AnyCell*> firsts;
  for (std::size_t i = 0; i < std::min(original.residents.size(), copy.residents.size()); ++i) {
    const Resident& own = *copy.residents[i];
    if (own.cell == nullptr || original.residents[i]->cell == nullptr) continue;
    const AnyCell& first =
        *firsts.try_emplace(original.residents[i]->cell->identity(), own.cell).first->second;
    if (first.identity() == own.cell->identity()) continue;
    // The copy is being constructed, so it is not const yet.
    *const_cast<AnyCell*>(own.cell) = first;
    const_cast<Resident&>(own).rebind();
  }
}

}  // namespace kiln::detail
