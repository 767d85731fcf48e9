#include "kiln/data.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

class ImageFiles : public testing::Test {
 protected:
  void SetUp() override {
#if !defined(KILN_WITH_STB)
    GTEST_SKIP() << "built without stb_image";
#endif
  }

  DeviceGuard on_cpu{Device("cpu")};
  ScratchFolder folder;
};

TEST_F(ImageFiles, OfAnyColourTypeAreRgb) {
  const auto expect_colour = [](const char* name, const Tensor<>& colour) {
    EXPECT_TRUE(
        agrees(load_image(fixture(name), {DType::f32}), colour.reshape({3, 1, 1}).expand({3, 4, 6}), 0.01))
        << name;
  };
  for (const char* const name : {"colour.JPG", "cmyk.jpg", "alpha.png"})
    expect_colour(name, tensor({200.0, 100.0, 50.0}));
  expect_colour("grey.jpeg", full({3}, 90.0));

  const auto load = [&](const std::string& content) {
    return load_image(write_file(folder.path() / "x.jpg", content));
  };
  EXPECT_ERROR("x.jpg': the file is empty", load(""));
  EXPECT_ERROR("an HTML page", load("<!DOCTYPE html>"));
  EXPECT_TRUE(holds(load("P5\n# 9 9\n1 1\n255\n\7"), {7, 7, 7}));
  for (const char* const content :
       {"P5 1 1 65535\nab", "P5 1 1 15\n\1", "P6 1 1 255\nab", "P6 8000 8000 255\n"})
    EXPECT_ERROR("truncated", load(content)) << content;
  EXPECT_ERROR("more than the limit", load("P5 60000 60000 255\n"));
  EXPECT_ERROR("damaged or truncated", load(read_file(fixture("colour.JPG")).substr(0, 300)));
}

TEST_F(ImageFiles, AFolderHasStrayFiles) {
  const std::string image = read_file(fixture("alpha.png"));
  for (const char* const name : {"b/deep/2.PNG", "b/1.JPG", "a/x.jpeg"})
    write_file(folder.path() / name, image);
  for (const char* const name : {"README", "a/Thumbs.db", "a/._x.jpeg", ".git/a.png", "__MACOSX/a/x.png"})
    write_file(folder.path() / name, "stray");
  create_directory_symlink(folder.path(), folder.path() / "b/circle");

  const ImageFolder<> images(folder.path(), [](const Tensor<>& x) { return x[{0, 0}]; });
  EXPECT_EQ(images.classes(), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(images.skipped(), (std::vector{folder.path() / "README", folder.path() / "a/Thumbs.db"}));
  const auto [rows, labels] = DataLoader(images, {.batch_size = 9}).next();
  EXPECT_TRUE(agrees(rows, full({3, 6}, 200, {DType::u8})));
  EXPECT_TRUE(holds(labels, {0, 1, 1}));

  write_file(folder.path() / "c/x.webp", "");
  EXPECT_ERROR("the class 'c' has no JPEG", ImageFolder<>(folder.path()));
  EXPECT_ERROR("a folder for each class", ImageFolder<>(folder.path() / "a"));
  EXPECT_ERROR("cannot read", ImageFolder<>(folder.path() / "absent"));
}

}  // namespace
}  // namespace kiln::test
