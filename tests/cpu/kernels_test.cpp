// The CPU's own kernels against the general programs, at sizes that reach their blocks, tails and threads.
#include <functional>
#include <kiln/fft.hpp>
#include <kiln/linalg.hpp>
#include <limits>
#include <numbers>
#include <random>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;
using Tensors = std::vector<T>;

class CpuKernels : public testing::Test {
 protected:
  /// Small whole numbers, whose products and sums are exact in any order.
  T whole(const Shape& shape, DType dtype, int low = -3, int high = 3) {
    std::vector<int> values(shape.numel());
    for (int& value : values) value = std::uniform_int_distribution(low, high)(generator_);
    return tensor(values, shape).to(dtype);
  }

  T real(const Shape& shape, DType dtype = DType::f32) {
    return (whole(shape, DType::f64, -9999, 9999) / 4999).to(dtype);
  }
  static T channels_last(const T& x) {
    const T pixels = x.permute({0, 2, 3, 1});
    return tensor(pixels.to_vector<double>(), pixels.shape()).to(x.dtype()).permute({0, 3, 1, 2});
  }

  /// Inputs keep their layouts on the CPU. Floating ones are compared by their gradients too, if asked.
  static testing::AssertionResult is_as_general(const Tensors& inputs,
                                                const std::function<T(const Tensors&)>& compute,
                                                double allowed = 0, bool with_gradients = false) {
    const auto results_on = [&](const Device& device) {
      const DeviceGuard guard(device);
      Tensors own;
      for (const T& input : inputs) {
        own.push_back(input.to(device));
        if (with_gradients && is_floating(input.dtype())) own.back() = own.back().require_grad();
      }
      Tensors results{compute(own)};
      if (!with_gradients) return results;
      const T weights =
          (arange(results[0].numel()) * 37 % 11 - 5).to(results[0].dtype()).reshape(results[0].shape());
      const auto gradients = sum(results[0] * weights).backward();
      for (const T& input : own) {
        if (input.requires_grad()) results.push_back(gradients[input]);
      }
      return results;
    };
    const Tensors got = results_on(Device("cpu"));
    const Tensors want = results_on(device_named("general-nofusion"));
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (testing::AssertionResult result = agrees(got[i], want[i], allowed); !result)
        return result << " in result " << i;
    }
    return testing::AssertionSuccess();
  }

 private:
  DeviceGuard guard_{Device("cpu")};
  std::mt19937 generator_{7};
};

TEST_F(CpuKernels, ProductsOfBf16AndOfIntegersInEveryLayout) {
  const auto stored = [&](std::int64_t rows, std::int64_t columns, DType dtype, int layout) {
    if (layout == 2) return narrow(whole({rows, columns + 3}, dtype), 1, 1, columns);
    return layout == 0 ? whole({rows, columns}, dtype) : whole({columns, rows}, dtype).transpose(0, 1);
  };
  for (const DType dtype : {DType::bf16, DType::i32, DType::i64, DType::i8}) {
    for (const Shape& sizes :
         {Shape{33, 17, 47}, Shape{9, 1100, 70}, Shape{290, 64, 33}, Shape{40, 531, 300}, Shape{3, 9, 1}}) {
      for (int layouts = 0; layouts < 9; layouts += dtype == DType::bf16 ? 1 : 2) {
        const Tensors factors{stored(sizes[0], sizes[1], dtype, layouts / 3),
                              stored(sizes[1], sizes[2], dtype, layouts % 3)};
        EXPECT_TRUE(is_as_general(factors, [](const Tensors& x) { return matmul(x[0], x[1]); }))
            << dtype << sizes << layouts;
      }
    }
  }
}

