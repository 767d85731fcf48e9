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
    if (std::string_view(KILN_IMAGE_FORMATS) != "PNM JPEG PNG WEBP TIFF GIF BMP")
      GTEST_SKIP() << "built only for " << KILN_IMAGE_FORMATS;
  }

  /// As in fixtures/make_images.py.
  static Tensor<> ramp(std::int64_t height = 4, std::int64_t width = 6) {
    return remainder(arange(height * width * 3) * 3, 256)
        .to(DType::u8)
        .reshape({height, width, 3})
        .permute({2, 0, 1});
  }
  static Tensor<> depths() {
    return (arange(24) * 2849 + 1).to(DType::i32).reshape({1, 4, 6}).expand({3, 4, 6});
  }
  static std::filesystem::path sample(const std::string& name) { return fixture("images/" + name); }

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
  EXPECT_TRUE(holds(load("P5 1 1 15\n\1"), {17, 17, 17}));
  for (const char* const content :
       {"P5 1 1 65535\na", "P5 1 1 15\na", "P6 1 1 255\nab", "P6 8000 8000 255\n"})
    EXPECT_ERROR("truncated", load(content)) << content;
  EXPECT_ERROR("more than the limit", load("P5 60000 60000 255\n"));
  EXPECT_ERROR("damaged or truncated", load(read_file(fixture("colour.JPG")).substr(0, 300)));
}

TEST_F(ImageFiles, OfEachFormatGiveTheirPixels) {
  for (const char* const name : {"rgb.png", "palette.png", "rgb.bmp", "palette.bmp", "rgb.ppm", "rgb.webp",
                                 "animated.webp", "animated.gif", "lzw.tif", "palette.tif", "alpha.tif"})
    EXPECT_TRUE(agrees(load_image(sample(name)), ramp())) << name;
  for (const char* const name : {"interlaced.gif", "tiles.tif"})
    EXPECT_TRUE(agrees(load_image(sample(name)), ramp(18, 20))) << name;
}

TEST_F(ImageFiles, AreTurnedUpright) {
  for (int orientation = 2; orientation <= 8; ++orientation)
    EXPECT_TRUE(agrees(load_image(sample("turned-" + std::to_string(orientation) + ".png")), ramp()))
        << orientation;
  for (const char* const name : {"turned.webp", "turned.tif", "turned-palette.tif"})
    EXPECT_TRUE(agrees(load_image(sample(name)), ramp())) << name;
  EXPECT_TRUE(agrees(load_image(sample("turned.jpg"), {DType::f32}), ramp().to(DType::f32), 0.01));
}

TEST_F(ImageFiles, KeepAllTheirBits) {
  for (const char* const name : {"deep.png", "deep.tif", "deep.pgm"}) {
    EXPECT_TRUE(agrees(load_image(sample(name)), depths())) << name;
    EXPECT_TRUE(agrees(load_image(sample(name), {DType::f32}), depths().to(DType::f32))) << name;
    EXPECT_TRUE(agrees(load_image(sample(name), {DType::u8}), round(depths() / 257.0).to(DType::u8))) << name;
  }
  EXPECT_TRUE(agrees(load_image(sample("real.tif")), depths() / 4.0));
  EXPECT_ERROR("load it as f32", load_image(sample("real.tif"), {DType::u8}));
}

TEST_F(ImageFiles, ThatAreCutAnywhereAreRefusedInSilence) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(sample("")), {});
  paths.push_back(fixture("colour.JPG"));
  testing::internal::CaptureStderr();
  for (const std::filesystem::path& path : paths) {
    const std::string whole = read_file(path);
    for (std::size_t size = 1; size < whole.size(); ++size) {
      EXPECT_ERROR("truncated", load_image(write_file(folder.path() / "cut", whole.substr(0, size))))
          << path << " at " << size;
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(ImageFiles, InAFolderHaveOneScale) {
  const auto put = [&](const std::string& name, const std::string& source) {
    write_file(folder.path() / "class" / name, read_file(sample(source)));
  };
  put("b.TIFF", "deep.tif");
  put("c.webp", "rgb.webp");
  EXPECT_TRUE(agrees(ImageFolder<>(folder.path()).get(0).first, depths()));
  EXPECT_ERROR("give ImageFolder the dtype u8", ImageFolder<>(folder.path()).get(1));
  const Tensor<> scaled = load_image(sample("deep.tif"), {DType::u8});
  EXPECT_TRUE(agrees(ImageFolder<>(folder.path(), {}, DType::u8).get(0).first, scaled));
  put("a.tif", "lzw.tif");
  EXPECT_TRUE(agrees(ImageFolder<>(folder.path()).get(1).first, scaled));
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

  write_file(folder.path() / "c/x.heic", "");
  EXPECT_ERROR("the class 'c' has no JPEG", ImageFolder<>(folder.path()));
  EXPECT_ERROR("a folder for each class", ImageFolder<>(folder.path() / "a"));
  EXPECT_ERROR("cannot read", ImageFolder<>(folder.path() / "absent"));
}

}  // namespace
}  // namespace kiln::test
