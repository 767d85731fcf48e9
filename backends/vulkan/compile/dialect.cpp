#include "vulkan/compile/dialect.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "codegen/source_printer.hpp"
#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "vulkan/compile/parameter_block.hpp"
#include "vulkan/kernels/sources.hpp"

namespace kiln::detail::vulkan {
namespace {

using Buffer = ir::DeviceProgram::Buffer;
using Kind = ir::Statement::Kind;

constexpr std::size_t widest_access = 16;

/// The shortest digits that give `value` back, or nothing where GLSL has no literal for it.
template <class Real>
std::optional<std::string> real_literal(Real value, std::string_view suffix) {
  if (!std::isnormal(value) && std::bit_cast<std::uint64_t>(static_cast<double>(value)) != 0)
    return std::nullopt;
  return fmt::format("({:#}{})", value, suffix);
}

/// How consecutive elements of device memory travel: as words, in accesses of up to `widest_access` bytes.
class Packing {
 public:
  Packing(const Buffer& buffer, std::string_view position, std::size_t count)
      : element_bytes_(size_of(buffer.dtype)),
        access_bytes_(std::min(element_bytes_ * count, widest_access)),
        start_(fmt::format("at(p.{}_, {}, {})", buffer.name, position, element_bytes_)) {}

  std::size_t access_bytes() const { return access_bytes_; }
  std::size_t per_access() const { return access_bytes_ / element_bytes_; }
  std::string type() const { return access_bytes_ <= 4 ? "uint" : fmt::format("uvec{}", access_bytes_ / 4); }

  /// Returns the address of the access that starts with element `first`.
  std::string address(std::size_t first) const {
    return first == 0 ? start_ : fmt::format("at({}, {}, {})", start_, first, element_bytes_);
  }

  /// The words of `access` that have its `element` in their lowest bits.
  std::string extract(std::string_view access, std::size_t element) const {
    const std::size_t byte = element * element_bytes_;
    const std::string_view words =
        std::string_view("xyzw").substr(byte / 4, ceil_div<std::size_t>(element_bytes_, 4));
    const std::string word = fmt::format("{}.{}", access, words);
    return byte % 4 == 0 ? word : fmt::format("{} >> {}", word, 8 * (byte % 4));
  }

  /// Packs the bits of the elements into the words of one access.
  std::string combine(std::span<const std::string> elements) const {
    std::string words;
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const std::size_t byte = i * element_bytes_ % 4;
      words +=
          byte != 0 ? fmt::format(" | {} << {}", elements[i], 8 * byte) : (i > 0 ? ", " : "") + elements[i];
    }
    return fmt::format("{}({})", type(), words);
  }

 private:
  std::size_t element_bytes_;
  std::size_t access_bytes_;
  std::string start_;
};

std::string_view glsl_formula(ir::Fn fn) {
  switch (fn) {
    case ir::Fn::div: return "divide(a, b)";
    case ir::Fn::trunc_divide: return "trunc(divide(a, b))";
    case ir::Fn::gelu_tanh_slope: return "gelu_tanh_slope(a, b, c)";
    // These jump at zero, so a subnormal operand must not count as that.
    case ir::Fn::floor: return "floor(unflushed(a))";
    case ir::Fn::ceil: return "ceil(unflushed(a))";
    case ir::Fn::sign: return "T(unflushed(a) > T(0)) - T(unflushed(a) < T(0))";
    case ir::Fn::logical_not: return "unflushed(a) == T(0)";
    default: return ir::info(fn).real_formula;
  }
}

std::string_view word_type(DType dtype) { return size_of(dtype) == 4 ? "uint" : "uint64_t"; }

std::string to_atomic_word(std::string_view value, DType dtype) {
  return fmt::format("{}({}_bits({}))", size_of(dtype) == 4 ? "" : "WIDE_WORD", dtype, value);
}

std::string from_atomic_word(std::string_view word, DType dtype) {
  return fmt::format("{}_from({}({}))", dtype, size_of(dtype) == 4 ? "" : "unpackUint2x32", word);
}

/// What a program does with its memory, as far as that changes how it is declared.
class MemoryUse {
 public:
  explicit MemoryUse(const ir::DeviceProgram& program) : program_(program) {
    for (const ir::Statement& statement : program.body) {
      if (add(statement)) stored_before_barrier_ = stored_;
    }
  }

