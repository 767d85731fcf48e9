#include "io/pytorch/contents.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/error_context.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::pytorch {
namespace {

using pickle::Object;
using enum Object::Kind;

/// Bounds what a pickle can unfold to by referring to one container many times.
constexpr std::size_t most_listed_bytes = 256 << 20;

/// What a constructor makes.
enum class Makes : std::uint8_t {
  tensor,
  wrapped_tensor,
  subclass,
  container,
  object_with_attributes,
  numpy_number,
  numpy_array,
  numpy_buffer,
  complex_number,
  nothing
};

struct Constructor {
  std::string_view module;
  std::string_view name;
  Makes makes;
};

constexpr auto constructors = std::to_array<Constructor>({
    {"torch._utils", "_rebuild_tensor", Makes::tensor},
    {"torch._utils", "_rebuild_tensor_v2", Makes::tensor},
    {"torch._utils", "_rebuild_tensor_v3", Makes::tensor},
    {"torch._utils", "_rebuild_parameter", Makes::wrapped_tensor},
    {"torch._utils", "_rebuild_parameter_with_state", Makes::wrapped_tensor},
    {"torch._utils", "_rebuild_device_tensor_from_cpu_tensor", Makes::wrapped_tensor},
    {"torch._tensor", "_rebuild_from_type_v2", Makes::subclass},
    {"collections", "OrderedDict", Makes::container},
    {"collections", "defaultdict", Makes::container},
    {"collections", "Counter", Makes::container},
    {"builtins", "set", Makes::container},
    {"builtins", "frozenset", Makes::container},
    {"torch", "Size", Makes::container},
    {"argparse", "Namespace", Makes::object_with_attributes},
    {"types", "SimpleNamespace", Makes::object_with_attributes},
    {"numpy.core.multiarray", "scalar", Makes::numpy_number},
    {"numpy.core.multiarray", "_reconstruct", Makes::numpy_array},
    {"numpy.core.numeric", "_frombuffer", Makes::numpy_buffer},
    {"builtins", "complex", Makes::complex_number},
    {"builtins", "range", Makes::nothing},
    {"builtins", "xrange", Makes::nothing},
    {"builtins", "slice", Makes::nothing},
    {"numpy", "dtype", Makes::nothing},
    {"numpy", "ndarray", Makes::nothing},
    {"_codecs", "encode", Makes::nothing},
    {"builtins", "bytes", Makes::nothing},
    {"builtins", "bytearray", Makes::nothing},
    {"builtins", "dict", Makes::nothing},
    {"builtins", "list", Makes::nothing},
    {"builtins", "int", Makes::nothing},
    {"builtins", "long", Makes::nothing},
    {"builtins", "float", Makes::nothing},
    {"pathlib", "PosixPath", Makes::nothing},
    {"pathlib", "WindowsPath", Makes::nothing},
    {"torch", "device", Makes::nothing},
    {"torch", "Tensor", Makes::nothing},
    {"torch.nn.parameter", "Parameter", Makes::nothing},
    {"torch.torch_version", "TorchVersion", Makes::nothing},
});

const Constructor* constructor_of(const Object& name) {
  // Protocol 2 has Python 2's name for the built-ins, and newer libraries have moved their internals.
  const std::string_view module = name.module == "__builtin__"              ? "builtins"
                                  : name.module == "numpy._core.multiarray" ? "numpy.core.multiarray"
                                  : name.module == "numpy._core.numeric"    ? "numpy.core.numeric"
                                  : name.module == "pathlib._local"         ? "pathlib"
                                                                            : name.module;
  const auto* const found = std::ranges::find_if(constructors, [&](const Constructor& known) {
    return known.module == module && known.name == name.text;
  });
  return found == constructors.end() ? nullptr : found;
}

bool names_a_type(const Object& name) {
  return (name.module == "torch" || name.module == "torch.cuda" || name.module == "torch.storage") &&
         (bytes_of(name.text) > 0 || !dtype_of_storage(name.text).empty());
}

Shape shape_in(const Object& tuple) {
  Shape shape;
  for (const Object* size : (tuple.kind == call ? tuple[0] : tuple).as(sequence).items)
    shape.push_back(size->as(integer).integer);
  return shape;
}

/// The arguments are the storage, the offset, the sizes, the strides, two for autograd, a dtype in version 3,
/// and flags.
SavedTensor describe_tensor(const Object& function, const Object& arguments) {
  const Object& storage = arguments[0].as(persistent);
  const bool has_dtype = function.text.ends_with("v3");
  SavedTensor tensor{has_dtype ? arguments[6].as(global).text : dtype_of_storage(storage[1].as(global).text),
                     {shape_in(arguments[2]), shape_in(arguments[3]), arguments[1].as(integer).integer},
                     storage[2].as(text).text};
  if (tensor.layout.shape.rank() != tensor.layout.strides.rank() || tensor.storage.empty())
    fail("the pickle is damaged: a tensor is malformed");
  // Before PyTorch 0.4.1, a storage could be a part of another.
  if (storage.items.size() > 5 && storage[5].kind != none)
    fail("the storage is a view, which only PyTorch before 0.4.1 wrote; save the file again");
  if (const std::size_t flags = has_dtype ? 7 : 6; arguments.items.size() > flags) {
    for (const auto& [key, value] : arguments[flags].entries) {
      tensor.is_conjugate |= key->text == "conj" && value->integer != 0;
      tensor.is_negative |= key->text == "neg" && value->integer != 0;
    }
  }
  return tensor;
}

/// Protocol 2 has no bytes, and writes a call that encodes a string of code points below 256.
std::string bytes_in(const Object& object) {
  if (object.kind != call) return std::string(object.text);
  std::string result;
  for (unsigned lead = 0; const unsigned char unit : object.items.empty() ? "" : object[0].text) {
    if (unit < 0xC0) result += static_cast<char>(unit < 0x80 ? unit : lead << 6 | (unit & 0x3FU));
    lead = unit;
  }
  return result;
}

SavedTensor describe_number(const Object& number) {
  SavedTensor tensor{number.kind == real ? "float64" : number.kind == integer ? "int64" : "bool"};
  append_number(tensor.bytes, number.kind == real ? std::bit_cast<std::int64_t>(number.real) : number.integer,
                8);
  return tensor;
}

class Lister {
 public:
  std::map<std::string, SavedTensor> tensors;

