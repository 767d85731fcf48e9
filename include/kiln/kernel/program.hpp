#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace kiln {
namespace detail::kernel {

struct Checked;
struct Access;

}  // namespace detail::kernel

namespace ir {

/// A valid kernel, from `ir::kernel` or `ir::grad`. It never changes, costs nothing to copy, and may be used
/// from any thread. Programs that were written alike are equal, and share their compiled code.
class Program {
 public:
  const std::string& name() const;
  int workgroup_size() const;

  /// The names of what `launch` takes and returns, in its order.
  std::vector<std::string> inputs() const;
  std::vector<std::string> scalars() const;
  std::vector<std::string> outputs() const;

  friend bool operator==(const Program&, const Program&) = default;

 private:
  friend struct detail::kernel::Access;
  explicit Program(const detail::kernel::Checked& checked) : checked_(&checked) {}

  const detail::kernel::Checked* checked_;
};

/// The program in its own names, for people to read. What no output depends on is left out.
std::string to_string(const Program& program);
std::ostream& operator<<(std::ostream& stream, const Program& program);

}  // namespace ir
}  // namespace kiln
