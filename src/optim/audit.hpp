#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kiln/optim/optimizer.hpp"
#include "nn/provenance.hpp"

namespace kiln::detail {

/// An optimizer's record of one parameter. While it lives, it counts in `Provenance::optimizers`.
class Membership {
 public:
  explicit Membership(const AnyCell& parameter);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  /// Null for a cell that no module has held.
  const std::shared_ptr<Provenance> provenance;
  Listing listing;
  /// The cell's `departures` when it was last looked for in its module.
  std::uint32_t departures = 0;
  bool has_had_gradient = false;
  /// A copy of the parameter whose gradient the latest step ignored, and whether the step before did too.
  std::shared_ptr<Provenance> rival;
  bool has_lasting_rival = false;
};

/// Compares a step's gradients with the optimizer's parameters, to find a weight that should train but would
/// not. Gradients of parameters that no optimizer holds ("strangers") are normal, as with a backbone, so an
/// error needs evidence that the parameter belongs to the optimizer's own module.
class Audit {
 public:
  explicit Audit(optim::Optimizer& optimizer);

  /// Where a module has replaced a parameter, puts the new parameter into the old one's slot.
  void follow_modules();
  /// Returns each slot's gradient, which may be undefined.
  std::vector<AnyTensor> run(const Gradients& gradients);

 private:
  using Slot = optim::Optimizer::Slot;
  using Group = optim::Optimizer::Group;

  struct Entry {
    Group* group;
    Slot* slot;
    AnyTensor gradient = {};
  };

  [[noreturn]] void refuse(const std::string& problem) const;
  std::string name_of(const Entry& entry) const;

  void follow_module(std::uint64_t id);
  void check_rivals(const std::vector<Provenance*>& strangers) const;
  void check_copies(const std::vector<Provenance*>& strangers) const;
  void check_newcomers(std::vector<Provenance*> strangers);
  /// Removes from `strangers` the parameters that the module now lists.
  void check_module(const Listing& listing, std::vector<Provenance*>& strangers);
  void replace(Entry& entry, const AnyCell& successor);
  void check_buffers() const;
  void check_own(const Entry& entry) const;

  optim::Optimizer& optimizer_;
  const Gradients* gradients_ = nullptr;
  std::vector<Entry> entries_;
};

}  // namespace kiln::detail
