#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/onnx/frame.hpp"

namespace kiln::detail::onnx {

using Integers = std::vector<std::int64_t>;

/// Thrown by an op on the host that would make a large result. The op then runs again, on the device.
struct TooLargeForHost : std::exception {};

/// What an op's function sees of its node. The function is the same on the host and on the device.
class Call {
 public:
  Call(Frame& frame, const Node& node, bool is_on_host)
      : frame_(frame), node_(node), is_on_host_(is_on_host) {}

  Frame& frame() const { return frame_; }
  const Node& node() const { return node_; }
  std::int64_t opset() const { return node_.opset; }

  /// Where the op computes.
  Executor& executor() const { return is_on_host_ ? host() : frame_.device(); }
  /// An op whose result can be far larger than its inputs calls this first.
  void make_room(const Shape& result) const;

  // Inputs. Asking for one that was left out is an `Error`, except with `optional`.

  int size() const { return static_cast<int>(node_.inputs.size()); }
  bool has(int index) const { return index < size() && node_.inputs[index] != absent; }
  const Value& value(int index) const;
  const Shape& shape(int index) const { return value(index).shape(); }
  DType dtype(int index) const { return value(index).spec().dtype; }

  AnyTensor operator[](int index) const { return value(index).on(executor()); }
  AnyTensor optional(int index) const { return has(index) ? (*this)[index] : AnyTensor(); }
  AnyTensors all() const;
  /// An input that the op will broadcast, without the axes that it only repeats along.
  AnyTensor compact(int index) const { return value(index).compact_on(executor()); }
  /// The same, or a number if the input is one on the host and the op has a tensor besides.
  Operand operand(int index) const;

  Integers integers(int index) const { return value(index).integers(); }
  std::int64_t integer(int index) const { return value(index).scalar().integer(); }
  double real(int index, double fallback) const {
    return has(index) ? value(index).scalar().real() : fallback;
  }

  /// A list that is an attribute in early opsets, and an input in later ones. It is empty if it is neither.
  Integers list(std::string_view name, int index) const {
    return has(index) ? integers(index) : integers(name);
  }

  // Attributes. One that is absent and has no fallback is an `Error`.

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  template <class T>
  T attribute(std::string_view name, std::optional<T> fallback = {}) const {
    if (const T* const found = node_.find<T>(name)) return *found;
    if (!fallback || has(name)) refuse_attribute(name);
    return *std::move(fallback);
  }

  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const {
    return attribute(name, fallback);
  }
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(std::string_view name, double fallback) const { return attribute<double>(name, fallback); }
  Integers integers(std::string_view name, Integers fallback = {}) const {
    return attribute<Integers>(name, std::move(fallback));
  }
  /// A string attribute, which must be one of `choices`. The first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// An attribute that names an axis of input 0, counted from the start.
  int axis(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  /// An attribute that names an element type.
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  const Graph& graph(std::string_view name) const;

  // Outputs.

  int outputs() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int index) const { return index < outputs() && node_.outputs[index] != absent; }

 private:
  [[noreturn]] void refuse_attribute(std::string_view name) const;

  Frame& frame_;
  const Node& node_;
  bool is_on_host_;
};

}  // namespace kiln::detail::onnx
