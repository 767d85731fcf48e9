#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/nn/module.hpp"
#include "kiln/tensor/creation.hpp"

namespace kiln {
namespace io {

/// An input or an output of an ONNX model, as the file declares it.
struct OnnxPort {
  struct Axis {
    /// Empty for a dynamic axis.
    std::optional<std::int64_t> size = {};
    std::string name = {};
  };

  std::string name;
  /// Empty if the file does not say.
  std::optional<DType> dtype = {};
  std::optional<std::vector<Axis>> shape = {};
};

/// The dtype and the shape, such as "f32 [batch, 4]".
std::string to_string(const OnnxPort& port);

struct OnnxSummary {
  std::string producer;
  std::int64_t opset = 0;
  std::vector<OnnxPort> inputs;
  std::vector<OnnxPort> outputs;
  /// The ops that Kiln lacks, under the names that `OnnxOptions::ops` takes.
  std::vector<std::string> missing_ops;
};

/// Describes an ONNX file without reading its weights.
OnnxSummary inspect_onnx(const std::filesystem::path& path);

}  // namespace io

namespace detail::onnx {

class Call;
class Model;

using UserOps = std::map<std::string, std::function<std::vector<AnyTensor>(const Call&)>>;

struct Weight {
  std::string name;
  AnyTensor value;
  bool is_parameter;
  /// Whether it is the second factor of a `MatMul`, whose outputs are its last axis.
  bool has_outputs_last;
};

struct Loaded {
  std::shared_ptr<const Model> model;
  /// The parameters come first.
  std::vector<Weight> weights;
};

/// What belongs to one copy of a model.
struct State {
  std::vector<const AnyCell*> cells;
  bool is_training;
};

Loaded load(const std::filesystem::path& path, Executor& executor, const UserOps& ops,
            std::int64_t max_iterations);
/// Tells `nn::quantize` along which axis the parameter's groups should lie.
void note_outputs_last(const AnyCell& parameter);
const io::OnnxSummary& summary_of(const Model& model);
NamedTensors run_by_name(const Model& model, const State& state, const NamedTensors& inputs);
AnyTensor run_in_order(const Model& model, const State& state, std::span<const AnyTensor> inputs);

AnyTensor input_of(const Call& call, std::size_t index);
std::vector<std::int64_t> integers_of(const Call& call, std::size_t index);
template <class T>
T attribute_of(const Call& call, std::string_view name, std::optional<T> fallback);

template <class B>
struct Fields {
  using value_type = nn::Parameter<B>;  // For `BackendOf`.

  void list_in(Inventory& inventory, const std::string& path) const {
    for (const auto& [name, field] : parameters) inventory.add<B>(field, child_path(path, name));
    for (const auto& [name, field] : buffers) inventory.add<B>(field, child_path(path, name));
  }

  std::vector<std::pair<std::string, nn::Parameter<B>>> parameters;
  std::vector<std::pair<std::string, nn::Buffer<B>>> buffers;
};

}  // namespace detail::onnx

namespace io {

/// What a user's op sees of its node while it runs.
template <class B = Default>
class OnnxNode {
 public:
  explicit OnnxNode(const detail::onnx::Call& call) : call_(call) {}

  /// Undefined for an optional input that was left out.
  Tensor<B> input(std::size_t index) const {
    detail::AnyTensor tensor = detail::onnx::input_of(call_, index);
    return tensor.defined() ? detail::typed<B>(std::move(tensor)) : Tensor<B>();
  }

  /// An input's elements. For a constant, or for what was computed from shapes, the device is not waited for.
  std::vector<std::int64_t> integers(std::size_t index) const {
    return detail::onnx::integers_of(call_, index);
  }

  /// `T` is `std::int64_t`, `double`, `std::string`, or a vector of one of these. An absent attribute without
  /// a fallback is an `Error`.
  template <class T>
  T attribute(std::string_view name, std::optional<T> fallback = {}) const {
    return detail::onnx::attribute_of<T>(call_, name, std::move(fallback));
  }

 private:
  const detail::onnx::Call& call_;
};

template <class B = Default>
struct OnnxOptions {
  std::optional<typename B::Device> device = {};
  /// Further ops, or replacements, which return the node's outputs. An op outside ONNX's own domain has a
  /// name such as "com.example.Swish".
  std::map<std::string, std::function<std::vector<Tensor<B>>(const OnnxNode<B>&)>> ops = {};
  /// The most iterations that all `Loop` and `Scan` nodes together may take in one run.
  std::int64_t max_iterations = 100'000;
};

/// A model from an ONNX file, as a module. Its weights are parameters under their names in the file, and its
/// running statistics are buffers. It holds no reference to the file, and several threads may run it at once.
template <class B = Default>
class OnnxModel {
  std::shared_ptr<const detail::onnx::Model> model_;
  detail::onnx::Fields<B> fields_;
  nn::Mode mode_;

 public:
  KILN_MODULE(fields_, mode_);

  explicit OnnxModel(const std::filesystem::path& path, const OnnxOptions<B>& options = {}) {
    detail::onnx::UserOps ops;
    for (const auto& named : options.ops) {
      ops[named.first] = [op = named.second](const detail::onnx::Call& call) {
        std::vector<detail::AnyTensor> results;
        for (const Tensor<B>& result : op(OnnxNode<B>(call))) results.push_back(detail::erase(result));
        return results;
      };
    }
    detail::onnx::Loaded loaded =
        detail::onnx::load(path, detail::executor_at<B>(options.device), ops, options.max_iterations);
    model_ = std::move(loaded.model);
    for (const auto& [name, value, is_parameter, has_outputs_last] : loaded.weights) {
      if (is_parameter) {
        fields_.parameters.emplace_back(name, nn::Parameter<B>(detail::typed<B>(value)));
        if (has_outputs_last)
          detail::onnx::note_outputs_last(detail::CellAccess::any(fields_.parameters.back().second.cell()));
      } else {
        fields_.buffers.emplace_back(name, nn::Buffer<B>(detail::typed<B>(value)));
      }
    }
  }

  const std::vector<OnnxPort>& inputs() const { return detail::onnx::summary_of(*model_).inputs; }
  const std::vector<OnnxPort>& outputs() const { return detail::onnx::summary_of(*model_).outputs; }

  /// Runs a model that has one output. The inputs are in the order of `inputs()`.
  template <std::same_as<Tensor<B>>... Rest>
  Tensor<B> operator()(const Tensor<B>& first, const Rest&... rest) const {
    const detail::AnyTensor erased[] = {detail::erase(first), detail::erase(rest)...};
    return detail::typed<B>(detail::onnx::run_in_order(*model_, state(), erased));
  }

  /// Takes all inputs by name, and returns all outputs.
  StateDict<B> run(const StateDict<B>& named_inputs) const {
    return detail::typed_all<B>(detail::onnx::run_by_name(*model_, state(), detail::erase_all(named_inputs)));
  }

 private:
  detail::onnx::State state() const {
    detail::onnx::State own{{}, mode_.is_training()};
    own.cells.reserve(fields_.parameters.size() + fields_.buffers.size());
    for (const auto& [name, field] : fields_.parameters)
      own.cells.push_back(&detail::CellAccess::any(field.cell()));
    for (const auto& [name, field] : fields_.buffers)
      own.cells.push_back(&detail::CellAccess::any(field.cell()));
    return own;
  }
};

}  // namespace io
}  // namespace kiln
