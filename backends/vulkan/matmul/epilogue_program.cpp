#include "vulkan/matmul/epilogue_program.hpp"

#include <algorithm>

#include "codegen/matrix_nest.hpp"
#include "core/arithmetic.hpp"
#include "vulkan/matmul/product.hpp"

namespace kiln::detail::vulkan {
namespace {

using ir::Expr;
using ir::Exprs;
using runtime::TileNest;
using Kind = TileNest::Operand::Kind;
using Lines = TileNest::Lines;

/// A patch is as wide as a cache line of a half type.
constexpr int patch_columns = 64;
/// A thread loads this many rows before it stores the first, since no load may pass a store.
constexpr int rows_at_once = 4;

std::int64_t reach_of(const TileNest::Operand& operand, const runtime::MatrixProduct& product) {
  return (product.rows - 1) * operand.row_stride + (operand.has_columns ? product.columns : 1);
}

}  // namespace

class EpilogueProgram::Emitter {
 public:
  explicit Emitter(const EpilogueProgram& program)
      : program_(program),
        epilogue_(program.epilogue_),
        nest_(*epilogue_.nest),
        builder_("nest", program.threads_),
        numbers_(program.parameters_.declare(builder_)),
        rows_(number(program.rows_)),
        columns_(number(program.columns_)) {}

  ir::DeviceProgram emit() && {
    const Tiling& tiling = program_.tiling_;
    const Expr across = (columns_ + (tiling.n - 1)) / tiling.n;
    row_tile_ = builder_.workgroup() / across;
    const Expr first_column = builder_.workgroup() % across * tiling.n;
    builder_.loop(0, tiling.n, patch_width(), {}, [&](const Expr& offset, const Exprs& /*carried*/) {
      run_patch(first_column + offset);
      return Exprs();
    });
    return builder_.finish();
  }

 private:
  /// A thread's elements in one row.
  struct Point {
    Expr row;
    Expr is_inside;
    MatrixPoint values;
  };

  const Expr& number(ParameterList::Number which) const { return numbers_[static_cast<std::size_t>(which)]; }
  int patch_width() const { return program_.lanes_ * program_.width_; }
  int rows_in_a_step() const { return program_.threads_ / program_.lanes_; }
  const ir::Nest::Instruction& reduction_of(std::size_t output) const {
    return nest_.body[nest_.outputs[output].value];
  }
  Expr identity_of(std::size_t output) {
    const ir::Nest::Instruction& reduction = reduction_of(output);
    return builder_.constant(ir::identity(reduction.fn, reduction.dtype), reduction.dtype);
  }
  const Operand& operand_of(std::size_t output) const {
    return program_.operands_[nest_.inputs.size() + output];
  }
  bool sums_columns(std::size_t output) const {
    return nest_.outputs[output].per_row && epilogue_.lines == Lines::columns;
  }

  void run_patch(const Expr& first_column) {
    first_column_ = first_column;
    column_ = first_column + builder_.local() % program_.lanes_ * program_.width_;
    held_.assign(nest_.inputs.size(), {});
    for (std::size_t input = 0; input < held_.size(); ++input) {
      if (epilogue_.operands[input].row_stride == 0) held_[input] = load(input, 0);
    }
    Exprs totals;
    for (std::size_t output = 0; output < nest_.outputs.size(); ++output) {
      if (sums_columns(output)) totals.insert(totals.end(), program_.width_, identity_of(output));
    }
    const int steps = std::clamp(program_.tiling_.m / rows_in_a_step(), 1, rows_at_once);
    totals = builder_.loop(0, program_.tiling_.m, steps * rows_in_a_step(), totals,
                           [&](const Expr& offset, const Exprs& carried) {
                             std::vector<Point> points;
                             points.reserve(steps);
                             for (int step = 0; step < steps; ++step)
                               points.push_back(load_point(offset + step * rows_in_a_step() +
                                                           builder_.local() / program_.lanes_));
                             Exprs next = carried;
                             for (Point& point : points) finish_point(point, next);
                             return next;
                           });
    store_column_totals(totals);
  }

