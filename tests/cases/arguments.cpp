#include "cases/arguments.hpp"

#include <limits>

#include "core/fail.hpp"

namespace kiln::cases {
namespace {

template <class T>
Tensor<> upload(const std::vector<T>& values, const TensorSpec& spec, Storage storage, T foreign) {
  const Shape& shape = spec.shape;
  if (storage == Storage::contiguous) return tensor(values, shape, {.dtype = spec.dtype});

  Shape reversed_shape;
  Axes reversed_axes;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    reversed_shape.push_back(shape[axis]);
    reversed_axes.push_back(axis);
  }
  std::vector<T> buffer(2 * values.size() + 1, foreign);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    std::int64_t position = 0;
    std::int64_t rest = i;
    for (const std::int64_t size : reversed_shape) {
      position = position * size + rest % size;
      rest /= size;
    }
    buffer[2 * position + 1] = values[i];
  }
  const Tensor<> line = tensor(buffer, {buffer.size()}, {.dtype = spec.dtype}).slice(0, 1, {}, 2);
  return line.reshape(reversed_shape).permute(reversed_axes);
}

std::span<const Value> items_of(const Value& value) {
  const auto* const list = std::get_if<Value::List>(&value.held);
  return list != nullptr ? std::span(*list) : std::span(&value, 1);
}

bool read_integers(const Value& value, std::vector<std::int64_t>& integers) {
  for (const Value& item : items_of(value)) {
    const auto* const integer = std::get_if<std::int64_t>(&item.held);
    if (integer == nullptr) return false;
    integers.push_back(*integer);
  }
  return true;
}

template <class T, class Target>
bool copy_from(const T* source, Target& target) {
  if (source != nullptr) target = *source;
  return source != nullptr;
}

}  // namespace

Tensor<> to_tensor(const Elements& elements, Storage storage) {
  if (const auto& [shape, dtype] = elements.spec; is_complex(dtype)) {
    Elements pairs{{shape, dtype == DType::c64 ? DType::f32 : DType::f64}, elements.reals, {}};
    pairs.spec.shape.push_back(2);
    return view_as_complex(to_tensor(pairs, storage));
  }
  if (is_floating(elements.spec.dtype))
    return upload(elements.reals, elements.spec, storage, std::numeric_limits<double>::quiet_NaN());
  return upload(elements.integers, elements.spec, storage, std::int64_t{-12345});
}

Arguments::Arguments(const Case& call, Storage storage) : values_(call.arguments) {
  for (const auto& [name, value] : values_) {
    for (const Value& item : items_of(value)) {
      const auto* const elements = std::get_if<Elements>(&item.held);
      if (elements == nullptr) continue;
      const Tensor<> tensor = to_tensor(*elements, storage);
      tensors_[name].push_back(call.gradients.contains(name) ? tensor.require_grad() : tensor);
    }
  }
}

Arguments::Arguments(Values values, NamedTensors tensors)
    : values_(std::move(values)), tensors_(std::move(tensors)) {
  for (const auto& [name, list] : tensors_) {
    const Value mark{Elements{}};
    values_.emplace(name, list.size() == 1 ? mark : Value{Value::List(list.size(), mark)});
  }
}

void Arguments::require_all_used() const {
  for (const auto& [name, value] : values_) {
    if (!used_.contains(name)) detail::fail("unknown argument '{}'", name);
  }
}

void Arguments::refuse(std::string_view name) const {
  detail::fail("the argument '{}' {}", name,
               has(name) ? "has a value that the op does not take" : "is missing");
}

bool Arguments::read(std::string_view name, bool& value) const { return copy_from(held<bool>(name), value); }

bool Arguments::read(std::string_view name, std::int64_t& value) const {
  return copy_from(held<std::int64_t>(name), value);
}

bool Arguments::read(std::string_view name, double& value) const {
  Scalar number;
  const bool is_number = read(name, number);
  value = number.real();
  return is_number;
}

bool Arguments::read(std::string_view name, Scalar& value) const {
  const auto* const text = held<std::string>(name);
  const std::optional<double> special = text != nullptr ? special_number(*text) : std::nullopt;
  if (special) value = *special;
  return special || copy_from(held<bool>(name), value) || copy_from(held<std::int64_t>(name), value) ||
         copy_from(held<double>(name), value);
}

bool Arguments::read(std::string_view name, std::string& value) const {
  return copy_from(held<std::string>(name), value);
}

bool Arguments::read(std::string_view name, Tensor<>& value) const {
  return held<Elements>(name) != nullptr && copy_from(tensors_.find(name)->second.data(), value);
}

bool Arguments::read(std::string_view name, Tensors& value) const {
  if (const auto found = tensors_.find(name); found != tensors_.end()) value = found->second;
  return value.size() == items_of(values_.find(name)->second).size();
}

bool Arguments::read(std::string_view name, Shape& value) const {
  std::vector<std::int64_t> integers;
  return read(name, integers) && copy_from(&integers, value);
}

bool Arguments::read(std::string_view name, std::vector<std::int64_t>& value) const {
  return read_integers(values_.find(name)->second, value);
}

bool Arguments::read(std::string_view name, std::vector<double>& value) const {
  for (const Value& item : items_of(values_.find(name)->second)) {
    const auto* const integer = std::get_if<std::int64_t>(&item.held);
    const auto* const real = std::get_if<double>(&item.held);
    if (integer == nullptr && real == nullptr) return false;
    value.push_back(real != nullptr ? *real : static_cast<double>(*integer));
  }
  return true;
}

bool Arguments::read(std::string_view name, std::vector<Shape>& value) const {
  for (const Value& item : items_of(values_.find(name)->second)) {
    std::vector<std::int64_t> integers;
    if (!std::holds_alternative<Value::List>(item.held) || !read_integers(item, integers)) return false;
    value.emplace_back(integers);
  }
  return true;
}

}  // namespace kiln::cases
