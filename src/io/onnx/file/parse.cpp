#include "core/fail.hpp"
#include "io/onnx/file/proto.hpp"

#if defined(KILN_WITH_PROTOZERO)
#include <bit>
#include <protozero/pbf_reader.hpp>

#include "data/guess_format.hpp"
#include "io/stored_array.hpp"

// The numbers of the fields are those of onnx.proto.
namespace kiln::detail::onnx::proto {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// Bounds the memory that a file of many empty messages can claim.
constexpr std::size_t most_messages = 8 * most_nodes;

// protozero only asserts a field's wire type, so each of these checks it.

Reader& expecting(Reader& reader, Wire wire) {
  if (reader.wire_type() != wire)
    fail("not an ONNX model, or a damaged one: field {} has the wrong wire type", reader.tag());
  return reader;
}

std::string_view bytes(Reader& reader) {
  const protozero::data_view view = expecting(reader, Wire::length_delimited).get_view();
  return {view.data(), view.size()};
}

std::int64_t integer(Reader& reader) { return expecting(reader, Wire::varint).get_int64(); }

/// A repeated number may be packed or not.
void add_integers(Reader& reader, std::vector<std::int64_t>& list) {
  if (reader.wire_type() == Wire::varint) return list.push_back(reader.get_int64());
  for (const std::int64_t number : expecting(reader, Wire::length_delimited).get_packed_int64())
    list.push_back(number);
}

void add_floating(Reader& reader, std::string& data) {
  if (reader.wire_type() == Wire::fixed32) return append_number(data, reader.get_fixed32(), 4);
  if (reader.wire_type() == Wire::fixed64) return append_number(data, reader.get_fixed64(), 8);
  data += bytes(reader);
}

std::vector<double> floats_in(std::string_view data) {
  std::vector<double> floats;
  for (std::size_t at = 0; at < data.size(); at += 4)
    floats.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(read_number(data, at, 4))));
  return floats;
}

std::string_view domain(Reader& reader) {
  const std::string_view name = bytes(reader);
  return name == "ai.onnx" ? "" : name;
}

class Parser {
 public:
  Model model(std::string_view file) {
    Model model;
    bool has_graph = false;
    for (Reader reader(file.data(), file.size()); reader.next();) {
      has_graph |= reader.tag() == 7;
      switch (reader.tag()) {
        case 2: model.producer = bytes(reader); break;
        case 7: model.graph = graph(reader); break;
        case 8: add_opset(reader, model.opsets); break;
        case 25: model.functions.push_back(function(reader)); break;
        default: reader.skip();
      }
    }
    if (!has_graph || model.opsets.empty())
      fail("not an ONNX model, or a truncated one: it has no {}", has_graph ? "opset" : "graph");
    return model;
  }

 private:
  Reader open(Reader& parent) {
    if (++messages_ > most_messages) fail("the model has more than {} protobuf messages", most_messages);
    return expecting(parent, Wire::length_delimited).get_message();
  }

