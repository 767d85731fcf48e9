#include "optim/audit.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "autodiff/data_parallel.hpp"
#include "autodiff/marks.hpp"
#include "core/fail.hpp"
#include "nn/registry.hpp"
#include "nn/unlisted.hpp"
#include "ops/encoded.hpp"

namespace kiln::detail {
namespace {

/// This limit keeps the optimizer from growing in a program that keeps creating modules.
constexpr std::size_t most_remembered_strangers = 1 << 16;

bool is_orphan(const AnyCell& parameter, const Membership& membership) {
  return membership.provenance ? membership.provenance->fields == 0 : parameter.is_last_reference();
}

}  // namespace

Membership::Membership(const AnyCell& parameter) : provenance(Provenance::of(parameter)) {
  if (!provenance) return;
  ++provenance->optimizers;
  provenance->forget_original();
  listing = provenance->listing();
  departures = provenance->departures;
}

Membership::~Membership() {
  if (provenance) --provenance->optimizers;
}

void Audit::refuse(const std::string& problem) const {
  fail("{}: {}", optimizer_.group_at(0).about.name, problem);
}

std::string Audit::name_of(const Entry& entry) const {
  const std::string& path = entry.slot->membership->listing.path;
  return path.empty() ? fmt::format("parameter {}", &entry - entries_.data()) : fmt::format("'{}'", path);
}

Audit::Audit(optim::Optimizer& optimizer) : optimizer_(optimizer) {
  for (Group& group : optimizer_.groups_) {
    for (Slot& slot : group.slots) entries_.push_back({&group, &slot});
  }
}

void Audit::follow_modules() {
  std::set<std::uint64_t> changed;
  for (const Entry& entry : entries_) {
    const Membership& membership = *entry.slot->membership;
    if (membership.listing.module != 0 && membership.departures != membership.provenance->departures)
      changed.insert(membership.listing.module);
  }
  for (const std::uint64_t id : changed) follow_module(id);
}

// A checkpoint identifies a parameter's state by its slot's number, so a slot must keep its path.
void Audit::follow_module(std::uint64_t id) {
  const ModuleTag* const tag = find_module(id);
  const Inventory inventory = tag != nullptr ? tag->inventory() : Inventory();
  std::map<std::string_view, const AnyCell*> fields;
  for (const Inventory::Field& field : inventory.fields) {
    if (field.cell->identity() != nullptr) fields.emplace(field.path, field.cell);
  }
  const auto belongs = [&](const Entry& entry) { return entry.slot->membership->listing.module == id; };
  const auto successor_of = [&](const Entry& entry) -> const AnyCell* {
    const auto field = fields.find(entry.slot->membership->listing.path);
    return belongs(entry) && field != fields.end() &&
                   field->second->identity() != entry.slot->parameter.identity()
               ? field->second
               : nullptr;
  };

  for (const Entry& entry : entries_) {
    const AnyCell* const successor = successor_of(entry);
    if (successor == nullptr) continue;
    const auto holder = std::ranges::find(
        entries_, successor->identity(), [](const Entry& other) { return other.slot->parameter.identity(); });
    if (holder == entries_.end() || holder->group != entry.group || successor_of(*holder) == nullptr)
      continue;
    std::swap(*entry.slot, *holder->slot);
    std::swap(entry.slot->membership->listing, holder->slot->membership->listing);
  }
  for (Entry& entry : entries_) {
    const AnyCell* const successor = successor_of(entry);
    if (successor != nullptr && Provenance::of(*successor)->optimizers == 0 &&
        is_orphan(entry.slot->parameter, *entry.slot->membership))
      replace(entry, *successor);
    Membership& membership = *entry.slot->membership;
    if (belongs(entry)) membership.departures = membership.provenance->departures;
  }
}

std::vector<AnyTensor> Audit::run(const Gradients& gradients) {
  follow_modules();
  gradients_ = &gradients;
  for (Entry& entry : entries_)
    entry.gradient = GradientsAccess::find_unwidened(gradients, entry.slot->parameter.value());
  const auto has_gradient = [](const Entry& entry) { return entry.gradient.defined(); };
  std::vector<Provenance*> strangers;
  if (std::cmp_greater(gradients.size(), std::ranges::count_if(entries_, has_gradient))) {
    GradientsAccess::for_each_node(gradients, [&](autodiff::Node& node) {
      Provenance* const provenance = Provenance::of(node);
      if (provenance != nullptr && provenance->optimizers == 0) strangers.push_back(provenance);
    });
    check_newcomers(strangers);
    check_copies(strangers);
    check_rivals(strangers);
  }

  const auto is_lost = [](const Entry& entry) {
    return !entry.gradient.defined() && is_orphan(entry.slot->parameter, *entry.slot->membership) &&
           entry.slot->parameter.is_last_reference();
  };
  if (std::ranges::all_of(entries_, is_lost))
    refuse("no module holds its parameters any more; their replacements need a new optimizer");
  check_buffers();
  for (const Entry& entry : entries_) check_own(entry);
  std::vector<AnyTensor> found;
  for (Entry& entry : entries_) {
    entry.slot->membership->has_had_gradient |= has_gradient(entry);
    found.push_back(std::move(entry.gradient));
  }
  return found;
}

// A by-value argument lives to the end of its statement. If backward runs in that statement too, the copy
// looks like a teacher network, until the next step brings a new copy.
void Audit::check_rivals(const std::vector<Provenance*>& strangers) const {
  std::map<const Provenance*, Provenance*> copies;
  for (Provenance* const stranger : strangers) {
    if (const Ref<autodiff::Node> source = stranger->original()) copies[Provenance::of(*source)] = stranger;
  }
  if (copies.empty()) return;
  for (const Entry& entry : entries_) {
    Membership& membership = *entry.slot->membership;
    const auto copy = copies.find(membership.provenance.get());
    if (copy == copies.end() || !entry.gradient.defined()) continue;
    const std::shared_ptr<Provenance> earlier =
        std::exchange(membership.rival, copy->second->shared_from_this());
    const bool was_fleeting = earlier && earlier->fields == 0 && !membership.has_lasting_rival;
    membership.has_lasting_rival = earlier == membership.rival;
    if (!was_fleeting) continue;
    refuse(fmt::format(
        "a part of the gradient of {} goes to a new copy in each step; pass modules by reference, or use the "
        "copy under NoGrad if it is a teacher",
        name_of(entry)));
  }
}

// A copy used beside its original is a teacher or a target network. A copy used instead of it is a mistake.
void Audit::check_copies(const std::vector<Provenance*>& strangers) const {
  std::unordered_set<const Provenance*> originals;
  for (const Provenance* const stranger : strangers) {
    // A copy of a copy, as in a lambda that was passed by value, also counts as a copy of the first original.
    for (Ref<autodiff::Node> source = stranger->original(); source;
         source = Provenance::of(*source)->original())
      originals.insert(Provenance::of(*source));
  }
  if (originals.empty()) return;
  const bool trains_any =
      std::ranges::any_of(entries_, [](const Entry& entry) { return entry.gradient.defined(); });
  const Entry* bypassed = nullptr;
  for (const Entry& entry : entries_) {
    const Membership& membership = *entry.slot->membership;
    if (!originals.contains(membership.provenance.get())) continue;
    if (entry.gradient.defined()) return;
    const bool is_frozen = !autodiff::Graph::is_tracked(LockedCell(entry.slot->parameter).value());
    if (bypassed == nullptr && !is_frozen && !(trains_any && membership.has_had_gradient)) bypassed = &entry;
  }
  if (bypassed == nullptr) return;
  refuse(fmt::format(
      "{} has no gradient, but a copy of it has, so it would never train; pass and capture modules by "
      "reference, freeze the copy if it is meant to stay as it is, or make a new optimizer for it",
      name_of(*bypassed)));
}

void Audit::check_newcomers(std::vector<Provenance*> strangers) {
  std::unordered_set<std::uint64_t>& cleared = optimizer_.strangers_;
  std::erase_if(strangers,
                [&](const Provenance* stranger) { return cleared.contains(stranger->creation_time); });
  if (strangers.empty()) return;
  std::ranges::sort(strangers, {}, &Provenance::creation_time);
  const std::vector<Provenance*> all = strangers;

  std::map<std::uint64_t, Listing> modules;
  for (const Entry& entry : entries_) {
    const Listing& listing = entry.slot->membership->listing;
    if (listing.module != 0) modules.try_emplace(listing.module, listing);
  }
  for (const auto& [id, listing] : modules) check_module(listing, strangers);

  // With no module to inspect, an orphaned parameter together with a new one indicates a replacement.
  for (const Entry& entry : entries_) {
    const Membership& membership = *entry.slot->membership;
    if (!membership.provenance || membership.provenance->fields > 0) continue;
    if (membership.listing.module != 0 && find_module(membership.listing.module) != nullptr) continue;
    const auto is_successor = [&](const Provenance* stranger) {
      return stranger->creation_time >= optimizer_.creation_time_ && stranger->fields > 0 &&
             !stranger->original();
    };
    if (std::ranges::any_of(strangers, is_successor))
      refuse(
          fmt::format("no module holds {} any more; its replacement needs a new optimizer", name_of(entry)));
  }

  if (cleared.size() > most_remembered_strangers) cleared.clear();
  for (const Provenance* const stranger : all) cleared.insert(stranger->creation_time);
}

void Audit::check_module(const Listing& listing, std::vector<Provenance*>& strangers) {
  const ModuleTag* const tag = find_module(listing.module);
  if (tag == nullptr) return;
  Inventory inventory = tag->inventory();
  // The object that was listed may be of a derived class, with layers of its own.
  if (const auto* const start = static_cast<const std::byte*>(listing.address); start == tag->module())
    inventory.modules[0].bytes = listing.bytes;
  const auto take = [&](const AnyCell& cell) -> const Provenance* {
    Provenance* const provenance = cell.identity() != nullptr ? Provenance::of(cell).get() : nullptr;
    return std::erase(strangers, provenance) > 0 ? provenance : nullptr;
  };

  for (const Inventory::Field& field : inventory.fields) {
    const Provenance* const stranger = take(*field.cell);
    if (stranger == nullptr) continue;
    const auto replaced = std::ranges::find_if(entries_, [&](const Entry& entry) {
      const Membership& membership = *entry.slot->membership;
      return membership.listing.module == listing.module && membership.listing.path == field.path;
    });
    if (replaced != entries_.end() && !replaced->gradient.defined()) {
      replace(*replaced, *field.cell);
    } else if (replaced != entries_.end() || stranger->creation_time >= optimizer_.creation_time_) {
      refuse(fmt::format(
          "'{}' joined the module after the optimizer was made, so it would never train; give it to "
          "add_param_group, or freeze it",
          field.path));
    }
  }
  if (strangers.empty()) return;
  for (const Unlisted& part : search_unlisted(inventory)) {
    if (part.resident->cell == nullptr || take(*part.resident->cell) == nullptr) continue;
    refuse(fmt::format("{}, so it would neither train nor be saved; add the member there, or freeze it",
                       part.describe()));
  }
}

void Audit::replace(Entry& entry, const AnyCell& successor) {
  const AnyTensor value = LockedCell(successor).value();
  if (autodiff::mark_of(LockedCell(entry.slot->parameter).value()) != nullptr &&
      autodiff::Graph::is_tracked(value) && autodiff::mark_of(value) == nullptr) {
    refuse(fmt::format(
        "{} was replaced by a parameter that is not distributed, so the ranks would drift apart; call "
        "distribute on the new layer",
        name_of(entry)));
  }
  Slot slot = entry.group->make_slot(successor, static_cast<std::size_t>(&entry - entries_.data()));
  slot.membership->listing = entry.slot->membership->listing;
  *entry.slot = std::move(slot);
  if (gradients_ != nullptr) entry.gradient = GradientsAccess::find_unwidened(*gradients_, successor.value());
  optimizer_.revision_.set(optimizer_.revision_.get() + 1);
}

void Audit::check_buffers() const {
  const Entry* used = nullptr;
  for (const Entry& entry : entries_) {
    Provenance* const provenance = entry.slot->membership->provenance.get();
    if (provenance == nullptr || !provenance->has_lost_buffers) continue;
    provenance->has_lost_buffers = false;
    used = &entry;
  }
  if (used == nullptr) return;
  refuse(fmt::format(
      "{} was used through a copy of its module, which took the update of a buffer, such as batch norm's "
      "statistics, with it; pass modules by reference, as in `for (auto& block : blocks)`",
      name_of(*used)));
}

void Audit::check_own(const Entry& entry) const {
  const Provenance* const provenance = entry.slot->membership->provenance.get();
  if (entry.gradient.defined() && !autodiff::splits_batches_among_ranks()) return;
  const AnyTensor value = LockedCell(entry.slot->parameter).value();
  if (value.is_quantized()) {
    if (!Encoded::of(value).stands_for_leaf() || provenance == nullptr || provenance->was_quantized) return;
    refuse(fmt::format(
        "{} holds int8 weights, which cannot train; call nn::unfreeze to train it as reals, or nn::freeze",
        name_of(entry)));
  }
  if (!entry.gradient.defined() || autodiff::mark_of(value) != nullptr ||
      GradientsAccess::is_given(*gradients_, value) || (provenance != nullptr && provenance->is_rank_local))
    return;
  refuse(fmt::format(
      "the loader gives each rank its own samples, but {} is not distributed, so the ranks would drift "
      "apart; call distribute on its module, or distributed::keep_local if they are meant to",
      name_of(entry)));
}

}  // namespace kiln::detail
