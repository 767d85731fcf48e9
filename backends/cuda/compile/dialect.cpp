#include "cuda/compile/dialect.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "codegen/source_printer.hpp"
#include "core/arithmetic.hpp"

namespace kiln::detail::cuda {
namespace {

using Buffer = ir::DeviceProgram::Buffer;

/// The shortest digits that give `value` back, or its bits where C has no literal for it.
template <class Real, class Bits>
std::string real_constant(Bits bits, std::string_view suffix, std::string_view from_bits) {
  const auto value = std::bit_cast<Real>(bits);
  if (!std::isfinite(value)) return fmt::format("{}({:#x})", from_bits, bits);
  std::string digits = fmt::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return fmt::format("({}{})", digits, suffix);
}

int shared_bytes_of(const Buffer& buffer) {
  if (buffer.kind != Buffer::Kind::workgroup) return 0;
  return round_up(static_cast<int>(buffer.size * size_of(buffer.dtype)), 16);
}

class CudaDialect final : public Dialect {
 public:
  enum class Form : bool { kernel, function };

  CudaDialect(Form form, bool wraps) : form_(form), wraps_(wraps) {}

  // The compiler takes signed overflow to be impossible, and may drop a test of an index that has wrapped.
  std::string_view integer_formula(ir::Fn fn) const override {
    if (!wraps_) return Dialect::integer_formula(fn);
    switch (fn) {
      case ir::Fn::neg: return "T(-wrapping(a))";
      case ir::Fn::abs: return "a < T(0) ? T(-wrapping(a)) : a";
      case ir::Fn::add: return "T(wrapping(a) + wrapping(b))";
      case ir::Fn::sub: return "T(wrapping(a) - wrapping(b))";
      case ir::Fn::mul: return "T(wrapping(a) * wrapping(b))";
      case ir::Fn::fma: return "T(wrapping(a) * wrapping(b) + wrapping(c))";
      default: return Dialect::integer_formula(fn);
    }
  }

  std::string_view real_formula(ir::Fn fn) const override {
    switch (fn) {
      case ir::Fn::maximum: return "kiln::maximum(a, b)";
      case ir::Fn::minimum: return "kiln::minimum(a, b)";
      case ir::Fn::sigmoid: return "kiln::sigmoid(a)";
      case ir::Fn::silu: return "a * kiln::sigmoid(a)";
      case ir::Fn::gelu_tanh: return "kiln::gelu_tanh(a, b, c)";
      case ir::Fn::gelu_tanh_slope: return "kiln::gelu_tanh_slope(a, b, c)";
      default: return Dialect::real_formula(fn);
    }
  }

  std::string_view type(DType dtype) const override { return storage_type(dtype); }

  std::string constant(ir::Word word, DType dtype) const override {
    const auto low = static_cast<std::uint32_t>(word);
    switch (dtype) {
      case DType::boolean: return word != 0 ? "true" : "false";
      case DType::i32: return fmt::format("int({})", static_cast<std::int32_t>(low));
      case DType::f32: return real_constant<float>(low, "F", "__uint_as_float");
      case DType::f64: return real_constant<double>(word, "", "__longlong_as_double");
      default: return fmt::format("int64({}ULL)", word);
    }
  }

