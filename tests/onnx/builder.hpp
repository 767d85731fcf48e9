#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"

namespace kiln::test {

using Names = std::vector<std::string>;
using Ints = std::vector<std::int64_t>;

/// Writes ONNX graphs, so that the tests need no Python.
class GraphBuilder {
 public:
  /// Takes its value from an attribute of the enclosing function.
  struct Reference {
    std::string name;
  };
  using Attributes =
      std::map<std::string, std::variant<int, double, std::string, Ints, const GraphBuilder*, Reference>>;

  // Each of these returns the name of the value.

  /// A size of -1 is a dynamic axis called "n".
  std::string input(const std::string& name, const Ints& shape, DType dtype = DType::f32);
  std::string weight(const std::string& name, const Tensor<>& value);
  /// A weight whose elements lie in another file.
  std::string external(const std::string& name, const Ints& shape, const std::string& location,
                       std::int64_t offset = 0);
  /// A `Constant` node.
  std::string constant(const Tensor<>& value);
  std::string number(double value) { return constant(tensor(value)); }
  std::string integers(const Ints& values) { return constant(tensor(values)); }
  /// An op of another domain is named "domain.Op".
  std::string add(const std::string& op, const Names& inputs, const Attributes& attributes = {});

  void add(const std::string& op, const Names& inputs, const Names& outputs, const Attributes& attributes);
  GraphBuilder& output(const std::string& name);
  /// Adds a function in the domain "local".
  void define(const std::string& name, const GraphBuilder& body);

  std::string model_bytes(std::int64_t opset = 18) const;
  /// Writes "model.onnx" into `folder`.
  std::filesystem::path save(const ScratchFolder& folder, std::int64_t opset = 18) const;
  io::OnnxModel<> load(const io::OnnxOptions<>& options = {}, std::int64_t opset = 18) const;

  std::string producer = "the tests";
  /// The encoded nodes, which a test may reorder.
  std::vector<std::string> nodes;

 private:
  std::string graph_bytes() const;

  /// The graph's fields other than its nodes.
  std::string fields_;
  std::string functions_;
  Names inputs_;
  Names outputs_;
};

}  // namespace kiln::test
