#include "codegen/lower_depthwise.hpp"

#include <map>

#include "codegen/lower_program.hpp"

namespace kiln::detail {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Fn;
using Pass = DepthwiseProgram::Pass;

/// Coordinates are those of a tensor, [N, C, spatial...]. A row lies along the last axis.
class DepthwiseEmitter {
 public:
  DepthwiseEmitter(const DepthwiseProgram& program, Grid& grid)
      : program_(program),
        grid_(grid),
        builder_(grid.builder()),
        last_(program.window.rank + 1),
        row_(program.window.axes[last_ - 2]),
        run_(grid.run_length()),
        zero_(builder_.typed(0, compute_type(grid.input(0).dtype()))) {}

  void emit_image(const Expr& thread) {
    const Grid::Operand& result = grid_.output(0);
    const Expr width = result.size(last_);
    Exprs at = locate(thread, result, (width + (program_.tile - 1)) / program_.tile);
    const Expr tile = at[last_];
    const auto add_taps = [&](const Expr& number, const Exprs& sums) {
      const Exprs taps = row_of_taps(number, at[1]);
      const Row source =
          program_.pass == Pass::forward ? input_row(at, taps, grid_.input(0)) : output_row(at, taps);
      return builder_.loop(
          0, where(source.exists, grid_.as_position(1), 0), 1, sums,
          [&](const Expr& /*once*/, const Exprs& so_far) { return add_row(source.at, taps, tile, so_far); });
    };
    const Exprs sums = builder_.loop(0, grid_.as_position(program_.window.taps() / row_.size), 1,
                                     Exprs(program_.tile * run_, zero_), add_taps);
    for (int pixel = 0; pixel < program_.tile; ++pixel) {
      at[last_] = tile * program_.tile + pixel;
      builder_.branch(at[last_] < width, [&] { result.store_run(at, run_at(sums, pixel)); });
    }
  }

  void emit_filters(const Expr& thread, const Expr& length, const Expr& segments, const Expr& share) {
    const Grid::Operand& gradient = grid_.input(0);
    const Exprs taps = locate(thread, grid_.output(0), grid_.as_position(1));
    Exprs sizes{gradient.size(0)};
    Expr count = sizes[0];
    for (int axis = 2; axis <= last_; ++axis)
      count = count * sizes.emplace_back(axis < last_ ? gradient.size(axis) : segments);

    const auto add_segment = [&](const Expr& number, const Exprs& sums) {
      Exprs at = unravel(number, sizes);
      at.insert(at.begin() + 1, taps[1]);
      const Row source = input_row(at, taps, grid_.input(1));
      const Expr begin = at[last_] * length;
      const Expr end =
          where(source.exists, ir::apply(Fn::minimum, {begin + length, gradient.size(last_)}), begin);
      // No tile hangs over the end, where zero times an infinite input would spoil the sum.
      const Expr whole = begin + (end - begin) / program_.tile * program_.tile;
      const auto add_pixels = [&](const Expr& from, const Expr& to, int tile, const Exprs& initial) {
        return builder_.loop(from, to, tile, initial, [&](const Expr& first, const Exprs& so_far) {
          return add_products(with(at, last_, first), source.at, tile, so_far);
        });
      };
      return add_pixels(whole, end, 1, add_pixels(begin, whole, program_.tile, sums));
    };
    const Expr first = taps[0] * share;
    const Exprs sums = builder_.loop(first, ir::apply(Fn::minimum, {first + share, count}), 1,
                                     Exprs(row_.size * run_, zero_), add_segment);
    for (int tap = 0; tap < row_.size; ++tap)
      grid_.output(0).store_run(with(taps, last_, tap), run_at(sums, tap));
  }

 private:
  struct Row {
    Exprs at;
    Expr exists;
  };

  /// A row whose pixels are each loaded once, and are zero outside it.
  class Pixels {
   public:
    Pixels(const Grid::Operand& image, Exprs origin) : image_(image), origin_(std::move(origin)) {}

    const Exprs& at(std::int64_t offset) {
      Exprs& values = loaded_[offset];
      if (!values.empty()) return values;
      const int last = image_.rank() - 1;
      const Expr column = origin_[last] + offset;
      const Expr inside = (column >= 0) & (column < image_.size(last));
      values = image_.load_run_if(inside, with(origin_, last, column));
      for (Expr& value : values) value = where(inside, value, 0);
      return values;
    }

   private:
    const Grid::Operand& image_;
    Exprs origin_;
    std::map<std::int64_t, Exprs> loaded_;
  };

  /// The thread's coordinates in `space`, with `columns` in place of the last size. Channels vary fastest.
  Exprs locate(const Expr& thread, const Grid::Operand& space, const Expr& columns) const {
    Exprs sizes{space.size(0)};
    for (int axis = 2; axis < last_; ++axis) sizes.push_back(space.size(axis));
    sizes.insert(sizes.end(), {columns, space.size(1)});
    Exprs at = unravel(thread * run_, sizes);
    at.insert(at.begin() + 1, Expr(at.back()));
    at.pop_back();
    return at;
  }

