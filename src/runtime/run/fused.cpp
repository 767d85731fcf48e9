#include "runtime/run/op.hpp"

#include <algorithm>
#include <utility>

#include "core/nested_layout.hpp"
#include "ops/fused_nests.hpp"
#include "runtime/run/binder.hpp"

namespace kiln::detail::runtime {
namespace {

using Lookup = FusedNests::Lookup;

/// An operand of a fused nest after its views.
struct Viewed {
  /// If there is a nested layout, this is only its outline.
  Layout layout;
  /// It has the shape of the space.
  std::unique_ptr<NestedLayout> nested = {};
  /// Takes the input's place if its strides cannot express the views.
  ArrayRef copy = {};
};

std::optional<Layout> apply(const FusedNests::View& view, const Layout& layout, const ir::Word*& starts) {
  if (layout.shape != view.shape) return apply(view, layout.expanded(view.shape), starts);
  const auto* const slice = std::get_if<ops::Slice>(&view.op);
  if (slice == nullptr) return view_layout(view.op, layout);
  return layout.sliced(slice->axis, static_cast<std::int64_t>(*starts++), slice->length, slice->step);
}

/// Returns nothing unless each view can be expressed. `starts` has the start of each slice.
std::optional<NestedLayout> nested_view(NestedLayout layout, std::span<const FusedNests::View> views,
                                        const ir::Word* starts, const Shape& space) {
  for (const FusedNests::View& view : views) {
    layout.expand(view.shape);
    const bool slices = std::holds_alternative<ops::Slice>(view.op);
    if (!apply_view(view.op, layout, slices ? static_cast<std::int64_t>(*starts++) : 0)) return std::nullopt;
  }
  layout.expand(space);
  return layout;
}

/// The lines of a table, with one for each index.
NestedLayout lines_of(const Array& table, const Lookup& lookup) {
  Layout layout = table.layout();
  // Every index into an empty table is refused, after a read of its first address.
  if (layout.shape.numel() == 0) layout = Layout::dense({}).expanded(layout.shape);
  layout.shape[lookup.axis] = lookup.count;
  return NestedLayout(layout, lookup.axis);
}

/// Splits the launch's axes into `fine`, where each operand has one stride for each, and arranges them.
void arrange_refined(NestLaunch& launch, const Shape& space, const Shape& fine,
                     std::span<const Viewed> operands, AxisSet reduced, const LaunchOrder& order) {
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    NestLaunch::PerAxis& strides = launch.operands[i].strides;
    Layout given{space, space, 0};
    for (int axis = 0; axis < space.rank(); ++axis) given.strides[axis] = strides[axis];
    NestedLayout layout = operands[i].nested ? *operands[i].nested : NestedLayout(given);
    layout.reshape(fine);
    const Layout flat = *layout.flat();
    std::ranges::copy(flat.strides, strides.begin());
  }

  LaunchOrder fine_order{};
  AxisSet fine_reduced;
  int placed = 0;
  set_space(launch, fine);
  for (const int axis : std::span(order).first(space.rank())) {
    const std::int64_t outside = sub_shape(space, 0, axis).numel();
    for (int part = 0; part < fine.rank(); ++part) {
      const std::int64_t through = sub_shape(fine, 0, part + 1).numel();
      if (through <= outside || through > outside * space[axis]) continue;
      fine_order[placed++] = part;
      if (reduced.contains(axis)) fine_reduced.insert(part);
    }
  }
  arrange(launch, fine_reduced, fine_order);
}

class FusedRun {
 public:
  FusedRun(Engine& engine, const Fused& op, std::span<const TensorSpec> specs, std::span<ArrayRef> inputs)
      : engine_(engine),
        op_(op),
        specs_(specs),
        input_(inputs.data()),
        words_(op.arguments.data()),
        binder_(engine, inputs, results_),
        checks_(specs.size()) {}

  Arrays run(const LaunchNest& launch) && {
    launches_.reserve(op_.nests->members.size());
    for (const FusedNests::Member& member : op_.nests->members) bind(member);
    binder_.run([&] {
      if (!launch) return engine_.launcher().launch_together(launches_);
      hand_checks_on();
      launch(launches_[0], results_);
    });
    for (IndexReport& report : reports_) {
      const CheckRange range = engine_.faults().add(std::move(report.slot), report.check);
      for (const std::size_t result : report.results) inherit(result, range);
    }
    hand_checks_on();
    return std::move(results_);
  }

 private:
  /// The check of one table's indices, and the results that depend on it.
  struct IndexReport {
    Ref<FaultLog::Slot> slot;
    IndexCheck check;
    SmallVector<std::size_t, 4> results;
  };

