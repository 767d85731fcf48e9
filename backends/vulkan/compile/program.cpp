#include "vulkan/compile/program.hpp"

#include <vector>

#include "codegen/work_estimate.hpp"
#include "core/fail.hpp"
#include "kiln/core/small_vector.hpp"
#include "vulkan/compile/dialect.hpp"
#include "vulkan/compile/parameter_block.hpp"

namespace kiln::detail::vulkan {
namespace {

class ProgramKernel final : public runtime::Kernel {
 public:
  ProgramKernel(LogicalDevice& context, Compiler& compiler, Stream& stream, const LoopGuard* guard,
                const ir::DeviceProgram& program, const ProgramShader& made)
      : stream_(stream),
        pipeline_(std::make_shared<const Pipeline>(context, compiler, made.shader)),
        guard_(made.guards_loops ? guard : nullptr),
        work_(program) {
    for (const ir::DeviceProgram::Buffer& buffer : program.buffers) {
      if (buffer.is_bound()) kinds_.push_back(buffer.kind);
    }
    for (const ir::DeviceProgram::Argument& argument : program.arguments)
      arguments_.push_back(argument.dtype);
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
    ParameterBlock parameters;
    SmallVector<Access, 16> accesses;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      accesses.push_back({device_address(buffers[i].address), buffers[i].bytes,
                          kinds_[i] != ir::DeviceProgram::Buffer::Kind::input});
      parameters.add_address(accesses.back().address);
    }
    if (guard_ != nullptr) parameters.add_address(guard_->address());
    for (std::size_t i = 0; i < arguments.size(); ++i) parameters.add(arguments[i], arguments_[i]);
    if (parameters.bytes().empty()) parameters.add(0, DType::i32);
    const Launch launch{pipeline_, workgroups, parameters.bytes(), work_.of_workgroup(workgroups, arguments)};
    stream_.dispatch({&launch, 1}, accesses);
  }

 private:
  Stream& stream_;
  std::shared_ptr<const Pipeline> pipeline_;
  const LoopGuard* guard_;
  std::vector<ir::DeviceProgram::Buffer::Kind> kinds_;
  std::vector<DType> arguments_;
  WorkEstimate work_;
};

}  // namespace

std::unique_ptr<runtime::Kernel> load_program(LogicalDevice& context, Compiler& compiler, Stream& stream,
                                              const LoopGuard* guard, const ir::DeviceProgram& program) {
  return std::make_unique<ProgramKernel>(context, compiler, stream, guard, program,
                                         to_shader(program, context.capabilities()));
}

}  // namespace kiln::detail::vulkan
