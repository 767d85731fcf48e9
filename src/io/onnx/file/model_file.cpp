#include "io/onnx/file/model_file.hpp"

#include <algorithm>
#include <charconv>

#include "core/error_context.hpp"
#include "io/onnx/file/elements.hpp"
#include "io/upload.hpp"

namespace kiln::detail::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = weakly_canonical(absolute(path, error), error);
  if (error) fail("{}", error.message());
  return real;
}

std::string_view property(const proto::Tensor& tensor, std::string_view key) {
  const auto found = tensor.external.find(key);
  return found == tensor.external.end() ? "" : found->second;
}

std::uint64_t count_in(const proto::Tensor& tensor, std::string_view key, std::uint64_t fallback) {
  const std::string_view text = property(tensor, key);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), fallback);
  if (!text.empty() && (error != std::errc() || end != text.end()))
    fail("expected a count as its {}, got '{}'", key, text);
  return fallback;
}

std::string_view part_for(const proto::Tensor& tensor, std::string_view file) {
  const std::uint64_t offset = count_in(tensor, "offset", 0);
  const std::uint64_t length = count_in(tensor, "length", raw_bytes(tensor));
  if (offset > file.size() || length > file.size() - offset)
    fail("it is truncated: {} bytes from {} on do not lie within its {}", length, offset, file.size());
  return file.substr(offset, length);
}

}  // namespace

const MappedFile& ModelFile::external_file(std::string_view location) {
  if (const auto found = external_.find(location); found != external_.end()) return found->second;
  const fs::path name = fs::path(location).lexically_normal();
  if (name.empty() || name.is_absolute() || *name.begin() == ".." ||
      location.find('\0') != std::string_view::npos)
    fail("it must lie inside the model's folder");
  const fs::path file = resolved(path_.parent_path() / name);
  // In a Hugging Face cache, the model and its data are both links into one other folder.
  if (!lies_in(file, resolved(path_.has_parent_path() ? path_.parent_path() : ".")) &&
      !lies_in(file, resolved(path_).parent_path()))
    fail("it must lie inside the model's folder, but a link leads to '{}'", file.string());
  return external_.try_emplace(location, file).first->second;
}

AnyTensor ModelFile::read(const proto::Tensor& tensor, Executor& executor) {
  const MappedFile* file = &file_;
  std::string_view raw = tensor.raw;
  if (tensor.is_external) {
    const std::string_view location = property(tensor, "location");
    in_context(fmt::format("the external data '{}'", location), [&] {
      file = &external_file(location);
      raw = part_for(tensor, file->bytes());
    });
  }
  std::string buffer;
  return upload(executor, elements_of(tensor, raw, buffer), *file);
}

}  // namespace kiln::detail::onnx
