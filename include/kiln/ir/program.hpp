#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace kiln {
namespace detail::kernel {

struct Checked;
struct Access;

}  // namespace detail::kernel

namespace ir {

/// A valid kernel, from `ir::kernel` or `ir::grad`. It never changes, is cheap to copy, and may be used
/// from any thread. Programs that were written alike are equal, and share their compiled code.
class Program {
 public:
  // A move copies, so that no program is ever empty.
  Program(const Program&) = default;
  Program& operator=(const Program&) = default;

  const std::string& name() const;
  int workgroup_size() const;

  /// The names of the inputs, scalars and outputs, in the order that `launch` uses.
  std::vector<std::string> inputs() const;
  std::vector<std::string> scalars() const;
  std::vector<std::string> outputs() const;

  friend bool operator==(const Program&, const Program&) = default;

 private:
  friend struct detail::kernel::Access;
  explicit Program(std::shared_ptr<const detail::kernel::Checked> checked) : checked_(std::move(checked)) {}

  std::shared_ptr<const detail::kernel::Checked> checked_;
};

/// A readable listing with the kernel's own names. Dead code is left out.
std::string to_string(const Program& program);
std::ostream& operator<<(std::ostream& stream, const Program& program);

}  // namespace ir
}  // namespace kiln
