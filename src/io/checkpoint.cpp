// Each part's tensors and notes are stored under its kind and a dot: "model.", "optimizer.", "optimizer2.".
#include "kiln/io/checkpoint.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "core/error_context.hpp"
#include "io/save_safetensors.hpp"
#include "io/shards.hpp"
#include "kiln/core/immortal.hpp"
#include "tensor/random_stream.hpp"

namespace kiln::detail {
namespace {

constexpr const char* version_key = "kiln.checkpoint";
constexpr const char* parts_key = "kiln.parts";
constexpr std::int64_t version = 1;

class Model final : public Resumable {
 public:
  explicit Model(const Inventory& inventory) : inventory_(inventory) {}
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() = default;

  std::string_view kind() const override { return "model"; }
  SavedState save() const override {
    SavedState state;
    for (const Inventory::Field& field : distinct_fields(inventory_))
      state.tensors[field.path] = field.cell->value();
    return state;
  }
  Commit prepare_load(const SavedState& state) override {
    nn::LoadReport report;
    return detail::prepare_load(inventory_, state.tensors, /*strict=*/true, report);
  }

 private:
  const Inventory& inventory_;
};

/// The given parts and the random streams, with their names.
struct Parts {
  explicit Parts(const std::vector<CheckpointPart>& given) {
    for (const CheckpointPart& part : given) {
      const auto* const inventory = std::get_if<Inventory>(&part);
      add(inventory != nullptr ? models.emplace_back(*inventory) : *std::get<Resumable*>(part));
    }
    add(random_streams());
  }

  void add(Resumable& part) {
    const int number = ++counts[part.kind()];
    all.emplace_back(std::string(part.kind()) + (number > 1 ? std::to_string(number) : ""), &part);
  }

  std::list<Model> models;
  std::map<std::string_view, int> counts;
  std::vector<std::pair<std::string, Resumable*>> all;
};

/// Tensors that are still in the file, so that each goes straight to the device of the part that takes it.
class FileMemory final : public Executor {
 public:
  static AnyTensor wrap_array(const StoredArray& array) {
    static Immortal<FileMemory> memory;
    return {Ref<Stored>::make(array), *memory};
  }

  std::string name() const override { return "the file"; }
  void download(const ops::Handle& handle, std::span<std::byte> target) override {
    std::string buffer;
    std::ranges::copy(static_cast<const Stored&>(*handle).array.decode(buffer), target.begin());
  }
  void sync() override {}
  ops::Handle upload(const TensorSpec& /*spec*/, std::span<const std::byte> /*source*/) override { refuse(); }
  Handles run(const ops::Call& /*call*/, std::span<ops::Handle> /*inputs*/) override { refuse(); }

 private:
  struct Stored final : ops::Value {
    explicit Stored(const StoredArray& stored) : Value(stored.spec()), array(stored) {}
    StoredArray array;
  };

  [[noreturn]] static void refuse() { fail("a tensor is not of the kind that was expected"); }
};

void check_version(const SavedState& file) {
  if (!file.notes.contains(version_key)) fail("not a checkpoint; read plain weights with load_safetensors");
  if (const std::int64_t found = file.integer(version_key); found != version)
    fail("expected a checkpoint of version {}, got {}, which needs a later Kiln", version, found);
}

SavedState state_of(const std::string& part, const Shards& shards) {
  const std::string prefix = part + '.';
  SavedState state;
  for (const auto& [key, text] : shards.metadata()) {
    if (key.starts_with(prefix)) state.notes[key.substr(prefix.size())] = text;
  }
  for (const std::string& name : shards.names()) {
    if (name.starts_with(prefix))
      state.tensors[name.substr(prefix.size())] = shards.tensor(name, FileMemory::wrap_array);
  }
  return state;
}

}  // namespace

void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts) {
  in_context(about_file("save_checkpoint", path), [&] {
    NamedTensors tensors;
    io::Metadata metadata{{version_key, std::to_string(version)}};
    const Parts named(parts);
    for (const auto& [name, part] : named.all) {
      const SavedState state = part->save();
      for (const auto& [key, tensor] : state.tensors) tensors[child_path(name, key)] = tensor;
      for (const auto& [key, text] : state.notes) metadata[child_path(name, key)] = text;
      metadata[parts_key] += (metadata[parts_key].empty() ? "" : " ") + name;
    }
    write_safetensors(path, tensors, {metadata});
  });
}

void load_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts) {
  const Shards shards("load_checkpoint", path);
  const std::string saved = in_context(shards.subject(), [&] {
    const SavedState file{{}, shards.metadata()};
    check_version(file);
    return file.text(parts_key);
  });
  const std::vector<std::string_view> saved_names = split_field_names(saved);

  const Parts named(parts);
  std::vector<Commit> commits;
  for (const auto& entry : named.all) {
    if (std::ranges::count(saved_names, entry.first) == 0)
      fail("{}: it holds no {}, only: {}", shards.subject(), entry.first, saved);
    const SavedState state = state_of(entry.first, shards);
    commits.push_back(
        in_context(shards.subject() + ": " + entry.first, [&] { return entry.second->prepare_load(state); }));
  }
  for (const Commit& commit : commits) commit();
}

}  // namespace kiln::detail
