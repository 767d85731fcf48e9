#pragma once

#include <string>
#include <vector>

#include "kernel/definition.hpp"

namespace kiln::detail::kernel {

/// A definition as text. A value that is used once, with no write in between, is printed inline; the others
/// are named v0, v1 and so on.
class Listing {
 public:
  explicit Listing(const Definition& definition);

  const std::string& text() const { return text_; }
  /// The expression that computes a value, in terms of the listing's names.
  std::string expression(Id id) const;
  /// A statement's first line.
  std::string statement(Id id) const;

 private:
  void declare_all();
  void list(const Block& block, int depth);

  const Definition& definition_;
  std::vector<int> uses_;
  std::vector<Id> last_user_;
  std::vector<std::string> names_;
  int named_ = 0;
  std::string text_;
};

/// A value or a statement in backquotes, for an error message. The definition may be invalid or unfinished.
std::string quote(const Definition& definition, Id id);
std::string quote_statement(const Definition& definition, Id id);

}  // namespace kiln::detail::kernel
