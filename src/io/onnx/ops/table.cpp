#include "io/onnx/ops/table.hpp"

#include <unordered_map>

#include "io/onnx/call.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::onnx {
namespace {

using Table = std::unordered_map<std::string_view, const Operator*>;

Table all_operators() {
  Table table;
  for (const auto family :
       {activations_ops, attention_ops, control_ops, convolutions_ops, creation_ops, detection_ops,
        elementwise_ops, indexing_ops, losses_ops, norms_ops, pools_ops, products_ops, quantization_ops,
        recurrent_ops, reductions_ops, resize_ops, sequences_ops, shapes_ops, signal_ops}) {
    for (const Operator& op : family()) table.emplace(op.name, &op);
  }
  return table;
}

Results call_user(Call& call) {
  Values values;
  for (AnyTensor& result : (*call.node().user_op)(call)) values.push_back(std::move(result));
  return values;
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  static Immortal<Table> table(all_operators());
  const auto found = table->find(name);
  return found == table->end() ? nullptr : found->second;
}

const Operator user_operator{"the user's op", call_user, Operator::Kind::on_device};

}  // namespace kiln::detail::onnx
