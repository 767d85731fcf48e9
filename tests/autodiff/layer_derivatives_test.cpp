// The first and second derivatives of the functions that layers are made of, against finite differences.
#include <functional>

#include "autodiff/helpers.hpp"

namespace kiln::test {
namespace {

KILN_DEVICE_SUITE(LayerDerivatives);

using T = Tensor<>;
using X = const std::vector<T>&;

void check(const std::string& name, const std::vector<Shape>& shapes, const std::function<T(X)>& function) {
  SCOPED_TRACE(name);
  std::vector<T> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.push_back(random_leaf(shape, DType::f64, inputs.size()));
  constexpr GradcheckOptions options{.atol = 1e-6, .rtol = 1e-5, .fast_mode = true};
  EXPECT_EQ(error_from([&] { gradcheck(function, inputs, options); }), std::nullopt);
  EXPECT_EQ(error_from([&] { gradgradcheck(function, inputs, options); }), std::nullopt);
}

TEST_P(LayerDerivatives, OfProductsAndWindows) {
  check("matmul", {{2, 1, 2, 3}, {2, 3, 4}}, [](X x) { return matmul(x[0], x[1]); });
  check("linear", {{2, 3}, {4, 3}, {4}}, [](X x) { return linear(x[0], x[1], x[2]); });
  check("conv2d", {{2, 4, 5, 6}, {6, 2, 2, 3}, {6}},
        [](X x) { return conv2d(x[0], x[1], x[2], {{2, 1}, Padding::uneven({1, 0}, {0, 2}), {1, 2}, 2}); });
  check("conv3d", {{2, 3, 3, 3}, {2, 2, 2, 2, 2}}, [](X x) { return conv3d(x[0], x[1]); });
  check("conv_transpose1d", {{2, 4, 3}, {4, 3, 2}, {6}},
        [](X x) { return conv_transpose1d(x[0], x[1], x[2], {2, 1, 2, 2, 3}); });
  check("max_pool2d", {{2, 2, 5, 6}}, [](X x) { return max_pool2d(x[0], {3, 2}, {2, 1, {1, 2}, true}); });
  check("avg_pool2d", {{2, 5, 4}}, [](X x) { return avg_pool2d(x[0], 3, {2, 1, true, false}); });
  check("tiled avg_pool1d", {{2, 5}}, [](X x) { return avg_pool1d(x[0], 2); });
  check("adaptive_avg_pool2d", {{2, 5, 4}}, [](X x) { return adaptive_avg_pool2d(x[0], {3, 2}); });
}

TEST_P(LayerDerivatives, OfNorms) {
  check("softmax", {{3, 4}}, [](X x) { return softmax(x[0], 0); });
  check("log_softmax", {{3, 4}}, [](X x) { return log_softmax(x[0], 1); });
  check("layer_norm", {{3, 4}, {4}, {4}}, [](X x) { return layer_norm(x[0], 4, x[1], x[2]); });
  check("rms_norm", {{3, 4}, {4}}, [](X x) { return rms_norm(x[0], 4, x[1]); });
  check("group_norm", {{2, 4, 3}, {4}}, [](X x) { return group_norm(x[0], 2, {}, x[1]); });
  check("batch_norm", {{3, 2, 2}, {2}, {2}},
        [](X x) { return batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}); });
  check("batch_norm in inference", {{3, 2}, {2}, {2}},
        [](X x) { return batch_norm(x[0], x[1], exp(x[1]), x[2]); });
}

TEST_P(LayerDerivatives, OfLosses) {
  const T classes = tensor({2, -100, 0});
  check("cross_entropy", {{3, 4}, {4}},
        [&](X x) { return cross_entropy(x[0], classes, {.weight = exp(x[1]), .label_smoothing = 0.1}); });
  check("soft cross_entropy", {{3, 4}, {3, 4}}, [](X x) { return cross_entropy(x[0], x[1]); });
  check("nll_loss", {{3, 4}, {4}}, [&](X x) { return nll_loss(x[0], classes, {exp(x[1])}); });
  check("binary", {{5}, {5}, {1}},
        [](X x) { return binary_cross_entropy_with_logits(x[0], x[1], {.pos_weight = x[2]}); });
  check("kl_div", {{5}, {5}},
        [](X x) { return kl_div(x[0], exp(x[1])) + kl_div(x[0], x[1], {.log_target = true}); });
  check("differences", {{9}, {9}}, [](X x) {
    return stack({mse_loss(x[0], x[1]), l1_loss(x[0], x[1]), smooth_l1_loss(x[0], x[1]),
                  huber_loss(x[0], x[1], {.delta = 0.5})});
  });
}

TEST_P(LayerDerivatives, OfImageFunctions) {
  using enum Interpolation;
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular})
    check("pad", {{3, 4}}, [&](X x) { return pad(x[0], {2, -1, 1, 2}, {mode}); });
  for (const Interpolation mode : {nearest, bilinear, bicubic}) {
    check("interpolate", {{1, 2, 3, 4}},
          [&](X x) { return interpolate(x[0], {.size = {6, 3}, .mode = mode}); });
    for (const GridPadding padding : {GridPadding::zeros, GridPadding::reflection})
      check("grid_sample", {{2, 2, 3, 4}, {2, 2, 3, 2}},
            [&](X x) { return grid_sample(x[0], x[1] * 1.5, {mode, padding}); });
  }
  check("pixel_shuffle", {{4, 2, 3}}, [](X x) { return pixel_shuffle(x[0], 2); });
}

TEST_P(LayerDerivatives, OfAttentionAndEmbeddings) {
  check("attention", {{4, 3, 2}, {2, 4, 2}, {2, 4, 3}, {3, 4}}, [](X x) {
    manual_seed(1);
    return scaled_dot_product_attention(x[0], x[1], x[2], {x[3], 0.25, true, {}, true});
  });
  check("embedding", {{4, 3}}, [](X x) { return embedding(tensor({1, 3, 1}), x[0]); });
  check("rotary_embedding", {{2, 3, 4}}, [](X x) { return rotary_embedding(x[0]); });
}

}  // namespace
}  // namespace kiln::test
