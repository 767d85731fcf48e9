#include "bdh/settings.hpp"

#include "support/checks.hpp"

namespace kiln::test {
namespace {

using bdh::FusedKernels;
using bdh::Phase;

bdh::Settings parse(std::string_view text) { return bdh::Settings::parse(text, "a.toml"); }

TEST(BdhSettings, HaveDefaults) {
  const bdh::Settings settings = parse("");
  EXPECT_EQ(settings.model, (bdh::Config{6, 256, 4, 4, 0.1, bdh::Positions::decay, 1}));
  EXPECT_EQ(settings.model.neurons(), 256);
  EXPECT_EQ(settings.fused_kernels, (FusedKernels{false, true, false}));
  EXPECT_EQ(settings.vulkan.tasks_max, 32);
}

TEST(BdhSettings, AreReadHoweverTheFileWasSaved) {
  const bdh::Settings settings = parse(
      "\xEF\xBB\xBF"
      "fused_kernels.enabled = true\r\n[model]\r\nmultiplier = 128\r\ndropout = 0\r\npositions = 'rotary'\r\n"
      "rollout = 8\r\n[training]\r\nprecision = \"bf16\"\r\nlr = 3e-4\r\n"
      "[wgpu]\r\nbackend = \"metal\"\r\ntasks_max = 8\r\nmemory = \"exclusive\"\r\n"
      "[wgpu.inference]\r\nfused_core_rollout = true");
  EXPECT_EQ(settings.model, (bdh::Config{6, 256, 4, 128, 0, bdh::Positions::rotary, 8}));
  EXPECT_TRUE(settings.fused_kernels.enabled);
  EXPECT_EQ(settings.training.autocast, DType::bf16);
  EXPECT_EQ(settings.training.lr, 3e-4);
  EXPECT_EQ(settings.vulkan.backend, "metal");
  EXPECT_EQ(settings.vulkan.tasks_max, 8);
  EXPECT_EQ(settings.vulkan.memory, "exclusive");
  EXPECT_EQ(settings.vulkan.inference.rollout, true);
  EXPECT_EQ(settings.vulkan.training.rollout, std::nullopt);
}

TEST(BdhSettings, AMistakeGivesItsLineAndWhatIsAllowed) {
  EXPECT_ERROR(
      "a.toml, line 3: model.head: unknown key; expected layers, width, heads, multiplier, dropout, "
      "positions or rollout",
      parse("\r\n[model]\r\nhead = 2\r\n"));
  EXPECT_ERROR("line 2: cuda: unknown key; expected model, fused_kernels, training, vulkan or wgpu",
               parse("\n[cuda]"));
  EXPECT_ERROR(
      "line 2: wgpu.training.fused: unknown key; expected fused_core_recurrent or fused_core_rollout",
      parse("[wgpu.training]\nfused = true"));
  EXPECT_ERROR("line 1: model.rollout: expected 1, 2, 4, 8 or 16, got 3", parse("model.rollout = 3"));
  EXPECT_ERROR("expected a whole number from 1 to 1024, got 2.5", parse("model.layers = 2.5"));
  EXPECT_ERROR("expected a number from 0 to 1, got nan", parse("model.dropout = nan"));
  EXPECT_ERROR("expected a number from 0 to 1, got true", parse("model.dropout = true"));
  EXPECT_ERROR("expected true or false, got 1", parse("fused_kernels.enabled = 1"));
  EXPECT_ERROR("vulkan.memory: expected \"subslices\" or \"exclusive\", got 'all'",
               parse("vulkan.memory = 'all'"));
  EXPECT_ERROR("tasks_max: expected a whole number from 1 to", parse("vulkan.tasks_max = 0"));
  EXPECT_ERROR("line 1: model: expected a table, got 4", parse("model = 4"));
  EXPECT_ERROR("line 2: model.heads: expected a divisor of multiplier * width = 1024, got 3",
               parse("[model]\nheads = 3"));
  EXPECT_ERROR("line 1: model.heads: expected a divisor", parse("[model]\nwidth = 3\nmultiplier = 1"));
  EXPECT_ERROR("an even number of neurons", parse("[model]\nwidth = 3\npositions = 'rotary'"));
  EXPECT_ERROR("line 2: wgpu: it is another name for [vulkan]", parse("[vulkan]\n[wgpu]"));
  EXPECT_ERROR("a.toml, line 2: ", parse("[model]\nlayers = "));
}

FusedKernels overridden(const std::string& flags, const std::string& overrides,
                        std::string_view device = "vulkan") {
  return parse("[fused_kernels]\n" + flags + "\n[vulkan.training]\n" + overrides)
      .fused_kernels_for(device, Phase::training);
}

TEST(BdhOverrides, ApplyToTheVulkanFamilyOnly) {
  for (const char* name : {"vulkan", "WGPU", "Vulkan:1", "wgpu-nofusion", "vulkan:0-fused-core"})
    EXPECT_EQ(overridden("", "fused_core_recurrent = true", name), (FusedKernels{true, true, true})) << name;
  for (const char* name : {"cpu", "cuda:0", "vulkanic", "my-vulkan", "cuda-fused-core", ""})
    EXPECT_EQ(overridden("", "fused_core_recurrent = true", name), FusedKernels()) << name;
  EXPECT_EQ(
      parse("vulkan.training.fused_core_recurrent = true").fused_kernels_for("vulkan", Phase::inference),
      FusedKernels());
  EXPECT_EQ(
      parse("vulkan.inference.fused_core_recurrent = true").fused_kernels_for("vulkan", Phase::inference),
      (FusedKernels{true, true, true}));
}

TEST(BdhOverrides, FollowTheirRules) {
  const std::string on = "enabled = true\nrollout = true";
  EXPECT_EQ(overridden(on, ""), (FusedKernels{true, true, true}));
  EXPECT_EQ(overridden(on, "fused_core_recurrent = false"), (FusedKernels{true, false, false}));
  EXPECT_EQ(overridden("", "fused_core_recurrent = false"), (FusedKernels{false, false, false}));
  EXPECT_EQ(overridden("", "fused_core_rollout = true"), (FusedKernels{false, true, true}));
  EXPECT_EQ(overridden("", "fused_core_recurrent = true\nfused_core_rollout = false"),
            (FusedKernels{true, true, false}));
  EXPECT_EQ(overridden("", "fused_core_recurrent = false\nfused_core_rollout = true"),
            (FusedKernels{false, false, true}));
}

TEST(BdhOverrides, TheVariantIsOneThatTheFileMayOverrule) {
  EXPECT_EQ(overridden("recurrent = false", "", "WGPU-Fused-Core"), (FusedKernels{true, true, true}));
  EXPECT_EQ(overridden("", "fused_core_rollout = false", "vulkan-fused-core"),
            (FusedKernels{true, true, false}));
  EXPECT_EQ(overridden("", "fused_core_recurrent = false", "vulkan-fused-core"),
            (FusedKernels{false, false, false}));
}

}  // namespace
}  // namespace kiln::test
