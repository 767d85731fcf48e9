#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

using namespace std::string_literals;

class Numpy : public testing::Test {
 protected:
  Tensor<> load(const std::string& header, const std::string& data, char version = 1) const {
    const std::string length = static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0');
    return io::load_npy(write_file(path, "\x93NUMPY"s + version + '\0' + length + header + data));
  }
  Tensor<> load_array(const std::string& type, const std::string& shape, const std::string& data = "") const {
    return load("{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}", data);
  }

  DeviceGuard on_cpu{Device("cpu")};
  ScratchFolder folder;
  std::filesystem::path path = folder.path() / "x.npy";
};

class Npz : public Numpy {
 protected:
  void SetUp() override {
    if (KILN_HAS_NPZ != 0) return;
    EXPECT_ERROR("built without libzip", io::load_npz(fixture("stored.npz")));
    GTEST_SKIP() << "Kiln was built without libzip";
  }
};

TEST_F(Numpy, ReadsEveryVersionAndOrder) {
  for (const int version : {1, 2, 3}) {
    EXPECT_TRUE(agrees(load("{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\">i2\",}  \n",
                            "\0\1\0\2\0\3\0\4\0\5\1\0"s, static_cast<char>(version)),
                       tensor({{1, 3, 5}, {2, 4, 256}}, {DType::i16})));
  }
  EXPECT_TRUE(agrees(load_array("'|b1'", "()", "\7"), tensor(true)));
  io::save_npy(path, tensor({1, 2}));
  EXPECT_TRUE(agrees(io::load_npy(path, {DType::f32}), tensor({1.0, 2.0})));
}

TEST_F(Npz, ReadsWhatNumPyWrote) {
  for (const char* const name : {"stored.npz", "deflated.npz"}) {
    const StateDict<> arrays = io::load_npz(fixture(name));
    EXPECT_TRUE(agrees(arrays.at("fortran"), arange(6.0).reshape({2, 3})));
    EXPECT_TRUE(agrees(arrays.at("number"), tensor(1.5, {DType::f16})));
    EXPECT_TRUE(agrees(arrays.at("tokens"), arange(6, {DType::i32}).reshape({2, 3})));
  }
  const auto only_tokens = [](const std::string& name) {
    return name == "tokens" ? std::optional(name) : std::nullopt;
  };
  EXPECT_EQ(io::load_npz(fixture("stored.npz"), {.rename = only_tokens}).size(), 1);
  io::save_npz(path, {});
  EXPECT_TRUE(io::load_npz(path).empty());
}

TEST_F(Numpy, NamesWhatIsWrong) {
  EXPECT_ERROR("NumPy has no bf16", io::save_npy(path, ones({1}, {DType::bf16})));
  EXPECT_ERROR("it looks like a zip archive", io::load_npy(fixture("stored.npz")));
  EXPECT_ERROR("version 1, 2 or 3 of the format, got 4", load("", "", 4));
  EXPECT_ERROR("lacks one of", load("{'descr': '<f4'}", ""));
  EXPECT_ERROR("pickled Python objects", load_array("'|O'", "()"));
  EXPECT_ERROR("structured", load_array("[('a', '<f4')]", "()"));
  EXPECT_ERROR("'<c32', which Kiln lacks", load_array("'<c32'", "()"));
  EXPECT_ERROR("a size from 0", load_array("'<f4'", "(-1,)"));
  EXPECT_ERROR("a rank of at most 8", load_array("'<f4'", "(1,1,1,1,1,1,1,1,1)"));
  EXPECT_ERROR("truncated", load_array("'<f4'", "(1000000000000,)"));
  EXPECT_ERROR("trailing data", load_array("'|u1'", "()", "ab"));
  EXPECT_ERROR("does not fit in i64", load_array("'<u8'", "()", std::string(8, '\xFF')));
}

TEST_F(Npz, NamesWhatIsWrong) {
  io::save_npy(path, tensor(1));
  EXPECT_ERROR("it looks like a NumPy array", io::load_npz(path));
  EXPECT_ERROR("half: NumPy has no bf16", io::save_npz(path, {{"half", ones({1}, {DType::bf16})}}));
  EXPECT_ERROR("too long for a zip archive", io::save_npz(path, {{std::string(1 << 16, 'a'), tensor(1)}}));
  EXPECT_ERROR("a zero byte", io::save_npz(path, {{"a\0b"s, tensor(1)}}));

  // The offsets are those of the first entry in the archive's directory.
  const auto load_altered = [&](const char* name, std::size_t offset, const std::string& bytes) {
    std::string file = read_file(fixture(name));
    return io::load_npz(write_file(path, file.replace(file.find("PK\1\2") + offset, bytes.size(), bytes)));
  };
  const std::string huge = "\0\0\0\x7F"s;
  EXPECT_ERROR("is encrypted", load_altered("stored.npz", 8, "\1"));
  EXPECT_ERROR("by method 12, and not by deflate", load_altered("deflated.npz", 10, "\14"));
  EXPECT_ERROR("the data is damaged", load_altered("stored.npz", 16, huge));
  EXPECT_ERROR("overlap or pass its end", load_altered("stored.npz", 20, huge + huge));
  EXPECT_ERROR("cannot hold", load_altered("deflated.npz", 24, huge));
  EXPECT_ERROR("the data is damaged", load_altered("deflated.npz", 24, "\1\0\0\0"s));
}

TEST_F(Npz, KeepsAMemberThatDeflatesWell) {
  const Tensor<> values = ones({1 << 16});
  io::save_npz(path, {{"é", values}}, {.compressed = true});
  EXPECT_LT(file_size(path), 1 << 10);
  EXPECT_TRUE(agrees(io::load_npz(path).at("é"), values));
}

TEST_F(Npz, NoDamageToAnArchiveGoesUnnoticedInItsValues) {
  for (const char* const name : {"stored.npz", "deflated.npz"}) {
    const std::string whole = read_file(fixture(name));
    const StateDict<> want = io::load_npz(fixture(name));
    for (std::size_t at = 0; at < whole.size(); ++at) {
      EXPECT_ERROR("load_npz",
                   io::load_npz(write_file(path, whole.substr(0, std::min(at, whole.size() - 4)))))
          << at;
      std::string damaged = whole;
      damaged[at] = static_cast<char>(~damaged[at]);
      error_from([&] {
        for (const auto& [key, array] : io::load_npz(write_file(path, damaged)))
          EXPECT_TRUE(!want.contains(key) || agrees(array, want.at(key))) << at;
      });
    }
  }
}

}  // namespace
}  // namespace kiln::test
