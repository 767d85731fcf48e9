#include <set>

#include "core/error_context.hpp"
#include "io/pytorch/archive.hpp"
#include "io/shards.hpp"
#include "kiln/io/pytorch.hpp"
#include "kiln/ops/complex.hpp"
#include "ops/operators.hpp"

namespace kiln::detail {
namespace {

namespace fs = std::filesystem;
using pytorch::SavedTensor;

class Loader {
 public:
  Loader(const io::Rename& rename, Executor& executor) : rename_(rename), executor_(executor) {}

  NamedTensors tensors;

  /// Reads the tensors in `listed`, or all of them.
  void read(const fs::path& path, const std::optional<std::set<std::string>>& listed = {}) {
    const MappedFile file(path);
    pytorch::Archive archive(file.bytes());
    for (const std::string& name : listed.value_or(std::set<std::string>())) {
      if (!archive.tensors().contains(name)) fail("it lacks the tensor '{}'", name);
    }
    std::map<std::string_view, std::vector<Wanted>> by_storage;
    for (const auto& [name, saved] : archive.tensors()) {
      const std::optional<std::string> target = listed && !listed->contains(name) ? std::nullopt
                                                : rename_                         ? rename_(name)
                                                                                  : name;
      if (!target) continue;
      if (!sources_.emplace(*target, name).second)
        fail("both '{}' and '{}' are renamed to '{}'", sources_[*target], name, *target);
      by_storage[saved.storage].push_back({*target, &saved});
    }
    for (const auto& [storage, views] : by_storage) {
      for (const Wanted& view : views) {
        // Tied weights are equal views of one storage, and stay one tensor.
        const Wanted& first = views.front();
        tensors[view.name] =
            &view != &first && *view.saved == *first.saved ? tensors[first.name] : make(file, archive, view);
      }
    }
  }

 private:
  struct Wanted {
    std::string name;
    const SavedTensor* saved;
  };

  AnyTensor upload_from(const MappedFile& file, pytorch::Archive& archive, const SavedTensor& saved) {
    const zip::Member* const member = archive.member_of(saved);
    if (member == nullptr) return upload(executor_, archive.elements(saved), file);
    const zip::Reader read = member->open();
    std::string piece;
    return upload(executor_, saved.outline(), [&](std::size_t count) -> std::string_view {
      file.release_pages();
      return piece = read(count);
    });
  }

  AnyTensor make(const MappedFile& file, pytorch::Archive& archive, const Wanted& view) {
    return in_context(fmt::format("the tensor '{}'", sources_[view.name]), [&] {
      AnyTensor tensor = upload_from(file, archive, *view.saved);
      if (view.saved->is_conjugate) tensor = conj(tensor);
      if (view.saved->is_negative) tensor = -std::move(tensor);
      return tensor.shape() == view.saved->layout.shape ? tensor : expand(tensor, view.saved->layout.shape);
    });
  }

  const io::Rename& rename_;
  Executor& executor_;
  std::map<std::string, std::string> sources_;
};

}  // namespace

NamedTensors load_pytorch(const fs::path& path, const io::Rename& rename, Executor& executor) {
  const fs::path file = model_file("load_pytorch", path, "pytorch_model.bin");
  return in_context(about_file("load_pytorch", file), [&] {
    Loader loader(rename, executor);
    if (!is_index(file)) {
      loader.read(file);
    } else {
      for (const auto& shard : names_by_shard(file))
        in_context(fmt::format("shard '{}'", shard.first),
                   [&] { loader.read(file.parent_path() / shard.first, shard.second); });
    }
    return std::move(loader.tensors);
  });
}

}  // namespace kiln::detail