TEST_F(CpuKernels, ProductsOfASmallSecondFactorAndOfVectors) {
  const auto stored = [&](const Shape& batch, std::int64_t rows, std::int64_t columns, DType dtype,
                          int layout) {
    Shape shape = batch;
    shape.push_back(layout == 1 ? columns : rows);
    shape.push_back(layout == 1 ? rows : columns + layout);
    return layout == 1 ? whole(shape, dtype).transpose(-1, -2)
                       : narrow(whole(shape, dtype), -1, layout, columns);
  };
  const auto product = [](const Tensors& x) { return matmul(x[0], x[1]); };
  for (const DType dtype : {DType::f32, DType::f64, DType::i32}) {
    for (int layouts = 0; layouts < 9; layouts += dtype == DType::f32 ? 1 : 4) {
      const auto expect = [&](const Shape& a, const Shape& b, std::int64_t m, std::int64_t k,
                              std::int64_t n) {
        EXPECT_TRUE(is_as_general({stored(a, m, k, dtype, layouts / 3), stored(b, k, n, dtype, layouts % 3)},
                                  product))
            << dtype << a << b << Shape{m, k, n} << layouts;
      };
      expect({3, 1500}, {3, 1500}, 2, 2, 1);
      expect({4, 1}, {70}, 7, 5, 19);
      expect({9, 5}, {9, 1}, 3, 32, 32);
      expect({2}, {2}, 9001, 3, 3);
      expect({}, {}, 70, 4, 1023);
      expect({}, {}, 1, 999, 1);
      expect({50}, {50}, 2, 67, 1);
      expect({2}, {2}, 150, 130, 1);
    }
  }
  for (const Shape& addend : {Shape{5}, Shape{1}, Shape{700, 5}, Shape{700, 1}}) {
    EXPECT_TRUE(
        is_as_general({whole({700, 3}, DType::f32), whole({5, 3}, DType::f32), whole(addend, DType::f32)},
                      [](const Tensors& x) { return relu(matmul(x[0], x[1].transpose(0, 1)) + x[2]); }))
        << addend;
  }
}

TEST_F(CpuKernels, ABf16ProductTakesBatchesAddendsAndRelu) {
  constexpr DType bf16 = DType::bf16;
  for (const std::int64_t rows : {20, 130}) {
    for (const Shape& addend : {Shape{90}, Shape{rows, 90}, Shape{rows, 1}}) {
      EXPECT_TRUE(
          is_as_general({whole({rows, 40}, bf16, -2, 2), whole({90, 40}, bf16, -2, 2), whole(addend, bf16)},
                        [](const Tensors& x) { return relu(matmul(x[0], x[1].transpose(0, 1)) + x[2]); }));
    }
    EXPECT_TRUE(is_as_general(
        {whole({rows, 600}, bf16), whole({90, 600}, bf16), whole({90}, bf16)},
        [](const Tensors& x) { return linear(x[0], x[1], x[2]); }, 1e-2));
    EXPECT_TRUE(is_as_general({whole({3, 5, rows, 18}, bf16), whole({5, 18, 35}, bf16)},
                              [](const Tensors& x) { return matmul(x[0], x[1]); }));
  }
}

TEST_F(CpuKernels, Bf16TimesQuantizedWeights) {
  for (const Shape& sizes : {Shape{33, 45, 47}, Shape{9, 1100, 70}, Shape{300, 96, 290}}) {
    const T x = real({sizes[0], sizes[1]}, DType::bf16);
    const T w = real({sizes[2], sizes[1]}, DType::bf16);
    for (const T& q : {quantize(w, 0), quantize(w, {.bits = 8}), quantize(w, {4, 96, true})}) {
      EXPECT_TRUE(agrees(
          linear(x, q) / std::sqrt(sizes[1]),
          (linear(x.to(DType::f32), dequantize(q).to(DType::f32)) / std::sqrt(sizes[1])).to(DType::bf16),
          2e-2))
          << sizes;
    }
  }
}

TEST_F(CpuKernels, Bf16ConvolutionsOfAnyWindow) {
  constexpr DType bf16 = DType::bf16;
  const auto expect = [&](const Shape& x, const Shape& weight, const ConvOptions& options) {
    const auto convolve = [&](const Tensors& t) {
      return x.rank() == 3   ? conv1d(t[0], t[1], {}, options)
             : x.rank() == 4 ? conv2d(t[0], t[1], {}, options)
                             : conv3d(t[0], t[1], {}, options);
    };
    EXPECT_TRUE(is_as_general({whole(x, bf16), whole(weight, bf16)}, convolve, 0, true)) << x << weight;
  };
  expect({2, 3, 23, 19}, {40, 3, 7, 7}, {.stride = 2, .padding = 3});
  expect({3, 70, 7, 9}, {33, 70, 3, 3}, {.padding = 1});
  expect({2, 24, 9, 9}, {16, 24, 1, 1}, {});
  expect({2, 24, 9, 9}, {16, 24, 1, 1}, {.stride = 2});
  expect({2, 24, 9, 9}, {16, 24, 1, 1}, {.stride = 2, .padding = 4});
  expect({1, 9, 12, 14}, {17, 9, 2, 3}, {.stride = {1, 2}, .padding = {4, 5}, .dilation = {3, 2}});
  expect({2, 16, 11, 12}, {24, 16, 4, 3}, {.stride = {2, 3}, .padding = 1, .dilation = {1, 2}});
  expect({2, 12, 3, 1}, {48, 12, 2, 1}, {.stride = 4, .padding = 9});
  expect({1, 10, 700}, {32, 10, 5}, {.stride = 2});
  expect({2, 5, 2}, {32, 5, 9}, {.padding = 20});
  expect({1, 9, 5, 6, 7}, {20, 9, 3, 2, 3}, {.stride = {2, 1, 1}, .padding = 1});
}

