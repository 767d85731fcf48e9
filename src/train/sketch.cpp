#include "train/sketch.hpp"

#include <chrono>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/split_mix.hpp"

namespace kiln::detail {
namespace {

/// This stride visits each index once, and spreads any number of steps over the whole dataset.
std::int64_t stride_through(std::int64_t samples) {
  auto stride = static_cast<std::int64_t>(0.618 * static_cast<double>(samples));
  while (std::gcd(stride, samples) != 1) ++stride;
  return stride;
}

}  // namespace

void Sketch::add(const HostData& data) {
  const auto& [shape, dtype] = data.spec;
  hash_ = stable_hash(std::as_bytes(std::span(shape.begin(), shape.end())), hash_);
  if (!is_floating(dtype)) {
    hash_ = stable_hash(data.bytes, hash_);
    return;
  }
  std::vector<double> values = host_vector<double>(shape.numel());
  convert_elements(dtype, data.bytes, DType::f64, std::as_writable_bytes(std::span(values)));
  const double tolerance = size_of(dtype) < 4 ? 4e-3 : 1e-5;
  for (const double value : values) {
    auto state = static_cast<std::uint64_t>(reals_++);
    std::uint64_t bits = split_mix(state);
    if (!std::isfinite(value)) {
      hash_ ^= bits;
      continue;
    }
    squared_slack_ += (tolerance * value) * (tolerance * value);
    for (double& projection : projections_) {
      projection += value * (static_cast<std::int16_t>(bits) / 32768.0);
      bits >>= 16;
    }
  }
}

bool Sketch::resembles(const Sketch& other) const {
  const auto is_near = [&](double a, double b) { return !(std::abs(a - b) > std::sqrt(squared_slack_)); };
  return hash_ == other.hash_ && reals_ == other.reals_ &&
         std::ranges::equal(projections_, other.projections_, is_near);
}

void Sketch::save(SavedState& state, const std::string& prefix) const {
  state.note(prefix + "hash", static_cast<std::int64_t>(hash_));
  state.note(prefix + "reals", reals_);
  state.note(prefix + "slack", squared_slack_);
  for (std::size_t i = 0; i < projections_.size(); ++i)
    state.note(prefix + std::to_string(i), projections_[i]);
}

std::optional<Sketch> Sketch::load(const SavedState& state, const std::string& prefix) {
  if (!state.notes.contains(prefix + "hash")) return std::nullopt;
  Sketch sketch;
  sketch.hash_ = static_cast<std::uint64_t>(state.integer(prefix + "hash"));
  sketch.reals_ = state.count(prefix + "reals");
  sketch.squared_slack_ = state.real(prefix + "slack");
  for (std::size_t i = 0; i < sketch.projections_.size(); ++i)
    sketch.projections_[i] = state.real(prefix + std::to_string(i));
  return sketch;
}

void DataSketch::add_next(const AnyLoader& loader) {
  const std::vector<HostData> sample = loader.peek(next_index_);
  tensors_.resize(sample.size());
  for (std::size_t i = 0; i < sample.size(); ++i) tensors_[i].add(sample[i]);
  ++samples_;
  next_index_ = (next_index_ + stride_through(loader.plan().samples)) % loader.plan().samples;
}

DataSketch DataSketch::of(const AnyLoader& loader) {
  using Clock = std::chrono::steady_clock;
  constexpr std::int64_t least_samples = 8;
  const auto deadline = Clock::now() + std::chrono::milliseconds(250);
  DataSketch sketch;
  try {
    while (sketch.samples_ < loader.plan().samples &&
           (sketch.samples_ < least_samples || Clock::now() < deadline))
      sketch.add_next(loader);
  } catch (const std::exception&) {
    // The loader reports a bad sample with its batch, and the run must be resumable once the sample is fixed.
    return sketch;
  }
  return sketch;
}

bool DataSketch::describes(const AnyLoader& loader) const {
  const auto read_as_many = [&] {
    DataSketch sketch;
    while (sketch.samples_ < std::min(samples_, loader.plan().samples)) sketch.add_next(loader);
    return sketch.tensors_;
  };
  const std::vector<Sketch> found = read_as_many();
  if (found.size() != tensors_.size()) return false;
  if (std::ranges::equal(tensors_, found, &Sketch::resembles)) return true;
  // A tensor that the dataset draws with a generator of its own differs at each reading, and proves nothing.
  const std::vector<Sketch> again = read_as_many();
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!tensors_[i].resembles(found[i]) && found[i].resembles(again[i])) return false;
  }
  return true;
}

void DataSketch::save(SavedState& state, const std::string& prefix) const {
  state.note(prefix + "samples", samples_);
  for (std::size_t i = 0; i < tensors_.size(); ++i) tensors_[i].save(state, fmt::format("{}{}.", prefix, i));
}

DataSketch DataSketch::load(const SavedState& state, const std::string& prefix) {
  DataSketch sketch;
  if (state.notes.contains(prefix + "samples")) sketch.samples_ = state.count(prefix + "samples");
  while (const auto tensor = Sketch::load(state, fmt::format("{}{}.", prefix, sketch.tensors_.size())))
    sketch.tensors_.push_back(*tensor);
  return sketch;
}

}  // namespace kiln::detail
