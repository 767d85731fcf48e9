#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/capture/capture.hpp"
#include "kiln/dispatch/dispatch.hpp"
#include "kiln/tensor/creation.hpp"
#include "kiln/tensor/saved_state.hpp"

namespace kiln {
namespace detail {

/// The backend of a sample's first tensor.
template <class Sample>
struct SampleBackend {};
template <class B>
struct SampleBackend<Tensor<B>> {
  using Type = B;
};
template <class Sample>
  requires(std::tuple_size<Sample>::value > 0)
struct SampleBackend<Sample> : SampleBackend<std::tuple_element_t<0, Sample>> {};

template <class D>
using SampleOf = std::remove_cvref_t<decltype(std::declval<const D&>().get(std::int64_t{}))>;

}  // namespace detail

/// A map-style dataset. A sample is a tensor, or a pair, tuple or array of tensors. Several threads may call
/// `get` at once.
template <class D>
concept Dataset = requires(const D& dataset) {
  { dataset.size() } -> std::convertible_to<std::int64_t>;
  typename detail::SampleBackend<detail::SampleOf<D>>::Type;
};

/// One of the `count` parts into which every batch is cut, such as a rank's.
struct Shard {
  int index = 0;
  int count = 1;
  /// Maps the seed that a shuffling loader has drawn to the seed that all shards use; `World::shard` sets it.
  /// Without it, shards that were given no seed use 0.
  std::function<std::uint64_t(std::uint64_t)> agree_on_seed = {};
};

template <class B = Default>
struct DataLoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  /// The number of threads that prefetch batches. With 0, the calling thread makes each batch on demand.
  int num_workers = 0;
  /// Whether to leave out a last batch that is not full.
  bool drop_last = false;
  /// The batches that each worker keeps ready on the device.
  int prefetch_factor = 2;
  /// Decides each epoch's order, and the random numbers that `get` draws for each sample. By default each
  /// loader derives a different seed from `manual_seed`, at its first batch.
  std::optional<std::uint64_t> seed = {};
  std::optional<typename B::Device> device = {};
  /// The loader yields only this part of each batch of `batch_size`, so batches, epochs and checkpoints are
  /// the same for any shard count. Parts differ by one sample at most. An empty part repeats a sample, with a
  /// `weight` of 0.
  Shard shard = {};
};

namespace detail {

/// `DataLoader` for any dataset.
class AnyLoader : public Resumable {
 public:
  struct Plan {
    std::int64_t samples;
    std::int64_t batch_size;
    bool shuffle;
    bool drop_last;
    std::optional<std::uint64_t> seed;
    int workers;
    int prefetch_factor;
    Shard shard;
  };

  /// The number of samples in a whole batch, and in this shard's part of it.
  struct Portion {
    std::int64_t whole;
    std::int64_t own;
  };

  AnyLoader(const Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target);
  AnyLoader(AnyLoader&& other) noexcept;
  AnyLoader& operator=(AnyLoader&& other) noexcept;
  virtual ~AnyLoader();

  std::int64_t size() const;
  std::int64_t position() const;
  std::int64_t epoch() const { return position() / size(); }
  void seek(std::int64_t position);
  double weight() const;

  AnyTensors next_tensors();
  Portion latest_portion() const;
  const Plan& plan() const;

  /// Skips the rest of a started epoch, unless `seek` or a checkpoint has just set the position. Returns an
  /// id for `continue_loop`.
  std::int64_t begin_loop();
  /// Goes back to `position` if another loop has run inside this one.
  void continue_loop(std::int64_t loop, std::int64_t position);

  /// Sets the seed, unless the loader already has one.
  void default_seed_to(std::uint64_t seed);
  /// One sample, with random numbers that depend on its index alone.
  std::vector<HostData> peek(std::int64_t index) const;

 private:
  class State;

  std::string_view kind() const override { return "loader"; }
  SavedState save() const override;
  Commit prepare_load(const SavedState& saved) override;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace detail

/// Stacks a dataset's samples into batches on a device. The batches depend on the seed alone, whatever the
/// workers. While `get` runs, `Tensor<>`'s default device is the CPU.
///
///     for (const auto& [images, labels] : loader) ...
///
/// A loop runs through a whole epoch, also after a `break`. After `seek` or a loaded checkpoint it runs
/// through the rest of that epoch.
template <Dataset D>
class DataLoader : public detail::AnyLoader {
 public:
  /// The type of a sample. In a batch, each tensor has an extra leading axis.
  using Batch = detail::SampleOf<D>;
  using Backend = typename detail::SampleBackend<Batch>::Type;

  explicit DataLoader(D dataset, const DataLoaderOptions<Backend>& options = {})
      : DataLoader(std::make_shared<const D>(std::move(dataset)), options) {}

  /// The number of batches in an epoch.
  std::int64_t size() const { return AnyLoader::size(); }
  /// The number of batches that have been handed out, across all epochs.
  std::int64_t position() const { return AnyLoader::position(); }
  /// The epoch of the next batch, from 0.
  std::int64_t epoch() const { return AnyLoader::epoch(); }
  /// Makes the next batch the one at `position`.
  void seek(std::int64_t position) { AnyLoader::seek(position); }
  /// The factor for this shard's mean over the latest batch, such that averaging the shards gives the mean of
  /// the whole batch. It is 1 where the shards are equal.
  double weight() const { return AnyLoader::weight(); }

  /// Returns the next batch, continuing into the next epoch. If `get` threw for the batch, the exception is
  /// rethrown here, and the batch is skipped.
  Batch next() {
    detail::AnyTensors tensors = next_tensors();
    Batch batch;
    detail::capture::fill(batch, tensors);
    return batch;
  }

  class Iterator {
   public:
    const Batch& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_.reset();
      loader_->continue_loop(loop_, position_);
      if (loader_->epoch() == epoch_) advance();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class DataLoader;
    explicit Iterator(DataLoader& loader)
        : loader_(&loader), loop_(loader.begin_loop()), epoch_(loader.epoch()) {
      advance();
    }

    void advance() {
      position_ = loader_->position() + 1;
      batch_ = loader_->next();
    }

    DataLoader* loader_;
    std::int64_t loop_;
    std::int64_t epoch_;
    std::int64_t position_ = 0;
    std::optional<Batch> batch_;
  };

  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  using AnyLoader::begin_loop;
  using AnyLoader::continue_loop;
  using AnyLoader::default_seed_to;
  using AnyLoader::latest_portion;
  using AnyLoader::next_tensors;
  using AnyLoader::peek;
  using AnyLoader::plan;

  DataLoader(const std::shared_ptr<const D>& dataset, const DataLoaderOptions<Backend>& o)
      : AnyLoader(
            {static_cast<std::int64_t>(dataset->size()), o.batch_size, o.shuffle, o.drop_last, o.seed,
             o.num_workers, o.prefetch_factor, o.shard},
            [dataset](std::int64_t index) { return tensors_of(*dataset, index); },
            detail::executor_at<Backend>(o.device)) {}

  static detail::AnyTensors tensors_of(const D& dataset, std::int64_t index) {
    Batch sample;
    if constexpr (std::is_same_v<typename Backend::Device, Device>) {
      static const Device host("cpu");
      const DeviceGuard guard(host);
      sample = dataset.get(index);
    } else {
      sample = dataset.get(index);
    }
    detail::AnyTensors tensors;
    detail::capture::for_each_tensor(
        sample, [&](detail::AnyTensor& tensor) { tensors.push_back(std::move(tensor)); });
    return tensors;
  }
};

}  // namespace kiln
