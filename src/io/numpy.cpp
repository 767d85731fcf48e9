#include "io/shards.hpp"

#include "core/error_context.hpp"
#include "io/npy_format.hpp"
#include "platform/atomic_file.hpp"

namespace kiln::detail {

AnyTensor tensor_from_npy(std::string_view file, Executor& executor) {
  const npy::Contents contents = npy::parse(file);
  AnyTensor tensor = upload(executor, contents.array);
  if (!contents.is_fortran) return tensor;
  Axes reversed;
  for (int axis = tensor.rank(); axis-- > 0;) reversed.push_back(axis);
  return permute(std::move(tensor), reversed);
}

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
                    [&] { return tensor_from_npy(MappedFile(path).bytes(), executor); });
}

}  // namespace kiln::detail
