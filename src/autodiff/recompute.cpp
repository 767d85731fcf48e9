#include "kiln/autodiff/recompute.hpp"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "autodiff/modes.hpp"
#include "autodiff/segment.hpp"
#include "core/fail.hpp"
#include "core/fork.hpp"
#include "core/scoped_value.hpp"
#include "ops/autocast_mode.hpp"
#include "tensor/cell_state.hpp"

// A checkpointed function is recorded like any other, so its graph needs no special treatment. Only what the
// nodes saved is dropped, and later taken from the nodes of a second run.
namespace kiln::detail::autodiff {
namespace {

/// All that the first run took from outside its arguments, in order, and what it made of that.
struct Log {
  struct Fetch {
    /// The identity of the cell that was read, which may be the random stream's. Null for a transfer.
    const void* cell;
    AnyTensor value;
  };

  std::vector<Fetch> fetches;
  std::vector<std::int64_t> settings;
  std::optional<DType> autocast = autocast_mode;
  std::vector<std::uint64_t> fingerprints;
};

[[noreturn]] void refuse_other_ops() {
  fail("checkpoint: the function did not repeat its first run; it must run the same ops on the same shapes");
}

/// A run of the function, which is in force on this thread while it lives.
class Run : public Segment, public CellObserver {
 public:
  void on_node(const Ref<OpNode>& node) override { nodes_.push_back(node); }
  const std::vector<Ref<OpNode>>& nodes() const { return nodes_; }

 private:
  std::vector<Ref<OpNode>> nodes_;
  ScopedValue<Segment*> as_segment_{segment, this};
  ScopedValue<CellObserver*> as_observer_{cell_observer, this};
};

class FirstRun final : public Run {
 public:
  FirstRun(Log& log, CellObserver* outer) : log_(log), outer_(outer) {}

  AnyTensor transfer(const std::function<AnyTensor()>& copy) override { return log(nullptr, copy); }
  AnyTensor read(const AnyCell& cell) override {
    return log(cell.identity(), [&] { return cell.value(); });
  }
  void write(const AnyCell& cell, const AnyTensor& value) override {
    const ScopedValue unobserved(cell_observer, outer_);
    cell.set(value);
  }
  std::int64_t read(const Setting::Shared& setting) override {
    return log_.settings.emplace_back(outer_ != nullptr ? outer_->read(setting) : setting->load());
  }
  void write(const Setting::Shared& setting, std::int64_t value) override {
    if (outer_ != nullptr) return outer_->write(setting, value);
    setting->store(value);
  }
  void on_creation(const AnyCell& cell) override {
    if (outer_ != nullptr) outer_->on_creation(cell);
  }

 private:
  /// A later run skips `fetch`, so nothing that happens inside it may be noted.
  AnyTensor log(const void* cell, const std::function<AnyTensor()>& fetch) {
    const ScopedValue<Segment*> outside(segment, nullptr);
    const ScopedValue unobserved(cell_observer, outer_);
    return log_.fetches.emplace_back(Log::Fetch{cell, fetch()}).value;
  }

  Log& log_;
  CellObserver* outer_;
};

class LaterRun final : public Run {
 public:
  explicit LaterRun(const Log& log) : log_(log) {}

  AnyTensor transfer(const std::function<AnyTensor()>& /*copy*/) override { return next(nullptr); }
  AnyTensor read(const AnyCell& cell) override { return next(cell.identity()); }
  void write(const AnyCell& /*cell*/, const AnyTensor& /*value*/) override {}
  std::int64_t read(const Setting::Shared& /*setting*/) override {
    if (settings_read_ == log_.settings.size()) refuse_other_ops();
    return log_.settings[settings_read_++];
  }
  void write(const Setting::Shared& /*setting*/, std::int64_t /*value*/) override {}
  void on_creation(const AnyCell& cell) override { own_cells_.insert(cell.identity()); }

  bool has_repeated_first() const {
    return position_ == log_.fetches.size() &&
           std::ranges::equal(nodes(), log_.fingerprints, {},
                              [](const Ref<OpNode>& node) { return node->fingerprint(); });
  }

 private:
  const AnyTensor& next(const void* cell) {
    if (position_ == log_.fetches.size()) refuse_other_ops();
    const Log::Fetch& fetch = log_.fetches[position_++];
    if (fetch.cell != cell && !(fetch.cell != nullptr && own_cells_.contains(cell))) refuse_other_ops();
    return fetch.value;
  }

  const Log& log_;
  ScopedValue<std::optional<DType>> autocast_{autocast_mode, log_.autocast};
  std::size_t position_ = 0;
  std::size_t settings_read_ = 0;
  /// Those that this run has made, in the place of ones that the first made.
  std::set<const void*> own_cells_;
};

/// Shared by the nodes of the first run, until backward has freed them all.
class Checkpoint final : public Lender {
 public:
  Checkpoint(Log log, std::function<void()> function)
      : log_(std::move(log)), function_(std::move(function)), saved_(log_.fingerprints.size()) {}

  // Each is lent only once, so that a retained graph holds no more than it did before backward.
  SavedTensors lend(std::size_t position) override {
    const std::scoped_lock lock(mutex_);
    if (saved_[position].empty()) recompute();
    return std::move(saved_[position]);
  }

 private:
  void recompute() {
    LaterRun run(log_);
    function_();
    if (!run.has_repeated_first()) refuse_other_ops();
    for (std::size_t i = 0; i < saved_.size(); ++i) saved_[i] = run.nodes()[i]->give_up_saved();
  }

  Log log_;
  std::function<void()> function_;
  Mutex mutex_;
  std::vector<SavedTensors> saved_;
};

}  // namespace

void run_checkpointed(const std::function<void()>& first, std::function<void()> again) {
  // Inside another checkpoint the ops become part of that one.
  if (!grad_enabled || segment != nullptr) return first();

  Log log;
  FirstRun run(log, cell_observer);
  first();
  for (const Ref<OpNode>& node : run.nodes()) log.fingerprints.push_back(node->fingerprint());
  const auto checkpoint = Ref<Checkpoint>::make(std::move(log), std::move(again));
  for (std::size_t i = 0; i < run.nodes().size(); ++i) run.nodes()[i]->give_up_saved(checkpoint, i);
}

}  // namespace kiln::detail::autodiff