  /// The names of the buffers that meet an atomic. Workgroup memory is then declared as words.
  std::set<std::string> atomic_buffers;
  bool has_wide_buffer_atomics = false;
  bool has_wide_shared_atomics = false;

  /// Whether a thread may read from device memory what another has stored before a barrier.
  bool shares_device_memory() const {
    return std::ranges::any_of(stored_before_barrier_,
                               [&](ir::Word buffer) { return read_.contains(buffer); });
  }

 private:
  /// Returns whether the statement is or holds a barrier.
  bool add(const ir::Statement& statement) {
    bool has_barrier = statement.kind == Kind::barrier;
    for (const ir::Statement& inner : statement.body) has_barrier |= add(inner);
    if (statement.kind != Kind::load && statement.kind != Kind::store && statement.kind != Kind::atomic)
      return has_barrier;
    const Buffer& buffer = program_.buffers[statement.immediate];
    if (statement.kind != Kind::store) read_.insert(statement.immediate);
    if (statement.kind != Kind::load && buffer.is_bound()) stored_.insert(statement.immediate);
    if (statement.kind == Kind::atomic) {
      atomic_buffers.insert(buffer.name);
      (buffer.is_bound() ? has_wide_buffer_atomics : has_wide_shared_atomics) |= size_of(buffer.dtype) == 8;
    }
    return false;
  }

  const ir::DeviceProgram& program_;
  std::set<ir::Word> read_;
  std::set<ir::Word> stored_;
  std::set<ir::Word> stored_before_barrier_;
};

// The program's names gain an underscore, since GLSL reserves words such as `input` and `filter`.
class GlslDialect final : public Dialect {
 public:
  enum class Form : bool { shader, function };

  GlslDialect(const MemoryUse& memory, bool guards_loops, const Capabilities& device,
              Form form = Form::shader)
      : memory_(memory),
        form_(form),
        guards_loops_(guards_loops),
        adds_floats_(device.features.float_atomics),
        hides_masks_(device.needs_hidden_masks) {}

  std::string_view type(DType dtype) const override {
    switch (dtype) {
      case DType::boolean: return "bool";
      case DType::i32: return "int";
      case DType::i64: return "int64_t";
      case DType::f32: return "float";
      default: return "double";
    }
  }

  std::string constant(ir::Word word, DType dtype) const override {
    const auto low = static_cast<std::uint32_t>(word);
    switch (dtype) {
      case DType::boolean: return word != 0 ? "true" : "false";
      case DType::i32: return fmt::format("int({}U)", low);
      case DType::i64: return fmt::format("int64_t({}UL)", word);
      case DType::f32:
        return real_literal(std::bit_cast<float>(low), "").value_or(fmt::format("f32_from({:#x}U)", low));
      default:
        return real_literal(std::bit_cast<double>(word), "LF")
            .value_or(fmt::format("f64_from(uvec2({:#x}U, {:#x}U))", low, word >> 32));
    }
  }

  std::vector<std::string> parameters(const ir::DeviceProgram& program) const {
    std::vector<std::string> fields;
    for (const Buffer& buffer : program.buffers) {
      if (buffer.is_bound()) fields.push_back(fmt::format("Address {}_;", buffer.name));
    }
    if (guards_loops_) fields.emplace_back("Address loop_guard;");
    for (const ir::DeviceProgram::Argument& argument : program.arguments)
      fields.push_back(fmt::format("{} {}_;", type(argument.dtype), argument.name));
    // A struct may not be empty.
    if (fields.empty()) fields.emplace_back("int unused;");
    return fields;
  }