  Exprs run_at(const Exprs& values, int position) const {
    const std::span run = std::span(values).subspan(position * run_, run_);
    return {run.begin(), run.end()};
  }

  /// The coordinates in the filters of a row of taps.
  Exprs row_of_taps(const Expr& number, const Expr& channel) const {
    Exprs sizes;
    for (int axis = 0; axis + 2 < last_; ++axis) sizes.emplace_back(program_.window.axes[axis].size);
    Exprs taps = sizes.empty() ? Exprs() : unravel(number, sizes);
    taps.insert(taps.begin(), {0, channel});
    taps.emplace_back(0);
    return taps;
  }

  /// The row of x that a row of taps reads for a row of y.
  Row input_row(const Exprs& output, const Exprs& taps, const Grid::Operand& x) const {
    Row row{output, builder_.typed(true, DType::boolean)};
    for (int axis = 2; axis < last_; ++axis) {
      const ops::WindowAxis& window = program_.window.axes[axis - 2];
      row.at[axis] = output[axis] * window.stride + taps[axis] * window.dilation - window.padding;
      row.exists = row.exists & (row.at[axis] >= 0) & (row.at[axis] < x.size(axis));
    }
    return row;
  }

  /// The row of y for which a row of taps reads a row of x.
  Row output_row(const Exprs& input, const Exprs& taps) const {
    Row row{input, builder_.typed(true, DType::boolean)};
    for (int axis = 2; axis < last_; ++axis) {
      const ops::WindowAxis& window = program_.window.axes[axis - 2];
      const Expr start = input[axis] + window.padding - taps[axis] * window.dilation;
      row.at[axis] = ir::apply(Fn::maximum, {start, 0}) / window.stride;
      row.exists =
          row.exists & (row.at[axis] * window.stride == start) & (row.at[axis] < grid_.input(0).size(axis));
    }
    return row;
  }

  void add_product(Exprs& sums, std::int64_t position, const Exprs& a, const Exprs& b) const {
    for (std::size_t i = 0; i < run_; ++i) {
      Expr& sum = sums[position * run_ + i];
      sum = ir::apply(Fn::fma, {a[i], b[i], sum});
    }
  }

  /// Adds what one row of the source gives the pixels of a tile.
  Exprs add_row(const Exprs& source, const Exprs& taps, const Expr& tile, Exprs sums) const {
    const bool is_forward = program_.pass == Pass::forward;
    Pixels pixels(
        grid_.input(0),
        with(source, last_, tile * (is_forward ? program_.tile * row_.stride : program_.tile / row_.stride)));
    for (int tap = 0; tap < row_.size; ++tap) {
      const Exprs weights = grid_.input(1).load_run(with(taps, last_, tap));
      const std::int64_t shift = tap * row_.dilation - row_.padding;
      for (int pixel = 0; pixel < program_.tile; ++pixel) {
        if (is_forward) {
          add_product(sums, pixel, pixels.at(pixel * row_.stride + shift), weights);
        } else if ((pixel - shift) % row_.stride == 0) {
          add_product(sums, pixel, pixels.at((pixel - shift) / row_.stride), weights);
        }
      }
    }
    return sums;
  }

  /// Adds what `tile` pixels of y's gradient, from `first` on, give each tap of a row.
  Exprs add_products(const Exprs& first, const Exprs& source, int tile, Exprs sums) const {
    Pixels pixels(grid_.input(1), with(source, last_, first[last_] * row_.stride - row_.padding));
    for (int pixel = 0; pixel < tile; ++pixel) {
      const Exprs slopes = grid_.input(0).load_run(with(first, last_, first[last_] + pixel));
      for (int tap = 0; tap < row_.size; ++tap)
        add_product(sums, tap, pixels.at(pixel * row_.stride + tap * row_.dilation), slopes);
    }
    return sums;
  }

  const DepthwiseProgram& program_;
  Grid& grid_;
  ir::ProgramBuilder& builder_;
  int last_;
  const ops::WindowAxis& row_;
  std::size_t run_;
  Expr zero_;
};

}  // namespace

std::vector<std::int64_t> DepthwiseProgram::constants() const {
  std::vector<std::int64_t> constants = program_constants(ops::Conv{window});
  constants.push_back(tile);
  return constants;
}

ir::DeviceProgram DepthwiseProgram::lower(const GridSignature& signature) const {
  Grid grid(pass == Pass::forward     ? "depthwise"
            : pass == Pass::data_grad ? "depthwise_data_grad"
                                      : "depthwise_weight_grad",
            signature);
  Exprs numbers;
  if (pass == Pass::weight_grad)
    numbers = {grid.number("length"), grid.number("segments"), grid.number("share")};
  const Expr thread = grid.thread();
  grid.builder().branch(grid.is_wanted(thread), [&] {
    DepthwiseEmitter emitter(*this, grid);
    return numbers.empty() ? emitter.emit_image(thread)
                           : emitter.emit_filters(thread, numbers[0], numbers[1], numbers[2]);
  });
  return grid.builder().finish();
}

}  // namespace kiln::detail
