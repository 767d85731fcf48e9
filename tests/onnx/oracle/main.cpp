// Runs each model in the subfolders of a folder on the inputs beside it, and compares the outputs.
// case_files.py describes the files.
#include <fmt/format.h>

#include <cmath>
#include <filesystem>
#include <kiln/io.hpp>
#include <kiln/kiln.hpp>
#include <set>

#include "common/command_line.hpp"

namespace {

using namespace kiln;
namespace fs = std::filesystem;

std::set<fs::path> entries_of(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

void compare(const std::string& name, const Tensor<>& got, const Tensor<>& wanted,
             const io::Metadata& bounds) {
  if (got.shape() != wanted.shape() || got.dtype() != wanted.dtype()) {
    throw Error(fmt::format("'{}' is {} {}, and not {} {}", name, to_string(got.dtype()),
                            to_string(got.shape()), to_string(wanted.dtype()), to_string(wanted.shape())));
  }
  if (!is_floating(wanted.dtype())) {
    if (got.to_vector<std::int64_t>() != wanted.to_vector<std::int64_t>())
      throw Error(fmt::format("'{}' has other integers", name));
    return;
  }
  const auto bound = [&](const std::string& key) {
    return bounds.contains(key) ? std::stod(bounds.at(key)) : 0;
  };
  const std::vector<double> actual = got.to_vector<double>();
  const std::vector<double> expected = wanted.to_vector<double>();
  double largest = 0;
  for (const double element : expected)
    largest = std::max(largest, std::isfinite(element) ? std::abs(element) : 0);
  const double absolute = bound("absolute") + bound("of_largest") * largest;
  // The package's own runner allows two units in the last place of bf16.
  const double relative = std::max(bound("relative"), wanted.dtype() == DType::bf16 ? 0x1p-6 : 0);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool is_close = std::isfinite(expected[i]) &&
                          std::abs(actual[i] - expected[i]) <= absolute + relative * std::abs(expected[i]);
    if (!is_close && actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i])))
      throw Error(fmt::format("'{}' has {} at {}, and not {}; the largest is {}", name, actual[i], i,
                              expected[i], largest));
  }
}

void check_training(const io::OnnxModel<>& model, const StateDict<>& inputs,
                    const io::SafetensorsFile& file) {
  optim::Sgd optimizer(nn::parameters(model), {.lr = std::stod(file.metadata().at("learning_rate"))});
  const Tensor<> wanted = file.load("output/losses");
  std::vector<float> losses;
  while (std::ssize(losses) < wanted.numel()) {
    const Tensor<> loss = cross_entropy(model.run(inputs).begin()->second, file.load("input/labels"));
    optimizer.step(loss.backward());
    losses.push_back(loss.item<float>());
  }
  for (const float loss : losses) fmt::print("{:.5f} ", loss);
  fmt::print("\n");
  compare("losses", tensor(losses), wanted, file.metadata());
}

void check_outputs(const io::OnnxModel<>& model, const StateDict<>& inputs, const io::SafetensorsFile& file) {
  const NoGrad inference;
  for (const auto& [name, output] : model.run(inputs))
    compare(name, output, file.load("output/" + name), file.metadata());
}

void check(const fs::path& folder) {
  const io::OnnxModel<> model(folder / "model.onnx");
  int runs = 0;
  for (const fs::path& path : entries_of(folder)) {
    if (path.extension() != ".safetensors") continue;
    const io::SafetensorsFile file(path);
    StateDict<> inputs;
    for (const io::OnnxPort& port : model.inputs()) inputs[port.name] = file.load("input/" + port.name);
    (file.metadata().contains("learning_rate") ? check_training : check_outputs)(model, inputs, file);
    ++runs;
  }
  if (runs == 0) throw Error("there are no inputs");
}

void run(CommandLine& line) {
  std::string root;
  std::string only;
  std::int64_t least = 100;
  line.text("folder", root, "A folder with a subfolder for each model");
  line.text("--only", only, "Run only the models whose names contain this");
  line.count("--least", least, "The percentage that must pass");
  line.device();
  line.parse();
  std::int64_t passed = 0;
  std::int64_t all = 0;
  for (const fs::path& folder : entries_of(root)) {
    const std::string name = folder.filename();
    if (name.find(only) == std::string::npos) continue;
    ++all;
    try {
      check(folder);
      ++passed;
    } catch (const Error& error) {
      fmt::print("{}: {}\n", name, error.what());
    }
  }
  fmt::print("{}: {} of {} passed\n", default_device().name(), passed, all);
  if (all == 0 || 100 * passed < least * all) throw Error(fmt::format("fewer than {}% passed", least));
}

}  // namespace

int main(int argc, char** argv) {
  return run_program(argc, argv, {"kiln_onnx_cases", "Checks ONNX models against recorded outputs.", run});
}