  std::string opening(const ir::DeviceProgram& program) const override {
    std::string text;
    if (form_ == Form::shader)
      text =
          fmt::format("PARAMETERS {{\n  {}\n}};\nPUSH_CONSTANTS;\n", fmt::join(parameters(program), "\n  "));
    for (const Buffer& buffer : program.buffers) {
      if (buffer.kind != Buffer::Kind::workgroup) continue;
      text += fmt::format("shared {} {}_[{}];\n",
                          holds_words(buffer) ? word_type(buffer.dtype) : type(compute_type(buffer.dtype)),
                          buffer.name, buffer.size);
    }
    return text + fmt::format("void kiln_{}() {{", program.name);
  }

  std::string argument(const ir::DeviceProgram::Argument& argument) const override {
    return fmt::format("p.{}_", argument.name);
  }
  std::string_view workgroup_id() const override { return "WORKGROUP"; }
  std::string_view local_id() const override { return "THREAD"; }
  std::string_view real_formula(ir::Fn fn) const override { return glsl_formula(fn); }
  std::string_view integer_formula(ir::Fn fn) const override {
    if (hides_masks_ && fn == ir::Fn::bitwise_and) return "(a + T(HIDDEN_ZERO)) & (b + T(HIDDEN_ZERO))";
    return Dialect::integer_formula(fn);
  }

  std::string convert(std::string_view value, DType /*from*/, DType to) const override {
    return fmt::format("to_{}({})", to, value);
  }

  std::string load(const Buffer& buffer, std::string_view position,
                   std::span<const std::string> targets) const override {
    std::vector<std::string> statements;
    const Packing packing(buffer, position, targets.size());
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (buffer.kind == Buffer::Kind::workgroup) {
        const std::string element = fmt::format("{}_[int({}) + {}]", buffer.name, position, i);
        statements.push_back(fmt::format(
            "{} = {};", targets[i], holds_words(buffer) ? from_atomic_word(element, buffer.dtype) : element));
        continue;
      }
      const std::size_t element = i % packing.per_access();
      const std::string access = targets[i - element] + "_bits";
      if (element == 0) {
        statements.push_back(fmt::format("const {} {} = load{}({});", packing.type(), access,
                                         packing.access_bytes(), packing.address(i)));
      }
      statements.push_back(
          fmt::format("{} = {}_from({});", targets[i], buffer.dtype, packing.extract(access, element)));
    }
    return fmt::to_string(fmt::join(statements, " "));
  }

  std::string store(const Buffer& buffer, std::string_view position,
                    std::span<const std::string> values) const override {
    std::vector<std::string> statements;
    std::vector<std::string> bits;
    const Packing packing(buffer, position, values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (buffer.kind == Buffer::Kind::workgroup) {
        const DType held = compute_type(buffer.dtype);
        const std::string value = held == buffer.dtype ? values[i] : convert(values[i], held, buffer.dtype);
        statements.push_back(fmt::format("{}_[int({}) + {}] = {};", buffer.name, position, i,
                                         holds_words(buffer) ? to_atomic_word(value, held) : value));
        continue;
      }
      bits.push_back(fmt::format("{}_bits({})", buffer.dtype, values[i]));
      if (bits.size() < packing.per_access()) continue;
      statements.push_back(fmt::format("store{}({}, {});", packing.access_bytes(),
                                       packing.address(i + 1 - bits.size()), packing.combine(bits)));
      bits.clear();
    }
    return fmt::to_string(fmt::join(statements, " "));
  }

