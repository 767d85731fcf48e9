#include "vulkan/compile/program.hpp"

#include <cstring>
#include <utility>
#include <vector>

#include "codegen/work_estimate.hpp"
#include "core/fail.hpp"
#include "kiln/core/small_vector.hpp"
#include "vulkan/compile/dialect.hpp"

namespace kiln::detail::vulkan {
namespace {

class ProgramKernel final : public runtime::Kernel {
 public:
  ProgramKernel(LogicalDevice& context, Compiler& compiler, Stream& stream, const LoopGuard* guard,
                const ir::DeviceProgram& program, ProgramShader made)
      : stream_(stream),
        pipeline_(std::make_shared<const Pipeline>(context, compiler, made.shader)),
        guard_(made.guards_loops ? guard : nullptr),
        arguments_(std::move(made.arguments)),
        parameter_bytes_(made.shader.parameter_bytes),
        work_(program) {
    for (const ir::DeviceProgram::Buffer& buffer : program.buffers) {
      if (buffer.is_bound()) kinds_.push_back(buffer.kind);
    }
  }
  ProgramKernel(const ProgramKernel&) = delete;
  ProgramKernel& operator=(const ProgramKernel&) = delete;
  ~ProgramKernel() override { stream_.drain(); }

  void launch(std::int64_t workgroups, std::span<const runtime::Binding> buffers,
              std::span<const ir::Word> arguments) const override {
    if (buffers.size() != kinds_.size() || arguments.size() != arguments_.size()) {
      fail("vulkan: expected {} buffers and {} arguments for a kernel, got {} and {}", kinds_.size(),
           arguments_.size(), buffers.size(), arguments.size());
    }
    SmallVector<std::uint64_t, 32> words(parameter_bytes_ / sizeof(std::uint64_t) + 1);
    SmallVector<Access, 16> accesses;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      words[i] = device_address(buffers[i].address);
      accesses.push_back({words[i], buffers[i].bytes, kinds_[i] != ir::DeviceProgram::Buffer::Kind::input});
    }
    if (guard_ != nullptr) words[buffers.size()] = guard_->address();

    const std::span parameters = std::as_writable_bytes(std::span(words)).first(parameter_bytes_);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      std::memcpy(&parameters[arguments_[i].offset], &arguments[i], arguments_[i].bytes);
    }
    const Launch launch{pipeline_, workgroups, parameters, work_.of_workgroup(workgroups, arguments)};
    stream_.dispatch({&launch, 1}, accesses);
  }

 private:
  Stream& stream_;
  std::shared_ptr<const Pipeline> pipeline_;
  const LoopGuard* guard_;
  std::vector<ir::DeviceProgram::Buffer::Kind> kinds_;
  std::vector<ProgramShader::Field> arguments_;
  std::size_t parameter_bytes_;
  WorkEstimate work_;
};

}  // namespace

std::unique_ptr<runtime::Kernel> load_program(LogicalDevice& context, Compiler& compiler, Stream& stream,
                                              const LoopGuard* guard, const ir::DeviceProgram& program) {
  return std::make_unique<ProgramKernel>(context, compiler, stream, guard, program,
                                         to_shader(program, context.capabilities()));
}

}  // namespace kiln::detail::vulkan
