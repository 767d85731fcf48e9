#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kiln/ops/any_tensor.hpp"

namespace kiln::detail::onnx {

/// Constants and results of arithmetic on shapes stay on the host up to this size.
inline constexpr std::int64_t most_host_elements = 4096;

/// The executor for values on the host. It queues nothing, so reading a result never waits.
Executor& host();

/// What an edge of a graph carries: a tensor on the device, a fixed tensor, or a sequence.
///
/// A fixed tensor is a constant or was computed on the host. It belongs to no device, and keeps the copy that
/// it has made for each. Copies of a `Value` share all this, and several threads may use them.
class Value {
 public:
  Value() = default;
  Value(AnyTensor on_device) : tensor_(std::move(on_device)) {}
  explicit Value(HostData elements);
  explicit Value(std::vector<Value> items);

  /// A small tensor moves to the host, and a large one stays where it is until another device needs it.
  static Value fixed(const AnyTensor& tensor);

  /// A device tensor broadcast to `shape`. Element-wise ops and attention work on the smaller tensor, so a
  /// padding mask that an exporter spread over the queries is never stored at that size.
  static Value broadcast(AnyTensor compact, const Shape& shape);

  template <class T>
  static Value of(std::span<const T> elements, const Shape& shape) {
    const std::span<const std::byte> bytes = std::as_bytes(elements);
    return Value(HostData{{shape, dtype_of<T>}, {bytes.begin(), bytes.end()}});
  }
  static Value of(std::int64_t number) { return of<std::int64_t>({&number, 1}, {}); }

  bool defined() const { return tensor_.defined() || fixed_ || items_; }
  bool is_fixed() const { return static_cast<bool>(fixed_); }
  bool is_on_host() const { return is_on_host_; }
  /// Whether it is integers on the host, none of which is negative.
  bool is_known_natural() const;
  /// Whether both are on the host, and have the same bits.
  bool equals(const Value& other) const;

  /// These two are an `Error` for the other kind of value.
  const TensorSpec& spec() const;
  const std::vector<Value>& items() const;

  const Shape& shape() const { return spec().shape; }

  AnyTensor on(Executor& executor) const;
  /// The same with a size of 1 along the axes that the value is known to repeat along.
  AnyTensor compact_on(Executor& executor) const;
  /// The result of an op that ran on the host, with its tensors made fixed.
  Value taken_from_host() const;

  /// These wait for the device unless the value is on the host.
  std::vector<std::int64_t> integers() const;
  std::vector<double> reals() const;
  Scalar scalar() const;

 private:
  struct Fixed;

  void read(DType dtype, std::span<std::byte> target) const;

  AnyTensor tensor_;
  /// Null unless `tensor_` is broadcast.
  std::shared_ptr<const TensorSpec> broadcast_;
  std::shared_ptr<Fixed> fixed_;
  std::shared_ptr<const std::vector<Value>> items_;
  bool is_on_host_ = false;
};

using Values = SmallVector<Value, 2>;

}  // namespace kiln::detail::onnx