  std::string atomic(const Atomic& atomic) const override {
    if (atomic.fn != ir::Fn::add || atomic.returns || atomic.buffer.dtype != DType::f32)
      return plain_atomic(atomic);
    const Atomic reduced{atomic.buffer,          atomic.fn, atomic.position, "term", atomic.old,
                         atomic.old + " + term", false};
    return fmt::format(
        "float term = {}; bool must_add = true; REDUCE_IN_SUBGROUP({}, term, must_add) if (must_add && term "
        "!= 0) {{ {} }}",
        atomic.value, atomic.position, plain_atomic(reduced));
  }

  std::string_view barrier() const override {
    return memory_.shares_device_memory() ? "memoryBarrierBuffer(); barrier();" : "barrier();";
  }

  // Shuffling an i64 is a feature of its own.
  std::string shuffle_xor(std::string_view value, DType dtype, int mask) const override {
    return fmt::format("{0}_from(subgroupShuffleXor({0}_bits({1}), {2}))", dtype, value, mask);
  }

 private:
  bool holds_words(const Buffer& buffer) const { return memory_.atomic_buffers.contains(buffer.name); }

  std::string plain_atomic(const Atomic& atomic) const {
    const DType dtype = atomic.buffer.dtype;
    const bool is_shared = atomic.buffer.kind == Buffer::Kind::workgroup;
    const std::string address = Packing(atomic.buffer, atomic.position, 1).address(0);
    if (atomic.fn == ir::Fn::add && dtype == DType::f32 && adds_floats_ && !is_shared)
      return fmt::format("{} = atomicAdd(AtomicFloat({}).value, {});", atomic.old, address, atomic.value);

    const std::string word = is_shared ? fmt::format("{}_[int({})]", atomic.buffer.name, atomic.position)
                                       : fmt::format("Atomic{}({}).value", size_of(dtype), address);
    if (atomic.fn == ir::Fn::copy || (atomic.fn == ir::Fn::add && !is_floating(dtype))) {
      const std::string call = fmt::format("atomic{}({}, {})", atomic.fn == ir::Fn::copy ? "Exchange" : "Add",
                                           word, to_atomic_word(atomic.value, dtype));
      return fmt::format("{} = {};", atomic.old, from_atomic_word(call, dtype));
    }
    return fmt::format(
        "{0} seen = {1}, expected; do {{ expected = seen; {2} = {3}; seen = atomicCompSwap({1}, expected, "
        "{4}); }} "
        "while (seen != expected);",
        word_type(dtype), word, atomic.old, from_atomic_word("expected", dtype),
        to_atomic_word(atomic.updated, dtype));
  }

  const MemoryUse& memory_;
  Form form_;
  bool guards_loops_;
  bool adds_floats_;
  bool hides_masks_;
};

/// What a program's statements ask of the shader around them.
struct Needs {
  bool loops = false;
  bool shuffles = false;
  bool multiplies_bytes = false;
  /// A math library is needed for each type on which a function, not an operator, is called.
  std::set<DType> libraries;

  void add(const ir::DeviceProgram& program, const std::vector<ir::Statement>& body) {
    for (const ir::Statement& statement : body) {
      loops |= statement.kind == Kind::loop;
      shuffles |= statement.kind == Kind::shuffle_xor;
      multiplies_bytes |= statement.kind == Kind::dot_bytes;
      if (statement.kind == Kind::apply) add_call(statement.fn, program.values[statement.operands.back()]);
      add(program, statement.body);
    }
  }

  void add_call(ir::Fn fn, DType type) {
    const std::string_view formula = is_floating(type) ? glsl_formula(fn) : ir::info(fn).integer_formula;
    const auto is_call = [](char before, char c) {
      return c == '(' && before != 'T' && std::isalnum(before) != 0;
    };
    if (std::ranges::adjacent_find(formula, is_call) != formula.end()) {
      libraries.insert(type == DType::boolean ? DType::i32 : type);
    }
  }
};

