// What the demo makes of its files.

#include <gtest/gtest.h>

#include "../../examples/fashion_mnist/dataset.hpp"
#include "data/idx_files.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

class DemoData : public testing::Test {
 protected:
  Examples load(const std::string& image_file, const std::string& label_file) const {
    write_file(folder.path() / "train-images-idx3-ubyte.gz", gzip(image_file));
    write_file(folder.path() / "train-labels-idx1-ubyte", label_file);
    return load_dataset(folder.path(), "train");
  }

  ScratchFolder folder;
  std::string pixels = std::string(2 * 28 * 28, '\xff');
  std::string images = idx(idx_u8, {2, 28, 28}, pixels);
  std::string labels = idx(idx_u8, {2}, "\11\3");
};

TEST_F(DemoData, ComesFromPlainAndGzipFiles) {
  const Examples data = load(images, labels);
  EXPECT_EQ(data.images.shape(), Shape(2, 1, 28, 28));
  EXPECT_NEAR(mean(data.images).item<double>(), 2.02, 0.01);
  EXPECT_EQ(data.labels.dtype(), DType::i64);
  EXPECT_TRUE(holds(data.labels, {9, 3}));
}

TEST_F(DemoData, MustExist) {
  EXPECT_ERROR("neither t10k-images-idx3-ubyte nor", load_dataset(folder.path(), "t10k"));
}

TEST_F(DemoData, MustHoldImages) {
  EXPECT_ERROR("images-idx3-ubyte.gz: expected images, u8 [N, 28, 28], got u8 [2]", load(labels, labels));
  EXPECT_ERROR("got u8 [2, 14, 56]", load(idx(idx_u8, {2, 14, 56}, pixels), labels));
  EXPECT_ERROR("got i8 [2, 28, 28]", load(idx(0x09, {2, 28, 28}, pixels), labels));
  EXPECT_ERROR("at least one image", load(idx(idx_u8, {0, 28, 28}, ""), idx(idx_u8, {0}, "")));
}

TEST_F(DemoData, MustHoldMatchingLabels) {
  EXPECT_ERROR("labels-idx1-ubyte: expected a label for each image", load(images, images));
  EXPECT_ERROR("u8 [2], got u8 [3]", load(images, idx(idx_u8, {3}, "\1\2\3")));
  EXPECT_ERROR("labels from 0 to 9, got 10", load(images, idx(idx_u8, {2}, "\1\12")));
}

}  // namespace
}  // namespace kiln::test
