#include <algorithm>
#include <vector>

#include "core/arithmetic.hpp"
#include "cpu/candidates.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::Array;
using runtime::ArrayRef;

/// A convolution as matrix products: rows are the pixels of a `WindowWalk` piece, the sum runs over taps and
/// source channels, and columns are the result's channels.
class Correlation {
 public:
  Correlation(const TunedCall& call, const ops::Conv& conv, const WindowWalk& walk, const Array& source,
              const Array& result, bool transposed)
      : call_(call),
        walk_(walk),
        source_(source.data()),
        result_(result.data()),
        groups_(conv.groups),
        taps_(conv.window.taps()),
        depth_(source.shape()[1] / groups_),
        columns_(result.shape()[1] / groups_),
        transposed_(transposed) {}

  enum class Loops : std::uint8_t { panels, narrow, depthwise };

  void run(Loops loops) const {
    switch (loops) {
      case Loops::panels: return run_panels();
      case Loops::narrow: return run_narrow();
      case Loops::depthwise: return run_depthwise();
    }
  }

 private:
  struct Tables {
    std::vector<Offsets> pixels;
    std::vector<Offsets> terms;
  };

  /// Calls `body(tables, piece, part)` for each of the `parts` of each piece, with `tables.pixels` filled in.
  template <class Body>
  void for_pieces(std::int64_t parts, const Body& body) const {
    const std::int64_t cost =
        walk_.mean_piece_pixels() * taps_ * depth_ * groups_ * (columns_ + 4) / (4 * parts);
    parallel_for(walk_.pieces() * parts, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
      Tables tables;
      for (std::int64_t task = begin; task < end; ++task) {
        walk_.list_pixels(task / parts, tables.pixels);
        if (!tables.pixels.empty()) body(tables, task / parts, task % parts);
      }
    });
  }

  IndirectProduct product(const Tables& tables, std::int64_t group, std::int64_t column, std::int64_t columns,
                          const void* weights, std::int64_t panel_stride) const {
    return {.rows = tables.pixels,
            .terms = tables.terms,
            .columns = columns,
            .a = call_.at(source_, group * depth_),
            .b = weights,
            .panel_stride = panel_stride,
            .c = call_.at(result_, group * columns_ + column)};
  }

  /// The weight of group `group` with its axes as columns, source channels and taps.
  Layout group_weight(const Array& weight, std::int64_t group) const {
    const std::int64_t rows = weight.shape()[0] / groups_;
    Layout layout = weight.layout().sliced(0, group * rows, rows, 1);
    if (transposed_) {
      std::swap(layout.shape[0], layout.shape[1]);
      std::swap(layout.strides[0], layout.strides[1]);
    }
    return layout;
  }

  /// Where each tap and source channel of a column lies in `weight`.
  std::vector<Offsets> weight_rows(const Layout& weight) const {
    std::vector<Offsets> rows;
    rows.reserve(taps_ * depth_);
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      std::int64_t offset = 0;
      std::int64_t rest = tap;
      for (int axis = weight.shape.rank() - 1; axis >= 2; rest /= weight.shape[axis--])
        offset += rest % weight.shape[axis] * weight.strides[axis];
      for (std::int64_t channel = 0; channel < depth_; ++channel)
        rows.push_back({0, offset + channel * weight.strides[1]});
    }
    return rows;
  }

  /// Packs the weight as [group, panel, tap, source channel, column].
  Ref<runtime::Allocation> pack_panels(std::int64_t panels, std::int64_t panel_stride) const {
    const ArrayRef weight = call_.widened(1);
    const std::vector<Offsets> rows = weight_rows(group_weight(*weight, 0));
    Ref<runtime::Allocation> packed =
        call_.engine.allocate(groups_ * panels * panel_stride * call_.element_bytes);
    parallel_for(groups_ * panels, grain_for(8 * panel_stride), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t panel = begin; panel < end; ++panel) {
        const Layout layout = group_weight(*weight, panel / panels);
        const std::int64_t column = panel % panels * call_.loops.panel_width;
        call_.loops.pack_panel(
            call_.at(packed->address(), panel * panel_stride),
            call_.at(weight->buffer()->address(), layout.offset + column * layout.strides[0]), rows,
            std::min(call_.loops.panel_width, columns_ - column), layout.strides[0]);
      }
    });
    return packed;
  }

  void run_panels() const {
    const std::int64_t width = call_.loops.panel_width;
    const std::int64_t panels = ceil_div(columns_, width);
    const std::int64_t panel_stride = taps_ * depth_ * width;
    const Ref<runtime::Allocation> packed = pack_panels(panels, panel_stride);

    // If there are few pieces, tasks are also split by columns.
    constexpr std::int64_t plentiful_tasks = 64;
    const std::int64_t part_panels = ceil_div(panels, ceil_div(plentiful_tasks, walk_.pieces()));
    for_pieces(ceil_div(panels, part_panels), [&](Tables& tables, std::int64_t piece, std::int64_t part) {
      walk_.list_taps(piece, tables.terms, depth_ * width, depth_, width);
      const std::int64_t column = part * part_panels * width;
      for (std::int64_t group = 0; group < groups_; ++group) {
        const std::byte* const weights =
            call_.at(packed->address(), (group * panels + part * part_panels) * panel_stride);
        call_.loops.indirect_product(product(
            tables, group, column, std::min(part_panels * width, columns_ - column), weights, panel_stride));
      }
    });
  }

  void run_narrow() const {
    // The weight is packed as [group, column, tap, source channel].
    const std::int64_t column_stride = taps_ * depth_;
    const Array& weight = *call_.inputs[1];
    const Ref<runtime::Allocation> packed =
        call_.engine.allocate(groups_ * columns_ * column_stride * call_.element_bytes);
    for (std::int64_t group = 0; group < groups_; ++group) {
      const Layout from = group_weight(weight, group);
      Layout to = Layout::dense(from.shape, channels_last(from.shape.rank()));
      to.offset = group * columns_ * column_stride;
      call_.engine.copy(*view_of(weight, from), *ArrayRef::make(packed, to, call_.dtype));
    }
    for_pieces(1, [&](Tables& tables, std::int64_t piece, std::int64_t /*part*/) {
      walk_.list_taps(piece, tables.terms, depth_);
      for (std::int64_t group = 0; group < groups_; ++group) {
        const std::byte* const weights = call_.at(packed->address(), group * columns_ * column_stride);
        call_.loops.narrow_product(product(tables, group, 0, columns_, weights, column_stride), depth_);
      }
    });
  }

  /// Each group is one channel, so the groups serve as columns.
  void run_depthwise() const {
    const ArrayRef& weight = call_.inputs[1];
    const ArrayRef packed = call_.engine.densify(weight, taps_first(weight->shape().rank()), call_.dtype);
    for_pieces(1, [&](Tables& tables, std::int64_t piece, std::int64_t /*part*/) {
      walk_.list_taps(piece, tables.terms, groups_);
      call_.loops.columnwise_product(product(tables, 0, 0, groups_, packed->data(), 0));
    });
  }

  const TunedCall& call_;
  const WindowWalk& walk_;
  std::byte* source_;
  std::byte* result_;
  std::int64_t groups_;
  std::int64_t taps_;
  /// The channels of one group in the source and in the result.
  std::int64_t depth_;
  std::int64_t columns_;
  /// Whether the result's channels run along the weight's second axis, and the sum along its first.
  bool transposed_;
};

