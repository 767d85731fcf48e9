#include "kiln/data/idx.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>
#include <thread>

#include "data/idx_files.hpp"
#include "kiln/cpu.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"

namespace kiln::test {
namespace {

using namespace std::string_literals;

class Idx : public testing::Test {
 protected:
  Tensor<> load(const std::string& bytes) const { return load_idx(write_file(path, bytes)); }

  /// Loads through a pipe, whose size cannot be known beforehand. The bytes must fit in its buffer.
  Tensor<> load_piped(const std::string& bytes) const {
    const std::filesystem::path pipe = folder.path() / "pipe";
    std::filesystem::remove(pipe);
    EXPECT_EQ(mkfifo(pipe.c_str(), 0600), 0);
    const std::jthread writer([&] { write_file(pipe, bytes); });
    return load_idx(pipe);
  }

  ScratchFolder folder;
  std::filesystem::path path = folder.path() / "sample";
  std::string matrix = idx(idx_u8, {2, 3}, "\1\2\3\4\5\377");
  std::vector<double> matrix_values = {1, 2, 3, 4, 5, 255};
};

std::string noise(std::size_t count) {
  std::mt19937 random(1);
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() % 4);
  return bytes;
}

TEST_F(Idx, ReadsEveryTypeAsBigEndian) {
  const struct {
    char code;
    DType dtype;
    std::string data;
    std::vector<double> values;
  } samples[] = {
      {0x08, DType::u8, "\x01\xfe", {1, 254}},
      {0x09, DType::i8, "\x01\xfe", {1, -2}},
      {0x0b, DType::i16, "\x01\x02\xff\xfe", {258, -2}},
      {0x0c, DType::i32, "\x01\x02\x03\x04\xff\xff\xff\xfe", {16909060, -2}},
      {0x0d, DType::f32, "\x3f\xc0\0\0\xc0\0\0\0"s, {1.5, -2}},
      {0x0e, DType::f64, "\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s, {1.5, -2}},
  };
  for (const auto& sample : samples) {
    const Tensor<> x = load(idx(sample.code, {2}, sample.data));
    EXPECT_EQ(x.dtype(), sample.dtype);
    EXPECT_TRUE(holds(x, sample.values)) << sample.dtype;
  }
}

TEST_F(Idx, KeepsTheShape) {
  EXPECT_EQ(load(matrix).shape(), Shape(2, 3));
  EXPECT_EQ(load(idx(idx_u8, {}, "\7")).shape(), Shape());
  EXPECT_EQ(load(idx(idx_u8, {0, 0x80000000}, "")).shape(), Shape(0, 0x80000000));
  EXPECT_EQ(load(idx(idx_u8, {1, 1, 1, 1, 1, 1, 1, 2}, "ab")).rank(), max_rank);
}

TEST_F(Idx, TakesADtypeAndABackend) {
  const Tensor<Cpu> x = load_idx<Cpu>(write_file(path, matrix), {.dtype = DType::f64});
  EXPECT_EQ(x.dtype(), DType::f64);
  EXPECT_EQ(x.to_vector<double>(), matrix_values);
}

TEST_F(Idx, TellsGzipByContentAndNotByName) {
  EXPECT_TRUE(holds(load(gzip(matrix)), matrix_values));
  EXPECT_TRUE(holds(load_idx(write_file(folder.path() / "plain.gz", matrix)), matrix_values));
}

TEST_F(Idx, JoinsGzipMembersWhereverTheyPart) {
  for (std::size_t cut = 0; cut <= matrix.size(); ++cut) {
    EXPECT_TRUE(holds(load(gzip(matrix.substr(0, cut)) + gzip(matrix.substr(cut))), matrix_values)) << cut;
  }
}

TEST_F(Idx, ReadsFilesLargerThanItsBuffers) {
  const std::string data = noise(1'200'001);
  const std::string file = idx(idx_u8, {1'200'001}, data);
  const std::vector<std::uint8_t> values(data.begin(), data.end());
  EXPECT_TRUE(load(file).to_vector<std::uint8_t>() == values);
  EXPECT_TRUE(load(gzip(file)).to_vector<std::uint8_t>() == values);
}

TEST_F(Idx, AcceptsTheBestCompression) {
  EXPECT_EQ(load(gzip(idx(idx_u8, {1 << 24}, std::string(1 << 24, '\0')))).numel(), 1 << 24);
}

TEST_F(Idx, ReadsAPipe) {
  EXPECT_TRUE(holds(load_piped(matrix), matrix_values));
  EXPECT_TRUE(holds(load_piped(gzip(matrix)), matrix_values));
}

TEST_F(Idx, NamesTheFileAndTheCause) {
  EXPECT_ERROR("load_idx: '" + path.string() + "': cannot open the file: No such file", load_idx(path));
  EXPECT_ERROR("got a directory", load_idx(folder.path()));
  EXPECT_ERROR("load_idx: '" + path.string() + "': the file is empty", load(""));
  EXPECT_ERROR("the file is empty", load(gzip("")));
}

TEST_F(Idx, RefusesEveryTruncation) {
  const std::size_t header_bytes = 12;
  for (std::size_t size = 1; size < matrix.size(); ++size) {
    const char* const cause = size < header_bytes ? "the header is truncated" : "the data is truncated";
    EXPECT_ERROR(cause, load(matrix.substr(0, size))) << size;
    EXPECT_ERROR(cause, load(gzip(matrix.substr(0, size)))) << size;
  }
  const std::string packed = gzip(matrix);
  for (std::size_t size = 2; size < packed.size(); ++size) {
    EXPECT_ERROR("the gzip stream is truncated", load(packed.substr(0, size))) << size;
  }
}

TEST_F(Idx, RefusesAWrongCrc) {
  std::string packed = gzip(matrix);
  packed[packed.size() - 8] ^= 1;
  EXPECT_ERROR("CRC", load(packed));
}

TEST_F(Idx, NeverReturnsWrongValuesFromDamagedGzip) {
  const std::string packed = gzip(matrix);
  for (std::size_t bit = 0; bit < 8 * packed.size(); ++bit) {
    std::string damaged = packed;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    // Some bits, such as those of the time stamp, do not matter.
    Tensor<> x;
    const bool refused = error_from([&] { x = load(damaged); }).has_value();
    EXPECT_TRUE(refused || holds(x, matrix_values)) << bit;
  }
}

TEST_F(Idx, SaysWhatAnotherFormatLooksLike) {
  EXPECT_ERROR("an HTML page", load("\n  <!DOCTYPE html><title>404</title>"));
  EXPECT_ERROR("an HTML page", load(gzip("<html>")));
  EXPECT_ERROR("a zip archive", load("PK\3\4"));
  EXPECT_ERROR("a Git LFS pointer", load("version https://git-lfs.github.com/spec/v1\n"));
  EXPECT_ERROR("compressed twice", load(gzip(gzip(matrix))));
  EXPECT_ERROR("not an IDX file: expected it to start with the bytes 00 00, got 03 08 00 00",
               load("\3\10\0\0"s));
}

TEST_F(Idx, RefusesAnUnknownTypeOrRank) {
  EXPECT_ERROR("unknown element type", load(idx(0x0a, {1}, "a")));
  EXPECT_ERROR("a rank of at most 8, got 9", load(idx(idx_u8, std::vector<std::uint32_t>(9, 1), "a")));
}

TEST_F(Idx, RefusesTrailingData) {
  EXPECT_ERROR("trailing data after the 6 bytes of u8 [2, 3]", load(matrix + "x"));
  EXPECT_ERROR("trailing data after the 6 bytes", load(gzip(matrix + "x")));
  EXPECT_ERROR("trailing data after the 6 bytes", load(gzip(matrix) + gzip("x")));
  EXPECT_ERROR("trailing data after the gzip stream", load(gzip(matrix) + "x"));
}

TEST_F(Idx, RefusesAHugeSizeWithoutAllocatingIt) {
  const std::string exabyte = idx(idx_u8, {1 << 30, 1 << 30}, "abc");
  EXPECT_ERROR("too many for a file of 15", load(exabyte));
  EXPECT_ERROR("too many for a file of", load(gzip(exabyte)));
  EXPECT_ERROR("bytes, got 3", load_piped(exabyte));
  EXPECT_ERROR("overflows", load(idx(idx_u8, {1 << 16, 1 << 16, 1 << 16, 1 << 16}, "")));
  EXPECT_ERROR("overflows", load(idx(0x0e, {1 << 30, 1 << 30}, "")));
  EXPECT_ERROR("overflows", load(idx(idx_u8, {0, ~0U, ~0U, ~0U}, "")));
}

}  // namespace
}  // namespace kiln::test