TEST_F(CpuKernels, AnInfiniteBf16WeightLeavesPaddedPixelsFinite) {
  const T corner = arange(9).reshape({3, 3}) == 0;
  const T weight =
      where(corner, std::numeric_limits<double>::infinity(), ones({32, 8, 3, 3})).to(DType::bf16);
  const T y = conv2d(ones({1, 8, 8, 8}, {.dtype = DType::bf16}), weight, {}, {.padding = 1});
  EXPECT_TRUE(
      holds(narrow(y.select(1, 5).flatten(), 0, 7, 3), {32, 48, std::numeric_limits<double>::infinity()}));
}

TEST_F(CpuKernels, ConvolutionsAndTheirGradientsInBlocksAndRuns) {
  const auto expect = [&](const Shape& x, const Shape& weight, const ConvOptions& options) {
    EXPECT_TRUE(is_as_general(
        {real(x), real(weight)}, [&](const Tensors& t) { return conv2d(t[0], t[1], {}, options); }, 1e-4,
        true))
        << x << weight;
  };
  expect({2, 3, 20, 45}, {3, 1, 7, 7}, {.padding = 3, .groups = 3});
  expect({3, 1, 40, 9}, {1, 1, 1, 3}, {});
  expect({2, 1, 9, 80}, {1, 1, 3, 3}, {.stride = {2, 1}, .dilation = 2});
  expect({2, 5, 9, 80}, {5, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 5});
  expect({2, 37, 5, 6}, {70, 37, 3, 3}, {.padding = 1});
  expect({4, 6, 30, 31}, {10, 3, 2, 3}, {.groups = 2});
  expect({1, 210, 4, 4}, {20, 210, 1, 1}, {});
}

TEST_F(CpuKernels, MaxPoolsWithLargeWindows) {
  for (const std::int64_t size : {3, 9, 17}) {
    const auto pool = [&](const Tensors& t) { return max_pool2d(t[0], size, {.stride = 4, .padding = 1}); };
    EXPECT_TRUE(is_as_general({whole({3, 51, 21, 26}, DType::f32, -99, 99)}, pool, 1e-5, true)) << size;
  }
}

TEST_F(CpuKernels, ResamplingInBothLayouts) {
  for (const Shape& shape : {Shape{2, 19, 13, 22}, Shape{1, 1, 9, 40}, Shape{3, 3, 30, 17}}) {
    for (const T& x : {real(shape), channels_last(real(shape, DType::f64))}) {
      const auto expect = [&](const Tensors& inputs, const std::function<T(const Tensors&)>& compute) {
        EXPECT_TRUE(is_as_general(inputs, compute, 1e-4, true)) << shape << x.dtype();
      };
      expect({x}, [](const Tensors& t) {
        return interpolate(t[0], {.size = {31, 37}, .mode = Interpolation::bicubic});
      });
      expect({x}, [](const Tensors& t) {
        return interpolate(t[0], {.size = {4, 7}, .mode = Interpolation::bilinear, .antialias = true});
      });
      expect({x}, [](const Tensors& t) { return adaptive_avg_pool2d(t[0], {4, 6}); });
      expect({x}, [](const Tensors& t) { return adaptive_max_pool2d(t[0], {4, 6}); });
      expect({x, real({shape[0], 5, 7, 2}, x.dtype()) * 0.6},
             [](const Tensors& t) { return grid_sample(t[0], t[1]); });
    }
  }
}

