// Kiln's side of sweep.py. For each call that it reads, as a line of JSON, it answers with a line.

#include <iostream>
#include <kiln/io.hpp>
#include <nlohmann/json.hpp>

#include "cases/table.hpp"
#include "common/command_line.hpp"
#include "timing.hpp"

namespace bench {
namespace {

using namespace kiln;
using cases::Arguments;
using cases::Tensors;
using Json = nlohmann::json;

/// Adds the ops for which there are no reference cases.
void add_other_ops() {
  const cases::Family others{
      {"rand_like", [](Arguments& a) { return rand(a.input().shape(), {.dtype = a.input().dtype()}); }},
      {"randn_like", [](Arguments& a) { return randn(a.input().shape(), {.dtype = a.input().dtype()}); }},
      {"randperm", [](Arguments& a) { return randperm(a.integer("n")); }},
      {"bernoulli", [](Arguments& a) { return bernoulli(a.input()); }},
      {"dropout", [](Arguments& a) { return dropout(a.input(), a.real("p", 0.5)); }},
      {"multinomial",
       [](Arguments& a) { return multinomial(a.input(), a.integer("num_samples"), a.flag("replacement")); }},
      {"type_as", [](Arguments& a) { return a.input().to(a.tensor("other").dtype()); }},
  };
}

/// Times one call, and writes its results and gradients for PyTorch's side to check.
double measure(const Json& call, const std::filesystem::path& folder) {
  const StateDict<> stored = io::load_safetensors(folder / "inputs.safetensors");
  const bool has_backward = stored.contains("gradient");
  cases::NamedTensors tensors;
  Tensors leaves;
  for (const Json& entry : call.at("tensors")) {
    Tensor<> tensor = stored.at(entry.at("key")).permute(entry.at("axes").get<std::vector<std::int64_t>>());
    if (entry.at("is_leaf").get<bool>()) leaves.push_back(tensor = tensor.require_grad());
    tensors[entry.at("name")].push_back(tensor);
  }
  Arguments arguments(cases::parse_values(call.at("values").dump()), std::move(tensors));
  const cases::Op& op = cases::find_op(call.at("op").get<std::string>());

  // Kiln never computes a result that is dropped, so they are held until the device is done.
  const auto run = [&] {
    Tensors results = op(arguments).tensors;
    if (has_backward) {
      const Gradients gradients = results[0].backward(stored.at("gradient"));
      for (const Tensor<>& leaf : leaves) results.push_back(gradients[leaf]);
    }
    sync(default_device());
    return results;
  };
  StateDict<> results;
  for (const Tensor<>& result : run()) {
    const std::string key = std::to_string(results.size());
    results[key] = is_complex(result.dtype()) ? view_as_real(result) : result;
  }
  arguments.require_all_used();
  io::save_safetensors(folder / "results.safetensors", results);
  results.clear();
  return median_seconds(run, [] {}, call.at("batch_seconds").get<double>());
}

void serve(CommandLine& line) {
  std::string folder;
  line.text("FOLDER", folder, "Where a call's inputs are, and where its results go");
  line.device();
  line.parse();
  add_other_ops();
  std::cout << std::unitbuf
            << Json{{"device", default_device().name()},
                    {"threads", get_num_threads()},
                    {"ops", cases::op_names()}}
            << '\n';
  for (std::string text; std::getline(std::cin, text);) {
    Json answer;
    try {
      answer["seconds"] = measure(Json::parse(text), folder);
    } catch (const Error& error) {
      answer["error"] = error.what();
    }
    std::cout << answer << '\n';
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return run_program(argc, argv, {"kiln_sweep", "Kiln's side of ./dev sweep.", bench::serve});
}
