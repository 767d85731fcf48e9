#include "kiln/io/numpy.hpp"

#include "core/error_context.hpp"
#include "io/atomic_file.hpp"
#include "io/npy_format.hpp"
#include "io/shards.hpp"
#include "io/zip_format.hpp"

namespace kiln::detail {
namespace {

constexpr std::string_view extension = ".npy";

AnyTensor tensor_from(std::string_view file, Executor& executor) {
  const npy::Contents contents = npy::parse(file);
  AnyTensor tensor = upload(executor, contents.array);
  if (!contents.is_fortran) return tensor;
  Axes reversed;
  for (int axis = tensor.rank(); axis-- > 0;) reversed.push_back(axis);
  return permute(std::move(tensor), reversed);
}

}  // namespace

void save_npy(const std::filesystem::path& path, const AnyTensor& tensor) {
  in_context(about_file("save_npy", path), [&] {
    AtomicFile file(path);
    file.write(npy::header_for(tensor.spec()));
    file.write(as_text(download(tensor).bytes));
    file.commit();
  });
}

AnyTensor load_npy(const std::filesystem::path& path, Executor& executor) {
  return in_context(about_file("load_npy", path),
                    [&] { return tensor_from(MappedFile(path).bytes(), executor); });
}

void save_npz(const std::filesystem::path& path, const NamedTensors& tensors, bool compressed) {
  in_context(about_file("save_npz", path), [&] {
    AtomicFile file(path);
    zip::Writer archive([&](std::string_view bytes) { file.write(bytes); });
    for (const auto& named : tensors) {
      std::string content = in_context(named.first, [&] { return npy::header_for(named.second.spec()); });
      archive.add(std::string(named.first).append(extension),
                  content.append(as_text(download(named.second).bytes)), compressed);
    }
    archive.finish();
    file.commit();
  });
}

NamedTensors load_npz(const std::filesystem::path& path, const io::Rename& rename, Executor& executor) {
  return in_context(about_file("load_npz", path), [&] {
    const MappedFile file(path);
    NamedTensors tensors;
    std::string buffer;
    for (const zip::Member& member : zip::parse(file.bytes())) {
      // Other archivers add these.
      if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
      const std::string own(member.name.substr(
          0, member.name.size() - (member.name.ends_with(extension) ? extension.size() : 0)));
      const std::optional<std::string> name = rename ? rename(own) : own;
      if (!name) continue;
      AnyTensor tensor =
          in_context(member.name, [&] { return tensor_from(member.content(buffer), executor); });
      if (!tensors.emplace(*name, std::move(tensor)).second) fail("two arrays are named '{}'", *name);
    }
    return tensors;
  });
}

}  // namespace kiln::detail
