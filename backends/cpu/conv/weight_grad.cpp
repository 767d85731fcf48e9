#include <algorithm>
#include <cstring>
#include <vector>

#include "core/arithmetic.hpp"
#include "cpu/candidates.hpp"
#include "cpu/conv/conv.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using runtime::Array;
using runtime::ArrayRef;

/// A weight's gradient as matrix products: rows are taps and input channels, the sum runs over the pixels of
/// a `WindowWalk` piece, and columns are output channels.
///
/// A task sums a block of the weight in its own cache. Where there are few blocks, the pieces are also
/// divided into parts, which are summed separately and then added in order. The parts depend on the sizes
/// alone, so the result is the same with any number of threads.
class WeightGradient {
 public:
  WeightGradient(const TunedCall& call, const ops::Conv& conv, const Array& gradient, const Array& x,
                 const Array& result)
      : call_(call),
        walk_(conv.window, forward_slides(conv.window), x.layout(), gradient.layout()),
        gradient_(gradient.data()),
        x_(x.data()),
        result_(result.data()),
        size_(result.shape().numel()),
        groups_(conv.groups),
        taps_(conv.window.taps()),
        depth_(result.shape()[1]),
        columns_(result.shape()[0] / groups_),
        group_panels_(ceil_div(columns_, call.loops.panel_width)),
        block_depth_(
            ceil_div(depth_, ceil_div(depth_, round_up<std::int64_t>(ceil_div(block_rows, taps_), 16)))),
        blocks_(is_depthwise() ? 1 : groups_ * group_panels_ * ceil_div(depth_, block_depth_)),
        cost_(walk_.pieces() * walk_.mean_piece_pixels() * size_ / 4),
        parts_(std::clamp<std::int64_t>(std::min({walk_.pieces() / grain_for(cost_ / walk_.pieces()),
                                                  partial_elements / size_, cost_ / size_ / 16}),
                                        1, ceil_div(plentiful_tasks, blocks_))) {
    if (parts_ > 1) partials_ = call.engine.allocate((parts_ - 1) * size_ * call.element_bytes);
  }

