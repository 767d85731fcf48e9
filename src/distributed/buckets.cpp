#include "distributed/buckets.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "distributed/device_collective.hpp"
#include "ops/operators.hpp"
#include "runtime/graph/effect.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail::distributed {
namespace {

using runtime::ArrayRef;
using runtime::Engine;
using Span = std::span<const ArrayRef>;

/// A small first bucket starts the overlap early.
constexpr std::int64_t first_bucket_bytes = 1 << 20;

/// For each leaf, its 1-based position in the order of a rank's gradients, or 0 if it has no gradient.
using GradientOrder = std::vector<std::int32_t>;

/// The leaves' distinct devices, in order of first appearance.
std::vector<Executor*> devices_of(std::span<const Ref<MarkedLeaf>> leaves) {
  std::vector<Executor*> devices;
  for (const Ref<MarkedLeaf>& leaf : leaves) {
    if (std::ranges::count(devices, &leaf->executor) == 0) devices.push_back(&leaf->executor);
  }
  return devices;
}

/// What the ranks must agree on for their buckets to be alike.
std::string describe(std::int64_t bucket_bytes, std::span<const Ref<MarkedLeaf>> leaves) {
  std::string text = fmt::format("a reduction of gradients in buckets of {} bytes\n", bucket_bytes);
  const std::vector<Executor*> devices = devices_of(leaves);
  for (const Ref<MarkedLeaf>& leaf : leaves) {
    const auto device = std::ranges::find(devices, &leaf->executor) - devices.begin();
    text += fmt::format("the leaf '{}' of {} {}{}{}\n", leaf->id, leaf->spec.dtype, leaf->spec.shape,
                        leaf->averages ? "" : ", summed",
                        device == 0 ? "" : fmt::format(", on its device {}", device + 1));
  }
  return text;
}

class Buckets final : public autodiff::Reducer::Round {
 public:
  Buckets(std::string_view op, std::shared_ptr<Group> group, std::span<const Ref<MarkedLeaf>> own)
      : op_(op), group_(std::move(group)), gradients_(own.size()) {
    Group::Leaves by_id = group_->leaves();
    std::map<std::string_view, std::int32_t> own_turns;
    for (const Ref<MarkedLeaf>& leaf : own) {
      by_id[leaf->id] = {leaf};
      own_turns.emplace(leaf->id, static_cast<std::int32_t>(own_turns.size() + 1));
    }
    for (auto& [id, namesakes] : by_id) {
      leaves_.push_back(namesakes.back());
      receivers_.push_back(std::move(namesakes));
      turns_.push_back(own_turns[id]);
    }
    if (leaves_.empty()) fail("{}: no leaf has been marked in this world", op);
    plan(agree_on_turns(*(own.empty() ? leaves_[0] : own[0])));
  }
  Buckets(const Buckets&) = delete;
  Buckets& operator=(const Buckets&) = delete;
  ~Buckets() override {
    if (!is_finished_) group_->wire.abandon("an error interrupted a reduction of gradients");
  }

  void take(AnyTensor gradient) override {
    gradients_[taken_++] = std::move(gradient);
    start_full_buckets();
  }

  void finish(Gradients& gradients) override {
    start_full_buckets();
    for (Bucket& bucket : buckets_) deliver(bucket, gradients);
    is_finished_ = true;
  }

 private:
  /// A bucket's all-reduce in flight, shared by the effects that start and finish it. A recording keeps both.
  struct PendingReduce {
    std::shared_ptr<Group> group;
    std::optional<DeviceCollective> passage = {};
  };

  /// The device interconnect (NCCL) of each leaf's engine, or null. Each replay fills the map anew.
  using Fabrics = std::map<const Engine*, runtime::Fabric*>;

  /// Gradients of one device and one compute type, side by side.
  struct Bucket {
    /// The executor that the leaves' `Autodiff` executor wraps.
    Executor* executor;
    DType dtype;
    std::int64_t count = 0;
    std::vector<std::size_t> members = {};
    /// The bucket is full once this many of this rank's gradients have arrived.
    std::size_t last_turn = 0;
    std::shared_ptr<PendingReduce> flight = {};
    /// This rank's gradients and the sums, which must stay alive until the all-reduce ends.
    std::array<ArrayRef, 2> arrays = {};
  };

  Engine& engine_of(Executor& executor) const { return runtime::engine_below(op_, executor); }

  /// Returns each leaf's maximum position over all ranks. A replay throws if the result has changed.
  GradientOrder agree_on_turns(const MarkedLeaf& any) const {
    const auto agreed = std::make_shared<std::optional<GradientOrder>>();
    std::vector<Engine*> engines;
    for (Executor* const device : devices_of(leaves_)) engines.push_back(&engine_of(*device));
    const runtime::Effect effect = [op = op_, group = group_, own = turns_, agreed, engines,
                                    fabrics = fabrics_, text = describe(group_->bucket_bytes, leaves_)](
                                       Engine& /*engine*/, Span /*inputs*/, Span /*results*/) {
      group->wire.agree(op, text);
      const GradientOrder latest = group->wire.exchange_values<std::int32_t>(
          op, {Collective::Kind::all_reduce, DType::i32, std::ssize(own), /*takes_max=*/true}, own);
      if (agreed->value_or(latest) != latest) {
        group->wire.abandon("a rank used other distributed leaves than the recordings of the others expect");
        fail("capture: another rank now uses other distributed leaves than when this one recorded");
      }
      *agreed = latest;
      for (Engine* const engine : engines) (*fabrics)[engine] = fabric_among(op, *group, *engine);
    };
    runtime::run_effect(engine_of(any.executor), effect);
    return **agreed;
  }