  /// A place outside the product reads the nearest one inside.
  Exprs load(std::size_t input, const Expr& row) {
    const TileNest::Operand& given = epilogue_.operands[input];
    const Operand& operand = program_.operands_[input];
    const int width = program_.width_;
    const Expr column = given.has_columns ? ir::apply(ir::Fn::minimum, {column_, columns_ - width}) : Expr(0);
    Exprs elements;
    if (given.kind == Kind::index) {
      const auto wide = [&](const Expr& value) {
        return builder_.convert(builder_.typed(value, DType::i32), DType::i64);
      };
      const Expr first = number(operand.start) + wide(row) * number(operand.row_stride) + wide(column);
      // The mask changes nothing, but shows the compiler which elements share one Philox block.
      for (int i = 0; i < width; ++i) elements.push_back(given.has_columns ? (first & -width) | i : first);
      return elements;
    }
    const Expr position = builder_.typed(row, DType::i32) * number(operand.row_stride) + column;
    elements = builder_.load(operand.buffer, position, given.has_columns ? width : 1);
    elements.resize(width, elements[0]);
    return elements;
  }

  Point load_point(const Expr& row_in_tile) {
    const Expr row = row_tile_ * program_.tiling_.m + row_in_tile;
    Point point{row, (row < rows_) & (row_in_tile < program_.tiling_.m),
                MatrixPoint(builder_, numbers_, described_, {0, 0, program_.width_})};
    const Expr nearest = ir::apply(ir::Fn::minimum, {row, rows_ - 1});
    for (std::size_t input = 0; input < held_.size(); ++input)
      point.values.set_input(input, held_[input].empty() ? load(input, nearest) : held_[input]);
    return point;
  }

  void finish_point(Point& point, Exprs& totals) {
    const Expr exists = point.is_inside & (column_ < columns_);
    auto total = totals.begin();
    for (std::size_t output = 0; output < nest_.outputs.size(); ++output) {
      const Operand& operand = operand_of(output);
      if (!nest_.outputs[output].per_row) {
        const Exprs& values = point.values.value(nest_.outputs[output].value);
        builder_.branch(exists, [&] {
          builder_.store(operand.buffer, point.row * number(operand.row_stride) + column_, values);
        });
        continue;
      }
      const ir::Fn fn = reduction_of(output).fn;
      const Exprs& terms = point.values.value(reduction_of(output).operands[0]);
      if (sums_columns(output)) {
        for (const Expr& term : terms) {
          *total = where(point.is_inside, ir::apply(fn, {*total, term}), *total);
          ++total;
        }
        continue;
      }
      Expr sum = terms[0];
      for (const Expr& term : std::span(terms).subspan(1)) sum = ir::apply(fn, {sum, term});
      sum = combine_lanes(fn, where(exists, sum, identity_of(output)), 1, program_.lanes_);
      builder_.branch(exists & (column_ == first_column_), [&] {
        builder_.store(operand.buffer, first_column_ / patch_width() * rows_ + point.row, {sum});
      });
    }
  }

  void store_column_totals(const Exprs& totals) {
    const int subgroup = program_.subgroup_;
    auto total = totals.begin();
    for (std::size_t output = 0; output < nest_.outputs.size(); ++output) {
      if (!sums_columns(output)) continue;
      Exprs sums;
      while (std::ssize(sums) < program_.width_)
        sums.push_back(combine_lanes(reduction_of(output).fn, *total++, program_.lanes_, subgroup));
      const Expr part = row_tile_ * (program_.threads_ / subgroup) + builder_.local() / subgroup;
      builder_.branch((builder_.local() % subgroup < program_.lanes_) & (column_ < columns_),
                      [&] { builder_.store(operand_of(output).buffer, part * columns_ + column_, sums); });
    }
  }

