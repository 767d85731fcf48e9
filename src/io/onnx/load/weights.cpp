#include "io/onnx/load/weights.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/error_context.hpp"
#include "io/onnx/file/elements.hpp"
#include "ops/composite/grouped.hpp"

namespace kiln::detail::onnx {
namespace {

/// Of two roles for one tensor, the later wins.
enum class Role : std::uint8_t { parameter, buffer, constant };

/// What the ops that read a slot make of it.
struct Use {
  Role role = Role::parameter;
  bool is_of_instance_norm = false;
  /// Whether it is the right factor of a product.
  bool is_matrix = false;
  /// Whether it is the weight of a `MatMulNBits` that a grouped product can run, and whether it is anything
  /// else.
  bool is_packed_weight = false;
  bool has_other_readers = false;
};

bool multiplies_by_groups(const Node& node) {
  const std::int64_t bits = node.integer("bits", 4);
  return node.op->name == "com.microsoft.MatMulNBits" && (bits == 4 || bits == 8) &&
         node.integer("block_size", 1) % least_group_size == 0;
}

/// The bytes of a packed weight as the words of `ops::GroupedMatmul`, which has the same order of bits.
proto::Tensor as_words(proto::Tensor bytes) {
  constexpr std::int64_t uint8 = 2;
  constexpr std::int64_t int32 = 6;
  if (bytes.type == uint8 && bytes.integers.empty() && !bytes.dims.empty() && bytes.dims.back() % 4 == 0) {
    bytes.type = int32;
    bytes.dims.back() /= 4;
  }
  return bytes;
}

void note_uses(const Graph& graph, std::vector<Use>& uses) {
  for (const Node& node : graph.nodes) {
    for (std::size_t i = 0; i < std::min<std::size_t>(node.inputs.size(), 32); ++i) {
      const Role role = (node.op->settings >> i & 1) != 0  ? Role::constant
                        : (node.op->buffers >> i & 1) != 0 ? Role::buffer
                                                           : Role::parameter;
      Use& use = uses[node.inputs[i]];
      use.role = std::max(use.role, role);
      use.is_of_instance_norm |= node.op->name == "InstanceNormalization";
      (i == 1 && multiplies_by_groups(node) ? use.is_packed_weight : use.has_other_readers) = true;
      use.is_matrix |= node.op->name == "MatMul" && i == 1;
    }
    for (const auto& [name, inner] : node.graphs) note_uses(inner, uses);
  }
  for (const Slot output : graph.outputs) uses[output].has_other_readers = true;
}

/// `torch.export` lists a model's tensors in lines such as "p_fc_bias: PARAMETER target='fc.bias'".
std::map<std::string_view, Role> declared_roles(const proto::Graph& graph) {
  std::map<std::string_view, Role> roles;
  const auto signature = graph.metadata.find("pkg.torch.export.ExportedProgram.graph_signature");
  if (signature == graph.metadata.end()) return roles;
  constexpr std::string_view mark = " target='";
  const std::string_view text = signature->second;
  for (std::size_t at = text.find(mark); at != std::string_view::npos; at = text.find(mark, at + 1)) {
    const std::string_view rest = text.substr(at + mark.size());
    roles[rest.substr(0, rest.find('\''))] =
        text.substr(0, at).ends_with("PARAMETER") ? Role::parameter : Role::buffer;
  }
  return roles;
}

/// The exporter stores a linear layer's weight transposed, under a name of its own. If that accounts for
/// every parameter that is gone, its other initializers come from buffers and constants, and so become
/// buffers.
void declare_folded_tables(std::map<std::string_view, Role>& declared, const std::vector<Stored>& all,
                           const std::vector<Use>& uses) {
  auto gone =
      std::ranges::count_if(declared, [](const auto& entry) { return entry.second == Role::parameter; });
  std::vector<std::string_view> tables;
  for (const Stored& stored : all) {
    const auto found = declared.find(stored.name);
    if (found != declared.end() ? found->second == Role::parameter
                                : uses[stored.slot].is_matrix && stored.tensor->dims.size() == 2) {
      --gone;
    } else if (found == declared.end() &&
               std::ranges::any_of(stored.tensor->dims, [](std::int64_t size) { return size > 1; })) {
      tables.push_back(stored.name);
    }
  }
  if (declared.empty() || gone > 0) return;
  for (const std::string_view name : tables) declared[name] = Role::buffer;
}

/// Whether a name looks like "blocks.0.scale", and not like "onnx::Mul_7", "model/mul/y:0", "const__7" or
/// "7".
bool is_attribute_path(std::string_view name) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  return std::ranges::all_of(name, fits) && name.find("__") == std::string_view::npos &&
         name.find_first_not_of("0123456789") != std::string_view::npos;
}

Role role_of(const Stored& stored, const Use& use, const std::map<std::string_view, Role>& declared) {
  const auto [shape, dtype] = spec_of(*stored.tensor);
  if (stored.name.empty() || shape.numel() == 0 || is_complex(dtype)) return Role::constant;
  if (!is_floating(dtype)) return shape.numel() > most_host_elements ? Role::buffer : Role::constant;
  if (const auto found = declared.find(stored.name); found != declared.end())
    return std::max(use.role, found->second);
  // Exporters also store the numbers in a formula as initializers, and an epsilon must not be trained.
  const bool is_number = declared.empty()
                             ? shape.rank() == 0 && !is_attribute_path(stored.name)
                             : shape.numel() == 1 && stored.name.find('.') == std::string_view::npos;
  // PyTorch spells a group norm with an instance norm whose weights are ones and zeros.
  return is_number || (!declared.empty() && use.is_of_instance_norm) ? Role::constant : use.role;
}

}  // namespace

