#include "cuda/compile/module.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "cuda/compile/dialect.hpp"

namespace kiln::detail::cuda {
namespace {

/// Every driver takes 4096 bytes of parameters, and none of ours has more than 8.
constexpr std::size_t max_parameters = 512;

std::size_t parameter_count(const ir::DeviceProgram& program) {
  return std::ranges::count_if(program.buffers, &ir::DeviceProgram::Buffer::is_bound) +
         program.arguments.size();
}

class LoadedProgram final : public runtime::LaunchGate::Launchable {
 public:
  LoadedProgram(const PrimaryContext& context, const std::string& image, const ir::DeviceProgram& program)
      : module_(context, image),
        function_(module_.function(entry_point(program), program.workgroup_size,
                                   {.shared_bytes = dynamic_shared_bytes(program), .starts_early = true})) {}

  /// The first word is the number of blocks, and the kernel's parameters follow.
  void launch(std::span<const std::uint64_t> words) const override {
    std::array<const void*, max_parameters> parameters;
    std::ranges::transform(words.subspan(1), parameters.begin(), [](const auto& word) { return &word; });
    function_.launch(static_cast<std::int64_t>(words[0]), parameters.data());
  }

 private:
  Module module_;
  Function function_;
};

class ProgramKernel final : public runtime::Kernel {
 public:
  ProgramKernel(const PrimaryContext& context, const std::string& image, const ir::DeviceProgram& program)
      : context_(context),
        program_(std::make_shared<LoadedProgram>(context, image, program)),
        parameter_count_(parameter_count(program)) {}

  void launch(std::int64_t workgroups, std::span<const runtime::Binding> buffers,
              std::span<const ir::Word> arguments) const override {
    if (buffers.size() + arguments.size() != parameter_count_) {
      fail("cuda: expected {} buffers and arguments for a kernel, got {}", parameter_count_,
           buffers.size() + arguments.size());
    }
    std::array<std::uint64_t, 1 + max_parameters> words;
    std::uint64_t* next = words.data();
    *next++ = static_cast<std::uint64_t>(workgroups);
    for (const runtime::Binding& buffer : buffers) *next++ = device_pointer(buffer.address);
    context_.gate().launch(program_, {words.data(), std::ranges::copy(arguments, next).out});
  }

 private:
  const PrimaryContext& context_;
  std::shared_ptr<const runtime::LaunchGate::Launchable> program_;
  std::size_t parameter_count_;
};

}  // namespace

void Function::launch(std::int64_t blocks, const void* const* parameters) const {
  const PrimaryContext::Scope scope(context_);
  CUlaunchAttribute attribute{};
  if (options_.is_cooperative) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attribute.value.cooperative = 1;
  } else {
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  // A side branch that started early would take the multiprocessors before the product beside it.
  const bool starts_early = options_.starts_early && context_.gpu().can_start_early && !context_.is_aside();
  const bool has_attribute = options_.is_cooperative || starts_early;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(blocks),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(threads_),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(options_.shared_bytes),
                              .hStream = context_.stream(),
                              .attrs = &attribute,
                              .numAttrs = has_attribute ? 1U : 0U};
  check(api().cuLaunchKernelEx(&config, handle_, const_cast<void**>(parameters), nullptr), "launch a kernel");
}

int Function::resident_blocks() const {
  const PrimaryContext::Scope scope(context_);
  int blocks = 0;
  check(api().cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, handle_, threads_, options_.shared_bytes),
        "query a kernel");
  return blocks * context_.gpu().multiprocessors;
}

Module::Module(const PrimaryContext& context, const std::string& image)
    : context_(context), image_bytes_(image.size()) {
  const PrimaryContext::Scope scope(context_);
  check(api().cuModuleLoadData(&handle_, image.data()), "load a kernel");
}

Module::~Module() {
  context_.unload_when_idle([&] { api().cuModuleUnload(handle_); });
}

Function Module::function(const std::string& name, int threads, const LaunchOptions& options) const {
  const PrimaryContext::Scope scope(context_);
  CUfunction function = nullptr;
  check(api().cuModuleGetFunction(&function, handle_, name.c_str()), "find a kernel");
  if (options.shared_bytes > 0) {
    check(api().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   options.shared_bytes),
          "give a kernel its shared memory");
  }
  return {context_, function, threads, options};
}

std::unique_ptr<runtime::Kernel> load_program(const PrimaryContext& context, Compiler& compiler,
                                              const ir::DeviceProgram& program) {
  if (parameter_count(program) > max_parameters) {
    fail("cuda: expected at most {} buffers and arguments in kernel {}, got {}", max_parameters, program.name,
         parameter_count(program));
  }
  return std::make_unique<ProgramKernel>(context, compiler.image(program.name, kernel_source(program)),
                                         program);
}

}  // namespace kiln::detail::cuda
