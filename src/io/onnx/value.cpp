#include "io/onnx/value.hpp"

#include <mutex>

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

bool Value::equals(const Value& other) const {
  return is_on_host_ && other.is_on_host_ && spec() == other.spec() &&
         fixed_->elements.bytes == other.fixed_->elements.bytes;
}

const TensorSpec& Value::spec() const {
  if (items_) fail("expected a tensor, got a sequence");
  return fixed_ ? fixed_->elements.spec : tensor_.spec();
}

const std::vector<Value>& Value::items() const {
  if (!items_) fail("expected a sequence, got a tensor");
  return *items_;
}

AnyTensor Value::on(Executor& executor) const {
  const TensorSpec& own = spec();
  if (!fixed_) return tensor_;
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

Value Value::taken_from_host() const {
  if (!items_) return tensor_.defined() ? fixed(tensor_) : *this;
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
