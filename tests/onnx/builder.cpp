#include "onnx/builder.hpp"

#include <protozero/pbf_writer.hpp>

#include "core/overloaded.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

using Writer = protozero::pbf_writer;

std::string message(const auto& write) {
  std::string bytes;
  Writer writer(bytes);
  write(writer);
  return bytes;
}

std::int32_t type_of(DType dtype) {
  using enum DType;
  return std::map<DType, std::int32_t>{{f32, 1}, {u8, 2},      {i8, 3},  {i32, 6},
                                       {i64, 7}, {boolean, 9}, {f16, 10}}
      .at(dtype);
}

std::string tensor_bytes(const std::string& name, const Tensor<>& value) {
  return message([&](Writer& writer) {
    for (const std::int64_t size : value.shape()) writer.add_int64(1, size);
    writer.add_int32(2, type_of(value.dtype()));
    writer.add_string(8, name);
    const std::vector<std::byte> bytes = detail::download(detail::erase(value)).bytes;
    writer.add_bytes(9, reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
}

std::string opset_bytes(const std::string& domain, std::int64_t version) {
  return message([&](Writer& writer) {
    writer.add_string(1, domain);
    writer.add_int64(2, version);
  });
}

std::string fresh_name() {
  static int count = 0;
  return "/value_" + std::to_string(++count);
}

}  // namespace

std::string GraphBuilder::input(const std::string& name, const Ints& shape, DType dtype) {
  const std::string axes = message([&](Writer& writer) {
    for (const std::int64_t size : shape)
      writer.add_message(
          1, message([&](Writer& axis) { size < 0 ? axis.add_string(2, "n") : axis.add_int64(1, size); }));
  });
  const std::string tensor_type = message([&](Writer& writer) {
    writer.add_int32(1, type_of(dtype));
    writer.add_message(2, axes);
  });
  Writer(fields_).add_message(11, message([&](Writer& writer) {
                                writer.add_string(1, name);
                                writer.add_message(
                                    2, message([&](Writer& type) { type.add_message(1, tensor_type); }));
                              }));
  return inputs_.emplace_back(name);
}

std::string GraphBuilder::weight(const std::string& name, const Tensor<>& value) {
  Writer(fields_).add_message(5, tensor_bytes(name, value));
  return name;
}

std::string GraphBuilder::external(const std::string& name, const Ints& shape, const std::string& location,
                                   std::int64_t offset) {
  Writer(fields_).add_message(5, message([&](Writer& writer) {
                                writer.add_packed_int64(1, shape.begin(), shape.end());
                                writer.add_int32(2, type_of(DType::f32));
                                writer.add_string(8, name);
                                for (const auto& property : {std::pair("location", location),
                                                             std::pair("offset", std::to_string(offset))}) {
                                  writer.add_message(13, message([&](Writer& entry) {
                                                       entry.add_string(1, property.first);
                                                       entry.add_string(2, property.second);
                                                     }));
                                }
                                writer.add_int32(14, 1);
                              }));
  return name;
}

std::string GraphBuilder::constant(const Tensor<>& value) {
  std::string name = add("Constant", {});
  Writer(nodes.back()).add_message(5, message([&](Writer& writer) {
                                     writer.add_string(1, "value");
                                     writer.add_message(5, tensor_bytes("", value));
                                     writer.add_int32(20, 4);
                                   }));
  return name;
}

std::string GraphBuilder::add(const std::string& op, const Names& inputs, const Attributes& attributes) {
  std::string name = fresh_name();
  add(op, inputs, {name}, attributes);
  return name;
}

void GraphBuilder::add(const std::string& op, const Names& inputs, const Names& outputs,
                       const Attributes& attributes) {
  Writer node(nodes.emplace_back());
  for (const std::string& name : inputs) node.add_string(1, name);
  for (const std::string& name : outputs) node.add_string(2, name);
  const std::size_t dot = op.rfind('.');
  node.add_string(4, op.substr(dot + 1));
  if (dot != std::string::npos) node.add_string(7, op.substr(0, dot));
  for (const auto& [name, value] : attributes) {
    Writer writer(node, 5);
    writer.add_string(1, name);
    const auto type = detail::Overloaded{
        [&](double real) { return writer.add_float(2, static_cast<float>(real)), 1; },
        [&](int integer) { return writer.add_int64(3, integer), 2; },
        [&](const std::string& text) { return writer.add_string(4, text), 3; },
        [&](const GraphBuilder* graph) { return writer.add_message(6, graph->graph_bytes()), 5; },
        [&](const Ints& list) { return writer.add_packed_int64(8, list.begin(), list.end()), 7; },
        [&](const Reference& reference) { return writer.add_string(21, reference.name), 1; }};
    writer.add_int32(20, std::visit(type, value));
  }
}

GraphBuilder& GraphBuilder::output(const std::string& name) {
  Writer(fields_).add_message(12, message([&](Writer& writer) { writer.add_string(1, name); }));
  outputs_.push_back(name);
  return *this;
}

void GraphBuilder::define(const std::string& name, const GraphBuilder& body) {
  Writer(functions_).add_message(25, message([&](Writer& writer) {
                                   writer.add_string(1, name);
                                   for (const std::string& own : body.inputs_) writer.add_string(4, own);
                                   for (const std::string& own : body.outputs_) writer.add_string(5, own);
                                   for (const std::string& node : body.nodes) writer.add_message(7, node);
                                   writer.add_string(10, "local");
                                 }));
}

std::string GraphBuilder::graph_bytes() const {
  return fields_ + message([&](Writer& writer) {
           for (const std::string& node : nodes) writer.add_message(1, node);
         });
}

std::string GraphBuilder::model_bytes(std::int64_t opset) const {
  return message([&](Writer& writer) {
           writer.add_int64(1, 10);
           writer.add_string(2, producer);
           writer.add_message(7, graph_bytes());
           writer.add_message(8, opset_bytes("", opset));
         }) +
         functions_;
}

std::filesystem::path GraphBuilder::save(const ScratchFolder& folder, std::int64_t opset) const {
  return write_file(folder.path() / "model.onnx", model_bytes(opset));
}

io::OnnxModel<> GraphBuilder::load(const io::OnnxOptions<>& options, std::int64_t opset) const {
  return io::OnnxModel<>(save(ScratchFolder(), opset), options);
}

}  // namespace kiln::test