  /// Combines the lanes that differ in the bits from `first` up to `end`.
  Expr combine_lanes(ir::Fn fn, Expr value, int first, int end) {
    for (int mask = first; mask < end; mask *= 2)
      value = ir::apply(fn, {value, builder_.shuffle_xor(value, mask)});
    return value;
  }

  const EpilogueProgram& program_;
  const runtime::Epilogue& epilogue_;
  const ir::Nest& nest_;
  const MatrixNest described_{&nest_, {}, program_.arguments_};
  ir::ProgramBuilder builder_;
  Exprs numbers_;
  Expr rows_;
  Expr columns_;

  Expr row_tile_;
  /// The patch's first column, and the thread's.
  Expr first_column_;
  Expr column_;
  /// The thread's elements of each input that has no rows.
  std::vector<Exprs> held_;
};

bool EpilogueProgram::suits(const runtime::OpenProduct& open, const Capabilities& device) {
  const auto is_small = [&](const TileNest::Operand& operand) {
    return operand.kind == Kind::index || reach_of(operand, open.product) < most_product_elements;
  };
  return (open.epilogue.lines == Lines::none || device.subgroup_size >= 8) &&
         std::ranges::all_of(open.epilogue.operands, is_small);
}

EpilogueProgram::EpilogueProgram(const runtime::OpenProduct& open, const Tiling& tiling,
                                 const Capabilities& device)
    : epilogue_(open.epilogue),
      tiling_(tiling),
      threads_(tiling.threads(device)),
      width_(epilogue_.widest_vector(open.product.columns)),
      subgroup_(epilogue_.lines == Lines::none ? threads_ : std::min(device.subgroup_size, threads_)),
      lanes_(std::min(std::min(patch_columns, tiling.n) / width_, subgroup_)),
      rows_(parameters_.number("rows", open.product.rows)),
      columns_(parameters_.number("columns", open.product.columns)) {
  const std::int64_t parts =
      epilogue_.lines == Lines::rows
          ? ceil_div<std::int64_t>(open.product.columns, lanes_ * width_)
          : ceil_div<std::int64_t>(open.product.rows, tiling.m) * (threads_ / subgroup_);
  open.epilogue.allocate_parts(parts);
  parameters_.key.insert(parameters_.key.end(), {width_, static_cast<std::int64_t>(epilogue_.lines)});
  for (std::size_t number = 0; number < epilogue_.operands.size(); ++number)
    add_operand(number, open.product, parts);
  for (const DType type : epilogue_.nest->arguments)
    arguments_.push_back(parameters_.number("scalar", epilogue_.arguments[arguments_.size()], type));
}

void EpilogueProgram::add_operand(std::size_t number, const runtime::MatrixProduct& product,
                                  std::int64_t parts) {
  const TileNest::Operand& given = epilogue_.operands[number];
  parameters_.key.insert(parameters_.key.end(),
                         {static_cast<std::int64_t>(given.kind), given.row_stride != 0, given.has_columns});
  Operand& operand = operands_.emplace_back();
  if (given.kind == Kind::index) {
    operand.row_stride =
        parameters_.number("row_stride", static_cast<ir::Word>(given.row_stride), DType::i64);
    operand.start = parameters_.number("start", static_cast<ir::Word>(given.start), DType::i64);
    return;
  }
  const DType dtype = epilogue_.nest->dtype_of(number);
  const std::int64_t elements =
      given.kind != Kind::partial ? reach_of(given, product)
                                  : parts * (epilogue_.lines == Lines::rows ? product.rows : product.columns);
  const kiln::ir::Binding memory{given.data, static_cast<std::size_t>(elements) * size_of(dtype)};
  operand.buffer = number < epilogue_.nest->inputs.size() ? parameters_.input("in", dtype, memory)
                                                          : parameters_.output("out", dtype, memory);
  operand.row_stride = parameters_.number("row_stride", given.row_stride);
}

ir::DeviceProgram EpilogueProgram::emit() const { return Emitter(*this).emit(); }

}  // namespace kiln::detail::vulkan
