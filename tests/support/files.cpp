#include "support/files.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "kiln/io.hpp"

namespace kiln::test {

std::filesystem::path fixture(const std::string& name) {
  const char* const moved = std::getenv("KILN_FIXTURES");
  return std::filesystem::path(moved != nullptr ? moved : KILN_FIXTURES) / name;
}

StateDict<> from_pytorch(const std::string& prefix) {
  static const io::SafetensorsFile file(fixture("pytorch.safetensors"));
  StateDict<> tensors;
  for (const std::string& name : file.names()) {
    if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = file.load(name);
  }
  return tensors;
}

std::filesystem::path write_file(const std::filesystem::path& path, std::string_view content) {
  create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

}  // namespace kiln::test
