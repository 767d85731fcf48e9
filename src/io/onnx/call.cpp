#include "io/onnx/call.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "io/onnx/file/elements.hpp"

namespace kiln::detail::onnx {

void Call::make_room(const Shape& result) const {
  check_spec("the result", {result});
  if (is_on_host_ && result.numel() > most_host_elements) throw TooLargeForHost();
}

const Value& Call::value(int index) const {
  if (!has(index)) fail("input {} is missing", index);
  return frame_[node_.inputs[index]];
}

AnyTensors Call::all() const {
  AnyTensors tensors = AnyTensors::of((*this)[0]);
  for (int i = 1; i < size(); ++i) tensors.push_back((*this)[i]);
  return tensors;
}

Operand Call::operand(int index) const {
  const Value& own = value(index);
  const auto gives_the_shape = [&](Slot slot) {
    return slot != absent && !frame_[slot].is_on_host() && frame_[slot].shape().rank() >= own.shape().rank();
  };
  if (own.is_on_host() && own.shape().numel() == 1 && !is_complex(own.spec().dtype) &&
      std::ranges::any_of(node_.inputs, gives_the_shape))
    return own.scalar();
  return compact(index);
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return *choices.begin();
  const auto given = attribute<std::string>(name);
  const auto* const found = std::ranges::find(choices, given);
  if (found == choices.end())
    fail("expected one of {} as the attribute {}, got '{}'",
         fmt::to_string(fmt::join(choices.begin(), choices.end(), ", ")), name, given);
  return *found;
}

int Call::axis(std::string_view name, std::optional<std::int64_t> fallback) const {
  return wrap_existing_axis(name, integer(name, fallback), shape(0));
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  const std::int64_t number = fallback ? integer(name, 0) : integer(name);
  return number == 0 && fallback ? *fallback : ElementType::numbered(number).dtype();
}

const Graph& Call::graph(std::string_view name) const {
  for (const auto& [own, graph] : node_.graphs) {
    if (own == name) return graph;
  }
  refuse_attribute(name);
}

void Call::refuse_attribute(std::string_view name) const {
  fail("the attribute {} {}", name, has(name) ? "has the wrong type" : "is missing");
}

AnyTensor input_of(const Call& call, std::size_t index) {
  return call.optional(static_cast<int>(std::min<std::size_t>(index, call.size())));
}

Integers integers_of(const Call& call, std::size_t index) {
  return call.integers(static_cast<int>(std::min<std::size_t>(index, call.size())));
}

template <class T>
T attribute_of(const Call& call, std::string_view name, std::optional<T> fallback) {
  return call.attribute(name, std::move(fallback));
}

template std::int64_t attribute_of(const Call&, std::string_view, std::optional<std::int64_t>);
template double attribute_of(const Call&, std::string_view, std::optional<double>);
template std::string attribute_of(const Call&, std::string_view, std::optional<std::string>);
template Integers attribute_of(const Call&, std::string_view, std::optional<Integers>);
template std::vector<double> attribute_of(const Call&, std::string_view, std::optional<std::vector<double>>);
template std::vector<std::string> attribute_of(const Call&, std::string_view,
                                               std::optional<std::vector<std::string>>);

}  // namespace kiln::detail::onnx
