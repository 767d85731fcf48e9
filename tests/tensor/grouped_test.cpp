// Quantization in groups.
#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

KILN_SUITE_ON(Grouped, main_device_names());
KILN_SUITE_ON(GroupedOnHost, std::vector<std::string>{"cpu"});

using T = Tensor<>;

constexpr QuantizeOptions schemes[] = {{4, 32, false}, {4, 64, true}, {8, 32, false}, {8, 96, true}};

TEST_P(Grouped, ReproducesValuesThatLieOnItsGrid) {
  const T levels = remainder(arange(64.0), 16).reshape({2, 32});
  const T symmetric = (levels - 8) * tensor({{0.25}, {-3.0}});
  EXPECT_TRUE(agrees(dequantize(quantize(symmetric, {.bits = 4})), symmetric));
  EXPECT_TRUE(agrees(quantized_values(quantize(symmetric, {.bits = 4})), (levels - 8).to(DType::i16)));
  const T lopsided = (levels - 2) / 2;
  EXPECT_TRUE(agrees(dequantize(quantize(lopsided, {.bits = 4, .zero_point = true})), lopsided));
}

TEST_P(Grouped, ErrsByAboutHalfAStepOfEachGroup) {
  // The second row is far too small for a scale in f16.
  const T sizes = tensor({1.0, 1e-12, 1e12}).reshape({3, 1, 1});
  const T x = rand({3, 5, 20}) * 2 - 1;
  for (const QuantizeOptions& scheme : schemes) {
    const T q = quantize(x * sizes, scheme);
    EXPECT_TRUE(is_quantized(q));
    EXPECT_TRUE(agrees(dequantize(q) / sizes, x, 3.0 / (1 << scheme.bits)));
    EXPECT_TRUE(agrees(quantized_values(q) * quantized_scales(q), dequantize(q)));
  }
}

TEST_P(Grouped, TheLargestValuesStayFinite) {
  const T x = tensor({{65504.0, 65504.0}, {65000.0, -65000.0}}).to(DType::f16);
  for (const QuantizeOptions& scheme : schemes)
    EXPECT_TRUE(agrees(dequantize(quantize(x, scheme)), x, 3.0 / (1 << scheme.bits)));
}

TEST_P(Grouped, ZerosStayAndAnInfinitySpoilsOnlyItsGroup) {
  const T x = where(arange(96).unsqueeze(0) == 40, inf, zeros({1, 96}));
  const T want = where(floor(arange(96.0).unsqueeze(0) / 32) == 1, nan, zeros({1, 96}));
  for (const bool zero_point : {false, true})
    EXPECT_TRUE(agrees(dequantize(quantize(x, {4, 32, zero_point})), want));
}

TEST_P(Grouped, StaysQuantizedThroughViewsOfRowsAndGivesRightValuesThroughAll) {
  for (const QuantizeOptions& scheme : {schemes[0], schemes[3]}) {
    const T q = quantize(randn({6, 100}), scheme);
    const T reals = dequantize(q);
    using View = T (*)(const T&);
    for (const View view :
         std::initializer_list<View>{[](const T& y) { return y.transpose(0, 1).slice(1, 1, 6, 2); },
                                     [](const T& y) { return y.slice(0, 2).to(DType::f16); },
                                     [](const T& y) { return y.to(Device("cpu")); }}) {
      EXPECT_TRUE(is_quantized(view(q)));
      EXPECT_TRUE(agrees(dequantize(view(q)), view(reals)));
    }
    for (const View view : std::initializer_list<View>{
             [](const T& y) { return y.slice(1, 3, 70); }, [](const T& y) { return y.reshape({3, 200}) * 2; },
             [](const T& y) { return embedding(tensor({{5, 0}, {2, 5}}), y); },
             [](const T& y) { return gather(y, 0, remainder(arange(200), 6).reshape({2, 100})); }})
      EXPECT_TRUE(agrees(view(q), view(reals)));
    EXPECT_ERROR("out of range", embedding(tensor({6}), q).to_vector<float>());
  }
}

TEST_P(Grouped, AProductOfAnySizeAgreesBothWays) {
  for (const QuantizeOptions& scheme : schemes) {
    const T q = quantize(randn({70, 1100}) / 32, scheme);
    for (const std::int64_t rows : {0, 1, 5, 40}) {
      const T x = randn({rows, 1100}).require_grad();
      const T y = linear(x, q);
      const T want = linear(x, dequantize(q));
      EXPECT_TRUE(agrees(y, want, 1e-4));
      EXPECT_TRUE(agrees(sum(square(y)).backward()[x], sum(square(want)).backward()[x], 1e-4));
    }
  }
}

