#include "data/batches.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/scoped_value.hpp"
#include "core/shape_math.hpp"
#include "core/split_mix.hpp"
#include "tensor/random_stream.hpp"

namespace kiln::detail {
namespace {

std::uint64_t seed_for(std::uint64_t seed, std::int64_t part) {
  std::uint64_t state = split_mix(seed) ^ static_cast<std::uint64_t>(part);
  return split_mix(state);
}

}  // namespace

Batches::Batches(const AnyLoader::Plan& plan, std::function<AnyTensors(std::int64_t)> get, Executor& target)
    : plan_(plan), get_(std::move(get)), target_(target) {
  if (plan.batch_size < 1) fail("DataLoader: expected a positive batch_size, got {}", plan.batch_size);
  if (per_epoch() < 1) fail("DataLoader: {} sample(s) make no batch of {}", plan.samples, plan.batch_size);
  const auto& [index, count, agree_on_seed] = plan.shard;
  if (index < 0 || index >= count) fail("DataLoader: there is no shard {} among {}", index, count);
  if (count > 1) as_sharded_.emplace(autodiff::sharded_loaders);
  if (plan.batch_size < count)
    fail("DataLoader: cannot cut batches of {} into {} shards; batch_size is that of all together",
         plan.batch_size, count);
}

std::int64_t Batches::per_epoch() const {
  return plan_.drop_last ? plan_.samples / plan_.batch_size : ceil_div(plan_.samples, plan_.batch_size);
}

void Batches::reseed(std::optional<std::uint64_t> seed) {
  seed_ = seed;
  orders_.clear();
}

AnyLoader::Portion Batches::portion_of(std::int64_t number) const {
  const std::int64_t whole =
      std::min(plan_.batch_size, plan_.samples - number % per_epoch() * plan_.batch_size);
  const auto& [index, count, agree_on_seed] = plan_.shard;
  return {whole, whole / count + (index < whole % count ? 1 : 0)};
}

std::vector<std::int64_t> Batches::samples_of(std::int64_t number) const {
  const auto [whole, own] = portion_of(number);
  const auto& [index, count, agree_on_seed] = plan_.shard;
  const std::int64_t before =
      own == 0 ? 0 : whole / count * index + std::min<std::int64_t>(index, whole % count);
  std::vector<std::int64_t> samples(std::max<std::int64_t>(own, 1));
  std::iota(samples.begin(), samples.end(), number % per_epoch() * plan_.batch_size + before);
  if (!plan_.shuffle) return samples;

  const std::int64_t epoch = number / per_epoch();
  const std::scoped_lock lock(mutex_);
  std::erase_if(orders_, [&](const auto& kept) { return std::abs(kept.first - epoch) > 1; });
  Order& order = orders_[epoch];
  if (order.empty()) {
    order = host_vector<std::int64_t>(plan_.samples);
    std::iota(order.begin(), order.end(), 0);
    std::uint64_t state = seed_for(*seed_, epoch);
    for (std::size_t left = order.size(); left > 1; --left)
      std::swap(order[left - 1], order[split_mix(state) % left]);
  }
  for (std::int64_t& sample : samples) sample = order[sample];
  return samples;
}

AnyTensors Batches::sample(std::int64_t index, std::uint64_t epoch_seed) const {
  // Override the caller's scopes, so that a sample is the same on the calling thread as on a worker.
  const NoGrad no_grad;
  const Autocast no_autocast(DType::bf16, /*enabled=*/false);
  const ScopedValue own(private_stream,
                        PrivateStream{static_cast<std::int64_t>(seed_for(epoch_seed, index))});
  return get_(index);
}

AnyTensors Batches::make(std::int64_t number) const {
  const std::vector<std::int64_t> samples = samples_of(number);
  const std::uint64_t epoch_seed = seed_for(*seed_, number / per_epoch());
  std::vector<HostData> stacks;
  for (std::size_t row = 0; row < samples.size(); ++row) {
    const AnyTensors tensors = sample(samples[row], epoch_seed);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const TensorSpec& spec = tensors[i].spec();
      if (row == 0) stacks.push_back({spec, host_vector<std::byte>(spec.bytes() * samples.size())});
      if (spec != stacks[i].spec) {
        fail("DataLoader: cannot stack samples {} and {}, whose tensor {} is {} {} and {} {}", samples[0],
             samples[row], i, stacks[i].spec.dtype, stacks[i].spec.shape, spec.dtype, spec.shape);
      }
      download(tensors[i], spec.dtype, std::span(stacks[i].bytes).subspan(row * spec.bytes(), spec.bytes()));
    }
  }
  AnyTensors batch;
  for (const auto& [spec, bytes] : stacks)
    batch.push_back(
        upload(target_, {concat_shapes(samples.size(), spec.shape), spec.dtype}, spec.dtype, bytes));
  return batch;
}

}  // namespace kiln::detail
