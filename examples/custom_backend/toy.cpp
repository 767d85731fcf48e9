#include "toy.hpp"

#include <new>

#include "interpreter.hpp"

namespace toy {
namespace {

class ToyKernel final : public kiln::Driver::Kernel {
 public:
  explicit ToyKernel(DeviceProgram program) : program_(std::move(program)) {}

  void launch(std::int64_t workgroups, std::span<const Binding> buffers,
              std::span<const Word> arguments) const override {
    Interpreter interpreter(program_, buffers, arguments);
    for (std::int64_t workgroup = 0; workgroup < workgroups; ++workgroup) interpreter.run(workgroup);
  }

 private:
  DeviceProgram program_;
};

class ToyDriver final : public kiln::Driver {
 public:
  kiln::DeviceTraits traits() const override {
    return {.name = Toy::name({}),
            .memory_bytes = Toy::info({}).memory_bytes,
            .synchronous = true,
            .resident_threads = 4096,
            .runs_in_order = true};
  }

  std::byte* allocate(std::size_t bytes) override {
    return static_cast<std::byte*>(operator new(bytes, alignment, std::nothrow));
  }
  void release(std::byte* address, std::size_t /*bytes*/) noexcept override {
    operator delete(address, alignment);
  }
  void upload(std::span<const std::byte> source, std::byte* target) override {
    std::ranges::copy(source, target);
  }
  void download(const std::byte* source, std::span<std::byte> target) override {
    std::copy_n(source, target.size(), target.begin());
  }
  void sync() override {}
  std::unique_ptr<Kernel> compile(const DeviceProgram& program) override {
    return std::make_unique<ToyKernel>(program);
  }

  // That is enough for every op. The rest is optional: `from_blob`, and own code for one hot op.

  bool can_read(const std::byte* /*address*/, std::size_t /*bytes*/) const override { return true; }

  bool overrides(const kiln::ops::Call& call, std::span<const View> inputs) const override {
    const auto* const matmul = std::get_if<kiln::ops::Matmul>(&call.op);
    return matmul != nullptr && matmul->activation == kiln::ops::Matmul::Activation::none &&
           inputs.size() == 2 && inputs[0].spec.dtype == kiln::DType::f32 && inputs[0].spec.shape.rank() == 2;
  }

  void run_override(const kiln::ops::Call& /*call*/, std::span<const View> inputs,
                    std::span<const View> results) override {
    const auto at = [](const View& matrix, std::int64_t row, std::int64_t column) -> float& {
      return reinterpret_cast<float*>(matrix.address)[row * matrix.strides[0] + column * matrix.strides[1]];
    };
    for (std::int64_t i = 0; i < results[0].spec.shape[0]; ++i) {
      for (std::int64_t j = 0; j < results[0].spec.shape[1]; ++j) {
        float sum = 0;
        for (std::int64_t k = 0; k < inputs[0].spec.shape[1]; ++k)
          sum += at(inputs[0], i, k) * at(inputs[1], k, j);
        at(results[0], i, j) = sum;
      }
    }
  }

 private:
  static constexpr std::align_val_t alignment{256};
};

}  // namespace

std::unique_ptr<kiln::Driver> Toy::make_driver(const Device& /*device*/) {
  return std::make_unique<ToyDriver>();
}

}  // namespace toy
