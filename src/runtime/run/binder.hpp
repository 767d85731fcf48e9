#pragma once

#include <algorithm>
#include <span>

#include "codegen/nest_geometry.hpp"
#include "core/shape_math.hpp"
#include "runtime/engine.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {

/// One of a nest's inputs: elements of an array's buffer, or an index if there is no array.
struct Source {
  const ArrayRef* array;
  const Layout* layout;
  /// Set if `layout` only outlines a nested one, and so does not tell which elements are read.
  bool is_outline = false;
};

/// Prepares launches one after another, and collects their results.
class Binder {
 public:
  Binder(Engine& engine, std::span<ArrayRef> inputs, Arrays& results)
      : engine_(engine), inputs_(inputs), results_(results) {}

  /// The fast path for dense operands, which binds all of them or returns false. Sorting and merging axes
  /// would be a sixth of a small op's cost.
  bool bind_flat(NestLaunch& launch, const Shape& space, std::span<const Source> sources) {
    const Layout* const layout = launch.nest->reduces ? nullptr : flat_layout(space, sources);
    if (layout == nullptr) return false;
    const auto add = [&](std::byte* data, bool advances) {
      launch.operands.emplace_back(data).strides[0] = advances ? 1 : 0;
    };
    launch.rank = launch.kept_rank = 1;
    launch.sizes[0] = space.numel();
    for (const Source& source : sources)
      add((*source.array)->address_of(source.layout->offset), source.layout->shape.rank() > 0);
    for (std::size_t i = 0; i < launch.nest->outputs.size(); ++i) {
      add_result(find_spare(launch.nest->may_overwrite[i], sources, *layout), *layout,
                 launch.nest->outputs[i].dtype);
      add(results_.back()->data(), space.rank() > 0);
    }
    return true;
  }

  /// Returns the order in which the inputs' axes lie in memory.
  static LaunchOrder add_inputs(NestLaunch& launch, const Shape& space, AxisSet reduced,
                                std::span<const Source> sources) {
    set_space(launch, space);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const auto [array, layout, is_outline] = sources[i];
      add_operand(launch, array != nullptr ? (*array)->address_of(layout->offset) : nullptr, *layout);
      for (int axis = 0; launch.nest->inputs[i].per_row && axis < launch.rank; ++axis) {
        if (reduced.contains(axis)) launch.operands.back().strides[axis] = 0;
      }
    }
    return memory_order(launch);
  }

  /// Makes the nest's next output a result. If there is a `shape`, it adds or drops axes of size 1.
  void add_output(NestLaunch& launch, const Shape& space, AxisSet reduced, std::span<const Source> sources,
                  const LaunchOrder& order, const Shape* shape) {
    const std::size_t number = launch.operands.size() - sources.size();
    const ir::Nest::Output& output = launch.nest->outputs[number];
    const Layout layout =
        Layout::dense(output.per_row ? collapse_axes(space, reduced) : space, axes_of(order, space.rank()));
    const bool is_reshaped = shape != nullptr && *shape != layout.shape;
    add_result(find_spare(launch.nest->may_overwrite[number], sources, layout),
               is_reshaped ? *layout.reshaped(*shape) : layout, output.dtype);
    add_operand(launch, results_.back()->data(), layout);
  }

  static AxisOrder axes_of(const LaunchOrder& order, int rank) {
    AxisOrder axes;
    for (int i = 0; i < rank; ++i) axes.push_back(order[i]);
    return axes;
  }

  template <class Launch>
  void run(const Launch& launch) {
    const std::int64_t before = Launcher::launches_of_thread();
    try {
      launch();
    } catch (...) {
      if (Launcher::launches_of_thread() != before) forget_overwritten_inputs();
      throw;
    }
  }

 private:
  /// The layout of the results, if each source is either row-major over the whole space or a single number.
  static const Layout* flat_layout(const Shape& space, std::span<const Source> sources) {
    const Layout* flat = nullptr;
    for (const auto [array, layout, is_outline] : sources) {
      if (array == nullptr || is_outline) return nullptr;
      if (layout->shape == space && layout->offset == 0 && layout->is_dense()) {
        flat = layout;
      } else if (layout->shape.rank() > 0) {
        return nullptr;
      }
    }
    return flat;
  }

  /// Finds an input to overwrite. It prefers persistent memory, so that parameters and moments stay in place.
  static const ArrayRef* find_spare(std::span<const std::size_t> candidates, std::span<const Source> sources,
                                    const Layout& layout) {
    const ArrayRef* transient = nullptr;
    for (const std::size_t input : candidates) {
      const ArrayRef& array = *sources[input].array;
      if (sources[input].is_outline || !is_exclusive(array) || !sources[input].layout->same_as(layout) ||
          !fills_buffer(*array, layout))
        continue;
      if (array->buffer()->is_persistent()) return &array;
      if (transient == nullptr && !thread_modes.persistent) transient = &array;
    }
    return transient;
  }

  void add_result(const ArrayRef* spare, const Layout& layout, DType dtype) {
    if (spare == nullptr) {
      const std::size_t bytes = static_cast<std::size_t>(layout.shape.numel()) * size_of(dtype);
      results_.push_back(ArrayRef::make(engine_.allocate(bytes), layout, dtype));
    } else {
      results_.push_back((*spare)->layout().same_as(layout) ? *spare : view_of(**spare, layout));
    }
  }

  void forget_overwritten_inputs() {
    for (ArrayRef& input : inputs_) {
      const auto shares_memory = [&](const ArrayRef& result) { return result->buffer() == input->buffer(); };
      if (std::ranges::any_of(results_, shares_memory)) input = {};
    }
  }

  Engine& engine_;
  std::span<ArrayRef> inputs_;
  Arrays& results_;
};

}  // namespace kiln::detail::runtime