  void hand_checks_on() {
    for (std::size_t i = 0; i < results_.size(); ++i) results_[i]->checks = checks_[i];
  }

  void inherit(std::size_t result, CheckRange range) {
    checks_[result] = engine_.faults().merge(checks_[result], range);
  }

  void bind(const FusedNests::Member& member) {
    const ir::Nest& nest = *member.nest;
    sources_.clear();
    viewed_.clear();
    viewed_.reserve(nest.inputs.size() + nest.outputs.size());
    fine_.reset();
    for (const FusedNests::Access& access : member.inputs) add_source(access, member.space);
    for (std::size_t output = 0; output < nest.outputs.size(); ++output) {
      for (const std::size_t read : nest.reads[output]) {
        if (sources_[read].array != nullptr)
          inherit(member.outputs[output].result, (*sources_[read].array)->checks);
      }
    }

    NestLaunch& launch = launches_.emplace_back();
    launch.nest = &nest;
    launch.arguments = {words_, nest.arguments.size()};
    words_ += nest.arguments.size();
    const auto is_shared = [](const FusedNests::Store& store) { return store.part || store.lookup; };
    if (std::ranges::any_of(member.outputs, is_shared) || !binder_.bind_flat(launch, member.space, sources_))
      bind_strided(launch, member);
    for (Viewed& view : viewed_) {
      if (view.copy) copies_.push_back(std::move(view.copy));
    }
  }

  void bind_strided(NestLaunch& launch, const FusedNests::Member& member) {
    const LaunchOrder order = Binder::add_inputs(launch, member.space, member.reduced, sources_);
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (member.inputs[i].lookup)
        check_indices(launch, member, i, **sources_[i].array, *member.inputs[i].lookup);
    }
    for (const FusedNests::Store& store : member.outputs) {
      const TensorSpec& spec = specs_[store.result];
      const bool is_first = store.result == results_.size();
      if (store.lookup) {
        if (is_first) take_table();
        const Array& table = *results_[store.result];
        const Viewed& view = viewed_.emplace_back(as_nested(lines_of(table, *store.lookup)));
        add_operand(launch, table.data(), view.layout);
        check_indices(launch, member, launch.operands.size() - 1, table, *store.lookup);
      } else if (store.part) {
        if (is_first) results_.push_back(engine_.allocate(spec, Binder::axes_of(order, spec.shape.rank())));
        const Array& whole = *results_[store.result];
        const Layout& part = viewed_.emplace_back(Viewed{*view_layout(*store.part, whole.layout())}).layout;
        add_operand(launch, whole.address_of(part.offset), part);
      } else {
        binder_.add_output(launch, member.space, member.reduced, sources_, order, &spec.shape);
        viewed_.emplace_back();
      }
    }
    // An output that has its layout already may settle what the inputs leave open.
    const LaunchOrder loops = memory_order(launch);
    if (fine_) return arrange_refined(launch, member.space, *fine_, viewed_, member.reduced, loops);
    arrange(launch, member.reduced, loops);
  }

  /// Makes the next input the next result, in place if nothing else can see it.
  void take_table() {
    const ArrayRef& table = *input_++;
    inherit(results_.size(), table->checks);
    results_.push_back(writable(engine_, table, order_like(*table)));
  }

  void check_indices(NestLaunch& launch, const FusedNests::Member& member, std::size_t operand,
                     const Array& table, const Lookup& lookup) {
    const std::int64_t size = table.shape()[lookup.axis];
    IndexReport& report = reports_.emplace_back(
        IndexReport{engine_.faults().reserve(), {lookup.caller, lookup.axis, size, lookup.complaint}, {}});
    launch.operands[operand].indexed = {size, size > 1 ? table.strides()[lookup.axis] : 0,
                                        report.slot->address()};
    for (std::size_t output = 0; output < member.outputs.size(); ++output) {
      if (operand == sources_.size() + output || std::ranges::count(member.nest->reads[output], operand) > 0)
        report.results.push_back(member.outputs[output].result);
    }
  }

  void add_source(const FusedNests::Access& access, const Shape& space) {
    const ArrayRef* const array = access.index ? nullptr : input_++;
    if (array != nullptr && access.views.empty() && !access.lookup) {
      viewed_.emplace_back();
      return sources_.push_back({array, &(*array)->layout()});
    }
    const Viewed& view = viewed_.emplace_back(access.lookup ? view_table(access, *array, space)
                                                            : view_input(access, array, space));
    if (view.copy) view.copy->checks = (*array)->checks;
    sources_.push_back({view.copy ? &view.copy : array, &view.layout, view.nested != nullptr});
  }

