#include "runtime/run/op.hpp"

#include <algorithm>
#include <utility>

#include "codegen/nest_geometry.hpp"
#include "core/shape_math.hpp"
#include "ops/fused_nests.hpp"
#include "runtime/modes.hpp"

namespace kiln::detail::runtime {
namespace {

/// One of a nest's inputs: elements of an array's buffer, or an index if there is no array.
struct Source {
  const ArrayRef* array;
  const Layout* layout;
};

/// Prepares launches one after another, and collects their results.
class Binder {
 public:
  Binder(Engine& engine, std::span<ArrayRef> inputs, Arrays& results)
      : engine_(engine), inputs_(inputs), results_(results) {}

  /// `shapes`, unless it is empty, gives the results other shapes with the same elements in the same order.
  void bind(NestLaunch& launch, const Shape& space, AxisSet reduced, std::span<const Source> sources,
            std::span<const TensorSpec> shapes) {
    const ir::Nest& nest = *launch.nest;
    if (const Layout* const flat = nest.reduces ? nullptr : flat_layout(space, sources))
      return bind_flat(launch, *flat, sources);
    set_space(launch, space);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const auto [array, layout] = sources[i];
      add_operand(launch, array != nullptr ? (*array)->address_of(layout->offset) : nullptr, *layout);
      for (int axis = 0; nest.inputs[i].per_row && axis < launch.rank; ++axis) {
        if (reduced.contains(axis)) launch.operands.back().strides[axis] = 0;
      }
    }

    const LaunchOrder order = memory_order(launch);
    AxisOrder axes;
    for (int i = 0; i < launch.rank; ++i) axes.push_back(order[i]);
    for (std::size_t i = 0; i < nest.outputs.size(); ++i) {
      const Layout layout =
          Layout::dense(nest.outputs[i].per_row ? collapse_axes(space, reduced) : space, axes);
      const ArrayRef* const spare = find_spare(nest.may_overwrite[i], sources, layout);
      const bool is_reshaped = !shapes.empty() && shapes[i].shape != layout.shape;
      add_result(spare, is_reshaped ? *layout.reshaped(shapes[i].shape) : layout, nest.outputs[i].dtype);
      add_operand(launch, results_.back()->data(), layout);
    }
    arrange(launch, reduced, order);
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
    for (const auto [array, layout] : sources) {
      if (array == nullptr) return nullptr;
      if (layout->shape == space && layout->offset == 0 && layout->is_dense()) {
        flat = layout;
      } else if (layout->shape.rank() > 0) {
        return nullptr;
      }
    }
    return flat;
  }

  /// The fast path for dense operands. Sorting and merging axes would be a sixth of a small op's cost.
  void bind_flat(NestLaunch& launch, const Layout& layout, std::span<const Source> sources) {
    const auto add = [&](std::byte* data, bool advances) {
      launch.operands.emplace_back(data).strides[0] = advances ? 1 : 0;
    };
    launch.rank = launch.kept_rank = 1;
    launch.sizes[0] = layout.shape.numel();
    for (const auto [array, source] : sources)
      add((*array)->address_of(source->offset), source->shape.rank() > 0);
    for (std::size_t i = 0; i < launch.nest->outputs.size(); ++i) {
      add_result(find_spare(launch.nest->may_overwrite[i], sources, layout), layout,
                 launch.nest->outputs[i].dtype);
      add(results_.back()->data(), layout.shape.rank() > 0);
    }
  }

  /// Finds an input to overwrite. It prefers persistent memory, so that parameters and moments stay in place.
  static const ArrayRef* find_spare(std::span<const std::size_t> candidates, std::span<const Source> sources,
                                    const Layout& layout) {
    const ArrayRef* transient = nullptr;
    for (const std::size_t input : candidates) {
      const ArrayRef& array = *sources[input].array;
      if (!is_exclusive(array) || !sources[input].layout->same_as(layout) || !fills_buffer(*array, layout))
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

/// An input of a fused nest after its views.
struct Viewed {
  Layout layout;
  /// Takes the input's place if a reshape could not be a view.
  ArrayRef copy;
};

Viewed apply_views(Engine& engine, const FusedNests::Access& access, const ArrayRef* array,
                   const ir::Word*& words) {
  Viewed viewed{array != nullptr ? (*array)->layout() : *access.index, {}};
  Layout& layout = viewed.layout;
  for (const FusedNests::View& view : access.views) {
    if (layout.shape != view.shape) layout = layout.expanded(view.shape);
    if (const auto* slice = std::get_if<ops::Slice>(&view.op)) {
      layout = layout.sliced(slice->axis, static_cast<std::int64_t>(*words++), slice->length, slice->step);
    } else if (const std::optional<Layout> next = view_layout(view.op, layout)) {
      layout = *next;
    } else {
      const Array& source = viewed.copy ? *viewed.copy : **array;
      viewed.copy = engine.densify(view_of(source, layout), row_major(view.shape.rank()), source.dtype());
      viewed.copy->checks = (*array)->checks;
      layout = *view_layout(view.op, viewed.copy->layout());
    }
  }
  return viewed;
}

}  // namespace

[[gnu::flatten]] Arrays run_nest(Engine& engine, const BoundNest& bound, std::span<ArrayRef> inputs) {
  SmallVector<Source, 4> sources;
  for (const ArrayRef& input : inputs) sources.push_back({&input, &input->layout()});
  if (bound.index) sources.push_back({nullptr, &*bound.index});

  Arrays results;
  Binder binder(engine, inputs, results);
  NestLaunch launch;
  launch.nest = bound.nest;
  launch.arguments = bound.arguments;
  binder.bind(launch, bound.space, bound.reduced, sources, {});
  if (launch.rows() > 0) binder.run([&] { engine.launcher().launch(launch); });
  return results;
}

Arrays run_fused(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
                 std::span<ArrayRef> inputs) {
  Arrays arrays;
  Binder binder(engine, inputs, arrays);
  SmallVector<NestLaunch, 1> launches;
  SmallVector<ArrayRef, 2> copies;
  SmallVector<CheckRange, 4> checks;
  const ArrayRef* input = inputs.data();
  const ir::Word* words = op.arguments.data();

  for (const FusedNests::Member& member : op.nests->members) {
    SmallVector<Viewed, 4> viewed;
    viewed.reserve(member.inputs.size());
    SmallVector<Source, 8> sources;
    for (const FusedNests::Access& access : member.inputs) {
      const ArrayRef* const array = access.index ? nullptr : input++;
      if (array != nullptr && access.views.empty()) {
        sources.push_back({array, &(*array)->layout()});
        continue;
      }
      const Viewed& view = viewed.emplace_back(apply_views(engine, access, array, words));
      sources.push_back({view.copy ? &view.copy : array, &view.layout});
    }

    for (const std::vector<std::size_t>& reads : member.nest->reads) {
      CheckRange& range = checks.emplace_back();
      for (const std::size_t read : reads) {
        if (sources[read].array != nullptr)
          range = engine.faults().merge(range, (*sources[read].array)->checks);
      }
    }

    NestLaunch& launch = launches.emplace_back();
    launch.nest = member.nest.get();
    launch.arguments = {words, member.nest->arguments.size()};
    words += launch.arguments.size();
    binder.bind(launch, member.space, member.reduced, sources, results.subspan(arrays.size()));
    for (Viewed& view : viewed) {
      if (view.copy) copies.push_back(std::move(view.copy));
    }
  }
  binder.run([&] { engine.launcher().launch_together(launches); });
  for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i]->checks = checks[i];
  return arrays;
}

}  // namespace kiln::detail::runtime
