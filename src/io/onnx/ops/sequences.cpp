// Sequences exist only within a model, where exporters use them for lists of tensors.
#include "io/onnx/ops/common.hpp"
#include "kiln/array/arranging.hpp"

namespace kiln::detail::onnx {
namespace {

using Items = std::vector<Value>;

/// The place that an input names among `count`, where a negative one counts from `size`.
std::ptrdiff_t place_in(const Call& call, int input, std::int64_t count, std::int64_t fallback) {
  const std::int64_t size = std::ssize(call.value(0).items());
  const std::int64_t given = call.has(input) ? call.integer(input) : fallback;
  const std::int64_t place = given < 0 ? given + size : given;
  if (place < 0 || place >= count) fail("the position {} is outside a sequence of {}", given, size);
  return place;
}

Results construct(Call& call) {
  Items items;
  for (int i = 0; i < call.size(); ++i) items.emplace_back(call[i]);
  return Value(std::move(items));
}

Results item_at(Call& call) {
  const Items& items = call.value(0).items();
  return items[place_in(call, 1, std::ssize(items), call.integer(1))];
}

Results insert(Call& call) {
  Items items = call.value(0).items();
  items.insert(items.begin() + place_in(call, 2, std::ssize(items) + 1, std::ssize(items)), call[1]);
  return Value(std::move(items));
}

Results erase(Call& call) {
  Items items = call.value(0).items();
  items.erase(items.begin() + place_in(call, 1, std::ssize(items), -1));
  return Value(std::move(items));
}

Results split_into_items(Call& call) {
  const int axis = call.axis("axis", 0);
  const AnyTensors parts =
      !call.has(1) ? (call.flag("keepdims", true) ? split(call[0], 1, axis) : unbind(call[0], axis))
      : call.shape(1).rank() == 0 ? split(call[0], call.integer(1), axis)
                                  : split(call[0], call.integers(1), axis);
  return Value(Items(parts.begin(), parts.end()));
}

Results join_items(Call& call) {
  AnyTensors parts;
  for (const Value& item : call.value(0).items()) parts.push_back(item.on(call.executor()));
  return call.flag("new_axis") ? stack(parts, call.integer("axis")) : cat(parts, call.integer("axis"));
}

constexpr Operator table[] = {
    {"SequenceEmpty", construct},
    {"SequenceConstruct", construct},
    {"SequenceAt", item_at},
    {"SequenceInsert", insert},
    {"SequenceErase", erase},
    {"SequenceLength", [](Call& call) -> Results { return Value::of(std::ssize(call.value(0).items())); }},
    {"SplitToSequence", split_into_items},
    {"ConcatFromSequence", join_items},
};

}  // namespace

std::span<const Operator> sequences_ops() { return table; }

}  // namespace kiln::detail::onnx
