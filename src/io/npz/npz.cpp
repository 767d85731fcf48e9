#include "core/error_context.hpp"
#include "data/guess_format.hpp"
#include "io/npy_format.hpp"
#include "io/npz/zip_format.hpp"
#include "io/shards.hpp"
#include "platform/atomic_file.hpp"

namespace kiln::detail {

constexpr std::string_view extension = ".npy";

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors, bool compressed) {
  in_context(about_file("save_npz", path), [&] {
    std::vector<zip::Member> members;
    for (const auto& named : tensors) {
      const std::string header =
          in_context(named.first, [&] { return npy::header_for(named.second.spec()); });
      members.push_back({std::string(named.first).append(extension), [header, &tensor = named.second] {
                           return std::string(header).append(as_text(download(tensor).bytes));
                         }});
    }
    AtomicFile file(path);
    zip::write(members, compressed,
               [&](std::uint64_t position, std::string_view bytes) { file.write_at(position, bytes); });
    file.commit();
  });
}

NamedTensors load_npz(const std::filesystem::path& path, const io::Rename& rename, Executor& executor) {
  return in_context(about_file("load_npz", path), [&] {
    const MappedFile file(path);
    if (guess_format(file.bytes()) != "a zip archive") refuse_other_format("an npz file", file.bytes());
    NamedTensors tensors;
    for (const zip::Member& member : zip::parse(file.bytes())) {
      // Other archivers add these.
      if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
      const std::string own(member.name.substr(
          0, member.name.size() - (member.name.ends_with(extension) ? extension.size() : 0)));
      const std::optional<std::string> name = rename ? rename(own) : own;
      if (!name) continue;
      AnyTensor tensor = in_context(member.name, [&] { return tensor_from_npy(member.content(), executor); });
      if (!tensors.emplace(*name, std::move(tensor)).second) fail("two arrays are named '{}'", *name);
    }
    return tensors;
  });
}

}  // namespace kiln::detail
