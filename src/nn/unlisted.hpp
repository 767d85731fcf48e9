#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/nn/inventory.hpp"

namespace kiln::detail {

/// A field or a mode that a module holds and its `KILN_MODULE` leaves out.
struct Unlisted {
  const Resident* resident;
  /// The innermost listed module that contains the part.
  const Inventory::Module* holder;

  /// Says what the part is and where it is, for an error message.
  std::string describe() const;
};

/// Finds the unlisted parts that lie inside the inventory's module objects, or belong to modules that do.
std::vector<Unlisted> find_unlisted(const Inventory& inventory);

/// Like `find_unlisted`, but also looks behind vectors and pointers. It scans each module's raw bytes, which
/// checkers of uninitialized memory report, so call it only when an unlisted part is suspected.
std::vector<Unlisted> search_unlisted(const Inventory& inventory);

/// The type in a `type_signature`, without scopes or template arguments. `Conv<2>` becomes "Conv2d".
std::string type_name(std::string_view signature);

}  // namespace kiln::detail
