#include <sys/resource.h>

#include <csignal>

#include "kiln/io.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/devices.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

using namespace std::string_literals;
using T = Tensor<>;

KILN_SUITE_ON(Files, (std::vector<std::string>{"cpu", "cuda", "vulkan"}));

TEST_P(Files, KeepEveryDtypeAndShape) {
  const ScratchFolder folder;
  StateDict<> tensors{{"view", to_tensor(Rng(1).array({3, 2})).transpose(0, 1)}};
  for (const DType dtype : all_dtypes) {
    for (const Shape& shape : {Shape(), Shape(0, 2), Shape(3)})
      tensors[to_string(dtype) + to_string(shape)] = to_tensor(Rng(2).array(shape, 0, 99), dtype);
  }
  tensors["small"] = quantize(randn({3, 4}).to(DType::f16), 0).transpose(0, 1);
  const auto expect_kept = [&](const StateDict<>& loaded) {
    ASSERT_EQ(loaded.size(), tensors.size());
    for (const auto& [name, tensor] : tensors) EXPECT_TRUE(agrees(loaded.at(name), tensor)) << name;
  };
  for (const char* const name : {"one.safetensors", "model.safetensors.index.json"}) {
    io::save_safetensors(folder.path() / name, tensors,
                         {.metadata = {{"note", "\"é\""}}, .max_shard_bytes = 64});
    expect_kept(io::load_safetensors(folder.path() / name));
    const io::SafetensorsFile file(folder.path() / name);
    EXPECT_EQ(file.metadata(), (io::Metadata{{"format", "pt"}, {"note", "\"é\""}}));
    EXPECT_TRUE(is_quantized(file.load("small")));
  }
  EXPECT_GT(folder.files().size(), 4);
  expect_kept(io::load_safetensors(folder.path()));

  if (KILN_HAS_NPZ == 0) return;
  std::erase_if(tensors, [](const auto& named) { return named.second.dtype() == DType::bf16; });
  for (const bool compressed : {false, true}) {
    io::save_npz(folder.path() / "all.npz", tensors, {compressed});
    expect_kept(io::load_npz(folder.path() / "all.npz"));
  }
}

class Safetensors : public testing::Test {
 protected:
  std::filesystem::path with_header(const std::string& header, const std::string& data = "") const {
    std::string length(8, '\0');
    for (std::size_t i = 0; i < 8; ++i) length[i] = static_cast<char>(header.size() >> 8 * i);
    return write_file(path, length + header + data);
  }
  StateDict<> load(const std::string& content) const {
    return io::load_safetensors(write_file(path, content));
  }
  StateDict<> load_entry(const std::string& fields, const std::string& data = "1234") const {
    return io::load_safetensors(with_header("{\"a\":{" + fields + "}}", data));
  }

  DeviceGuard on_cpu{Device("cpu")};
  ScratchFolder folder;
  std::filesystem::path path = folder.path() / "w.safetensors";
};

TEST_F(Safetensors, ReadUnalignedDataAndRenamedKeys) {
  with_header(
      R"( {"__metadata__":null,"b":{"dtype":"F32","shape":[],"data_offsets":[1,5]},"flag":{"dtype":"BOOL","shape":[1],)"
      R"("data_offsets":[0,1]},"u":{"data_offsets":[5,7],"dtype":"U16","shape":[1]},)"
      R"("new":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[7,8]}})",
      "\2\0\0\xC0\x3F\xFF\xFFx"s);
  const StateDict<> tensors =
      io::load_safetensors(path, {.rename = [](const std::string& name) {
                             return name == "new" ? std::nullopt : std::optional("model." + name);
                           }});
  EXPECT_TRUE(holds(tensors.at("model.b"), {1.5}));
  EXPECT_TRUE(holds(tensors.at("model.flag") + 0, {1}));
  EXPECT_TRUE(agrees(tensors.at("model.u"), tensor({65535}, {DType::i32})));
  EXPECT_ERROR("'new' has the dtype F8_E4M3, which Kiln lacks", io::load_safetensors(path));
  EXPECT_ERROR("both 'b' and 'flag' are renamed to 'x'",
               io::load_safetensors(path, {.rename = [](const std::string&) { return "x"; }}));
}

