#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "cpu/candidates.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/matmul/column_product.hpp"
#include "cpu/scratch.hpp"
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

  enum class Loops : std::uint8_t { panels, columns, narrow, depthwise };

  void run(Loops loops) const {
    switch (loops) {
      case Loops::panels: return run_panels();
      case Loops::columns: return run_columns();
      case Loops::narrow: return run_narrow();
      case Loops::depthwise: return run_depthwise();
    }
  }

 private:
  struct Tables {
    std::vector<Offsets> pixels;
    std::vector<Offsets> terms;
    std::vector<Offsets> runs;
    /// The piece whose terms those are.
    std::int64_t listed = -1;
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

  std::int64_t panels() const { return ceil_div(columns_, call_.loops.panel_width); }
  /// A weight with few columns gets a narrower panel, so that no padding is fetched.
  std::int64_t pitch() const {
    return std::min(round_up(columns_, call_.loops.vector_lanes), call_.loops.panel_width);
  }

  /// Whether the taps of a filter are neighbours in the weight. A panel then keeps that order, and otherwise
  /// has the channels of a tap together.
  bool has_taps_inside(const Array& weight) const {
    const Layout column = group_weight(weight, 0).sliced(0, 0, 1, 1);
    return column.is_dense() || (taps_ > 4 && column.sliced(1, 0, 1, 1).is_dense());
  }

  /// Packs `channels` source channels of a panel, from `first` on. The panels are numbered through all
  /// groups.
  void pack(std::byte* target, const Array& weight, std::int64_t panel, std::int64_t first,
            std::int64_t channels) const {
    const Layout layout = group_weight(weight, panel / panels());
    const std::int64_t column = panel % panels() * call_.loops.panel_width;
    const std::int64_t columns = std::min(call_.loops.panel_width, columns_ - column);
    const std::int64_t start = layout.offset + column * layout.strides[0] + first * layout.strides[1];
    if (has_taps_inside(weight)) {
      const std::int64_t run = layout.sliced(0, 0, 1, 1).is_dense() ? channels : 1;
      for (std::int64_t channel = 0; channel < channels; channel += run) {
        call_.loops.weights[weight.dtype()].pack_block(call_.at(target, channel * taps_ * pitch()), pitch(),
                                                       0,
                                                       weight.address_of(start + channel * layout.strides[1]),
                                                       {run * taps_, columns, 1, layout.strides[0]});
      }
      return;
    }
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      std::int64_t offset = start;
      std::int64_t rest = tap;
      for (int axis = layout.shape.rank() - 1; axis >= 2; rest /= layout.shape[axis--])
        offset += rest % layout.shape[axis] * layout.strides[axis];
      call_.loops.weights[weight.dtype()].pack_block(
          call_.at(target, tap * channels * pitch()), pitch(), 0, weight.address_of(offset),
          {channels, columns, layout.strides[1], layout.strides[0]});
    }
  }

  void list_terms(std::int64_t piece, std::vector<Offsets>& terms, bool taps_are_inside,
                  std::int64_t channels) const {
    walk_.list_taps(piece, terms, taps_are_inside ? pitch() : channels * pitch(), channels,
                    taps_are_inside ? taps_ * pitch() : pitch());
  }

  /// Packs the whole weight, and then shares out the pixels.
  void run_panels() const {
    const ArrayRef& weight = call_.inputs[1];
    const std::int64_t width = call_.loops.panel_width;
    const std::int64_t panel_stride = taps_ * depth_ * pitch();
    const Ref<runtime::Allocation> packed =
        call_.engine.allocate(groups_ * panels() * panel_stride * call_.element_bytes);
    parallel_for(groups_ * panels(), grain_for(8 * panel_stride), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t panel = begin; panel < end; ++panel)
        pack(call_.at(packed->address(), panel * panel_stride), *weight, panel, 0, depth_);
    });

    // If there are few pieces, tasks are also split by columns.
    constexpr std::int64_t plentiful_tasks = 64;
    const std::int64_t part_panels = ceil_div(panels(), ceil_div(plentiful_tasks, walk_.pieces()));
    const bool taps_are_inside = has_taps_inside(*weight);
    for_pieces(ceil_div(panels(), part_panels), [&](Tables& tables, std::int64_t piece, std::int64_t part) {
      if (std::exchange(tables.listed, piece) != piece)
        list_terms(piece, tables.terms, taps_are_inside, depth_);
      const std::int64_t column = part * part_panels * width;
      for (std::int64_t group = 0; group < groups_; ++group) {
        const std::byte* const weights =
            call_.at(packed->address(), (group * panels() + part * part_panels) * panel_stride);
        call_.loops.indirect_product(product(
            tables, group, column, std::min(part_panels * width, columns_ - column), weights, panel_stride));
      }
    });
  }

  /// Shares out the panels. A task packs a few channels of its panel into its own cache, and at once applies
  /// them to all its pixels, so a weight that is larger than the images is read from memory only once.
  void run_columns() const {
    const ArrayRef& weight = call_.inputs[1];
    const std::int64_t step = ceil_div(depth_, ceil_div(depth_ * taps_, cached_terms));
    // The last step may have fewer channels, and then has terms of its own.
    std::array<std::vector<Tables>, 2> tables;
    for (const int is_short : {0, 1}) {
      tables[is_short].resize(is_short == 0 || depth_ % step != 0 ? walk_.pieces() : 0);
      for (std::int64_t piece = 0; Tables & own : tables[is_short]) {
        walk_.list_pixels(piece, own.pixels);
        list_terms(piece++, own.terms, has_taps_inside(*weight), is_short == 0 ? step : depth_ % step);
      }
    }
    const std::int64_t shares = row_shares(groups_ * panels(), walk_.pieces() * walk_.mean_piece_pixels());
    const std::int64_t cost =
        walk_.pieces() * walk_.mean_piece_pixels() * taps_ * depth_ * pitch() / (4 * shares);
    parallel_for(groups_ * panels() * shares, grain_for(cost), [&](std::int64_t begin, std::int64_t end) {
      Scratch packed(step * taps_ * pitch() * call_.element_bytes);
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t panel = task / shares;
        const std::int64_t column = panel % panels() * call_.loops.panel_width;
        for (std::int64_t first = 0; first < depth_; first += step) {
          pack(packed.data(), *weight, panel, first, std::min(step, depth_ - first));
          for (const Tables& piece : tables[first + step > depth_ ? 1 : 0]) {
            IndirectProduct part = product(piece, panel / panels(), column,
                                           std::min(pitch(), columns_ - column), packed.data(), 0);
            part.rows = share_of(part.rows, task % shares, shares);
            part.a = call_.at(source_, panel / panels() * depth_ + first);
            part.accumulate = first > 0;
            if (!part.rows.empty()) call_.loops.indirect_product(part);
          }
        }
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
    const std::int64_t joined = joined_pixels(groups_, call_.loops.vector_lanes);
    const Layout repeated{{taps_, joined, groups_}, {groups_, 0, 1}, packed->layout().offset};
    const ArrayRef wide = call_.engine.densify(view_of(*packed, repeated), row_major(3), call_.dtype);
    for_pieces(1, [&](Tables& tables, std::int64_t piece, std::int64_t /*part*/) {
      walk_.list_taps(piece, tables.terms, joined * groups_);
      take_runs(tables.pixels, tables.runs, joined, groups_);
      IndirectProduct part = product(tables, 0, 0, groups_, wide->data(), 0);
      call_.loops.columnwise_product(part);
      part.rows = tables.runs;
      part.columns *= joined;
      call_.loops.columnwise_product(part);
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
SmallVector<CpuCandidate, 3> candidates_for(std::int64_t depth, std::int64_t columns, std::int64_t pixels,
                                            std::int64_t lanes) {
  using Loops = Correlation::Loops;
  if (depth == 1 && columns == 1) return {CpuCandidate{"depthwise", run_correlation<Loops::depthwise>}};
  SmallVector<CpuCandidate, 3> candidates{
      CpuCandidate{"panels", run_correlation<Loops::panels>},
      CpuCandidate{"narrow", run_correlation<Loops::narrow>, columns <= lanes && depth >= lanes}};
  if (pixels <= most_column_rows)
    candidates.push_back({"columns", run_correlation<Loops::columns>, columns > lanes});
  // With so few columns, the lanes of a panel would mostly hold padding.
  if (2 * columns <= lanes && depth >= 2 * lanes) {
    std::swap(candidates[0], candidates[1]);
  } else if (pixels <= std::min(4 * columns, most_column_rows)) {
    std::swap(candidates[0], candidates[2]);
  }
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
  const auto candidates =
      candidates_for(inputs[0]->shape()[1] / conv.groups, result->shape()[1] / conv.groups,
                     result->shape().numel() / result->shape()[1], call.loops.vector_lanes);
  if (!run_best(TunedCall(call.kernels, call.engine, call.call, inputs), *result, candidates)) return {};
  return call.finish(std::move(result), order);
}

runtime::Arrays run_op(const TunedCall& call, const ops::Conv& conv) { return correlate(call, conv); }

}  // namespace kiln::detail::cpu
