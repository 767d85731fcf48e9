// Compiles the programs that the engine generates for a GPU, on a machine that may have none.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <new>

#include "cuda/compile/dialect.hpp"
#include "fixtures.hpp"
#include "kiln/ops/functions.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {
namespace {

/// Looks like a GPU to the engine. It compiles each program and runs none.
class CompilingDriver final : public Driver {
 public:
  DeviceTraits traits() const override {
    return {.name = "compiler",
            .memory_bytes = 1 << 30,
            .subgroup_size = 32,
            .resident_threads = 1 << 18,
            .largest_workgroup = 1024,
            .workgroup_memory_bytes = 113 << 10};
  }

  std::byte* allocate(std::size_t bytes) override {
    return static_cast<std::byte*>(operator new(bytes, alignment));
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

  std::unique_ptr<runtime::Kernel> compile(const ir::DeviceProgram& program) override {
    EXPECT_FALSE(compile_to_cubin(program, 90).empty());
    most_dynamic_bytes = std::max(most_dynamic_bytes, dynamic_shared_bytes(program));
    ++compilations_;
    return std::make_unique<IdleKernel>();
  }
  std::int64_t compilations() const override { return compilations_; }

  int most_dynamic_bytes = 0;

 private:
  struct IdleKernel final : runtime::Kernel {
    void launch(std::int64_t /*workgroups*/, std::span<const runtime::Binding> /*buffers*/,
                std::span<const ir::Word> /*arguments*/) const override {}
  };

  static constexpr std::align_val_t alignment{256};

  std::atomic<std::int64_t> compilations_ = 0;
};

class CudaGeneratedPrograms : public NeedsNvrtc {
 protected:
  AnyTensor tensor(const Shape& shape, DType dtype = DType::f32) {
    return {engine.allocate({shape, dtype}, row_major(shape.rank())), engine};
  }

  void TearDown() override { EXPECT_TRUE(IsSkipped() || engine.stats().kernels_compiled > 0); }

  runtime::Engine engine{std::make_unique<CompilingDriver>()};
};

TEST_F(CudaGeneratedPrograms, ElementWise) {
  for (const DType dtype : {DType::boolean, DType::i8, DType::bf16, DType::f64}) {
    map(Fn::add, tensor({8, 64}, dtype), tensor({64}, dtype));
  }
  map(Fn::mul, transpose(tensor({5, 7}), 0, 1), tensor({7, 5}, DType::i32));
  full(engine, {{3}, DType::f16}, 1.5);
  arange(engine, 0, 10, 1, DType::i64);
  const ops::Random normal{{{100}, DType::f32}, ops::Random::Distribution::normal};
  run(normal, tensor({}, DType::i64), tensor({}, DType::i64));
}

TEST_F(CudaGeneratedPrograms, Reductions) {
  for (const auto kind : {ops::Reduce::Kind::sum, ops::Reduce::Kind::argmax}) {
    reduce(kind, tensor({300, 10}), 1, false);
    reduce(kind, tensor({2, 100'000}, DType::f16), 1, false);
    reduce(kind, tensor({5000, 32}, DType::i64), 0, false);
  }
  any(tensor({1000}, DType::boolean), {}, false);
  softmax(tensor({16, 1000}), 1, true);
  cross_entropy(tensor({16, 10}), tensor({16}, DType::i64), {}, -100, Reduction::mean, 0);
}

TEST_F(CudaGeneratedPrograms, ALongRowIsCachedInDynamicSharedMemory) {
  int& bytes = dynamic_cast<CompilingDriver&>(engine.driver()).most_dynamic_bytes;
  const runtime::ArrayRef rows = engine.allocate({{100, 50'000}, DType::bf16}, row_major(2));
  // The second stride needs 64-bit positions. Nothing runs, so it needs no memory.
  for (const std::int64_t stride : {50'000, 1 << 30}) {
    Layout layout = rows->layout();
    layout.strides[0] = stride;
    bytes = 0;
    reduce(ops::Reduce::Kind::argmax, AnyTensor(runtime::view_of(*rows, layout), engine), 1, false);
    EXPECT_GE(bytes, 96 << 10);
    EXPECT_LE(bytes, 113 << 10);
  }
}

TEST_F(CudaGeneratedPrograms, IndexingProductsAndWindows) {
  gather(tensor({4, 6}), 1, tensor({4, 2}, DType::i64));
  scatter_add(tensor({4, 6}), 1, tensor({4, 2}, DType::i64), tensor({4, 2}));
  matmul(tensor({4, 6}, DType::i32), tensor({6, 2}, DType::i32));

  const ops::WindowAxis axis{.input = 8, .output = 4, .size = 3, .stride = 2, .padding = 1};
  const ops::Window window{.rank = 2, .axes = {axis, axis, {}}};
  const AnyTensor x = tensor({2, 4, 8, 8});
  const AnyTensor weight = tensor({4, 4, 3, 3});
  const AnyTensor y = run(ops::Conv{window}, x, weight);
  run(ops::ConvDataGrad{{window}}, y, weight);
  run(ops::ConvWeightGrad{{window}}, y, x);
  run(ops::MaxPool{window}, x);
  run(ops::MaxPoolGrad{window}, y, tensor(y.shape(), DType::u8));
}

}  // namespace
}  // namespace kiln::detail::cuda