template <Correlation::Loops Loops>
void run_correlation(const TunedCall& call, const Array& result) {
  const ops::Conv& conv = *runtime::conv_of(call.call);
  const bool transposed = runtime::tuned_op(call.call) == TunedOp::conv_data_grad;
  const Array& source = *call.inputs[0];
  const WindowWalk walk(conv.window, transposed ? backward_slides(conv.window) : forward_slides(conv.window),
                        source.layout(), result.layout());
  Correlation(call, conv, walk, source, result, transposed).run(Loops);
}

/// `depth` and `columns` are the channels of one group in the source and in the result.
SmallVector<CpuCandidate, 2> candidates_for(std::int64_t depth, std::int64_t columns, std::int64_t lanes) {
  using enum Correlation::Loops;
  if (depth == 1 && columns == 1) return {CpuCandidate{"depthwise", run_correlation<depthwise>}};
  SmallVector<CpuCandidate, 2> candidates{
      CpuCandidate{"panels", run_correlation<panels>},
      CpuCandidate{"narrow", run_correlation<narrow>, columns <= lanes && depth >= lanes}};
  // With so few columns, the lanes of a panel would mostly hold padding.
  if (2 * columns <= lanes && depth >= 2 * lanes) std::swap(candidates[0], candidates[1]);
  return candidates;
}

}  // namespace

AxisOrder taps_first(int rank) {
  AxisOrder order;
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  order.push_back(0);
  return order;
}

runtime::Arrays correlate(const TunedCall& call, const ops::Conv& conv) {
  const AxisOrder order = channels_last(conv.window.rank + 2);
  const runtime::Arrays inputs{call.image(0), call.inputs[1]};
  ArrayRef result = call.allocate(order);
  const auto candidates = candidates_for(inputs[0]->shape()[1] / conv.groups,
                                         result->shape()[1] / conv.groups, call.loops.vector_lanes);
  if (!run_best(TunedCall(call.kernels, call.engine, call.call, inputs), *result, candidates)) return {};
  return call.finish(std::move(result), order);
}

runtime::Arrays run_op(const TunedCall& call, const ops::Conv& conv) { return correlate(call, conv); }

}  // namespace kiln::detail::cpu
