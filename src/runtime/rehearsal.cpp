#include "runtime/rehearsal.hpp"

#include <limits>
#include <memory>
#include <utility>
#include <variant>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "runtime/run/job.hpp"
#include "runtime/run/op.hpp"
#include "runtime/run/open_product.hpp"

namespace kiln::detail::runtime {
namespace {

class NoKernel final : public Kernel {
 public:
  void launch(std::int64_t /*workgroups*/, std::span<const Binding> /*buffers*/,
              std::span<const ir::Word> /*arguments*/) const override {}
};

class NoDevice final : public Driver, public OpenProductDriver {
 public:
  NoDevice(Engine& real, std::vector<Compilation>& missing) : real_(real), missing_(missing) {}

  DeviceTraits traits() const override {
    DeviceTraits traits = real_.traits();
    traits.memory_bytes = std::numeric_limits<std::int64_t>::max() / 2;
    return traits;
  }

  std::byte* allocate(std::size_t bytes) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads through it.
    return reinterpret_cast<std::byte*>(std::exchange(next_, next_ + round_up(bytes, page)));
  }
  void release(std::byte* /*address*/, std::size_t /*bytes*/) noexcept override {}
  void upload(std::span<const std::byte> /*source*/, std::byte* /*target*/) override {}
  void download(const std::byte* /*source*/, std::span<std::byte> /*target*/) override {
    fail("a rehearsal has no values");
  }
  void sync() override {}

  std::unique_ptr<Kernel> compile(const ir::DeviceProgram& /*program*/) override {
    return std::make_unique<NoKernel>();
  }

  bool takes_whole(const ops::Composite& op, std::span<const TensorSpec* const> inputs) const override {
    return real_.driver().takes_whole(op, inputs);
  }
  std::int64_t row_parts(const NestLaunch& launch, const DeviceTraits& traits) const override {
    return real_.driver().row_parts(launch, traits);
  }

  /// Takes the ops for which GPUs' drivers have code of their own.
  bool run(Job& job) override {
    const ops::Call& call = job.call();
    const std::span<const ArrayRef> inputs = EngineJob::of(job).arrays();
    const bool convolves = std::holds_alternative<ops::Conv>(call.op) ||
                           std::holds_alternative<ops::ConvDataGrad>(call.op) ||
                           std::holds_alternative<ops::ConvWeightGrad>(call.op);
    if (convolves && !is_depthwise(call, inputs)) {
      const TensorSpec& result = call.results[0];
      const AxisOrder order = channels_last(result.shape.rank());
      for (const std::size_t input : {0, 1}) job.densify(input, order, result.dtype);
      job.add_result(order);
      return true;
    }
    const bool is_composite = std::holds_alternative<ops::Composite>(call.op);
    if (!is_composite && !std::holds_alternative<ops::Matmul>(call.op)) return false;
    const Layout& first = inputs[0]->layout();
    for (const TensorSpec& result : call.results) {
      const int rank = result.shape.rank();
      job.add_result(is_composite && rank == first.shape.rank() ? first.order() : row_major(rank));
    }
    return true;
  }

  Arrays run_open_product(Engine& stage, const ops::Call& call, std::span<ArrayRef> inputs) override {
    rehearse_open_product(stage, call, inputs, missing_);
    return {};
  }
  void rehearse_open_product(Engine& stage, const ops::Call& call, std::span<const ArrayRef> inputs,
                             std::vector<Compilation>& missing) override {
    if (auto* const real = dynamic_cast<OpenProductDriver*>(&real_.driver()))
      real->rehearse_open_product(stage, call, inputs, missing);
  }

 private:
  static constexpr std::size_t page = 4096;

  Engine& real_;
  std::vector<Compilation>& missing_;
  std::uintptr_t next_ = page;
};

}  // namespace

Rehearsal::Rehearsal(Engine& engine) : stage_(std::make_unique<NoDevice>(engine, missing_)) {
  stage_.launcher().list_missing(engine.launcher(), missing_);
}

ops::Handle Rehearsal::stand_in_for(const ops::Handle& tensor) {
  const auto& array = static_cast<const Array&>(*tensor);
  ArrayRef stand_in =
      ArrayRef::make(Ref<Allocation>::make(array.buffer()->address()), array.layout(), array.dtype());
  if (!tensor.unique() || !is_exclusive(array.buffer())) shared_.push_back(stand_in);
  return stand_in;
}

}  // namespace kiln::detail::runtime
