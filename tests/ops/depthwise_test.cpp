#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Depthwise, (std::vector<std::string>{"general", "cuda", "vulkan"}));

struct Case {
  Shape x;
  Shape kernel;
  ConvOptions options;
};

/// The result, and the gradients of the image and of the filters.
std::array<Tensor<>, 3> passes(const Case& c, const Tensor<>& image, const Tensor<>& filters) {
  ConvOptions options = c.options;
  options.groups = c.x[1];
  const Tensor<> x = image.require_grad(), w = filters.require_grad();
  const Tensor<> y = c.kernel.rank() == 1   ? conv1d(x, w, {}, options)
                     : c.kernel.rank() == 2 ? conv2d(x, w, {}, options)
                                            : conv3d(x, w, {}, options);
  const Gradients gradients =
      y.backward((arange(y.numel(), {.device = y.device()}) % 7 - 3).to(y.dtype()).reshape(y.shape()));
  return {y, gradients[x], gradients[w]};
}

TEST_P(Depthwise, AllThreePassesAgreeWithTheCpu) {
  const std::vector<Case> cases{{{2, 8, 14, 14}, {7, 7}, {.padding = 3}},
                                {{3, 12, 17, 19}, {3, 3}, {.stride = 2, .padding = 1}},
                                {{2, 6, 9, 23}, {5, 2}, {.stride = {1, 3}, .padding = {0, 4}, .dilation = 2}},
                                {{2, 5, 300}, {4}, {.padding = 3}},
                                {{1, 4, 1}, {3}, {.padding = 1}},
                                {{2, 4, 5, 6, 7}, {2, 3, 3}, {.stride = {2, 1, 2}, .padding = 1}}};
  Rng rng(1);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const DType dtype = std::array{DType::bf16, DType::f32, DType::f16}[i % 3];
    Shape filters{cases[i].x[1], 1};
    for (const std::int64_t size : cases[i].kernel) filters.push_back(size);
    Array values = rng.array(cases[i].x);
    const Tensor<> x = place(values, dtype, i % 2 == 0 ? Placement::channels_last : Placement::dense);
    const Tensor<> w = to_tensor(rng.array(filters), dtype);
    const auto exact = [](const Tensor<>& given) { return given.to(Device("cpu")).to(DType::f64); };
    const auto got = passes(cases[i], x, w), want = passes(cases[i], exact(x), exact(w));
    for (std::size_t pass = 0; pass < got.size(); ++pass)
      EXPECT_TRUE(is_near(Array::of(got[pass]), Array::of(want[pass]), tolerance(dtype)))
          << "case " << i << ", pass " << pass;
  }
}

}  // namespace
}  // namespace kiln::test
