// Each part's tensors and notes are stored under its kind and a dot: "model.", "optimizer.", "optimizer2.".
#include "kiln/io/checkpoint.hpp"

#include <algorithm>
#include <list>
#include <set>
#include <utility>

#include "core/error_context.hpp"
#include "io/checkpoint_parts.hpp"
#include "io/shards.hpp"
#include "kiln/autodiff/no_grad.hpp"
#include "kiln/core/immortal.hpp"
#include "optim/optimizer_access.hpp"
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

/// An optimizer, together with the values of those of its parameters that belong to none of the models.
class OptimizerAndExtras final : public Resumable {
 public:
  OptimizerAndExtras(optim::Optimizer& optimizer, const std::set<const void*>& in_models)
      : optimizer_(optimizer), parameters_(OptimizerAccess::parameters(optimizer)), in_models_(in_models) {}
  OptimizerAndExtras(const OptimizerAndExtras&) = delete;
  OptimizerAndExtras& operator=(const OptimizerAndExtras&) = delete;
  ~OptimizerAndExtras() = default;

  std::string_view kind() const override { return optimizer_.kind(); }

  SavedState save() const override {
    SavedState state = optimizer_.save();
    // An optimizer that is saved without a model stores no weights: the caller keeps them elsewhere.
    if (in_models_.empty()) return state;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (!in_models_.contains(parameters_[i].identity())) state.tensors[key(i)] = parameters_[i].value();
    }
    return state;
  }

  Commit prepare_load(const SavedState& state) override {
    const Commit commit = optimizer_.prepare_load(state);
    const NoGrad no_grad;
    std::vector<std::pair<AnyCell, AnyTensor>> changes;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (!state.tensors.contains(key(i)) || in_models_.contains(parameters_[i].identity())) continue;
      const AnyTensor old = parameters_[i].value();
      const AnyTensor& value = state.tensor(key(i));
      if (value.shape() != old.shape())
        fail("expected the shape {} for '{}', got {}", old.shape(), key(i), value.shape());
      changes.emplace_back(parameters_[i], conformed(value, old.executor(), old.dtype()));
    }
    return [commit, changes] {
      commit();
      for (const auto& [cell, value] : changes) cell.set(value);
    };
  }

 private:
  static std::string key(std::size_t parameter) { return fmt::format("{}.parameter", parameter); }

  Resumable& optimizer_;
  std::vector<AnyCell> parameters_;
  const std::set<const void*>& in_models_;
};

struct Parts {
  Parts(const std::vector<CheckpointPart>& given, bool with_random_streams) {
    for (const CheckpointPart& part : given) {
      if (const auto* const inventory = std::get_if<Inventory>(&part)) {
        for (const Inventory::Field& field : inventory->fields) in_models.insert(field.cell->identity());
        add(models.emplace_back(*inventory));
      } else if (auto* const optimizer = dynamic_cast<optim::Optimizer*>(std::get<Resumable*>(part))) {
        add(optimizers.emplace_back(*optimizer, in_models));
      } else {
        add(*std::get<Resumable*>(part));
      }
    }
    if (with_random_streams) add(random_streams());
  }

  void add(Resumable& part) {
    const int number = ++counts[part.kind()];
    all.emplace_back(std::string(part.kind()) + (number > 1 ? std::to_string(number) : ""), &part);
  }

  std::set<const void*> in_models;
  std::list<Model> models;
  std::list<OptimizerAndExtras> optimizers;
  std::map<std::string_view, int> counts;
  std::vector<std::pair<std::string, Resumable*>> all;
};

/// An executor for tensors that are still in the file, so that each is copied straight to its final device.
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

/// The names of the parts, with spaces between them.
std::string parts_in(const Shards& shards) {
  return in_context(shards.subject(), [&] {
    const SavedState file{{}, shards.metadata()};
    if (!file.notes.contains(version_key)) fail("not a checkpoint; read plain weights with load_safetensors");
    if (const std::int64_t found = file.integer(version_key); found != version)
      fail("expected a checkpoint of version {}, got {}, which needs a later Kiln", version, found);
    return file.text(parts_key);
  });
}

SavedState state_of(const std::string& part, const Shards& shards) {
  const std::string prefix = part + '.';
  SavedState state{{}, notes_under(shards.metadata(), prefix)};
  for (const std::string& name : shards.names()) {
    if (name.starts_with(prefix))
      state.tensors[name.substr(prefix.size())] = shards.tensor(name, FileMemory::wrap_array);
  }
  return state;
}

}  // namespace

Notes notes_under(const Notes& notes, const std::string& prefix) {
  Notes found;
  for (auto note = notes.lower_bound(prefix); note != notes.end() && note->first.starts_with(prefix); ++note)
    found[note->first.substr(prefix.size())] = note->second;
  return found;
}

bool restores_random_streams(const std::vector<CheckpointPart>& parts) {
  const auto is_module = [](const CheckpointPart& part) { return std::holds_alternative<Inventory>(part); };
  return parts.empty() || !std::ranges::all_of(parts, is_module);
}

std::map<std::string, SavedState> read_checkpoint_notes(std::string_view op,
                                                        const std::filesystem::path& path) {
  const Shards shards(op, path);
  const std::string saved = parts_in(shards);
  std::map<std::string, SavedState> parts;
  for (const std::string_view name : split_field_names(saved))
    parts[std::string(name)].notes = notes_under(shards.metadata(), std::string(name) + '.');
  return parts;
}

void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts) {
  in_context(about_file("save_checkpoint", path), [&] {
    NamedTensors tensors;
    io::Metadata metadata{{version_key, std::to_string(version)}};
    const Parts named(parts, /*with_random_streams=*/true);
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
  const std::string saved = parts_in(shards);
  const std::vector<std::string_view> saved_names = split_field_names(saved);

  const Parts named(parts, restores_random_streams(parts));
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
