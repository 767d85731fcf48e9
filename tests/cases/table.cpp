#include "cases/table.hpp"

#include <map>

#include "core/fail.hpp"

namespace kiln::cases {
namespace {

std::map<std::string_view, Op>& known_ops() {
  static std::map<std::string_view, Op> ops;
  return ops;
}

}  // namespace

Family::Family(std::initializer_list<std::pair<const std::string_view, Op>> ops) { known_ops().insert(ops); }

Reduction reduction_of(Arguments& a) {
  using enum Reduction;
  return a.choice<Reduction>("reduction",
                             {{"mean", mean}, {"sum", sum}, {"none", none}, {"batchmean", batchmean}});
}

const Op& find_op(std::string_view name) {
  const auto found = known_ops().find(name);
  if (found == known_ops().end()) detail::fail("unknown op '{}'", name);
  return found->second;
}

std::vector<std::string_view> op_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, op] : known_ops()) names.push_back(name);
  return names;
}

}  // namespace kiln::cases