TEST_F(Safetensors, NameWhatIsWrongWithAFile) {
  EXPECT_ERROR("load_safetensors: '" + path.string() + "': cannot open the file", io::load_safetensors(path));
  EXPECT_ERROR("the folder has neither", io::load_safetensors(folder.path()));
  EXPECT_ERROR("the file is empty", load(""));
  EXPECT_ERROR("a Git LFS pointer", load("version https://git-lfs.github.com/spec/v1\n"));
  EXPECT_ERROR("a Python pickle", load("\x80\x02\x8a\x0a legacy"));
  EXPECT_ERROR("a Python pickle", load("PK\3\4 model/data.pkl"));
  EXPECT_ERROR("above the limit of 100000000", load("\1\xE1\xF5\5\0\0\0\0{}"s));
  EXPECT_ERROR("not valid JSON", io::load_safetensors(with_header("{\"a\":")));
  EXPECT_ERROR("it holds a zero byte", io::load_safetensors(with_header("{}\0hidden"s)));
  EXPECT_ERROR("a key occurs twice",
               io::load_safetensors(with_header(R"({"__metadata__":{"a":":","a":"2"}})")));
  EXPECT_ERROR("nests more than 32 deep",
               io::load_safetensors(with_header("{\"a\":" + std::string(99, '['))));
  EXPECT_ERROR("object of strings", io::load_safetensors(with_header(R"({"__metadata__":{"a":1}})")));
  EXPECT_ERROR("tensor 'a': it has no \"dtype\"", load_entry(""));
  EXPECT_ERROR("out of range",
               load_entry(R"("dtype":"U8","shape":[1099511627776],"data_offsets":[0,1099511627776])"));
  EXPECT_ERROR("takes 8 bytes, but its offsets span 4",
               load_entry(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])"));
  EXPECT_ERROR("the declared size",
               load_entry(R"("dtype":"F32","shape":[4611686018427387905,4],"data_offsets":[0,4])"));
  EXPECT_ERROR("whole numbers", load_entry(R"("dtype":"F32","shape":[-1],"data_offsets":[0,4])"));
  EXPECT_ERROR("a start and an end", load_entry(R"("dtype":"F32","shape":[1],"data_offsets":[4,0])"));
  EXPECT_ERROR("the last 2 bytes belong to no tensor",
               load_entry(R"("dtype":"U8","shape":[2],"data_offsets":[0,2])"));
  EXPECT_ERROR(
      "'a' and 'b' overlap",
      load_entry(
          R"("dtype":"U8","shape":[3],"data_offsets":[0,3]},"b":{"dtype":"U8","shape":[2],"data_offsets":[2,4])"));

  io::save_safetensors(path, {{"a", ones({3})}});
  const std::string whole = read_file(path);
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_ERROR("truncated", load(whole.substr(0, size))) << size;
  EXPECT_ERROR("must be UTF-8", io::save_safetensors(path, {{"\xFF", ones({})}}));
  EXPECT_ERROR("'a_scale' is needed for the scales",
               io::save_safetensors(path, {{"a", quantize(ones({}))}, {"a_scale", ones({})}}));
  EXPECT_ERROR("cannot create the file", io::save_safetensors(folder.path() / "absent" / "w", {}));
}

TEST_F(Safetensors, NameWhatIsWrongWithAnIndex) {
  io::save_safetensors(path, {{"a", ones({})}});
  const auto load_index = [&](const std::string& map) {
    return io::load_safetensors(
        write_file(folder.path() / "m.index.json", "\xEF\xBB\xBF{\"weight_map\":\r\n{" + map + "}}"));
  };
  EXPECT_EQ(load_index(R"("a":"w.safetensors")").size(), 1);
  EXPECT_ERROR("shard 'w.safetensors': it lacks the tensor 'b'", load_index(R"("b":"w.safetensors")"));
  EXPECT_ERROR("shard 'gone': cannot open", load_index(R"("a":"gone")"));
  for (const char* const name : {"model.safetensors", "model.safetensors.index.json"})
    io::save_safetensors(folder.path() / name, {});
  EXPECT_ERROR("the folder has both", io::load_safetensors(folder.path()));
  EXPECT_ERROR("a file beside the index", load_index(R"("a":"../w.safetensors")"));
}

/// Lets a file grow to 4 KiB. A write beyond that fails as on a full disk, after the signal.
void limit_files(void (*handler)(int)) {
  std::signal(SIGXFSZ, handler);
  const rlimit limit{4096, RLIM_INFINITY};
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST_F(Safetensors, AKillOrAFullDiskLeavesThePreviousSaveWhole) {
  // A forked child, so that it has this folder. Saving what is already computed starts no thread.
  GTEST_FLAG_SET(death_test_style, "fast");
  const StateDict<> before{{"a", tensor({1.0})}, {"b", tensor({2.0})}};
  const StateDict<> after{{"a", tensor({3.0})}, {"b", tensor(std::vector<float>(1 << 12))}};
  for (const char* const name : {"w.safetensors", "w.safetensors.index.json", "w.npz"}) {
    path = folder.path() / name;
    const bool is_npz = path.extension() == ".npz";
    if (is_npz && KILN_HAS_NPZ == 0) continue;
    const auto save = [&](const StateDict<>& tensors) {
      is_npz ? io::save_npz(path, tensors) : io::save_safetensors(path, tensors, {.max_shard_bytes = 1});
    };
    const auto first = [&] { return (is_npz ? io::load_npz(path) : io::load_safetensors(path)).at("a"); };
    save(before);
    const std::size_t files = folder.files().size();
    const auto fill_the_disk = [&] {
      limit_files(SIG_IGN);
      std::_Exit(mentions(error_from([&] { save(after); }), "cannot write the file") ? 0 : 1);
    };
    EXPECT_EXIT(fill_the_disk(), testing::ExitedWithCode(0), "");
    EXPECT_TRUE(holds(first(), {1})) << name;
    EXPECT_EQ(folder.files().size(), files);
    save(after);
    EXPECT_TRUE(holds(first(), {3}));
    save(before);
    EXPECT_EQ(folder.files().size(), files);

    EXPECT_EXIT((limit_files([](int) { std::raise(SIGKILL); }), save(after)),
                testing::KilledBySignal(SIGKILL), "");
    EXPECT_TRUE(holds(first(), {1})) << name;
  }
}

}  // namespace
}  // namespace kiln::test
