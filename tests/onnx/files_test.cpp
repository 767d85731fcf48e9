#include <fmt/format.h>

#include "onnx/builder.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

class OnnxFiles : public testing::Test {
 protected:
  io::OnnxModel<> load(std::string_view bytes) const {
    return io::OnnxModel<>(write_file(folder_.path() / "bad.onnx", bytes));
  }

  /// A model in the subfolder "model" that adds the two floats after the first of `location`.
  fs::path with_data_at(const std::string& location, std::int64_t offset = 4) const {
    GraphBuilder g;
    g.output(g.add("Add", {g.input("x", {2}), g.external("w", {2}, location, offset)}));
    return write_file(folder_.path() / "model/model.onnx", g.model_bytes());
  }

  fs::path write_data(const fs::path& name) const {
    constexpr float numbers[] = {1, 2, 3};
    return write_file(folder_.path() / name, {reinterpret_cast<const char*>(numbers), sizeof(numbers)});
  }

  ScratchFolder folder_;
  DeviceGuard on_cpu_{Device("cpu")};
};

std::string small_model() {
  GraphBuilder g;
  const std::string product =
      g.add("Conv", {g.input("x", {1, 1, 4}), g.weight("w", ones({2, 1, 2}))}, {{"strides", Ints{2}}});
  return g.output(g.add("Reshape", {product, g.integers({-1})})).model_bytes();
}

TEST_F(OnnxFiles, EveryTruncationIsRefusedWithTheFilesName) {
  const std::string whole = small_model();
  EXPECT_TRUE(holds(load(whole)(ones({1, 1, 4})), {2, 2, 2, 2}));
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_ERROR("truncated", load(whole.substr(0, size))) << size;
  EXPECT_ERROR("bad.onnx': the file is empty", load(""));
}

TEST_F(OnnxFiles, ADamagedByteIsAnErrorOrAnotherModel) {
  int refused = 0;
  for (std::size_t at = 0; at < small_model().size(); ++at) {
    for (const int flipped : {0x01, 0x06, 0x80}) {
      std::string bytes = small_model();
      bytes[at] = static_cast<char>(bytes[at] ^ flipped);
      refused += error_from([&] { load(bytes)(ones({1, 1, 4})).to_vector<float>(); }) ? 1 : 0;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(OnnxFiles, OtherFormatsAreNamed) {
  EXPECT_ERROR("a Git LFS pointer", load("version https://git-lfs.github.com/spec/v1\n"));
  EXPECT_ERROR("io::load_pytorch", load(read_file(fixture("pytorch/checkpoint.pt"))));
}

TEST_F(OnnxFiles, ExternalDataIsReadFromTheModelsFolder) {
  write_data("model/weights/data.bin");
  EXPECT_TRUE(holds(io::OnnxModel<>(with_data_at("weights/data.bin"))(ones({2})), {3, 4}));
  EXPECT_ERROR("'weights/data.bin': it is truncated", io::OnnxModel<>(with_data_at("weights/data.bin", 8)));
  EXPECT_ERROR("the initializer 'w': the external data 'gone.bin'",
               io::OnnxModel<>(with_data_at("gone.bin")));
}

TEST_F(OnnxFiles, ExternalDataElsewhereIsRefused) {
  const fs::path outside = write_data("outside.bin");
  for (const std::string& location :
       {std::string("../outside.bin"), std::string("a/../../outside.bin"), outside.string()})
    EXPECT_ERROR("inside the model's folder", io::OnnxModel<>(with_data_at(location)));
  create_symlink(outside, folder_.path() / "model/link.bin");
  EXPECT_ERROR("a link leads to", io::OnnxModel<>(with_data_at("link.bin")));
}

TEST_F(OnnxFiles, AModelAndItsDataMayBeLinksIntoOneFolder) {
  const fs::path snapshot = folder_.path() / "snapshot";
  create_directory(snapshot);
  create_symlink(with_data_at("data.bin"), snapshot / "model.onnx");
  create_symlink(write_data("model/blob"), snapshot / "data.bin");
  EXPECT_TRUE(holds(io::OnnxModel<>(snapshot / "model.onnx")(ones({2})), {3, 4}));
}

TEST_F(OnnxFiles, ADeclaredSizeTakesNoMemory) {
  GraphBuilder g;
  write_data("data.bin");
  g.output(g.external("w", {1 << 30, 1 << 20}, "data.bin"));
  EXPECT_ERROR("it is truncated", io::OnnxModel<>(g.save(folder_)));
}

TEST_F(OnnxFiles, CyclesAndEndlessNestingAreRefused) {
  GraphBuilder cycle;
  cycle.add("Neg", {"b"}, {"a"}, {});
  cycle.add("Neg", {"a"}, {"b"}, {});
  EXPECT_ERROR("nothing makes it", cycle.output("b").load());

  GraphBuilder recursive;
  recursive.output(recursive.add("local.Again", {recursive.input("x", {})}));
  recursive.define("Again", recursive);
  EXPECT_ERROR("nest more than 64 deep", recursive.load());

  GraphBuilder nested;
  for (int depth = 0; depth < 70; ++depth) {
    GraphBuilder outer;
    nested = outer.output(outer.add("If", {"x"}, {{"then_branch", &nested}}));
  }
  EXPECT_ERROR("nest more than 64 deep", nested.load());
}

TEST_F(OnnxFiles, FunctionsThatMultiplyAreRefused) {
  GraphBuilder g;
  for (int level = 0; level <= 40; ++level) {
    GraphBuilder body;
    const std::string inner = level == 0 ? "Identity" : fmt::format("local.F{}", level - 1);
    g.define(fmt::format("F{}", level),
             body.output(body.add(inner, {body.add(inner, {body.input("x", {})})})));
  }
  EXPECT_ERROR("more than 1000000 nodes", g.output(g.add("local.F40", {g.input("x", {})})).load());
}

}  // namespace
}  // namespace kiln::test
