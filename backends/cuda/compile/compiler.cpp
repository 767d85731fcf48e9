#include "cuda/compile/compiler.hpp"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>

#include "core/fail.hpp"
#include "cuda/api/libraries.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

constexpr int oldest_architecture = 75;

struct NvrtcApi {
  SharedLibrary library;

  KILN_DETAIL_IMPORT(library, nvrtcVersion);
  KILN_DETAIL_IMPORT(library, nvrtcGetErrorString);
  KILN_DETAIL_IMPORT(library, nvrtcGetNumSupportedArchs);
  KILN_DETAIL_IMPORT(library, nvrtcGetSupportedArchs);
  KILN_DETAIL_IMPORT(library, nvrtcCreateProgram);
  KILN_DETAIL_IMPORT(library, nvrtcDestroyProgram);
  KILN_DETAIL_IMPORT(library, nvrtcCompileProgram);
  KILN_DETAIL_IMPORT(library, nvrtcGetProgramLogSize);
  KILN_DETAIL_IMPORT(library, nvrtcGetProgramLog);
  KILN_DETAIL_IMPORT(library, nvrtcGetCUBINSize);
  KILN_DETAIL_IMPORT(library, nvrtcGetCUBIN);
  KILN_DETAIL_IMPORT(library, nvrtcGetPTXSize);
  KILN_DETAIL_IMPORT(library, nvrtcGetPTX);
};

NvrtcApi open_nvrtc() {
  try {
    const NvrtcApi functions{open_toolkit_library("nvrtc")};
    int major = 0;
    int minor = 0;
    if (functions.nvrtcVersion(&major, &minor) == NVRTC_SUCCESS) {
      functions.library.preload_beside("nvrtcVersion",
                                       fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    }
    return functions;
  } catch (const Error& error) {
    fail("cuda: NVRTC, the CUDA toolkit's run-time compiler, could not be loaded: {}", error.what());
  }
}

const NvrtcApi& nvrtc() {
  static const NvrtcApi functions = open_nvrtc();
  return functions;
}

void check(nvrtcResult result, std::string_view action) {
  if (result != NVRTC_SUCCESS)
    fail("cuda: NVRTC could not {}: {}", action, nvrtc().nvrtcGetErrorString(result));
}

std::vector<std::string> options_for(const Target& target) {
  // Without contraction a product rounds alike wherever it is computed. With it, `x * s - max(x * s)` would
  // not be 0 at the maximum.
  std::vector<std::string> options = {"--std=c++17", "--fmad=false"};
  // The suffix unlocks Hopper's own instructions. No other GPU runs the code of sm_90 anyway.
  options.push_back(fmt::format("--gpu-architecture={}_{}{}", target.is_ptx ? "compute" : "sm", target.sm,
                                target == Target{90} ? "a" : ""));
  // Leaves out the declarations of textures and of the device runtime, which take long to parse.
  if (nvrtc_version() >= std::pair(12, 4)) options.emplace_back("--minimal");
  return options;
}

/// Line numbers in NVRTC's messages count from the start of `source`.
std::string after_prelude(std::string_view source) {
  return fmt::format("{}#line 1\n{}", prelude_source, source);
}

std::string messages_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtc().nvrtcGetProgramLogSize(program, &size), "give its messages");
  std::string messages(size, '\0');
  check(nvrtc().nvrtcGetProgramLog(program, messages.data()), "give its messages");
  return messages.substr(0, messages.find('\0'));
}

std::string compile(const std::string& name, const std::string& text, const Target& target) {
  const std::vector<std::string> options = options_for(target);
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, text.c_str(), name.c_str(), 0, nullptr, nullptr),
        "read a kernel");
  const Owned<nvrtcProgram*, nvrtcResult> owner(&program, nvrtc().nvrtcDestroyProgram);

  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult result =
      nvrtc().nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  if (result != NVRTC_SUCCESS) {
    fail("cuda: NVRTC could not compile {}: {}\n{}", name, nvrtc().nvrtcGetErrorString(result),
         messages_of(program));
  }

  std::size_t size = 0;
  check((target.is_ptx ? nvrtc().nvrtcGetPTXSize : nvrtc().nvrtcGetCUBINSize)(program, &size),
        "give its code");
  std::string image(size, '\0');
  check((target.is_ptx ? nvrtc().nvrtcGetPTX : nvrtc().nvrtcGetCUBIN)(program, image.data()),
        "give its code");
  return image;
}

}  // namespace

std::pair<int, int> nvrtc_version() {
  std::pair<int, int> version;
  check(nvrtc().nvrtcVersion(&version.first, &version.second), "tell its version");
  return version;
}

std::vector<int> known_architectures() {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count), "list its architectures");
  std::vector<int> ascending(count);
  check(nvrtc().nvrtcGetSupportedArchs(ascending.data()), "list its architectures");
  return ascending;
}

std::optional<Target> target_for(int sm, std::span<const int> known) {
  if (sm < oldest_architecture) return std::nullopt;
  if (std::ranges::count(known, sm) > 0) return Target{sm};
  // PTX for a generation's first architecture runs on all later GPUs. That for another may need a Tegra.
  std::optional<Target> target;
  for (const int earlier : known) {
    if (earlier >= oldest_architecture && earlier < sm &&
        (earlier % 10 == 0 || earlier == oldest_architecture))
      target = {earlier, true};
  }
  return target;
}

std::string compile_to_cubin(const ir::DeviceProgram& program, int sm) {
  return compile(program.name, after_prelude(kernel_source(program)), {sm});
}

Compiler::Compiler(const Target& target, runtime::DiskCache cache)
    : target_(target), cache_(std::move(cache)) {}

std::string Compiler::image(const std::string& name, std::string_view source) {
  const std::string text = after_prelude(source);
  const auto [major, minor] = nvrtc_version();
  const std::string key =
      fmt::format("// NVRTC {}.{} {}\n{}", major, minor, fmt::join(options_for(target_), " "), text);
  if (std::optional<std::string> cached = cache_.load(key)) return *std::move(cached);

  std::string compiled = compile(name, text, target_);
  compilations_.fetch_add(1, std::memory_order_relaxed);
  cache_.store(key, compiled);
  return compiled;
}

}  // namespace kiln::detail::cuda
