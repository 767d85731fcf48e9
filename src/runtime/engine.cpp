#include "runtime/engine.hpp"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>
#include <vector>

#include "codegen/lower_nest.hpp"
#include "codegen/nest_geometry.hpp"
#include "core/fail.hpp"
#include "kiln/runtime/engine_backend.hpp"
#include "runtime/faults/commit.hpp"
#include "runtime/graph/trace.hpp"
#include "runtime/modes.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {

Engine::Engine(std::unique_ptr<Driver> driver)
    : driver_(std::move(driver)),
      traits_(driver_->traits()),
      pool_(*driver_, traits_),
      faults_(*driver_, traits_, pool_),
      launcher_(*driver_, traits_, pool_) {
  if (traits_.subgroup_size < 1 || !std::has_single_bit(static_cast<unsigned>(traits_.subgroup_size)))
    fail("{}: expected a power of two as the subgroup size, got {}", traits_.name, traits_.subgroup_size);
}

ops::Handle Engine::upload(const TensorSpec& spec, std::span<const std::byte> source) {
  if (is_complex(spec.dtype)) fail("{}: a device takes {} only as its parts", traits_.name, spec.dtype);
  ArrayRef array = allocate(spec, row_major(spec.shape.rank()));
  if (!source.empty()) driver_->upload(source, array->data());
  return array;
}

void Engine::download(const ops::Handle& handle, std::span<std::byte> target) {
  require_device();
  if (thread_modes.trace != nullptr) {
    fail(
        "capture: the function reads a tensor to the host, which a replay could not repeat; return the "
        "tensor instead");
  }
  const ArrayRef array = ArrayRef::downcast(handle);
  if (!target.empty())
    faults_.download(densify(array, row_major(array->shape().rank()), array->dtype())->data(), target);
  releases_.poll();
  faults_.throw_failures(array->checks);
}

void Engine::sync() {
  require_device();
  driver_->sync();
  releases_.poll();
  faults_.throw_failures({});
}

void Engine::flush() {
  driver_->flush();
  releases_.poll();
}

[[gnu::flatten]] Handles Engine::run(const ops::Call& call, std::span<ops::Handle> inputs) {
  require_device();
  Trace* const trace = thread_modes.trace;
  return erase_all(trace != nullptr ? run_and_trace(*trace, call, inputs) : run_on_arrays(call, inputs));
}

Arrays Engine::run_on_arrays(const ops::Call& call, std::span<ops::Handle> inputs) {
  SmallVector<ArrayRef, 8> arrays;
  CheckRange checks;
  for (ops::Handle& input : inputs) {
    checks = faults_.merge(checks, arrays.emplace_back(ArrayRef::downcast(std::move(input)))->checks);
  }
  try {
    if (!arrays.empty() && arrays[0]->is_last_good) {
      arrays[0]->is_last_good = false;
      arrays.back() = guarded_source(*this, call, arrays, checks);
    }
    const auto launch = [&] { return run_op(*this, call, arrays); };
    Arrays results = profiler_.is_on() ? profiler_.time(cost_of(call, arrays), launch) : launch();
    arrays.clear();
    if (std::holds_alternative<Fused>(call.op)) return results;
    for (ArrayRef& result : results) {
      // A shared result is one of the inputs, which other threads may be reading.
      if (result.unique()) result->checks = faults_.merge(checks, result->checks);
    }
    return results;
  } catch (const std::bad_alloc&) {
    std::ranges::move(arrays, inputs.begin());
    throw OutOfMemory(fmt::format("{}: out of host memory", ops::name(call.op)));
  } catch (...) {
    std::ranges::move(arrays, inputs.begin());
    throw;
  }
}

[[gnu::noinline]] Arrays Engine::run_and_trace(Trace& trace, const ops::Call& call,
                                               std::span<ops::Handle> inputs) {
  std::vector<std::size_t> slots;
  for (const ops::Handle& input : inputs) slots.push_back(trace.slot_of(*this, ArrayRef::downcast(input)));
  // A composite op's definition re-enters `run`, and its ops must not be traced as separate steps.
  const ScopedModes untraced({.persistent = thread_modes.persistent});
  has_used_host = false;
  Arrays results = run_on_arrays(call, inputs);
  if (has_used_host) trace.forbid_graph();
  trace.add_step(*this, call, std::move(slots), results);
  return results;
}

void Engine::count_graph_launch(std::int64_t kernels) {
  launcher_.count_launches(kernels);
  graphs_launched_.fetch_add(1, std::memory_order_relaxed);
}

Stats Engine::stats() const {
  Stats stats = pool_.stats();
  stats.kernels_launched = launcher_.launches();
  stats.kernels_compiled = driver_->compilations();
  stats.graphs_launched = graphs_launched_.load(std::memory_order_relaxed);
  driver_->add_counters(stats);
  return stats;
}

ArrayRef Engine::allocate(const TensorSpec& spec, const AxisOrder& order) {
  return ArrayRef::make(allocate(spec.bytes()), Layout::dense(spec.shape, order), spec.dtype);
}

ArrayRef Engine::densify(ArrayRef array, const AxisOrder& order, DType dtype) {
  if (array->dtype() == dtype && array->layout().is_dense(order)) return array;
  ArrayRef dense = allocate({array->shape(), dtype}, order);
  copy(*array, *dense);
  return dense;
}

void Engine::copy(const Array& source, const Array& target) {
  if (target.shape().numel() > 0) launcher_.launch(copy_launch(source, target));
}

ArrayRef Engine::clone(const Array& array) {
  ArrayRef dense = allocate(array.spec(), order_like(array));
  copy(array, *dense);
  return dense;
}

Executor& as_executor(Engine& engine) { return engine; }

Executor& start_engine(std::atomic<Executor*>& slot,
                       const std::function<std::unique_ptr<Driver>()>& make_driver) {
  // The lock is recursive, since a driver may start by using another backend.
  static Immortal<RecursiveMutex> mutex;
  const std::scoped_lock lock(*mutex);
  if (slot == nullptr) {
    std::unique_ptr<Driver> driver = make_driver();
    if (!driver) fail("make_driver: expected a driver, got null");
    slot = new Engine(std::move(driver));
  }
  return *slot;
}

}  // namespace kiln::detail::runtime
