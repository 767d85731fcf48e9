#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "core/elements.hpp"
#include "cuda/compile/compiler.hpp"
#include "cuda/compile/module.hpp"
#include "cuda/driver.hpp"
#include "fixtures.hpp"
#include "ir/program_builder.hpp"

namespace kiln::detail::cuda {
namespace {

using Kind = ir::DeviceProgram::Buffer::Kind;
using ir::Expr;
using ir::ProgramBuilder;

class CudaDriverOnGpu : public NeedsGpu {
 protected:
  void SetUp() override {
    NeedsGpu::SetUp();
    if (!IsSkipped()) driver = make_driver(device.index);
  }

  void TearDown() override {
    for (const auto& [address, bytes] : allocations_) driver->release(address, bytes);
  }

  template <class T>
  std::byte* to_device(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    std::byte* const address = allocations_.emplace_back(driver->allocate(bytes.size()), bytes.size()).first;
    driver->upload(bytes, address);
    return address;
  }

  template <class T>
  std::vector<T> to_host(const std::byte* address, std::size_t count) {
    std::vector<T> values(count);
    driver->download(address, std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// A function that queues `*counter += 1` for a 32-bit counter.
  auto compile_increment() {
    ProgramBuilder builder("increment", 1);
    const auto buffer = builder.buffer({"counter", DType::i32, Kind::output});
    builder.store(buffer, 0, {builder.load(buffer, 0) + 1});
    return [kernel = std::shared_ptr(driver->compile(builder.finish()))](std::byte* counter) {
      kernel->launch(1, {{{counter, sizeof(int)}}}, {});
    };
  }

  std::byte* new_counter() { return to_device(std::vector{0}); }
  int count_of(const std::byte* counter) { return to_host<int>(counter, 1)[0]; }

  std::unique_ptr<Driver> driver;

 private:
  std::vector<std::pair<std::byte*, std::size_t>> allocations_;
};

TEST_F(CudaDriverOnGpu, CopiesOfAnySizeComeBack) {
  // The last goes round the staging ring more than once.
  for (const std::size_t count : {1, 1000, (1 << 19) - 1, 1 << 19, (1 << 19) + 1, 20'000'003}) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), static_cast<int>(count));
    EXPECT_TRUE(to_host<int>(to_device(values), count) == values) << count;
  }
}

TEST_F(CudaDriverOnGpu, AnUploadsSourceMayChangeAtOnce) {
  constexpr std::size_t rows = 2000;
  std::vector<int> row(5000);
  std::byte* const table = to_device(std::vector<int>(rows * row.size()));
  for (std::size_t i = 0; i < rows; ++i) {
    std::iota(row.begin(), row.end(), static_cast<int>(i * row.size()));
    driver->upload(std::as_bytes(std::span(row)), table + i * row.size() * sizeof(int));
  }
  std::vector<int> expected(rows * row.size());
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_TRUE(to_host<int>(table, expected.size()) == expected);
}

TEST_F(CudaDriverOnGpu, WorksAfterRunningOutOfMemory) {
  EXPECT_EQ(driver->allocate(2 * driver->traits().memory_bytes), nullptr);
  std::byte* const counter = new_counter();
  compile_increment()(counter);
  EXPECT_EQ(count_of(counter), 1);
}

TEST_F(CudaDriverOnGpu, ThreadsShareOneOrderedStream) {
  const auto increment = compile_increment();
  std::byte* const counter = new_counter();
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 1; i <= 100; ++i) {
        increment(counter);
        EXPECT_GE(count_of(counter), i);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(count_of(counter), 400);
}

TEST_F(CudaDriverOnGpu, AKernelWaitsForOneThatLetsItStartEarly) {
  constexpr std::string_view source = R"(
    extern "C" __global__ void set_late(int* counter) {
    #if __CUDA_ARCH__ >= 900
      asm volatile("griddepcontrol.launch_dependents;");
    #endif
      for (const int64 start = clock64(); clock64() - start < 50000000;) {}
      *counter = 10;
    })";
  const PrimaryContext application(device.index, stream_of(*driver));
  Compiler compiler(application.gpu().target().value(), runtime::DiskCache::for_user("cuda"));
  const Module module(application, compiler.image("set_late", source));
  const auto increment = compile_increment();
  std::byte* const counter = new_counter();
  module.function("set_late", 1).launch_with(1, counter);
  increment(counter);
  EXPECT_EQ(count_of(counter), 11);
}

TEST_F(CudaDriverOnGpu, TakesHundredsOfArguments) {
  ProgramBuilder builder("total", 1);
  const auto out = builder.buffer({"out", DType::i64, Kind::output});
  std::vector<ir::Word> arguments(500);
  Expr total = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = i;
    const Expr term = builder.argument("term" + std::to_string(i), i % 3 == 0 ? DType::i32 : DType::i64);
    total = total + builder.convert(term, DType::i64) * i;
  }
  builder.store(out, 0, {total});
  std::byte* const result = to_device(std::vector<std::int64_t>(1));
  driver->compile(builder.finish())->launch(1, {{{result, sizeof(std::int64_t)}}}, arguments);
  EXPECT_EQ(to_host<std::int64_t>(result, 1)[0], 499 * 500 * 999 / 6);
}