TEST_P(GroupedOnHost, AFewRowsKeepTheirPrecisionAtEveryMagnitude) {
  // The depths are an odd and an even number of runs of 32. Those of the last row are far apart in size.
  for (const std::int64_t depth : {20, 96, 250}) {
    const T run = floor(arange(static_cast<double>(depth)) / 32);
    const T x = cat({randn({4, depth}) * tensor({{1.0}, {1e-28}, {1e30}, {0.0}}),
                     (randn({depth}) * exp(run * -8)).unsqueeze(0)});
    for (const QuantizeOptions& scheme :
         {schemes[0], schemes[1], schemes[3], QuantizeOptions{4, 96, false}}) {
      // Column `j` is zero in the groups before the `j`th, so that it shows the error of the smaller runs.
      const T is_kept = floor(run * 32 / scheme.group_size).unsqueeze(0) >= arange(7.0).unsqueeze(1);
      const T q = quantize(where(is_kept, rand({7, depth}) + 1, 0.0), scheme);
      const T w = dequantize(q).to(DType::f64);
      const T error = linear(x, q).to(DType::f64) - linear(x.to(DType::f64), w);
      EXPECT_TRUE(all(abs(error) <= 2e-6 * linear(abs(x).to(DType::f64), abs(w))).item<bool>()) << depth;
    }
  }
}

TEST_P(GroupedOnHost, ARowThatIsNotFiniteSpoilsOnlyItsOwnResults) {
  const T x = where(arange(96) == 70, tensor({{inf}, {nan}, {1.0}}), randn({3, 96}));
  for (const QuantizeOptions& scheme : schemes) {
    const T y = linear(x, quantize(rand({5, 96}) + 1, scheme));
    EXPECT_TRUE(agrees(isfinite(y), tensor({{false}, {false}, {true}}).expand({3, 5})));
  }
}

TEST_P(GroupedOnHost, AGradientPassesWithoutTheRealsBeingHeld) {
  const T q = quantize(randn({4096, 1024}), {.bits = 4});
  const T x = randn({16, 1024}).require_grad();
  const std::int64_t before = settled_stats().bytes_in_use;
  const T loss = sum(square(linear(x, q)));
  EXPECT_LT(settled_stats().bytes_in_use - before, q.numel() / 2);
  EXPECT_TRUE(agrees(loss.backward()[x], 2 * matmul(linear(x, dequantize(q)), dequantize(q)).detach(), 1e-4));
}

TEST_P(Grouped, AQuantizedModelIsSavedAndLoadedAsItIs) {
  const ScratchFolder folder;
  const auto path = folder.path() / "grouped.safetensors";
  for (const QuantizeOptions& scheme : schemes) {
    nn::Linear<> layer(100, 7);
    nn::quantize(layer, scheme);
    StateDict<> saved = nn::state_dict(layer);
    io::save_safetensors(path, saved);
    nn::Linear<> loaded(100, 7);
    nn::load_state_dict(loaded, io::load_safetensors(path));
    EXPECT_TRUE(is_quantized(loaded.weight.value()));
    EXPECT_TRUE(agrees(dequantize(loaded.weight.value()), dequantize(layer.weight.value())));

    io::save_safetensors(path, StateDict<>{{"w", saved["weight"].transpose(0, 1).to(DType::bf16)}});
    const io::SafetensorsFile file(path);
    EXPECT_EQ(file.names(), std::vector<std::string>{"w"});
    EXPECT_EQ(file.metadata(), (io::Metadata{{"format", "pt"}}));
    EXPECT_TRUE(
        agrees(dequantize(file.load("w")), dequantize(saved["weight"]).transpose(0, 1).to(DType::bf16)));
  }
}

TEST_P(GroupedOnHost, RefusesBadSchemesAndDamagedFiles) {
  const ScratchFolder folder;
  const auto path = folder.path() / "grouped.safetensors";
  EXPECT_ERROR("expected 8 or 4 bits, got 3", quantize(ones({2, 32}), {.bits = 3}));
  EXPECT_ERROR("multiple of 32", quantize(ones({2, 32}), {.group_size = 48}));
  EXPECT_ERROR("at least 2 axes", quantize(ones({32}), {.bits = 4}));
  const T q = quantize(ones({2, 64}), {.bits = 4, .zero_point = true});
  EXPECT_ERROR("needed for the zero points",
               io::save_safetensors(path, StateDict<>{{"w", q}, {"w_zero_point", q}}));

  io::save_safetensors(path, StateDict<>{{"w", q}});
  const std::string intact = read_file(path);
  for (const auto& [right, wrong, complaint] :
       std::initializer_list<std::array<std::string, 3>>{{"[2,64]", "[2,99]", "do not make a 4-bit tensor"},
                                                         {":4,", ":8,", "do not make"},
                                                         {"bits", "bats", "damaged"}}) {
    std::string text = intact;
    write_file(path, text.replace(text.find(right), right.size(), wrong));
    EXPECT_ERROR(complaint, io::load_safetensors(path));
  }
}

}  // namespace
}  // namespace kiln::test
