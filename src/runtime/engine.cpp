#include "runtime/engine.hpp"

#include <algorithm>
#include <utility>

#include "core/shape_math.hpp"
#include "kiln/runtime/engine_backend.hpp"
#include "ops/lower_nest.hpp"
#include "runtime/nest_geometry.hpp"
#include "runtime/run_op.hpp"

namespace kiln::detail::runtime {
namespace {

AxisOrder as_axis_order(const LaunchOrder& order, int rank) {
  AxisOrder axes;
  for (int i = 0; i < rank; ++i) axes.push_back(order[i]);
  return axes;
}

}  // namespace

Engine::Engine(std::unique_ptr<Driver> driver)
    : driver_(std::move(driver)),
      traits_(driver_->traits()),
      pool_(*driver_, traits_),
      faults_(*driver_, traits_, pool_),
      launcher_(*driver_, traits_) {}

ops::Handle Engine::upload(const TensorSpec& spec, std::span<const std::byte> source) {
  ArrayRef array = allocate(spec, row_major(spec.shape.rank()));
  if (!source.empty()) driver_->upload(source, array->data());
  return array;
}

void Engine::download(const ops::Handle& handle, std::span<std::byte> target) {
  const ArrayRef array = ArrayRef::downcast(handle);
  if (!target.empty())
    driver_->download(densify(array, row_major(array->shape().rank()), array->dtype())->data(), target);
  faults_.throw_failures(array->checks);
}

void Engine::sync() {
  driver_->sync();
  faults_.throw_failures({});
}

Handles Engine::run(const ops::Call& call, std::span<ops::Handle> inputs) {
  SmallVector<ArrayRef, 8> arrays;
  CheckRange checks;
  for (ops::Handle& input : inputs) {
    checks = faults_.merge(checks, arrays.emplace_back(ArrayRef::downcast(std::move(input)))->checks);
  }
  Handles results;
  for (ArrayRef& result : run_op(*this, call, arrays)) {
    // A shared result is one of the inputs, which other threads may be reading.
    if (result.unique()) result->checks = faults_.merge(checks, result->checks);
    results.push_back(std::move(result));
  }
  return results;
}

Stats Engine::stats() const {
  Stats stats = pool_.stats();
  stats.kernels_launched = launcher_.launches();
  stats.kernels_compiled = driver_->compilations();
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
  if (target.shape().numel() == 0) return;
  const ops::Call cast{ops::Map{ops::Fn::copy, target.dtype()}, {target.spec()}};
  const TensorSpec* const spec = &source.spec();

  NestLaunch launch;
  launch.nest = lower_to_nest(cast, {&spec, 1}).nest;
  set_space(launch, target.shape());
  // The target comes first while the order is chosen: scattered writes cost more than scattered reads.
  add_operand(launch, target.data(), target.layout());
  add_operand(launch, source.data(), source.layout());
  arrange(launch, {}, memory_order(launch));
  std::swap(launch.operands[0], launch.operands[1]);
  launcher_.launch(launch, pool_);
}

Arrays Engine::run_nest(const BoundNest& bound, std::span<ArrayRef> inputs) {
  const ir::Nest& nest = *bound.nest;
  NestLaunch launch;
  launch.nest = &nest;
  launch.arguments = bound.arguments;
  set_space(launch, bound.space);

  SmallVector<ArrayRef*, 8> array_of_input;
  const Layout* index = bound.indices.begin();
  ArrayRef* array = inputs.data();
  for (const ir::Nest::Input& input : nest.inputs) {
    array_of_input.push_back(input.is_index ? nullptr : array);
    if (input.is_index) {
      add_operand(launch, nullptr, *index++);
    } else {
      add_operand(launch, (*array)->data(), (*array)->layout());
      ++array;
    }
  }

  const LaunchOrder order = memory_order(launch);
  const AxisOrder axes = as_axis_order(order, launch.rank);
  Arrays results;
  for (std::size_t i = 0; i < nest.outputs.size(); ++i) {
    const ir::Nest::Output& output = nest.outputs[i];
    const Layout layout =
        Layout::dense(output.per_row ? collapse_axes(bound.space, bound.reduced) : bound.space, axes);
    const auto is_spare = [&](std::size_t input) {
      const ArrayRef& candidate = *array_of_input[input];
      return candidate && is_exclusive(candidate) && candidate->layout().same_as(layout);
    };
    if (const auto spare = std::ranges::find_if(nest.may_overwrite[i], is_spare);
        spare != nest.may_overwrite[i].end()) {
      results.push_back(std::move(*array_of_input[*spare]));
    } else {
      const std::size_t bytes = static_cast<std::size_t>(layout.shape.numel()) * size_of(output.dtype);
      results.push_back(ArrayRef::make(allocate(bytes), layout, output.dtype));
    }
    add_operand(launch, results.back()->data(), layout);
  }

  arrange(launch, bound.reduced, order);
  if (launch.rows() > 0) launcher_.launch(launch, pool_);
  return results;
}

ops::Handle upload(Engine& engine, const TensorSpec& spec, std::span<const std::byte> source) {
  return engine.upload(spec, source);
}
void download(Engine& engine, const ops::Handle& handle, std::span<std::byte> target) {
  engine.download(handle, target);
}
Handles run(Engine& engine, const ops::Call& call, std::span<ops::Handle> inputs) {
  return engine.run(call, inputs);
}
void sync(Engine& engine) { engine.sync(); }
Stats stats(Engine& engine) { return engine.stats(); }

}  // namespace kiln::detail::runtime