  // No pointer is `__restrict__`, because an output may share its memory with an input.
  std::string opening(const ir::DeviceProgram& program) const override {
    std::vector<std::string> parameters;
    const bool is_dynamic = dynamic_shared_bytes(program) > 0;
    std::string shared = is_dynamic ? "  extern __shared__ __align__(16) char kiln_shared[];\n" : "";
    int offset = 0;
    for (const Buffer& buffer : program.buffers) {
      const std::string_view element = storage_type(buffer.dtype);
      if (buffer.kind == Buffer::Kind::workgroup && is_dynamic) {
        shared += fmt::format("  {0}* const {1} = reinterpret_cast<{0}*>(kiln_shared + {2});\n", element,
                              buffer.name, offset);
        offset += shared_bytes_of(buffer);
      } else if (buffer.kind == Buffer::Kind::workgroup) {
        shared += fmt::format("  __shared__ __align__(16) {} {}[{}];\n", element, buffer.name, buffer.size);
      } else if (buffer.is_bound()) {
        const std::string_view qualifier = buffer.kind == Buffer::Kind::input ? "const " : "";
        parameters.push_back(fmt::format("{}{}* {}", qualifier, element, buffer.name));
      }
    }
    for (const ir::DeviceProgram::Argument& argument : program.arguments) {
      parameters.push_back(fmt::format("{} {}", type(argument.dtype), argument.name));
    }
    if (form_ == Form::function)
      return fmt::format("__device__ __forceinline__ void {}({}) {{", program.name,
                         fmt::join(parameters, ", "));
    // Unless told that 512 threads fill an SM, the compiler saves registers by issuing each load just before
    // its use.
    const std::string least_blocks =
        program.batches_loads ? fmt::format(", {}", std::max(512 / program.workgroup_size, 1)) : "";
    return fmt::format(
        "extern \"C\" __global__ void __launch_bounds__({}{}) {}(\n    {}) {{\n{}"
        "  kiln::wait_for_kernel_ahead();\n",
        program.workgroup_size, least_blocks, entry_point(program), fmt::join(parameters, ",\n    "), shared);
  }

  std::string_view workgroup_id() const override { return "int(blockIdx.x)"; }
  std::string_view local_id() const override { return "int(threadIdx.x)"; }

  std::string convert(std::string_view value, DType /*from*/, DType to) const override {
    return fmt::format("kiln::convert<{}>({})", storage_type(to), value);
  }

  std::string load(const Buffer& buffer, std::string_view position,
                   std::span<const std::string> targets) const override {
    return fmt::format("kiln::load(&{}[{}], {});", buffer.name, position, fmt::join(targets, ", "));
  }

  std::string store(const Buffer& buffer, std::string_view position,
                    std::span<const std::string> values) const override {
    return fmt::format("kiln::store(&{}[{}], {});", buffer.name, position, fmt::join(values, ", "));
  }

  std::string atomic(const Atomic& atomic) const override {
    const std::string address = fmt::format("&{}[{}]", atomic.buffer.name, atomic.position);
    if (atomic.fn == ir::Fn::add && !atomic.returns)
      return fmt::format("kiln::accumulate({}, {});", address, atomic.value);
    if (atomic.fn == ir::Fn::add || atomic.fn == ir::Fn::copy) {
      return fmt::format("{} = kiln::{}({}, {});", atomic.old,
                         atomic.fn == ir::Fn::add ? "fetch_add" : "exchange", address, atomic.value);
    }
    return fmt::format("{0} = kiln::update({1}, [&]({2} {0}) {{ return {3}; }});", atomic.old, address,
                       type(atomic.buffer.dtype), atomic.updated);
  }

  std::string_view barrier() const override { return "__syncthreads();"; }

  std::string shuffle_xor(std::string_view value, DType /*dtype*/, int mask) const override {
    return fmt::format("__shfl_xor_sync(~0U, {}, {})", value, mask);
  }

 private:
  Form form_;
  bool wraps_;
};

}  // namespace

std::string kernel_source(const ir::DeviceProgram& program) {
  return print_source(program, CudaDialect(CudaDialect::Form::kernel, program.may_overflow));
}

std::string function_source(const ir::DeviceProgram& program) {
  return print_source(program, CudaDialect(CudaDialect::Form::function, program.may_overflow));
}

int dynamic_shared_bytes(const ir::DeviceProgram& program) {
  constexpr int most_static_bytes = 48 << 10;
  int bytes = 0;
  for (const Buffer& buffer : program.buffers) bytes += shared_bytes_of(buffer);
  return bytes > most_static_bytes ? bytes : 0;
}

std::string entry_point(const ir::DeviceProgram& program) { return "kiln_" + program.name; }

std::string_view storage_type(DType dtype) {
  switch (dtype) {
    case DType::boolean: return "bool";
    case DType::u8: return "unsigned char";
    case DType::i8: return "signed char";
    case DType::i16: return "short";
    case DType::i32: return "int";
    case DType::i64: return "int64";
    case DType::f16: return "kiln::Half";
    case DType::bf16: return "kiln::BFloat16";
    case DType::f32: return "float";
    case DType::c64: return "float2";
    case DType::c128: return "double2";
    case DType::f64: break;
  }
  return "double";
}

}  // namespace kiln::detail::cuda
