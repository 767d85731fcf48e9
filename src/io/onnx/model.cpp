#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "core/error_context.hpp"
#include "core/fork.hpp"
#include "io/onnx/frame.hpp"
#include "io/onnx/load/passes.hpp"
#include "io/onnx/load/weights.hpp"
#include "kiln/ops/autocast.hpp"
#include "nn/provenance.hpp"

namespace kiln {
namespace detail::onnx {
namespace {

std::string names_of(const std::vector<io::OnnxPort>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const io::OnnxPort& port : ports) names.push_back(fmt::format("'{}'", port.name));
  return fmt::to_string(fmt::join(names, ", "));
}

bool has_shape(const AnyTensor& x, const io::OnnxPort& port) {
  const auto agree = [](std::int64_t size, const io::OnnxPort::Axis& axis) {
    return axis.size.value_or(size) == size;
  };
  return !port.shape || std::ranges::equal(x.shape(), *port.shape, agree);
}

/// A real input may also have the dtype that `nn::to` gave the weights, or that `Autocast` computes in.
bool has_dtype(const AnyTensor& x, const io::OnnxPort& port, const State& state) {
  if (port.dtype.value_or(x.dtype()) == x.dtype()) return true;
  const bool is_like_weights = !state.cells.empty() && detail::spec_of(*state.cells[0]).dtype == x.dtype();
  return is_floating(port.dtype.value_or(x.dtype())) && is_floating(x.dtype()) &&
         (is_like_weights || autocast_dtype() == x.dtype());
}

}  // namespace

class Model {
 public:
  Model(const std::filesystem::path& path, Lowered lowered, Executor& device)
      : subject_(about_file("OnnxModel", path)),
        program_(std::move(lowered.program)),
        summary_(std::move(lowered.summary)),
        first_device_(device) {}

  const std::string& subject() const { return subject_; }
  const io::OnnxSummary& summary() const { return summary_; }

  AnyTensors run(const State& state, std::span<const AnyTensor> inputs) const {
    Executor& device = !state.cells.empty() ? state.cells[0]->value().executor()
                       : !inputs.empty()    ? inputs[0].executor()
                                            : first_device_;
    std::vector<Value> values;
    for (const AnyTensor& x : inputs) {
      const io::OnnxPort& port = summary_.inputs[values.size()];
      if (!x.defined()) fail("the input '{}' is an undefined tensor", port.name);
      if (!has_shape(x, port) || !has_dtype(x, port, state))
        fail("expected {} as the input '{}', got {} {}", to_string(port), port.name, x.dtype(), x.shape());
      if (&x.executor() != &device)
        fail("the input '{}' is on {}, but the model on {}", port.name, x.executor().name(), device.name());
      values.emplace_back(x);
    }
    std::unique_ptr<Frame> frame = take_frame();
    AnyTensors outputs;
    for (const Value& output : frame->run(device, state, values)) outputs.push_back(output.on(device));
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(frame));
    return outputs;
  }

 private:
  std::unique_ptr<Frame> take_frame() const {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Frame>(program_);
    std::unique_ptr<Frame> frame = std::move(idle_.back());
    idle_.pop_back();
    return frame;
  }

  std::string subject_;
  Program program_;
  io::OnnxSummary summary_;
  /// The device of a model that has neither weights nor inputs.
  Executor& first_device_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_;
};

Loaded load(const std::filesystem::path& path, Executor& executor, const UserOps& ops,
            std::int64_t max_iterations) {
  return in_context(about_file("OnnxModel", path), [&] {
    ModelFile file(path);
    Lowered lowered = lower(file.model(), ops);
    if (const std::vector<std::string>& missing = lowered.summary.missing_ops; !missing.empty())
      fail("Kiln lacks these ops, which the option `ops` can supply: {}",
           fmt::to_string(fmt::join(missing, ", ")));
    lowered.program.max_iterations = max_iterations;
    std::vector<Weight> weights = read_weights(file, lowered, executor);
    optimize(lowered.program);
    return Loaded{std::make_shared<const Model>(path, std::move(lowered), executor), std::move(weights)};
  });
}

void note_outputs_last(const AnyCell& parameter) { Provenance::of(parameter)->has_outputs_last = true; }

const io::OnnxSummary& summary_of(const Model& model) { return model.summary(); }

NamedTensors run_by_name(const Model& model, const State& state, const NamedTensors& inputs) {
  return in_context(model.subject(), [&] {
    const io::OnnxSummary& summary = model.summary();
    AnyTensors ordered;
    const auto refuse_unknown = [&] {
      for (const auto& [name, tensor] : inputs) {
        if (std::ranges::count(summary.inputs, name, &io::OnnxPort::name) == 0)
          fail("there is no input '{}'; the inputs are {}", name, names_of(summary.inputs));
      }
    };
    for (const io::OnnxPort& port : summary.inputs) {
      const auto found = inputs.find(port.name);
      if (found == inputs.end()) {
        refuse_unknown();
        fail("the input '{}', {}, is missing", port.name, to_string(port));
      }
      ordered.push_back(found->second);
    }
    if (inputs.size() > ordered.size()) refuse_unknown();
    NamedTensors outputs;
    for (std::size_t i = 0; AnyTensor & output : model.run(state, ordered))
      outputs[summary.outputs[i++].name] = std::move(output);
    return outputs;
  });
}

AnyTensor run_in_order(const Model& model, const State& state, std::span<const AnyTensor> inputs) {
  return in_context(model.subject(), [&] {
    const io::OnnxSummary& summary = model.summary();
    if (inputs.size() != summary.inputs.size())
      fail("expected the inputs {}, got {} tensor(s)", names_of(summary.inputs), inputs.size());
    if (summary.outputs.size() != 1)
      fail("the model has the outputs {}, so call `run` for them", names_of(summary.outputs));
    return model.run(state, inputs)[0];
  });
}

}  // namespace detail::onnx

std::string io::to_string(const OnnxPort& port) {
  const std::string dtype = port.dtype ? kiln::to_string(*port.dtype) : "any dtype";
  if (!port.shape) return dtype + " of any shape";
  std::vector<std::string> sizes;
  for (const auto& [size, name] : *port.shape)
    sizes.push_back(size ? std::to_string(*size) : name.empty() ? "?" : name);
  return fmt::format("{} [{}]", dtype, fmt::join(sizes, ", "));
}

io::OnnxSummary io::inspect_onnx(const std::filesystem::path& path) {
  using namespace detail;
  return in_context(about_file("inspect_onnx", path),
                    [&] { return onnx::lower(onnx::ModelFile(path).model(), {}).summary; });
}

}  // namespace kiln
