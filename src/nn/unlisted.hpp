#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/nn/inventory.hpp"

namespace kiln::detail {

/// A field or a mode that a module holds and its `KILN_MODULE` leaves out.
struct Unlisted {
  const Resident* resident;
  /// The innermost listed module around it.
  const Inventory::Module* holder;

  /// For a message: what it is and where it is.
  std::string describe() const;
};

/// Those that are members of the inventory's modules, or belong to modules that are.
std::vector<Unlisted> find_unlisted(const Inventory& inventory);

/// Also those in vectors. That takes a look at each module's bytes, which checkers of uninitialized memory
/// object to, so it is only for when there is reason to suspect one.
std::vector<Unlisted> search_unlisted(const Inventory& inventory);

/// The name of a `type_signature`'s type without its scopes and its template's arguments, except that
/// `Conv<2>` is "Conv2d".
std::string type_name(std::string_view signature);

}  // namespace kiln::detail
