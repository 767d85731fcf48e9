#include "kiln/distributed/leaves.hpp"

#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "distributed/buckets.hpp"
#include "nn/provenance.hpp"
#include "nn/tracking.hpp"
#include "ops/operators.hpp"
#include "tensor/cell_state.hpp"
#include "tensor/random_stream.hpp"

namespace kiln {
namespace detail::distributed {
namespace {

void check_op(std::string_view caller, ReduceOp op) {
  if (op == ReduceOp::max)
    fail("{}: gradients are reduced by their mean or their sum, not their max", caller);
}

}  // namespace

AnyTensor mark(const World& world, const AnyTensor& leaf, std::string_view id, ReduceOp op) {
  check_op("mark", op);
  const autodiff::Variable& given = autodiff::variable_of(leaf);
  if (!is_floating(leaf.dtype())) fail("mark: only floating tensors have gradients, got {}", leaf.dtype());
  if (given.edge.node && !given.edge.node->inputs().empty())
    fail("mark: the tensor for '{}' is not a leaf; mark what it was computed from, or detach it", id);
  if (world.size() > 1) dropout_stream = world.rank();
  auto marked = Ref<autodiff::Variable>::make(given.value);
  marked->mark = Ref<autodiff::Mark>::make(WorldAccess::group(world), std::string(id), op == ReduceOp::mean);
  const AnyTensor result(std::move(marked), leaf.executor());
  return given.edge.node ? autodiff::Graph::require_grad(result) : result;
}

void distribute(const World& world, const Inventory& model, ReduceOp op) {
  check_op("distribute", op);
  if (cell_observer != nullptr) fail("distribute: call it outside a captured function");
  const std::vector<Inventory::Field> fields = distinct_fields(model);
  std::string text = "a model to distribute\n";
  for (const auto& [path, cell, is_parameter] : fields) {
    const AnyTensor value = cell->value();
    if (is_parameter && !value.is_encoded() &&
        dynamic_cast<const autodiff::Variable*>(value.stored().get()) == nullptr)
      fail("distribute: the backend of '{}' has no Autodiff", path);
    text += fmt::format("the {} '{}' of {} {}\n", is_parameter ? "parameter" : "buffer", path, value.dtype(),
                        value.shape());
  }
  Group& group = *WorldAccess::group(world);
  group.wire.agree("distribute", text);

  std::vector<AnyTensor> values;
  values.reserve(fields.size());
  for (const Inventory::Field& field : fields)
    values.push_back(broadcast(world, detached(field.cell->value()), 0));
  const std::string prefix = ++group.models == 1 ? "" : fmt::format("model{}.", group.models);
  for (std::size_t i = 0; i < fields.size(); ++i) {
    LockedCell cell(*fields[i].cell);
    cell.set(values[i]);
    if (fields[i].is_parameter && !values[i].is_encoded())
      cell.replace(mark(world, cell.value(), prefix + fields[i].path, op));
  }
}

void keep_local(const Inventory& model) {
  for (const AnyCell& cell : parameters(model)) Provenance::of(cell)->is_rank_local = true;
}

}  // namespace detail::distributed

void distributed::reduce_gradients(const World& world, Gradients& gradients) {
  using namespace detail;
  using namespace detail::distributed;
  Reduced& state = GradientsAccess::reduced(gradients);
  if (state == Reduced::already)
    fail("reduce_gradients: they have been reduced; give every backward {{.skip_reduction = true}}");
  if (const std::shared_ptr<Group>& group = WorldAccess::group(world); group->wire.has_link()) {
    std::vector<Ref<MarkedLeaf>> own;
    std::vector<AnyTensor> found;
    for (const auto& [id, namesakes] : group->leaves()) {
      for (const Ref<MarkedLeaf>& leaf : namesakes) {
        AnyTensor gradient = GradientsAccess::of_leaf(gradients, leaf);
        if (!gradient.defined()) continue;
        if (!own.empty() && own.back()->id == id)
          fail("reduce_gradients: two distributed leaves have the id '{}'", id);
        own.push_back(leaf);
        found.push_back(std::move(gradient));
      }
    }
    const auto round = begin_buckets("reduce_gradients", group, own);
    for (AnyTensor& gradient : found) round->take(std::move(gradient));
    round->finish(gradients);
    // The loss scaler checked only this rank's gradients, but an overflow on any rank has now reached all.
    if (AnyTensor& is_usable = GradientsAccess::is_usable(gradients); is_usable.defined())
      is_usable =
          equal(detail::distributed::all_reduce(world, equal(is_usable, false), ReduceOp::max), false);
  }
  state = Reduced::already;
}

}  // namespace kiln