  void run() const {
    parallel_for(
        parts_ * blocks_, grain_for(cost_ / (parts_ * blocks_)), [&](std::int64_t begin, std::int64_t end) {
          Tables tables;
          for (std::int64_t task = begin; task < end; ++task)
            is_depthwise() ? sum_depthwise(tables, task) : sum_block(tables, task / blocks_, task % blocks_);
        });
    if (parts_ == 1) return;
    parallel_for(size_, grain_for(2 * parts_), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = 1; part < parts_; ++part)
        call_.add(call_.at(result_, begin), call_.at(sums(part), begin), end - begin);
    });
  }

 private:
  static constexpr std::int64_t plentiful_tasks = 48;
  /// A block has about this many taps and input channels, which share each packed panel.
  static constexpr std::int64_t block_rows = 96;
  /// The most elements that the partial sums may take together.
  static constexpr std::int64_t partial_elements = 1 << 20;

  struct Tables {
    std::vector<Offsets> pixels;
    std::vector<Offsets> rows;
    std::vector<Offsets> terms;
  };

  bool is_depthwise() const { return depth_ == 1 && columns_ == 1; }

  std::byte* sums(std::int64_t part) const {
    return part == 0 ? result_ : call_.at(partials_->address(), (part - 1) * size_);
  }

  /// Calls `body` with the number of each piece of `part`, and with its pixels listed.
  void for_pieces(Tables& tables, std::int64_t part, const auto& body) const {
    for (std::int64_t piece = walk_.pieces() * part / parts_; piece < walk_.pieces() * (part + 1) / parts_;
         ++piece) {
      walk_.list_pixels(piece, tables.pixels);
      if (!tables.pixels.empty()) body(piece);
    }
  }

  /// Writes sums [rows, `pitch`] as `columns` filters of the part's weight, from the element `first` on.
  void store(std::int64_t part, std::int64_t first, const std::byte* block, std::int64_t rows,
             std::int64_t columns, std::int64_t pitch) const {
    call_.kernels.elements[call_.dtype].copy(call_.at(sums(part), first), {columns, rows, depth_ * taps_, 1},
                                             block, {columns, rows, 1, pitch});
  }

  void sum_depthwise(Tables& tables, std::int64_t part) const {
    const std::int64_t joined = joined_pixels(groups_, call_.loops.vector_lanes);
    const std::int64_t pitch = joined * groups_;
    Scratch block(taps_ * pitch * call_.element_bytes);
    std::memset(block.data(), 0, taps_ * pitch * call_.element_bytes);
    for_pieces(tables, part, [&](std::int64_t piece) {
      walk_.list_taps(piece, tables.rows, pitch);
      take_runs(tables.pixels, tables.terms, joined, groups_);
      if (!tables.pixels.empty())
        call_.loops.columnwise_product(
            {tables.rows, tables.pixels, groups_, x_, gradient_, 0, block.data(), true});
      if (!tables.terms.empty())
        call_.loops.columnwise_product(
            {tables.rows, tables.terms, pitch, x_, gradient_, 0, block.data(), true});
    });
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      std::byte* const row = call_.at(block.data(), tap * pitch);
      for (std::int64_t pixel = 1; pixel < joined; ++pixel)
        call_.add(row, call_.at(row, pixel * groups_), groups_);
    }
    store(part, 0, block.data(), taps_, groups_, pitch);
  }

  void sum_block(Tables& tables, std::int64_t part, std::int64_t number) const {
    const std::int64_t width = call_.loops.panel_width;
    const std::int64_t panel = number / ceil_div(depth_, block_depth_);
    const std::int64_t group = panel / group_panels_;
    const std::int64_t column = panel % group_panels_ * width;
    const std::int64_t columns = std::min(width, columns_ - column);
    const std::int64_t channel = number % ceil_div(depth_, block_depth_) * block_depth_;
    const std::int64_t channels = std::min(block_depth_, depth_ - channel);
    const std::int64_t pitch = round_up(columns, call_.loops.vector_lanes);
    Scratch block(channels * taps_ * pitch * call_.element_bytes);
    Scratch packed(WindowWalk::piece_pixels * width * call_.element_bytes);
    std::memset(block.data(), 0, channels * taps_ * pitch * call_.element_bytes);
    for_pieces(tables, part, [&](std::int64_t piece) {
      walk_.list_taps(piece, tables.rows, pitch, channels, taps_ * pitch);
      if (tables.rows.empty()) return;
      tables.terms.resize(tables.pixels.size());
      for (std::int64_t i = 0; i < std::ssize(tables.terms); ++i)
        tables.terms[i] = {tables.pixels[i].source, i * width};
      call_.loops.pack_panel(packed.data(), call_.at(gradient_, group * columns_ + column), tables.pixels,
                             columns);
      call_.loops.indirect_product({tables.rows, tables.terms, columns,
                                    call_.at(x_, group * depth_ + channel), packed.data(), 0, block.data(),
                                    true});
    });
    store(part, ((group * columns_ + column) * depth_ + channel) * taps_, block.data(), channels * taps_,
          columns, pitch);
  }

  const TunedCall& call_;
  WindowWalk walk_;
  std::byte* gradient_;
  std::byte* x_;
  std::byte* result_;
  std::int64_t size_;
  std::int64_t groups_;
  std::int64_t taps_;
  /// The numbers of input and of output channels in a group.
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t group_panels_;
  /// The input channels of a block.
  std::int64_t block_depth_;
  std::int64_t blocks_;
  std::int64_t cost_;
  std::int64_t parts_;
  Ref<runtime::Allocation> partials_;
};

void sum_pieces(const TunedCall& call, const Array& result) {
  WeightGradient(call, *runtime::conv_of(call.call), *call.inputs[0], *call.inputs[1], result).run();
}

}  // namespace

runtime::Arrays run_op(const TunedCall& call, const ops::ConvWeightGrad& grad) {
  const int rank = grad.conv.window.rank + 2;
  const runtime::Arrays inputs{call.image(0), call.image(1)};
  ArrayRef result = call.allocate(row_major(rank));
  const CpuCandidate candidate{"panels", sum_pieces};
  if (!run_best(TunedCall(call.kernels, call.engine, call.call, inputs), *result, {&candidate, 1})) return {};
  return call.finish(std::move(result), row_major(rank));
}

}  // namespace kiln::detail::cpu
