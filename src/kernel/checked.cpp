#include "kernel/checked.hpp"

#include <ostream>
#include <utility>

#include "core/bounded_cache.hpp"
#include "core/hash.hpp"
#include "core/interner.hpp"
#include "kernel/access.hpp"
#include "kernel/print.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln {
namespace detail::kernel {
namespace {

std::uint64_t hash_of(const Definition& definition) {
  std::uint64_t hash = stable_hash(definition.name);
  for (const Node& node : definition.nodes)
    hash = hash_combine(hash_combine(hash, static_cast<std::uint64_t>(node.fn)), node.number);
  return hash;
}

std::vector<std::string> names_of(const Definition& definition, Declaration::Kind kind) {
  std::vector<std::string> names;
  for (const Id buffer : definition.buffers_of(kind)) names.push_back(definition.buffers[buffer].name);
  return names;
}

}  // namespace

Checked::Checked(Definition valid)
    : definition(std::move(valid)),
      is_live(prune(definition)),
      is_used(is_live.size()),
      polynomials(expand(definition)),
      uses(definition.buffers.size()) {
  for (Id id = 0; id < std::ssize(is_live); ++id) {
    const Node& node = definition.nodes[id];
    if (!is_live[id]) continue;
    for (const Id operand : node.operands) is_used[operand] = true;
    if (node.is_argument()) arguments.push_back(id);
    if (node.kind == Node::Kind::thread) thread = id;
    has_barrier = has_barrier || node.kind == Node::Kind::barrier;
    if (!node.reads() && !node.writes()) continue;
    Use& use = uses[node.buffer];
    use.accesses.push_back(id);
    use.is_read = use.is_read || node.reads();
    use.is_contended = use.is_contended || (node.reads() && node.writes());
  }
}

CheckedRef check(Definition definition) {
  static Immortal<Interner<Checked>> programs;
  validate(definition);
  auto made = std::make_unique<Checked>(std::move(definition));
  const auto is_equal = [&](const Checked& other) { return other.definition == made->definition; };
  return programs->intern(hash_of(made->definition), is_equal, [&] { return std::move(made); });
}

std::size_t bytes_of(const Checked& program) {
  const Definition& definition = program.definition;
  // A node also has its operands and its polynomial.
  constexpr std::size_t beside_node = 192;
  return sizeof(Checked) + heap_bytes(definition.buffers) + heap_bytes(definition.nodes) +
         beside_node * definition.nodes.size() + (definition.forward ? bytes_of(*definition.forward) : 0);
}

}  // namespace detail::kernel

namespace ir {

using detail::kernel::Declaration;

const std::string& Program::name() const { return checked_->definition.name; }
int Program::workgroup_size() const { return checked_->definition.workgroup_size; }

std::vector<std::string> Program::inputs() const {
  return detail::kernel::names_of(checked_->definition, Declaration::Kind::input);
}
std::vector<std::string> Program::outputs() const {
  return detail::kernel::names_of(checked_->definition, Declaration::Kind::output);
}

std::vector<std::string> Program::scalars() const {
  std::vector<std::string> names;
  names.reserve(checked_->definition.scalars.size());
  for (const auto& scalar : checked_->definition.scalars) names.push_back(scalar.name);
  return names;
}

std::string to_string(const Program& program) {
  return detail::kernel::Listing(detail::kernel::Access::checked(program).definition).text();
}

std::ostream& operator<<(std::ostream& stream, const Program& program) {
  return stream << to_string(program);
}

}  // namespace ir
}  // namespace kiln