  void add(const Object& object, const std::string& name, int depth) {
    check_depth(depth);
    spend(name.size() + sizeof(SavedTensor));
    if (object.kind == boolean || object.kind == integer || object.kind == real)
      keep(name, describe_number(object));
    if (object.kind == call) add_call(*object.callee, object, name, depth + 1);
    for (std::size_t i = 0; object.kind == sequence && i < object.items.size(); ++i)
      add(object[i], child(name, std::to_string(i)), depth + 1);
    for (const auto& [key, value] : object.entries) add(*value, child(name, key_text(*key, true)), depth + 1);
  }

 private:
  static std::string child(const std::string& name, const std::string& key) {
    return name.empty() ? key : name + "." + key;
  }

  std::string key_text(const Object& key, bool may_be_tuple) {
    spend(key.text.size() + 1);
    if (key.kind == integer || key.kind == boolean) return std::to_string(key.integer);
    if (key.kind == real) return fmt::to_string(key.real);
    if (key.kind == none) return "None";
    std::string joined(key.text);
    for (std::size_t i = 0; may_be_tuple && i < key.items.size(); ++i)
      joined = child(joined, key_text(key[i], false));
    return joined;
  }

  static void check_depth(int depth) {
    if (depth > pickle::most_depth) fail("its containers nest more than {} deep", pickle::most_depth);
  }

  void spend(std::size_t count) {
    listed_ += count;
    if (listed_ > most_listed_bytes)
      fail("its names and numbers unfold to more than {} MiB", most_listed_bytes >> 20);
  }