TEST_F(CudaDriverOnGpu, PhiloxGivesThePublishedBlock) {
  ProgramBuilder builder("philox", 4);
  const auto out = builder.buffer({"out", DType::i64, Kind::output});
  const Expr word = builder.convert(builder.local(), DType::i64);
  builder.store(out, word, {ir::apply(ir::Fn::philox, {0, 0, word})});
  std::byte* const block = to_device(std::vector<std::int64_t>(4));
  driver->compile(builder.finish())->launch(1, {{{block, 4 * sizeof(std::int64_t)}}}, {});
  EXPECT_EQ(to_host<std::int64_t>(block, 4),
            (std::vector<std::int64_t>{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
}

/// Ties, the limits of every dtype and values beyond them, with both signs.
std::vector<double> awkward_values() {
  using Limits = std::numeric_limits<double>;
  std::vector<double> values = {0,
                                0.5,
                                1.5,
                                2.5,
                                127,
                                128,
                                255.9,
                                257,
                                259,
                                2049,
                                2049.000001,
                                2051,
                                32768,
                                65504,
                                65519,
                                65520,
                                0x1p-24,
                                0x1p-25,
                                0x3p-25,
                                0x1p-133,
                                0x1p-149,
                                1e-300,
                                0x1p31 - 1,
                                0x1p31,
                                0x1p40,
                                0x1p63,
                                3.4e38,
                                1e300,
                                Limits::infinity(),
                                Limits::quiet_NaN()};
  for (const double value : std::vector(values)) values.push_back(-value);
  return values;
}

/// `value` after a conversion to `dtype`, held exactly.
template <class Visitor, class From>
double with_converted(From value, DType dtype, const Visitor& visitor) {
  return visit_dtype(dtype,
                     [&]<class To>(std::type_identity<To>) { return visitor(convert_element<To>(value)); });
}

TEST_F(CudaDriverOnGpu, ConvertsAsTheHostDoes) {
  const std::vector<double> values = awkward_values();
  const auto count = static_cast<int>(values.size());
  ProgramBuilder builder("convert", count);
  const Expr value = builder.load(builder.buffer({"in", DType::f64, Kind::input}), builder.local());
  const auto out = builder.buffer({"out", DType::f64, Kind::output});
  std::vector<double> expected;
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      const Expr converted = builder.convert(builder.convert(builder.convert(value, from), to), DType::f64);
      builder.store(out, builder.local() + expected.size(), {converted});
      for (const double original : values) {
        expected.push_back(with_converted(original, from, [&](auto first) {
          return with_converted(first, to, [](auto second) { return convert_element<double>(second); });
        }));
      }
    }
  }
  const std::array<runtime::Binding, 2> buffers = {
      {{to_device(values), std::span(values).size_bytes()},
       {to_device(std::vector<double>(expected.size())), std::span(expected).size_bytes()}}};
  driver->compile(builder.finish())->launch(1, buffers, {});

  const std::vector<double> actual = to_host<double>(buffers[1].address, expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i]) && std::isnan(actual[i])) continue;
    const std::size_t pair = i / values.size();
    EXPECT_EQ(std::bit_cast<std::uint64_t>(actual[i]), std::bit_cast<std::uint64_t>(expected[i]))
        << values[i % values.size()] << " as " << all_dtypes[pair / all_dtypes.size()] << " to "
        << all_dtypes[pair % all_dtypes.size()];
  }
}

TEST_F(CudaDriverOnGpu, ARecordingRunsOnlyWhenLaunched) {
  const auto increment = compile_increment();
  std::byte* const counter = new_counter();
  const auto graph = driver->record([&] {
    increment(counter);
    driver->release(driver->allocate(1 << 20), 1 << 20);
    increment(counter);
  });
  EXPECT_EQ(count_of(counter), 0);
  graph->launch();
  graph->launch();
  driver->record([] {})->launch();
  EXPECT_EQ(count_of(counter), 4);
}

TEST_F(CudaDriverOnGpu, OtherThreadsAreNotRecorded) {
  const auto increment = compile_increment();
  std::byte* const recorded = new_counter();
  std::byte* direct = nullptr;
  // It outlives the recording: compute-sanitizer waits for all streams at an unload, which would end that.
  std::function<void(std::byte*)> other_increment;
  const auto graph = driver->record([&] {
    increment(recorded);
    std::thread([&] {
      direct = new_counter();
      other_increment = compile_increment();
      other_increment(direct);
      driver->sync();
      EXPECT_EQ(count_of(direct), 1);
    }).join();
  });
  graph->launch();
  EXPECT_EQ(count_of(recorded), 1);
  EXPECT_EQ(count_of(direct), 1);
}

TEST_F(CudaDriverOnGpu, WorksAfterAFailedRecording) {
  const auto increment = compile_increment();
  std::byte* const counter = new_counter();
  const auto fails_midway = [&] {
    increment(counter);
    throw std::logic_error("from the work");
  };
  EXPECT_THROW(driver->record(fails_midway), std::logic_error);
  EXPECT_THROW(driver->record([&] { count_of(counter); }), Error);
  EXPECT_THROW(driver->record([&] { new_counter(); }), Error);
  EXPECT_THROW(driver->record([&] { driver->sync(); }), Error);
  EXPECT_THROW(driver->record([&] { driver->record([] {}); }), Error);
  increment(counter);
  driver->record([&] { increment(counter); })->launch();
  EXPECT_EQ(count_of(counter), 2);
}

}  // namespace
}  // namespace kiln::detail::cuda
