#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "fusion/dependencies.hpp"
#include "fusion/plan.hpp"
#include "fusion/plan_cache.hpp"

namespace kiln::detail::fusion {

/// One fuser's group as it grows.
class GroupBuilder {
 public:
  /// Sets `needs_sizes` for each op that a provider from outside the library is shown.
  GroupBuilder(const Dependencies& dependencies, std::vector<bool>& needs_sizes,
               std::shared_ptr<Provider> provider, std::unique_ptr<Fuser> fuser);

  /// Keeps the op for a product's prologue, unless it is `Dependencies::none`. It must come before `grow`.
  void leave_out(std::size_t op) { prologue_ = op; }

  /// Starts from `seed`, offers the ops from `oldest` on that are due or must be stored, and returns the
  /// score. Other ops wait, unless the seed fits no nest and their result could be stored instead of the
  /// seed's.
  int grow(std::size_t seed, std::size_t oldest, std::size_t target, const std::vector<bool>& is_due);

  bool is_empty() const { return ops_.empty(); }
  const Group& group() const { return group_; }
  const std::vector<std::size_t>& ops() const { return ops_; }

  /// If the group computes `target` and its provider recomputes, takes out the results that their later
  /// readers had better compute again. Returns the ops that stay pending for that, sorted.
  std::vector<std::size_t> leave_to_readers(std::size_t target);

  Plan::Step finish();

 private:
  bool maps_totals(std::size_t index) const;
  bool is_worth_offering(std::size_t op, std::vector<bool>& is_connected) const;
  bool add_last_readers(std::vector<std::size_t>& ops) const;
  bool offer(const std::vector<std::size_t>& ops);
  void append(std::size_t index);
  void truncate(std::size_t node_count, std::size_t value_count);
  std::size_t value_of(std::size_t slot, std::optional<std::size_t> producer);

  const Dependencies& dependencies_;
  std::vector<bool>& needs_sizes_;
  const Work& work_;
  std::shared_ptr<Provider> provider_;
  /// The same provider, if it is built in.
  const BuiltinProvider* builtin_;
  std::unique_ptr<Fuser> fuser_;
  std::size_t prologue_ = Dependencies::none;
  Group group_;
  std::vector<std::size_t> ops_;
  std::vector<std::size_t> slots_;
  std::vector<bool> is_member_;
  std::vector<std::size_t> value_of_slot_;
};

}  // namespace kiln::detail::fusion
