#include <cmath>

#include "support/checks.hpp"
#include "support/devices.hpp"

namespace kiln::test {
namespace {

using T = Tensor<>;

KILN_SUITE_ON(PortedLayers, main_device_names());

TEST_P(PortedLayers, ACellIsOneStepOfItsNetwork) {
  const T x = randn({2, 3, 4});
  manual_seed(1);
  const nn::Lstm<> lstm(4, 5);
  const nn::Gru<> gru(4, 5);
  manual_seed(1);
  const nn::LstmCell<> lstm_cell(4, 5);
  const nn::GruCell<> gru_cell(4, 5);
  const auto [h, c] = lstm_cell(x[0]);
  EXPECT_TRUE(agrees(lstm_cell(x[1], h, c).c, lstm(x).c[0], 1e-5));
  EXPECT_TRUE(agrees(gru_cell(x[{1, 0}], gru_cell(x[{0, 0}])), gru(x).h[{0, 0}], 1e-5));
  EXPECT_TRUE(nn::state_dict(gru_cell).contains("weight_hh"));
  EXPECT_ERROR("LstmCell", lstm_cell(x));
}

TEST_P(PortedLayers, AConvolutionPadsInItsMode) {
  nn::Conv1d<> conv(1, 1, 3, {.padding = Padding::same(), .bias = false, .padding_mode = PadMode::circular});
  nn::init::ones(conv.weight);
  EXPECT_TRUE(holds(conv(tensor({1.f, 2.f, 4.f, 8.f}).reshape({1, 1, 4})), {11, 7, 14, 13}));
}

TEST_P(PortedLayers, AnInstanceNormTracksTheMeanOfItsSamplesStatistics) {
  nn::InstanceNorm1d<> norm(1, {.eps = 0, .momentum = 1, .track_running_stats = true});
  const T x = tensor({0.f, 2.f, 4.f, 8.f}).reshape({2, 1, 2});
  EXPECT_TRUE(holds_about(norm(x), {-1, 1, -1, 1}));
  nn::eval(norm);
  EXPECT_TRUE(agrees(norm(x[0]), (x[0] - 3.5) / std::sqrt(5.0), 1e-5));
}

TEST_P(PortedLayers, ADecoderSeesNeitherLaterTokensNorMaskedMemory) {
  const nn::TransformerDecoderLayer<> layer(8, 2, {.dim_feedforward = 16, .dropout = 0});
  const T x = randn({3, 1, 8});
  const T memory = randn({4, 1, 8});
  const T whole = layer(x, memory, {.is_causal = true}, {.key_padding_mask = (arange(4) == 3).unsqueeze(0)});
  EXPECT_TRUE(agrees(whole.slice(0, 0, 2),
                     layer(x.slice(0, 0, 2), memory.slice(0, 0, 3), {.is_causal = true}), 1e-4));
  EXPECT_FALSE(agrees(whole, layer(x, memory, {.is_causal = true}), 1e-4));
}

TEST_P(PortedLayers, BagsAndResizesAreLayers) {
  const nn::EmbeddingBag<> bags(3, 2, {.padding_idx = 0});
  EXPECT_TRUE(agrees(bags(tensor({{0, 2}}))[0], bags.weight.value()[2]));
  const T doubled = nn::Upsample<>({.scale_factor = 2})(tensor({1.f, 2.f}).reshape({1, 1, 2}));
  EXPECT_TRUE(holds(doubled, {1, 1, 2, 2}) && holds(nn::AdaptiveMaxPool1d<>(2)(doubled), {1, 2}));
}

}  // namespace
}  // namespace kiln::test
