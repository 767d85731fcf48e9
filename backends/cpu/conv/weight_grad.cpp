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
/// The pieces are divided into parts, which are summed separately and then added in order. The parts depend
/// on the sizes alone, so the result is the same with any number of threads.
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
        depth_(result.shape()[1]),
        outputs_(result.shape()[0]),
        columns_(outputs_ / groups_),
        group_panels_(ceil_div(columns_, call.loops.panel_width)),
        piece_cost_(walk_.mean_piece_pixels() * size_ / 4),
        parts_(std::clamp<std::int64_t>(
            std::min(walk_.pieces() / grain_for(piece_cost_), partial_elements / size_), 1,
            plentiful_tasks)) {
    if (parts_ > 1) partials_ = call.engine.allocate((parts_ - 1) * size_ * call.element_bytes);
  }

  void run() const {
    // If there are few parts, tasks are also split by panels of columns.
    const std::int64_t panels = is_depthwise() ? 1 : groups_ * group_panels_;
    const std::int64_t shares = std::min(panels, plentiful_tasks / parts_);
    const std::int64_t task_cost = piece_cost_ * walk_.pieces() / (parts_ * shares);
    parallel_for(parts_, grain_for(size_), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = begin; part < end; ++part)
        std::memset(sums(part), 0, size_ * call_.element_bytes);
    });
    parallel_for(parts_ * shares, grain_for(task_cost), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t task = begin; task < end; ++task) {
        const std::int64_t share = task % shares;
        sum_part(task / shares, panels * share / shares, panels * (share + 1) / shares);
      }
    });
    parallel_for(size_, grain_for(2 * parts_), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = 1; part < parts_; ++part)
        call_.add(call_.at(result_, begin), call_.at(sums(part), begin), end - begin);
    });
  }

 private:
  static constexpr std::int64_t plentiful_tasks = 32;
  /// The most elements that the partial sums may take together.
  static constexpr std::int64_t partial_elements = 1 << 20;

  bool is_depthwise() const { return depth_ == 1 && columns_ == 1; }

  std::byte* sums(std::int64_t part) const {
    return part == 0 ? result_ : call_.at(partials_->address(), (part - 1) * size_);
  }

  void sum_part(std::int64_t part, std::int64_t first_panel, std::int64_t end_panel) const {
    std::vector<Offsets> pixels;
    std::vector<Offsets> rows;
    std::vector<Offsets> terms;
    for (std::int64_t piece = walk_.pieces() * part / parts_; piece < walk_.pieces() * (part + 1) / parts_;
         ++piece) {
      walk_.list_pixels(piece, pixels);
      walk_.list_taps(piece, rows, depth_ * outputs_, depth_, outputs_);
      if (pixels.empty() || rows.empty()) continue;
      const IndirectProduct product{.rows = rows,
                                    .terms = pixels,
                                    .columns = outputs_,
                                    .a = x_,
                                    .b = gradient_,
                                    .panel_stride = 0,
                                    .c = sums(part),
                                    .accumulate = true};
      if (is_depthwise()) {
        call_.loops.columnwise_product(product);
      } else {
        sum_panels(product, terms, first_panel, end_panel);
      }
    }
  }

  /// Runs some panels of `whole`, whose `b` is the gradient as it lies in memory.
  void sum_panels(const IndirectProduct& whole, std::vector<Offsets>& terms, std::int64_t first_panel,
                  std::int64_t end_panel) const {
    const std::int64_t width = call_.loops.panel_width;
    terms.resize(whole.terms.size());
    for (std::int64_t i = 0; i < std::ssize(terms); ++i) terms[i] = {whole.terms[i].source, i * width};
    Scratch packed(terms.size() * width * call_.element_bytes);

    IndirectProduct product = whole;
    product.terms = terms;
    product.b = packed.data();
    for (std::int64_t panel = first_panel; panel < end_panel; ++panel) {
      const std::int64_t group = panel / group_panels_;
      const std::int64_t column = panel % group_panels_ * width;
      product.columns = std::min(width, columns_ - column);
      product.a = call_.at(x_, group * depth_);
      product.c = call_.at(static_cast<std::byte*>(whole.c), group * columns_ + column);
      call_.loops.pack_panel(packed.data(), call_.at(gradient_, group * columns_ + column), whole.terms,
                             product.columns, 1);
      call_.loops.indirect_product(product);
    }
  }

  const TunedCall& call_;
  WindowWalk walk_;
  std::byte* gradient_;
  std::byte* x_;
  std::byte* result_;
  std::int64_t size_;
  std::int64_t groups_;
  /// The numbers of input channels per group, of all output channels, and of output channels per group.
  std::int64_t depth_;
  std::int64_t outputs_;
  std::int64_t columns_;
  std::int64_t group_panels_;
  std::int64_t piece_cost_;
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
  ArrayRef result = call.allocate(taps_first(rank));
  const CpuCandidate candidate{"panels", sum_pieces};
  if (!run_best(TunedCall(call.kernels, call.engine, call.call, inputs), *result, {&candidate, 1})) return {};
  return call.finish(std::move(result), row_major(rank));
}

}  // namespace kiln::detail::cpu