  /// The layout must be flat, and have the shape of the space.
  Viewed as_nested(NestedLayout layout) {
    if (!fine_) layout.refine(fine_.emplace());
    return {layout.outline(), std::make_unique<NestedLayout>(std::move(layout))};
  }

  /// The planner has seen to it that a row-major table can be viewed.
  Viewed view_table(const FusedNests::Access& access, const ArrayRef& table, const Shape& space) {
    const auto view = [&](const Array& array) {
      return nested_view(lines_of(array, *access.lookup), access.views, nullptr, space);
    };
    if (std::optional<NestedLayout> layout = view(*table); layout && layout->flat())
      return as_nested(*std::move(layout));
    ArrayRef copy = engine_.densify(table, row_major(table->shape().rank()), table->dtype());
    Viewed viewed = as_nested(*view(*copy));
    viewed.copy = std::move(copy);
    return viewed;
  }

  Viewed view_input(const FusedNests::Access& access, const ArrayRef* array, const Shape& space) {
    Viewed viewed{array != nullptr ? (*array)->layout() : *access.index};
    for (auto view = access.views.begin(); view != access.views.end(); ++view) {
      if (const std::optional<Layout> next = apply(*view, viewed.layout, words_)) {
        viewed.layout = *next;
        continue;
      }
      std::optional<NestedLayout> nested =
          nested_view(NestedLayout(viewed.layout), {view, access.views.end()}, words_, space);
      if (Shape fine = fine_.value_or(space); nested && nested->refine(fine)) {
        fine_ = fine;
        words_ += std::count_if(view, access.views.end(),
                                [](const auto& rest) { return std::holds_alternative<ops::Slice>(rest.op); });
        return {nested->outline(), std::make_unique<NestedLayout>(*std::move(nested)),
                std::move(viewed.copy)};
      }
      const Array& source = viewed.copy ? *viewed.copy : **array;
      viewed.copy = engine_.densify(view_of(source, viewed.layout.expanded(view->shape)),
                                    row_major(view->shape.rank()), source.dtype());
      viewed.layout = *view_layout(view->op, viewed.copy->layout());
    }
    return viewed;
  }

  Engine& engine_;
  const Fused& op_;
  std::span<const TensorSpec> specs_;
  /// The next input and the next argument.
  const ArrayRef* input_;
  const ir::Word* words_;

  Arrays results_;
  Binder binder_;
  SmallVector<CheckRange, 4> checks_;
  SmallVector<NestLaunch, 1> launches_;
  SmallVector<ArrayRef, 2> copies_;
  std::vector<IndexReport> reports_;

  // These describe the member that is being bound.
  SmallVector<Source, 8> sources_;
  /// One for each operand.
  SmallVector<Viewed, 4> viewed_;
  /// Set if an operand is nested: the space without its axes of size 1, and split as far as the operands
  /// need.
  std::optional<Shape> fine_;
};

/// Runs a nest that takes the op's first input, its table, after the others.
Arrays run_with_table(Engine& engine, FusedNests::Member member, const TensorSpec& result,
                      std::span<ArrayRef> inputs) {
  const auto nests = std::make_shared<FusedNests>();
  nests->members.push_back(std::move(member));
  std::ranges::rotate(inputs, inputs.begin() + 1);
  try {
    return run_fused(engine, {nests, {}}, {&result, 1}, inputs);
  } catch (...) {
    std::ranges::rotate(inputs, inputs.end() - 1);
    throw;
  }
}

}  // namespace

Arrays run_fused(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
                 std::span<ArrayRef> inputs, const LaunchNest& launch) {
  return FusedRun(engine, op, results, inputs).run(launch);
}

Arrays run_gather(Engine& engine, const ops::Gather& op, std::span<ArrayRef> inputs) {
  const TensorSpec result{inputs[1]->shape(), inputs[0]->dtype()};
  if (result.shape.numel() == 0) return Arrays::of(engine.allocate(result, row_major(result.shape.rank())));
  const Lookup lookup{op.axis, result.shape[op.axis], op.caller, op.complaint};
  return run_with_table(engine, {gather_nest(result.dtype), result.shape, {}, {{}, {{}, {}, lookup}}, {{}}},
                        result, inputs);
}

Arrays run_atomic_scatter(Engine& engine, const ops::ScatterAdd& op, std::span<ArrayRef> inputs) {
  const Shape space = inputs[1]->shape();
  const Lookup lookup{op.axis, space[op.axis], op.caller};
  return run_with_table(engine, {scatter_nest(), space, {}, {{}, {}}, {{0, {}, lookup}}},
                        TensorSpec(inputs[0]->spec()), inputs);
}

}  // namespace kiln::detail::runtime