TEST_F(CpuKernels, SortsKeepTiesAndWideKeysInOrder) {
  for (const std::int64_t length : {5, 90, 5000, 70000}) {
    // Threads share a lone long line.
    const Shape shape{length > 5000 ? 1 : 2, length};
    // The wide keys differ in their highest and in their lowest bits.
    const T wide = whole(shape, DType::i64) * (std::int64_t{1} << 61) + whole(shape, DType::i64, 0, 99);
    for (const T& x : {wide, whole(shape, DType::i32), real(shape), real(shape, DType::f64) / 0.0 * -0.0}) {
      for (const bool descending : {false, true}) {
        EXPECT_TRUE(is_as_general({x}, [&](const Tensors& t) { return argsort(t[0], 1, descending); }))
            << length;
        EXPECT_TRUE(is_as_general(
            {x}, [&](const Tensors& t) { return topk(t[0], length / 40 + 1, 1, descending).indices; }));
      }
    }
  }
}

TEST_F(CpuKernels, RunningExtremesAndScatteredReductions) {
  const T lasting = where(arange(3000) == 2500, std::numeric_limits<double>::quiet_NaN(), real({2, 3000}));
  EXPECT_TRUE(is_as_general(
      {lasting}, [](const Tensors& t) { return cummax(t[0], 1).indices + 3000 * cummin(t[0], 1).indices; }));
  for (const std::int64_t dim : {0, 1}) {
    const T ties = whole({150, 140}, DType::f32, -9, 9);
    for (const T& x : {ties, where(real({150, 140}) > 1.99, std::nan(""), ties), ties.to(DType::i8)}) {
      EXPECT_TRUE(is_as_general({x}, [&](const Tensors& t) { return cummax(t[0], dim).indices; }));
      EXPECT_TRUE(is_as_general({x}, [&](const Tensors& t) { return cummin(t[0], dim).indices; }));
      EXPECT_TRUE(is_as_general({x}, [&](const Tensors& t) { return cumsum(narrow(t[0], 1, 0, 3), dim); }));
      for (const ScatterReduction kind : {ScatterReduction::amax, ScatterReduction::amin}) {
        EXPECT_TRUE(is_as_general({x, whole({150, 140}, DType::i64, 0, 139)}, [&](const Tensors& t) {
          return scatter_reduce(t[0], dim, t[1], -t[0], kind);
        }));
      }
    }
  }
}

TEST_F(CpuKernels, TilesOfBroadcastsGathersAndShortRows) {
  const auto expect = [&](const Tensors& inputs, const std::function<T(const Tensors&)>& compute) {
    EXPECT_TRUE(is_as_general(inputs, compute, 1e-5, true)) << inputs[0].shape();
  };
  for (const Shape& shape : {Shape{3, 8, 30, 46}, Shape{2, 36, 6, 10}, Shape{1, 4, 2, 1100}}) {
    for (const T& x : {real(shape), channels_last(real(shape))}) {
      expect({x, real({shape[1], 1, 1}), real({shape[2], 1})},
             [](const Tensors& t) { return t[0] * exp(t[1] + t[2]) - t[2]; });
      expect({x, real({shape[1], 1, 1})},
             [](const Tensors& t) { return softmax(t[0] * exp(t[1]), 3) + t[1]; });
      expect({x}, [](const Tensors& t) { return avg_pool2d(t[0], 2); });
      expect({x},
             [](const Tensors& t) { return softmax(t[0].unflatten(2, {-1, 2}).unflatten(4, {-1, 2}), 3); });
      expect({x}, [](const Tensors& t) { return flip(t[0], {1, 3}) + tril(t[0]); });
      expect({x, whole({11}, DType::i64, 0, 1)},
             [](const Tensors& t) { return index_select(t[0], 2, t[1]) * 2; });
      expect({x}, [](const Tensors& t) { return pad(t[0], {3, 1, 1, 0}, {.mode = PadMode::reflect}); });
    }
  }
  expect({real({40000, 5}), real({40000, 3})}, [](const Tensors& t) { return cat({t[0], t[1], t[0]}, 1); });
}

