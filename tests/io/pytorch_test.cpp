#include "io/pytorch/contents.hpp"
#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

using namespace std::string_literals;

KILN_SUITE_ON(PytorchFiles, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

StateDict<> load(const std::string& name, const io::LoadOptions<>& options = {}) {
  return io::load_pytorch(fixture("pytorch/" + name), options);
}

TEST_P(PytorchFiles, HaveEveryDtype) {
  using enum DType;
  const StateDict<> tensors = load("dtypes.pt");
  const std::map<std::string, DType> dtypes{
      {"uint8", u8},    {"int8", i8},     {"int16", i16},          {"int32", i32},       {"int64", i64},
      {"uint16", i32},  {"uint32", i64},  {"uint64", i64},         {"float16", f16},     {"bfloat16", bf16},
      {"float32", f32}, {"float64", f64}, {"float8_e4m3fn", bf16}, {"float8_e5m2", bf16}};
  for (const auto& [name, dtype] : dtypes) {
    EXPECT_EQ(tensors.at(name).dtype(), dtype) << name;
    EXPECT_TRUE(holds(tensors.at(name), {0, 1, 3, 96})) << name;
  }
  EXPECT_TRUE(holds(tensors.at("bool"), {0, 1, 1, 1}));
  for (const std::string name : {"complex64", "complex128"})
    EXPECT_TRUE(holds(view_as_real(tensors.at(name)), {0, 0, 1, 0, 3, 0, 96, 0}));
  for (const std::string name : {"e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"})
    EXPECT_TRUE(
        agrees(tensors.at("codes_of_float8_" + name + ".0"), tensors.at("codes_of_float8_" + name + ".1")))
        << name;
}

TEST_P(PytorchFiles, HaveViewsOfSharedStorageInBothFormatsAndFromAGpu) {
  for (const std::string file : {"views.pt", "views_legacy.pt", "views_gpu.pt"}) {
    const StateDict<> tensors = load(file);
    const Tensor<> base = arange(12.0).reshape({3, 4});
    EXPECT_TRUE(agrees(tensors.at("tied"), base));
    EXPECT_TRUE(agrees(tensors.at("transposed"), base.transpose(0, 1)));
    EXPECT_TRUE(holds(tensors.at("strided"), {4, 7, 8, 11}));
    EXPECT_TRUE(holds(tensors.at("broadcast")[-1], {1, 2}));
    EXPECT_TRUE(agrees(tensors.at("scalar"), tensor(5.0)));
    EXPECT_EQ(tensors.at("empty").shape(), (Shape{0, 4}));
    EXPECT_TRUE(agrees(tensors.at("parameter"), base[1]));
    EXPECT_TRUE(agrees(tensors.at("with_attribute"), base[2]));
    EXPECT_TRUE(holds(view_as_real(tensors.at("conjugate")), {1, -2}));
  }
}

TEST_P(PytorchFiles, ACheckpointsKeysAreJoinedByDots) {
  for (const std::string file : {"checkpoint.pt", "checkpoint_unchecked.pt"}) {
    const StateDict<> tensors = load(file);
    EXPECT_TRUE(holds_about(tensors.at("model.weight"), {0.25, 0.25}));
    EXPECT_TRUE(holds_about(tensors.at("optimizer.state.0.exp_avg"), {0.1, 0.1}));
    EXPECT_TRUE(holds(tensors.at("means"), {0, 100, 200, 300, 400, 500}));
    EXPECT_TRUE(holds(view_as_real(tensors.at("others.0")), {1, -2}));
    const std::map<std::string, double> numbers{{"optimizer.param_groups.0.lr", 0.25},
                                                {"epoch", -70000},
                                                {"best", 0.75},
                                                {"arguments.width", 3},
                                                {"milestones.30", 2},
                                                {"größe.0", 4}};
    for (const auto& [name, number] : numbers) EXPECT_TRUE(holds(tensors.at(name), {number})) << name;
  }
  const auto of_model = [](const std::string& name) {
    return name.starts_with("model.") ? std::optional(name.substr(6)) : std::nullopt;
  };
  nn::Linear<> layer(2, 1);
  nn::load_state_dict(layer, load("checkpoint.pt", {.rename = of_model}));
  EXPECT_TRUE(holds_about(layer.weight.value(), {0.25, 0.25}));
}

TEST_P(PytorchFiles, ShardsAreFoundThroughTheirIndex) {
  const StateDict<> tensors = load("sharded");
  EXPECT_TRUE(holds(cat({tensors.at("a"), tensors.at("b")}), {0, 1}));
}

class BadPytorchFiles : public testing::Test {
 protected:
  StateDict<> read(std::string_view bytes) const {
    return io::load_pytorch(write_file(folder_.path() / "bad.pt", bytes));
  }

  static void list(std::string_view pickle) {
    detail::pickle::Reader reader;
    const detail::pickle::Object& root = reader.read(pickle);
    detail::pytorch::check_globals(reader);
    detail::pytorch::list_tensors(root);
  }

  ScratchFolder folder_;
  DeviceGuard on_cpu_{Device("cpu")};
};

TEST_F(BadPytorchFiles, AModelIsRefusedWithWhatToSaveInstead) {
  EXPECT_ERROR("a pickled torch.nn.modules.linear.Linear", load("module.pt"));
  EXPECT_ERROR("torch.save(model.state_dict(), path)", load("module.pt"));
  EXPECT_ERROR("a pickled torch.nn.modules.linear.Identity", load("module_legacy.pt"));
  EXPECT_ERROR("a TorchScript model", load("script.pt"));
  EXPECT_ERROR("a pickled mine.run", read("\x80\x02"s + "cmine\nrun\n)R."));
}

TEST_F(BadPytorchFiles, OtherFormatsAreNamed) {
  EXPECT_ERROR("it looks like safetensors", io::load_pytorch(fixture("pytorch.safetensors")));
  EXPECT_ERROR("has no data.pkl", io::load_pytorch(fixture("stored.npz")));
  EXPECT_ERROR("a Git LFS pointer", read("version https://git-lfs.github.com/spec/v1\n"));
}

TEST_F(BadPytorchFiles, EveryTruncationIsRefusedAndNoDamageCrashes) {
  for (const std::string file : {"views.pt", "views_legacy.pt"}) {
    const std::string whole = read_file(fixture("pytorch/" + file));
    for (std::size_t at = 0; at < whole.size(); ++at) {
      EXPECT_ERROR("bad.pt", read(whole.substr(0, at))) << at;
      std::string damaged = whole;
      damaged[at] = static_cast<char>(damaged[at] ^ 0x41);
      error_from([&] { read(damaged); });
    }
  }
}

TEST_F(BadPytorchFiles, AViewMustLieWithinItsStorage) {
  std::string buffer;
  const auto elements = [&](const detail::Layout& layout) {
    return detail::pytorch::SavedTensor{"uint8", layout}.elements("abcd", buffer);
  };
  EXPECT_EQ(elements({{2}, {2}, 1}).data, "bd");
  for (const detail::Layout& layout :
       {detail::Layout{{2}, {3}, 1}, {{2}, {-1}, 0}, {{1}, {1}, -1}, {{5}, {std::int64_t{1} << 62}, 0}})
    EXPECT_ERROR("leaves its storage", elements(layout));
}

TEST_F(BadPytorchFiles, ContainersThatUnfoldWithoutEndAreRefused) {
  EXPECT_ERROR("nest more than 64 deep", list("]q\1h\1a."));
  std::string doubling = "]q\1";
  for (int level = 0; level < 50; ++level) doubling += "h\1\x86q\1";
  EXPECT_ERROR("unfold to more than 256 MiB", list(doubling + "."));
}

}  // namespace
}  // namespace kiln::test