  void add_opset(Reader& parent, Opsets& opsets) {
    std::string_view name;
    std::int64_t version = 0;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: name = domain(reader); break;
        case 2: version = integer(reader); break;
        default: reader.skip();
      }
    }
    opsets[name] = version;
  }

  void add_property(Reader& parent, Properties& properties) {
    std::string_view key;
    std::string_view value;
    for (Reader reader = open(parent); reader.next();) (reader.tag() == 1 ? key : value) = bytes(reader);
    properties[key] = value;
  }

  Tensor tensor(Reader& parent) {
    Tensor tensor;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: add_integers(reader, tensor.dims); break;
        case 2: tensor.type = integer(reader); break;
        case 4:
        case 10: add_floating(reader, tensor.floating); break;
        case 5:
        case 7:
        case 11: add_integers(reader, tensor.integers); break;
        case 8: tensor.name = bytes(reader); break;
        case 9: tensor.raw = bytes(reader); break;
        case 13: add_property(reader, tensor.external); break;
        case 14: tensor.is_external = integer(reader) == 1; break;
        default: reader.skip();
      }
    }
    return tensor;
  }

  void add_attribute(Reader& parent, Attributes& attributes) {
    std::string_view name;
    Attribute attribute;
    // The type decides, since a writer may leave out a zero or an empty list, and write fields of other
    // types.
    std::int64_t type = 0;
    std::int64_t number = 0;
    float real = 0;
    std::string text;
    std::string floats;
    std::vector<std::int64_t> integers;
    std::vector<std::string> texts;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: name = bytes(reader); break;
        case 2: real = expecting(reader, Wire::fixed32).get_float(); break;
        case 3: number = integer(reader); break;
        case 4: text = bytes(reader); break;
        case 5: attribute.value = std::make_shared<const Tensor>(tensor(reader)); break;
        case 6: attribute.value = std::make_shared<const Graph>(graph(reader)); break;
        case 7: add_floating(reader, floats); break;
        case 8: add_integers(reader, integers); break;
        case 9: texts.emplace_back(bytes(reader)); break;
        case 20: type = integer(reader); break;
        case 21: attribute.reference = bytes(reader); break;
        default: reader.skip();
      }
    }
    switch (type) {
      case 1: attribute.value = double{real}; break;
      case 2: attribute.value = number; break;
      case 3: attribute.value = std::move(text); break;
      case 6: attribute.value = floats_in(floats); break;
      case 7: attribute.value = std::move(integers); break;
      case 8: attribute.value = std::move(texts); break;
      default: break;
    }
    attributes[name] = std::move(attribute);
  }

  Node node(Reader& parent) {
    if (++nodes_ > most_nodes) fail("the model has more than {} nodes", most_nodes);
    Node node;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: node.inputs.push_back(bytes(reader)); break;
        case 2: node.outputs.push_back(bytes(reader)); break;
        case 3: node.name = bytes(reader); break;
        case 4: node.op = bytes(reader); break;
        case 5: add_attribute(reader, node.attributes); break;
        case 7: node.domain = domain(reader); break;
        case 8: node.overload = bytes(reader); break;
        default: reader.skip();
      }
    }
    return node;
  }

  std::vector<io::OnnxPort::Axis> shape(Reader& parent) {
    std::vector<io::OnnxPort::Axis> axes;
    for (Reader list = open(parent); list.next(1);) {
      io::OnnxPort::Axis& axis = axes.emplace_back();
      for (Reader reader = open(list); reader.next();) {
        switch (reader.tag()) {
          case 1: axis.size = integer(reader); break;
          case 2: axis.name = bytes(reader); break;
          default: reader.skip();
        }
      }
      // Some converters write -1 for a dynamic axis.
      if (axis.size < 0) axis.size.reset();
    }
    return axes;
  }

  void read_type(Reader& parent, Port& port) {
    for (Reader type = open(parent); type.next();) {
      if (type.tag() != 1) {
        port.is_tensor &= type.tag() == 6;
        type.skip();
        continue;
      }
      for (Reader reader = open(type); reader.next();) {
        switch (reader.tag()) {
          case 1: port.type = integer(reader); break;
          case 2: port.shape = shape(reader); break;
          default: reader.skip();
        }
      }
    }
  }

  Port port(Reader& parent) {
    Port port;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: port.name = bytes(reader); break;
        case 2: read_type(reader, port); break;
        default: reader.skip();
      }
    }
    return port;
  }

  Graph graph(Reader& parent) {
    if (++depth_ > most_depth) fail("subgraphs nest more than {} deep", most_depth);
    Graph graph;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: graph.nodes.push_back(node(reader)); break;
        case 5: graph.initializers.push_back(tensor(reader)); break;
        case 11: graph.inputs.push_back(port(reader)); break;
        case 12: graph.outputs.push_back(port(reader)); break;
        case 15: fail("the model has a sparse initializer, which Kiln cannot read");
        case 16: add_property(reader, graph.metadata); break;
        default: reader.skip();
      }
    }
    --depth_;
    sort_topologically(graph.nodes);
    return graph;
  }

  Function function(Reader& parent) {
    Function function;
    Node& signature = function.signature;
    for (Reader reader = open(parent); reader.next();) {
      switch (reader.tag()) {
        case 1: signature.op = bytes(reader); break;
        case 4: signature.inputs.push_back(bytes(reader)); break;
        case 5: signature.outputs.push_back(bytes(reader)); break;
        case 7: function.nodes.push_back(node(reader)); break;
        case 9: add_opset(reader, function.opsets); break;
        case 10: signature.domain = domain(reader); break;
        case 11: add_attribute(reader, signature.attributes); break;
        case 13: signature.overload = bytes(reader); break;
        default: reader.skip();
      }
    }
    sort_topologically(function.nodes);
    return function;
  }

  std::size_t messages_ = 0;
  std::size_t nodes_ = 0;
  int depth_ = 0;
};

}  // namespace

Model parse(std::string_view file) {
  // A model starts with its IR version, which is field 1.
  if (!file.starts_with('\x08')) refuse_other_format("an ONNX model", file);
  try {
    return Parser().model(file);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the file is truncated or damaged: a field runs past the end, at {} bytes", file.size());
  } catch (const protozero::exception& error) {
    fail("not an ONNX model, or a damaged one: {}", error.what());
  }
}

}  // namespace kiln::detail::onnx::proto

#else

kiln::detail::onnx::proto::Model kiln::detail::onnx::proto::parse(std::string_view /*file*/) {
  fail("Kiln was built without protozero; install it and build Kiln again");
}

#endif