TEST_F(CpuKernels, AComparisonSelectsInOnePass) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  for (const DType dtype : {DType::f32, DType::f64, DType::i32}) {
    for (const Shape& shape : {Shape{1, 37}, Shape{70, 333}, Shape{3, 5001}, Shape{900, 5}}) {
      T x = whole({shape[0], shape[1] + 3}, dtype);
      if (is_floating(dtype)) x = where(x == 3, nan, x);
      const Tensors inputs{x, whole(shape, dtype), whole({shape[0], 1}, dtype), whole({shape[1]}, dtype)};
      EXPECT_TRUE(is_as_general(
          inputs,
          [&](const Tensors& t) {
            const T lines = t[0].slice(1, 3);
            const T chosen = where(lines < t[2], t[1], t[3]) + where(t[2] >= lines, 7, t[1]) * 3;
            return where(isnan(lines), t[2], chosen) + where(lines != t[3], t[2], 1) * 5 +
                   sum(where(lines > 0, lines, t[2]), 1, true) + sum(where(lines <= t[1], t[3], t[1]), 0) +
                   where(lines == t[1], t[1], t[3]) * 9 + triu(t[1], 1);
          }))
          << dtype << shape;
    }
  }
}

TEST_F(CpuKernels, NarrowElementsAreGatheredAsTheyAre) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::i8, DType::i16}) {
    const Tensors inputs{whole({70, 333}, dtype, -99, 99), whole({41}, DType::i64, 0, 69)};
    for (const int axis : {0, 1}) {
      EXPECT_TRUE(is_as_general(inputs, [&](const Tensors& t) { return flip(t[0], axis); })) << dtype;
      EXPECT_TRUE(is_as_general(inputs, [&](const Tensors& t) {
        return cat({index_select(t[0], axis, t[1]), flip(t[0], 1 - axis)}, axis);
      })) << dtype;
    }
    const T places = where(arange(41) == 40, 70, inputs[1]);
    EXPECT_ERROR("index 70 is out of range",
                 cat({index_select(inputs[0], 0, places), inputs[0]}).to_vector<double>());
  }
}

TEST_F(CpuKernels, TransformsOfLargePrimeLengthsAreTheirSums) {
  for (const std::int64_t length : {11, 251, 263, 2 * 307, 769}) {
    const T x = real({19, length}, DType::f64);
    const T turns = (arange(length).unsqueeze(1) * arange(length) % length).to(DType::f64);
    const T angles = turns * (2 * std::numbers::pi / static_cast<double>(length));
    const T want = stack({matmul(x, cos(angles)), -matmul(x, sin(angles))}, -1);
    EXPECT_TRUE(agrees(view_as_real(fft::fft(x)), want, 1e-11)) << length;
    EXPECT_TRUE(agrees(view_as_real(fft::fft(x.to(DType::f32))).to(DType::f64), want, 1e-4)) << length;
    EXPECT_TRUE(agrees(view_as_real(fft::ifft(view_as_complex(want))).select(-1, 0), x, 1e-11)) << length;
  }
}

TEST_F(CpuKernels, PartsInterleaveAlongTheLastAxis) {
  for (const DType dtype : {DType::f32, DType::i64}) {
    for (const Shape& shape : {Shape{17}, Shape{50, 1003}}) {
      const Tensors inputs{whole(shape, dtype, -99, 99), whole(shape, dtype, -99, 99)};
      EXPECT_TRUE(is_as_general(inputs, [](const Tensors& t) { return stack({t[0], t[1] + 1}, -1); }));
      EXPECT_TRUE(
          is_as_general(inputs, [](const Tensors& t) { return stack({t[0], ones_like(t[0]), t[1]}, -1); }));
    }
  }
}

TEST_F(CpuKernels, TinySystemsPivotEachOnItsOwn) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t size : {1, 2, 3, 7, 12}) {
      // Each matrix has its large elements in other places.
      const T places = argsort(real({37, size}), 1);
      const T a = real({37, size, size}, dtype) / size + one_hot(places, size).to(dtype) * 4;
      const T b = real({37, size, 1 + size % 5}, dtype);
      EXPECT_TRUE(agrees(matmul(a, linalg::solve(a, b)), b, 1e-5)) << size;
      EXPECT_TRUE(is_as_general(
          {a}, [](const Tensors& t) { return linalg::det(t[0] / 4); }, 1e-5, true))
          << size;
    }
  }
  const T a = where(arange(20).reshape({20, 1, 1}) == 18, 1, eye(3));
  EXPECT_ERROR("matrix 18 of the batch is singular", linalg::solve(a, ones({20, 3, 2})).to_vector<float>());
}

