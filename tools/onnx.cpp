// kiln-onnx lists, runs and times an ONNX model.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <kiln/io.hpp>
#include <kiln/kiln.hpp>

#include "common/command_line.hpp"

namespace {

using namespace kiln;
using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void list(CommandLine& line) {
  std::string path;
  line.text("model", path, "The ONNX file");
  line.parse();
  const io::OnnxSummary summary = io::inspect_onnx(path);
  fmt::print("opset {}, from {}\n", summary.opset,
             summary.producer.empty() ? "an unnamed exporter" : summary.producer);
  for (const io::OnnxPort& port : summary.inputs) fmt::print("input   {}: {}\n", port.name, to_string(port));
  for (const io::OnnxPort& port : summary.outputs) fmt::print("output  {}: {}\n", port.name, to_string(port));
  for (const std::string& op : summary.missing_ops) fmt::print("missing {}\n", op);
  if (!summary.missing_ops.empty()) throw Error("the model has ops that Kiln lacks");
}

/// The arguments that running and timing share.
struct Job {
  explicit Job(CommandLine& line) {
    line.text("model", model, "The ONNX file");
    line.text("inputs", inputs, "An npz file with each input under its name");
    line.device();
    line.precision(precision);
  }

  StateDict<> run(const io::OnnxModel<>& loaded, const StateDict<>& tensors) const {
    const NoGrad inference;
    const Autocast autocast(precision.value_or(DType::bf16), precision.has_value());
    return loaded.run(tensors);
  }

  std::string model;
  std::string inputs;
  std::optional<DType> precision;
};

void run(CommandLine& line) {
  Job job(line);
  std::string path;
  line.text("outputs", path, "The npz file to write");
  line.parse();
  StateDict<> outputs = job.run(io::OnnxModel<>(job.model), io::load_npz(job.inputs));
  for (auto& [name, tensor] : outputs) {
    // NumPy has no bf16.
    if (tensor.dtype() == DType::bf16) tensor = tensor.to(DType::f32);
  }
  io::save_npz(path, outputs);
  for (const auto& [name, tensor] : outputs)
    fmt::print("{}: {} {}\n", name, to_string(tensor.dtype()), to_string(tensor.shape()));
}

void measure(CommandLine& line) {
  Job job(line);
  std::int64_t runs = 20;
  bool shows_profile = false;
  line.count("--runs", runs, "How many runs to time, after three that warm up");
  line.flag("--profile", shows_profile, "Also print the time of each kernel");
  line.parse();
  const Device device = default_device();
  const StateDict<> inputs = io::load_npz(job.inputs);
  const Clock::time_point start = Clock::now();
  const io::OnnxModel<> model(job.model);
  const double loading = milliseconds_since(start);
  const auto run_once = [&] {
    const Clock::time_point begun = Clock::now();
    // A result that nothing holds would not be computed.
    const StateDict<> outputs = job.run(model, inputs);
    sync(device);
    return milliseconds_since(begun);
  };
  const double first = run_once();
  for (int i = 0; i < 2; ++i) run_once();
  std::vector<double> times(runs);
  std::ranges::generate(times, run_once);
  std::ranges::sort(times);
  fmt::print("{}: median {:.3f} ms, least {:.3f} ms, first run {:.0f} ms, loading {:.0f} ms\n", device.name(),
             times[runs / 2], times[0], first, loading);
  if (shows_profile) fmt::print("{}", record_profile(device, run_once).table());
}

}  // namespace

int main(int argc, char** argv) {
  return run_subcommand(argc, argv, "kiln-onnx", "Lists, runs and times an ONNX model.",
                        {{"list", "List the inputs, the outputs and the ops that Kiln lacks", list},
                         {"run", "Run the model on the arrays of an npz file", run},
                         {"time", "Time the model on the arrays of an npz file", measure}});
}