  void keep(const std::string& name, SavedTensor tensor) {
    spend(tensor.bytes.size());
    if (!tensors.emplace(name, std::move(tensor)).second) fail("two entries have the name '{}'", name);
  }

  void add_call(const Object& function, const Object& call, const std::string& name, int depth) {
    check_depth(depth);
    const Constructor* const constructor = constructor_of(function.as(global));
    switch (constructor != nullptr ? constructor->makes : Makes::nothing) {
      case Makes::tensor:
        return keep(name, in_context(name, [&] { return describe_tensor(function, call); }));
      case Makes::wrapped_tensor: return add(call[0], name, depth);
      case Makes::subclass: return add_call(call[0], call[2], name, depth + 1);
      case Makes::container: return add_container(function, call, name, depth);
      case Makes::object_with_attributes:
        return call.state != nullptr ? add(*call.state, name, depth) : void();
      case Makes::numpy_number: return add_numpy(name, call[0], {}, false, call[1], depth);
      case Makes::numpy_array: {
        if (call.state == nullptr) fail("the pickle is damaged: the array '{}' has no elements", name);
        const Object& state = *call.state;
        return add_numpy(name, state[2], shape_in(state[1]), state[3].integer != 0, state[4], depth);
      }
      case Makes::numpy_buffer:
        return add_numpy(name, call[1], shape_in(call[2]), call[3].text == "F", call[0], depth);
      case Makes::complex_number:
        return keep(name,
                    {"complex128",
                     {},
                     {},
                     describe_number(call[0].as(real)).bytes + describe_number(call[1].as(real)).bytes});
      case Makes::nothing: return;
    }
  }

  void add_container(const Object& function, const Object& call, const std::string& name, int depth) {
    if (call.items.empty()) return;
    if (function.text != "OrderedDict") return add(call[0], name, depth);
    // Python 2 passes the entries as a list of pairs.
    for (const Object* pair : call[0].items) add((*pair)[1], child(name, key_text((*pair)[0], true)), depth);
  }

  /// An array of strings is left out, and one of objects is a list.
  void add_numpy(const std::string& name, const Object& dtype, const Shape& shape, bool is_fortran,
                 const Object& data, int depth) {
    const std::string_view own = dtype_of_numpy(dtype[0].text);
    if (own.empty()) return add(data, name, depth);
    check_spec(name, {shape});
    AxisOrder order = row_major(shape.rank());
    for (int axis = 0; is_fortran && axis < shape.rank(); ++axis) order[axis] = shape.rank() - 1 - axis;
    keep(name, {own,
                Layout::dense(shape, order),
                {},
                bytes_in(data),
                dtype.state != nullptr && (*dtype.state)[1].text == ">"});
  }

  std::size_t listed_ = 0;
};

}  // namespace

void check_globals(const pickle::Reader& reader) {
  for (const Object& object : reader.objects()) {
    if (object.kind != global || constructor_of(object) != nullptr || names_a_type(object)) continue;
    const auto mentions = [&](std::string_view word) {
      return object.module.starts_with("torch") && object.text.find(word) != std::string_view::npos;
    };
    if (mentions("sparse")) fail("it holds a sparse tensor; save its `to_dense()` instead");
    if (mentions("qtensor")) fail("it holds a quantized tensor; save its `dequantize()` instead");
    if (mentions("meta_tensor")) fail("it holds a tensor on the meta device, which has no values");
    fail(
        "it holds a pickled {}.{}, which only Python can rebuild. Save just tensors, numbers and containers, "
        "as in "
        "torch.save(model.state_dict(), path), or export the model to ONNX",
        object.module, object.text);
  }
}

std::map<std::string, SavedTensor> list_tensors(const Object& root) {
  Lister lister;
  lister.add(root, "", 0);
  return std::move(lister.tensors);
}

}  // namespace kiln::detail::pytorch