TEST_F(CpuKernels, AdaptiveMaximaOfUnevenWindows) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    const T x = whole({3, 37, 23, 17}, dtype);
    for (const T& image : {x, channels_last(x), x[1]}) {
      EXPECT_TRUE(is_as_general(
          {image}, [](const Tensors& t) { return adaptive_max_pool2d(t[0], {5, 7}); }, 0, true));
    }
  }
}

TEST_F(CpuKernels, TheGradientOfOneLongProductHoldsAtAZero) {
  for (const Shape& shape : {Shape{65536}, Shape{7, 9999}}) {
    const T factors = 1 + real(shape, DType::f64) / 999;
    const T x = factors.require_grad();
    EXPECT_TRUE(agrees(prod(x).backward()[x], prod(factors) / factors, 1e-10));
    const T is_zero = (arange(shape.numel()) == 5000).reshape(shape);
    const T y = where(is_zero, 0, factors).require_grad();
    EXPECT_TRUE(agrees(prod(y).backward()[y], is_zero * (prod(factors) / factors), 1e-10));
  }
}

TEST_F(CpuKernels, ThreadsShareScattersAndPaddingByLines) {
  const Tensors inputs{whole({300, 700}, DType::f32), whole({300, 700}, DType::i64, 0, 699),
                       whole({700}, DType::i64, 0, 699)};
  const auto expect = [&](const std::function<T(const Tensors&)>& compute) {
    EXPECT_TRUE(is_as_general(inputs, compute, 0, true));
  };
  expect([](const Tensors& t) { return scatter_add(t[0], 1, t[1], t[0] * 2); });
  expect([](const Tensors& t) { return index_select(t[0], 1, t[2]) * flip(t[0], 1); });
  expect([](const Tensors& t) { return pad(t[0], {3, 9, 2, 1}, {.mode = PadMode::reflect}); });
  const T outside = where(arange(700) == 699, 700, inputs[2]);
  EXPECT_THROW(static_cast<void>((index_select(inputs[0], 1, outside) * 2).to_vector<float>()), Error);
}

TEST_F(CpuKernels, LongLinesAreReadAndWrittenWhereTheyLie) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t width : {128, 144, 1030}) {
      const Tensors inputs{narrow(whole({3, 7, width + 5}, dtype), 2, 2, width),
                           whole({3, 7, 1}, dtype, 1, 4), whole({width}, dtype),
                           narrow(whole({7, 2 * width}, dtype), 1, width, width)};
      const auto expect = [&](const std::function<T(const Tensors&)>& compute) {
        EXPECT_TRUE(is_as_general(inputs, compute, 1e-5)) << dtype << width;
      };
      EXPECT_TRUE(is_as_general(
          inputs, [](const Tensors& t) { return (t[1] - t[0]) * t[2] + t[1] / (t[3] * t[3] + 1); }, 1e-4,
          true));
      expect([](const Tensors& t) { return where(t[0] > t[1], t[1], t[3]) - 2 * clamp(t[0], -1.5, 1.5); });
      expect([](const Tensors& t) { return tril(t[0], 60) + where(triu(t[0], 70) != 0, t[3], 0); });
      expect([](const Tensors& t) { return cat({t[0], t[0] * t[1], t[3] - t[1]}, 2); });
      expect([](const Tensors& t) { return t[0] - sum(t[0] * t[3], 2, true) * t[1]; });
      expect([](const Tensors& t) { return sum(t[0] * t[3], 1) + sum(t[0] * t[1], 1); });
      expect([](const Tensors& t) { return sum(t[0] * t[2], 0) + amax(t[0], 0); });
    }
  }
}

TEST_F(CpuKernels, BytesWrapAsIntegersDo) {
  const Tensors bytes{whole({5, 999}, DType::u8, 0, 255), whole({999}, DType::u8, 0, 255),
                      whole({5, 1}, DType::u8, 0, 9)};
  EXPECT_TRUE(is_as_general(bytes, [](const Tensors& x) { return (x[0] + x[1]) * x[0] - 200; }));
  EXPECT_TRUE(is_as_general(bytes, [](const Tensors& x) { return maximum(x[0] - x[1], ~x[1]) >> x[2]; }));
  EXPECT_TRUE(is_as_general(bytes, [](const Tensors& x) { return (x[0] << x[2]) ^ x[1]; }));
  EXPECT_TRUE(is_as_general(
      bytes, [](const Tensors& x) { return ((x[0].to(DType::i32) + x[1]) >> 1).to(DType::u8); }));
}

}  // namespace
}  // namespace kiln::test