std::vector<Weight> read_weights(ModelFile& file, Lowered& lowered, Executor& device) {
  Program& program = lowered.program;
  std::vector<Use> uses(program.constants.size());
  note_uses(program.graph, uses);
  std::vector<Role> roles(uses.size());
  std::map<std::string_view, Role> declared = declared_roles(file.model().graph);
  declare_folded_tables(declared, lowered.stored, uses);
  const auto about = [](const Stored& stored) {
    return stored.name.empty() ? "a constant" : fmt::format("the initializer '{}'", stored.name);
  };

  // A tensor is in memory twice while it is read, so the largest come while little else is there.
  std::multimap<std::size_t, const Stored*, std::greater<>> by_size;
  for (const Stored& stored : lowered.stored) {
    in_context(about(stored), [&] {
      roles[stored.slot] = role_of(stored, uses[stored.slot], declared);
      by_size.emplace(spec_of(*stored.tensor).bytes(), &stored);
    });
  }
  std::map<Slot, AnyTensor> values;
  for (const auto& entry : by_size) {
    const Stored& stored = *entry.second;
    const bool is_constant = roles[stored.slot] == Role::constant;
    const bool is_for_host = is_constant && spec_of(*stored.tensor).shape.numel() <= most_host_elements;
    const Use& use = uses[stored.slot];
    AnyTensor value = in_context(about(stored), [&] {
      if (use.is_packed_weight && !use.has_other_readers)
        return file.read(as_words(*stored.tensor), is_for_host ? host() : device);
      return file.read(*stored.tensor, is_for_host ? host() : device);
    });
    if (is_constant) {
      program.constants[stored.slot] = Value::fixed(value);
    } else {
      values[stored.slot] = std::move(value);
    }
  }

  std::vector<Weight> weights;
  std::set<std::string> names;
  for (const Role role : {Role::parameter, Role::buffer}) {
    for (const Stored& stored : lowered.stored) {
      if (roles[stored.slot] != role) continue;
      // The two branches of an `If` may use one name.
      std::string name(stored.name);
      while (!names.insert(name).second) name += fmt::format("_{}", names.size());
      weights.push_back({std::move(name), std::move(values.at(stored.slot)), role == Role::parameter,
                         uses[stored.slot].is_matrix});
      program.fields.push_back(stored.slot);
    }
  }
  return weights;
}

}  // namespace kiln::detail::onnx
