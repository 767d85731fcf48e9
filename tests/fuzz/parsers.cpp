// Gives each input to every parser that Kiln has of its own. Each must take it or throw a `kiln::Error`.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "io/npy_format.hpp"
#include "io/npz/zip_format.hpp"
#include "io/onnx/file/elements.hpp"
#include "io/onnx/load/lower.hpp"
#include "io/pytorch/archive.hpp"
#include "io/pytorch/contents.hpp"
#include "io/safetensors_format.hpp"
#include "kiln/core/error.hpp"
#include "kiln/data/idx.hpp"

namespace {

using namespace kiln::detail;

void decode(const StoredArray& array) {
  std::string buffer;
  if (array.type != nullptr && std::string(as_text(array.decode(buffer))).size() != array.spec().bytes())
    std::abort();
}

void as_safetensors(std::string_view file) {
  for (const auto& [name, entry] : safetensors::parse(file).entries) decode(entry.array);
}

/// The input as a header, so that the fuzzer need not keep the length before it right.
void as_safetensors_header(std::string_view header) {
  std::string file;
  append_number(file, header.size(), 8);
  as_safetensors(file.append(header).append(8, '\1'));
}

void as_index(std::string_view file) { safetensors::parse_index(file); }

void as_npy(std::string_view file) { decode(npy::parse(file).array); }

void as_npz(std::string_view file) {
  for (const zip::Member& member : zip::parse(file)) as_npy(member.content());
}

void as_onnx(std::string_view file) {
  const onnx::proto::Model model = onnx::proto::parse(file);
  for (const onnx::Stored& stored : onnx::lower(model, {}).stored) {
    std::string buffer;
    decode(onnx::elements_of(*stored.tensor, stored.tensor->raw, buffer));
  }
}

void as_pytorch(std::string_view file) {
  pytorch::Archive archive(file);
  for (const auto& [name, tensor] : archive.tensors()) decode(archive.elements(tensor));
}

/// The input as the pickle of an archive, whose checksum the fuzzer could not keep right.
void as_pickle(std::string_view file) {
  pickle::Reader reader;
  const pickle::Object& root = reader.read(file);
  pytorch::check_globals(reader);
  for (const auto& [name, tensor] : pytorch::list_tensors(root)) {
    std::string buffer;
    decode(tensor.elements(std::string(64, '\1'), buffer));
  }
}

void as_idx(std::string_view file) {
  static const int memory = memfd_create("input", 0);
  if (ftruncate(memory, 0) != 0 || pwrite(memory, file.begin(), file.size(), 0) < 0) std::abort();
  read_idx("/proc/self/fd/" + std::to_string(memory));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  for (const auto parse : {as_safetensors, as_safetensors_header, as_index, as_npy, as_npz, as_idx, as_onnx,
                           as_pytorch, as_pickle}) {
    try {
      parse({data, size});
    } catch (const kiln::Error&) {
      continue;
    }
  }
  return 0;
}
