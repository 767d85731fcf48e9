#include "kiln/tensor/random.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include <cmath>
#include "core/arithmetic.hpp"
#include "core/fork.hpp"
#include "core/shape_math.hpp"
#include "ops/along_axis.hpp"
#include "ops/complex.hpp"
#include "ops/operators.hpp"
#include "ops/shape_rules.hpp"
#include "runtime/engine.hpp"
#include "tensor/cell_state.hpp"
#include "tensor/random_stream.hpp"

namespace kiln {
namespace detail {
namespace {

AnyTensor upload_number(Executor& executor, std::int64_t number) {
  return upload(executor, {{}, DType::i64}, DType::i64, std::as_bytes(std::span(&number, 1)));
}

/// Moves the cell's value to `executor`. The value does not change, so the move bypasses the observer.
AnyTensor value_on(Executor& executor, const AnyCell& cell) {
  {
    LockedCell locked(cell);
    locked.make_portable();
    if (&locked.value().executor() != &executor) locked.set(transfer(locked.value(), executor));
  }
  // An observer may return an earlier value, which is still on another executor.
  return transfer(cell.value(), executor);
}

/// The seed and offsets with which each device's stream starts.
struct Start {
  std::int64_t seed = 0;
  /// Keyed by device name.
  std::map<std::string, std::int64_t> offsets = {};
  /// How many seeds `derive_seed` has derived from `seed`.
  std::int64_t derived = 0;

  std::int64_t offset_of(const Executor& device) const {
    if (const auto found = offsets.find(device.name()); found != offsets.end()) return found->second;
    std::int64_t furthest = 0;
    for (const auto& [name, offset] : offsets) furthest = std::max(furthest, offset);
    return furthest;
  }
};

bool is_lost_to_fork(const Executor* device) {
  const auto* const engine = dynamic_cast<const runtime::Engine*>(device);
  return engine != nullptr && engine->is_lost_to_fork();
}

class Streams final : public Resumable {
 public:
  RandomWords take(Executor& executor, std::int64_t blocks) {
    const std::scoped_lock lock(mutex_);
    Executor* const device = &bottom_of(executor);
    if (!by_device_.contains(device)) {
      by_device_.emplace(device,
                         Stream{AnyCell(upload_number(executor, start_.seed)),
                                AnyCell(upload_number(executor, start_.offset_of(*device))), &executor});
    }
    Stream& stream = by_device_.at(device);
    stream.last_user = &executor;
    const AnyTensor offset = value_on(executor, stream.offset);
    stream.offset.set(offset + blocks);
    return {value_on(executor, stream.seed), offset};
  }

  void restart(const Start& start) {
    const std::scoped_lock lock(mutex_);
    start_ = start;
    for (const auto& [device, stream] : by_device_) {
      if (is_lost_to_fork(device)) continue;
      stream.seed.set(upload_number(*stream.last_user, start.seed));
      stream.offset.set(upload_number(*stream.last_user, start.offset_of(*device)));
    }
  }

  std::uint64_t derive_seed() {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15ULL;
    const std::scoped_lock lock(mutex_);
    return static_cast<std::uint64_t>(start_.seed) +
           golden_ratio * static_cast<std::uint64_t>(start_.derived++);
  }

  std::string_view kind() const override { return "random"; }

  SavedState save() const override {
    const std::scoped_lock lock(mutex_);
    SavedState state;
    state.note("seed", start_.seed);
    state.note("derived", start_.derived);
    for (const auto& [name, offset] : start_.offsets) state.note(offset_key + name, offset);
    for (const auto& [device, stream] : by_device_) {
      if (!is_lost_to_fork(device)) state.note(offset_key + device->name(), read_size(stream.offset.value()));
    }
    return state;
  }

  Commit prepare_load(const SavedState& state) override {
    Start start{state.integer("seed")};
    if (state.notes.contains("derived")) start.derived = state.count("derived");
    for (const auto& [key, text] : state.notes) {
      if (key.starts_with(offset_key)) start.offsets[key.substr(key.find('.') + 1)] = state.count(key);
    }
    return [this, start] { restart(start); };
  }

 private:
  /// Philox's key, and the number of blocks of four words that have been used. Both stay on the device, so
  /// drawing needs nothing from the host. They are tensors of whichever backend drew last, so that they fuse.
  struct Stream {
    AnyCell seed;
    AnyCell offset;
    Executor* last_user;
  };

  static constexpr const char* offset_key = "offset.";

  mutable Mutex mutex_;
  Start start_;
  /// Keyed by the physical device, as `bottom_of` gives it.
  std::map<Executor*, Stream> by_device_;
};

Streams& streams() {
  static Immortal<Streams> instance;
  return *instance;
}

}  // namespace

RandomWords take_random_words(Executor& executor, std::int64_t count) {
  if (draw_policy != nullptr) return draw_policy->take(executor, count);
  const auto blocks = ceil_div<std::int64_t>(count, 4);
  if (!private_stream) return streams().take(executor, blocks);
  const std::int64_t offset = std::exchange(private_stream->offset, private_stream->offset + blocks);
  return {upload_number(executor, private_stream->seed), upload_number(executor, offset)};
}

AnyTensor random(Executor& executor, const ops::Random& op) {
  if (is_complex(op.spec.dtype) && op.distribution != ops::Random::Distribution::bits) {
    // A complex normal number has a variance of 1 in all.
    const double scale = op.distribution == ops::Random::Distribution::normal ? std::sqrt(0.5) : 1;
    const TensorSpec pairs{concat_shapes(op.spec.shape, 2), real_type(op.spec.dtype)};
    return view_as_complex(map(Fn::mul, random(executor, {pairs, op.distribution}), scale));
  }
  // Validate first, so that an invalid call does not advance the stream.
  ops::Call call{op, {}};
  infer_results(call, {});
  auto [seed, offset] = take_random_words(executor, op.spec.shape.numel() * op.words_per_element());
  return run(op, std::move(seed), std::move(offset));
}

std::uint64_t derive_seed() { return streams().derive_seed(); }

Resumable& random_streams() { return streams(); }

}  // namespace detail

void manual_seed(std::uint64_t seed) { detail::streams().restart({static_cast<std::int64_t>(seed)}); }

}  // namespace kiln