// A library is left out where it is not called, since glslang takes longer over it than over most programs.
std::string library_for(DType type) {
  const std::string bits = fmt::format("#undef BITS\n#define BITS {}\n", 8 * size_of(type));
  if (!is_floating(type)) return bits + std::string(integers_source);
  return fmt::format("{}{}{}{}", bits, reals_source, exponentials_source, trigonometry_source);
}

// Once llvmpipe has cut a loop short, it ends every later one after a single iteration.
constexpr std::string_view loop_check = R"(
  uint rest = load4(at(p.loop_guard, 1, 4));
  do rest >>= 1; while (rest > 1);
  if (rest != 1) store4(p.loop_guard, 1);
)";

/// Adds the program's parameters and memory to the shader's, and notes the features that it uses.
Needs note_needs(Shader& shader, const ir::DeviceProgram& program, bool guards_loops) {
  Needs needs;
  needs.add(program, program.body);
  shader.uses_subgroups |= needs.shuffles;
  shader.multiplies_bytes |= needs.multiplies_bytes;

  std::set<DType> types(program.values.begin(), program.values.end());
  ParameterBlock block{std::vector<std::byte>(shader.parameter_bytes)};
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::workgroup) {
      types.insert(buffer.dtype);
      shader.shared_bytes += buffer.size * std::max<std::size_t>(size_of(buffer.dtype), 4);
    } else if (buffer.is_bound()) {
      block.add_address(0);
    }
  }
  if (guards_loops && needs.loops) block.add_address(0);
  for (const ir::DeviceProgram::Argument& argument : program.arguments) {
    types.insert(argument.dtype);
    block.add(0, argument.dtype);
  }
  shader.parameter_bytes = std::max<std::size_t>(block.bytes().size(), 4);
  shader.uses_int64 |= types.contains(DType::i64);
  shader.uses_float64 |= types.contains(DType::f64);
  return needs;
}

}  // namespace

void append_function(Shader& shader, const ir::DeviceProgram& program, const Capabilities& device) {
  const Needs needs = note_needs(shader, program, /*guards_loops=*/false);
  const MemoryUse memory(program);
  const GlslDialect dialect(memory, /*guards_loops=*/false, device, GlslDialect::Form::function);
  shader.text.insert(
      0, fmt::format("#define PROGRAM_PARAMETERS {}\n", fmt::join(dialect.parameters(program), " ")));
  for (const DType type : needs.libraries) shader.text += library_for(type);
  shader.text += print_source(program, dialect);
}

ProgramShader to_shader(const ir::DeviceProgram& program, const Capabilities& device) {
  ProgramShader made{.shader = {.name = program.name, .threads = program.workgroup_size}};
  Shader& shader = made.shader;
  const Needs needs = note_needs(shader, program, device.cuts_long_loops);
  made.guards_loops = needs.loops && device.cuts_long_loops;

  const MemoryUse memory(program);
  shader.uses_buffer_int64_atomics = memory.has_wide_buffer_atomics;
  shader.uses_shared_int64_atomics = memory.has_wide_shared_atomics;
  shader.shares_device_memory = memory.shares_device_memory();
  if (!memory.atomic_buffers.empty()) {
    shader.text += fmt::format(
        "#define HAS_INT64_ATOMICS {:d}\n#define HAS_FLOAT_ATOMICS {:d}\n#define SUMS_SUBGROUPS {:d}\n{}",
        memory.has_wide_buffer_atomics || memory.has_wide_shared_atomics, device.features.float_atomics,
        device.sums_subgroups, atomics_source);
  }
  for (const DType type : needs.libraries) shader.text += library_for(type);
  shader.text += print_source(program, GlslDialect(memory, made.guards_loops, device));
  shader.text +=
      fmt::format("void main() {{\n  kiln_{}();{}}}\n", program.name, made.guards_loops ? loop_check : "\n");
  return made;
}

std::string kernel_source(const ir::DeviceProgram& program) {
  return print_source(program, GlslDialect(MemoryUse(program), false, {}));
}

}  // namespace kiln::detail::vulkan
