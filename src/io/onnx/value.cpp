#include "io/onnx/value.hpp"

#include <algorithm>
#include <mutex>
#include <optional>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "kiln/cpu.hpp"
#include "kiln/tensor/tensor.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::onnx {

struct Value::Fixed {
  /// The bytes are empty unless the value is on the host.
  HostData elements;
  Mutex mutex;
  AnyTensors copies;
  std::optional<bool> is_natural;
};

Executor& host() { return executor<Cpu>({}); }

Value::Value(HostData elements) : fixed_(std::make_shared<Fixed>()), is_on_host_(true) {
  fixed_->elements = std::move(elements);
}

Value::Value(std::vector<Value> items)
    : items_(std::make_shared<const std::vector<Value>>(std::move(items))) {}

Value Value::fixed(const AnyTensor& tensor) {
  if (tensor.shape().numel() <= most_host_elements) return Value(download(tensor));
  Value value;
  value.fixed_ = std::make_shared<Fixed>();
  value.fixed_->elements.spec = tensor.spec();
  value.fixed_->copies.push_back(tensor);
  return value;
}

Value Value::broadcast(AnyTensor compact, const Shape& shape) {
  while (compact.shape().rank() < shape.rank()) compact = unsqueeze(std::move(compact), 0);
  Value value(std::move(compact));
  if (value.shape() != shape)
    value.broadcast_ = std::make_shared<const TensorSpec>(TensorSpec{shape, value.spec().dtype});
  return value;
}

bool Value::is_known_natural() const {
  if (!is_on_host_ || is_floating(spec().dtype)) return false;
  const std::lock_guard lock(fixed_->mutex);
  if (!fixed_->is_natural)
    fixed_->is_natural = std::ranges::all_of(integers(), [](std::int64_t i) { return i >= 0; });
  return *fixed_->is_natural;
}

bool Value::equals(const Value& other) const {
  return is_on_host_ && other.is_on_host_ && spec() == other.spec() &&
         fixed_->elements.bytes == other.fixed_->elements.bytes;
}

const TensorSpec& Value::spec() const {
  if (items_) fail("expected a tensor, got a sequence");
  if (broadcast_) return *broadcast_;
  return fixed_ ? fixed_->elements.spec : tensor_.spec();
}

const std::vector<Value>& Value::items() const {
  if (!items_) fail("expected a sequence, got a tensor");
  return *items_;
}

AnyTensor Value::on(Executor& executor) const {
  const TensorSpec& own = spec();
  if (!fixed_) return broadcast_ ? expand(tensor_, own.shape) : tensor_;
  const std::lock_guard lock(fixed_->mutex);
  for (const AnyTensor& copy : fixed_->copies) {
    if (&copy.executor() == &executor) return copy;
  }
  // The copy outlives the call, so a capture must see it as a constant.
  const runtime::ScopedModes untraced({});
  AnyTensor copy = is_on_host_ ? upload(executor, own, own.dtype, fixed_->elements.bytes)
                               : transfer(fixed_->copies[0], executor);
  return fixed_->copies.emplace_back(std::move(copy));
}

AnyTensor Value::compact_on(Executor& executor) const {
  if (broadcast_) return tensor_;
  AnyTensor tensor = on(executor);
  if (!is_on_host_ || tensor.dtype() != DType::boolean || tensor.shape().numel() <= 1) return tensor;
  // Exporters spread a mask by combining it with a condition that holds everywhere.
  const auto& bytes = fixed_->elements.bytes;
  if (std::ranges::count(bytes, bytes[0]) != std::ssize(bytes)) return tensor;
  for (int axis = 0; axis < shape().rank(); ++axis) {
    if (shape()[axis] > 1) tensor = narrow(std::move(tensor), axis, 0, 1);
  }
  return tensor;
}

Value Value::taken_from_host() const {
  if (!items_) return tensor_.defined() ? fixed(on(host())) : *this;
  std::vector<Value> taken;
  for (const Value& item : *items_) taken.push_back(item.taken_from_host());
  return Value(std::move(taken));
}

void Value::read(DType dtype, std::span<std::byte> target) const {
  if (is_on_host_) return convert_elements(spec().dtype, fixed_->elements.bytes, dtype, target);
  download(on(host()), dtype, target);
}

std::vector<std::int64_t> Value::integers() const {
  std::vector<std::int64_t> elements = host_vector<std::int64_t>(shape().numel());
  read(DType::i64, std::as_writable_bytes(std::span(elements)));
  return elements;
}

std::vector<double> Value::reals() const {
  std::vector<double> elements = host_vector<double>(shape().numel());
  read(DType::f64, std::as_writable_bytes(std::span(elements)));
  return elements;
}

Scalar Value::scalar() const {
  if (shape().numel() != 1) fail("expected one number, got a tensor of shape {}", shape());
  if (is_floating(spec().dtype)) return reals()[0];
  return spec().dtype == DType::boolean ? Scalar(integers()[0] != 0) : Scalar(integers()[0]);
}

}  // namespace kiln::detail::onnx