  void plan(const GradientOrder& latest) {
    std::vector<std::size_t> order(leaves_.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](std::size_t i) { return latest[i] == 0; });
    std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(latest[i], i); });
    for (const std::size_t i : order) {
      const auto& [shape, dtype] = leaves_[i]->spec;
      if (shape.numel() > most_elements)
        fail("{}: expected fewer than 2^31 elements in '{}', got shape {}", op_, leaves_[i]->id, shape);
      Bucket fresh{leaves_[i]->executor.below(), compute_type(dtype)};
      if (!last_bucket_takes(fresh, shape.numel())) buckets_.push_back(std::move(fresh));
      Bucket& bucket = buckets_.back();
      bucket.count += shape.numel();
      bucket.members.push_back(i);
      bucket.last_turn = std::max<std::size_t>(bucket.last_turn, turns_[i]);
    }
  }

  bool last_bucket_takes(const Bucket& kind, std::int64_t count) const {
    if (buckets_.empty()) return false;
    const Bucket& last = buckets_.back();
    const std::int64_t full =
        buckets_.size() == 1 ? std::min(first_bucket_bytes, group_->bucket_bytes) : group_->bucket_bytes;
    return last.executor == kind.executor && last.dtype == kind.dtype &&
           last.count + count <= most_elements &&
           last.count * static_cast<std::int64_t>(size_of(last.dtype)) < full;
  }

  void start_full_buckets() {
    for (; started_ < buckets_.size() && buckets_[started_].last_turn <= taken_; ++started_)
      start(buckets_[started_]);
  }

  AnyTensor packed(const Bucket& bucket) {
    std::vector<AnyTensor> parts;
    for (const std::size_t i : bucket.members) {
      const MarkedLeaf& leaf = *leaves_[i];
      AnyTensor gradient = turns_[i] == 0 ? AnyTensor() : std::move(gradients_[turns_[i] - 1]);
      if (!gradient.defined()) gradient = full(*bucket.executor, leaf.spec, 0);
      parts.push_back(reshape(widen(std::move(gradient)), {leaf.spec.shape.numel()}));
    }
    return parts.size() == 1 ? std::move(parts[0]) : cat(parts, 0);
  }

  void start(Bucket& bucket) {
    bucket.flight = std::make_shared<PendingReduce>(group_);
    const Collective collective{Collective::Kind::all_reduce, bucket.dtype, bucket.count};
    const runtime::Effect effect = [flight = bucket.flight, fabrics = fabrics_, collective](
                                       Engine& engine, Span inputs, Span results) {
      flight->passage.emplace(*flight->group,
                              DeviceCollective::Route{fabrics->at(&engine), Link::Lane::buckets}, collective,
                              engine, inputs[0], results[0]);
    };
    auto& [own, sums] = bucket.arrays;
    own = runtime::unwrap_array(packed(bucket)).share();
    sums = runtime::run_effect(engine_of(*bucket.executor), effect, {&own, 1}, {&own->spec(), 1})[0];
  }

  void deliver(Bucket& bucket, Gradients& gradients) const {
    const runtime::Effect effect = [op = op_, flight = bucket.flight](Engine& /*engine*/, Span /*inputs*/,
                                                                      Span /*results*/) {
      flight->passage->finish(op);
    };
    runtime::run_effect(engine_of(*bucket.executor), effect, bucket.arrays);
    const AnyTensor sums = runtime::wrap_array(*bucket.executor, std::exchange(bucket.arrays, {})[1]);
    std::int64_t first = 0;
    for (const std::size_t i : bucket.members) {
      const auto& [shape, dtype] = leaves_[i]->spec;
      AnyTensor gradient = reshape(slice(sums, 0, first, first + shape.numel(), 1), shape);
      if (leaves_[i]->averages) gradient = std::move(gradient) / group_->wire.place().size;
      gradient = cast(std::move(gradient), dtype);
      for (const Ref<MarkedLeaf>& leaf : receivers_[i]) {
        if (leaf->spec == leaves_[i]->spec && &leaf->executor == &leaves_[i]->executor)
          GradientsAccess::set_leaf(gradients, leaf, gradient);
      }
      first += shape.numel();
    }
  }

  std::string_view op_;
  std::shared_ptr<Group> group_;
  /// One leaf for each id in the world, sorted by id, and its position among this rank's gradients.
  std::vector<Ref<MarkedLeaf>> leaves_;
  GradientOrder turns_;
  /// For each id, the leaves that get the result: the one that this rank used, or else all with that id.
  std::vector<std::vector<Ref<MarkedLeaf>>> receivers_;
  /// This rank's gradients, in order of arrival.
  std::vector<AnyTensor> gradients_;
  std::shared_ptr<Fabrics> fabrics_ = std::make_shared<Fabrics>();
  std::vector<Bucket> buckets_;
  std::size_t taken_ = 0;
  std::size_t started_ = 0;
  bool is_finished_ = false;
};

}  // namespace

std::unique_ptr<autodiff::Reducer::Round> begin_buckets(std::string_view op, std::shared_ptr<Group> group,
                                                        std::span<const Ref<MarkedLeaf>> own) {
  return std::make_unique<Buckets>(op, std::move(group), own);
}

}  // namespace kiln::detail::distributed
