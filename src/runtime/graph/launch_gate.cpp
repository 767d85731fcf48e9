#include "runtime/graph/launch_gate.hpp"

#include <algorithm>
#include <exception>
#include <mutex>
#include <utility>

#include "core/hash.hpp"
#include "core/scoped_value.hpp"
#include "kiln/core/error.hpp"

namespace kiln::detail::runtime {
namespace {

/// Longer runs would leave the device idle while the host prepares them.
constexpr std::size_t most_held = 32;
/// A graph of fewer launches saves nothing.
constexpr std::size_t least_in_graph = 3;
/// Recording costs several times as much as launching, so a run must show that it recurs.
constexpr std::uint32_t sightings_for_graph = 3;
constexpr std::size_t most_graphs = 1024;
constexpr std::size_t sighting_sets = std::size_t{1} << 14;
constexpr std::size_t sightings_per_set = 4;

/// The gate whose `run_together` this thread is inside.
constinit thread_local const LaunchGate* open_gate = nullptr;

}  // namespace

LaunchGate::Pause::Pause(LaunchGate& gate) : gate_(gate) {
  const std::scoped_lock lock(gate.mutex_);
  gate.release();
  ++gate.pauses_;
}

LaunchGate::Pause::~Pause() {
  const std::scoped_lock lock(gate_.mutex_);
  --gate_.pauses_;
}

void LaunchGate::run_together(const std::function<void()>& work) {
  try {
    const ScopedValue<const LaunchGate*> open(open_gate, this);
    work();
  } catch (...) {
    release();
    throw;
  }
  release();
}

void LaunchGate::launch(const std::shared_ptr<const Launchable>& code,
                        std::span<const std::uint64_t> parameters) {
  const std::scoped_lock lock(mutex_);
  if (open_gate == this && pauses_ == 0 && !is_launching_) {
    std::uint64_t hash = hash_combine(0, code->serial_);
    for (const std::uint64_t word : parameters) hash = hash_combine(hash, word);
    if (count_sighting(hash) > 1) {
      words_.insert(words_.end(), {code->serial_, parameters.size()});
      held_.push_back({code, words_.size(), parameters.size()});
      words_.insert(words_.end(), parameters.begin(), parameters.end());
      held_hash_ = hash_combine(held_hash_, hash);
      is_holding_.store(true, std::memory_order_release);
      if (held_.size() == most_held) release_held();
      return;
    }
  }
  release();
  const ScopedValue launching(is_launching_, true);
  code->launch(parameters);
}

std::uint32_t LaunchGate::count_sighting(std::uint64_t hash) {
  sightings_.resize(sighting_sets * sightings_per_set);
  const auto set = std::span(sightings_).subspan(hash % sighting_sets * sightings_per_set, sightings_per_set);
  const auto tag = static_cast<std::uint32_t>(hash >> 32);
  // A set is ordered from the most to the least recently seen.
  const auto found = std::ranges::find(set.first(set.size() - 1), tag, &Sightings::tag);
  const std::uint32_t count = found->tag == tag ? std::min(found->count + 1, sightings_for_graph) : 1;
  std::shift_right(set.begin(), found + 1, 1);
  set[0] = {tag, count};
  return count;
}

void LaunchGate::release_held() {
  const std::scoped_lock lock(mutex_);
  if (is_launching_ || held_.empty()) return;
  const ScopedValue launching(is_launching_, true);
  std::exception_ptr failure;
  try {
    if (const CommandGraph* const graph = graph_for_held()) {
      graph->launch();
      graphs_launched_.fetch_add(1, std::memory_order_relaxed);
    } else {
      launch_singly();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  held_.clear();
  words_.clear();
  held_hash_ = 0;
  is_holding_.store(false, std::memory_order_release);
  if (failure) std::rethrow_exception(failure);
}

const CommandGraph* LaunchGate::graph_for_held() {
  if (held_.size() < least_in_graph) return nullptr;
  if (const auto found = graphs_.find(held_hash_); found != graphs_.end())
    return found->second.words == words_ ? found->second.commands.get() : nullptr;
  if (count_sighting(held_hash_) < sightings_for_graph) return nullptr;

  if (graphs_.size() == most_graphs) {
    // Each run must prove itself again, or a loop with too many would record each one in every pass.
    graphs_.clear();
    sightings_.clear();
  }
  Graph& graph = graphs_[held_hash_];
  graph.words = words_;
  try {
    const Pins::Scope scope(graph.pins);
    graph.commands = record_([&] { launch_singly(); });
  } catch (const Error&) {
    return nullptr;
  }
  return graph.commands.get();
}

void LaunchGate::launch_singly() const {
  for (const Held& held : held_) held.code->launch(std::span(words_).subspan(held.first, held.count));
}

}  // namespace kiln::detail::runtime
