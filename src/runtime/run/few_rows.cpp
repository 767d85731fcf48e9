#include "runtime/run/few_rows.hpp"

#include <algorithm>
#include <bit>

#include "codegen/few_rows/products.hpp"
#include "core/arithmetic.hpp"
#include "ops/composite/grouped.hpp"
#include "ops/fused_nests.hpp"
#include "runtime/run/op.hpp"

namespace kiln::detail::runtime {
namespace {

/// The kernel counts in 32 bits.
bool is_within_reach(const Array& array) { return array.layout().reach() < std::int64_t{1} << 31; }

/// How many elements along `axis` of a matrix an aligned load of up to 16 bytes can take.
int load_width(const Array& matrix, int axis) {
  const auto& [shape, strides, offset] = matrix.layout();
  if (strides[axis] != 1) return 1;
  const std::uint64_t bytes = size_of(matrix.dtype());
  const std::uint64_t multiples = 16 | std::bit_cast<std::uintptr_t>(matrix.data()) | shape[axis] * bytes |
                                  (shape[1 - axis] > 1 ? strides[1 - axis] * bytes : 0);
  return static_cast<int>((multiples & -multiples) / bytes);
}

class ProductRun {
 public:
  ProductRun(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
             std::span<const ArrayRef> inputs)
      : engine_(engine),
        op_(*op.nests->products),
        specs_(results),
        inputs_(inputs),
        words_(op.arguments.data()),
        problem_{static_cast<int>(op_.rows),
                 op_.depth,
                 0,
                 1,
                 op_.form.bits,
                 32,
                 true,
                 engine.traits().largest_workgroup,
                 engine.traits().grants_registers} {}

  Arrays run() && {
    CheckRange checks;
    for (const ArrayRef& input : inputs_) checks = engine_.faults().merge(checks, input->checks);
    choose_schedule();
    ParameterList& list = parameters_.list;
    parameters_.depth = list.number("depth", op_.depth);
    parameters_.span = list.number("span", schedule_.span);
    parameters_.prologue = bind(op_.prologue, 0);
    for (const FusedProducts::Segment& segment : op_.segments) bind(segment);
    list.key.insert(list.key.end(), {op_.rows, op_.form.bits, op_.form.parts, schedule_.by_depth ? 1 : 0,
                                     schedule_.width, schedule_.steps, schedule_.slots, schedule_.teams,
                                     schedule_.columns, schedule_.lanes, schedule_.is_one_round ? 1 : 0,
                                     schedule_.pitch, op_.prologue->reduces ? schedule_.sweep_steps : 0});
    engine_.launcher().launch({"few_rows", list, nests_, workgroups_},
                              [&] { return emit_products(op_, schedule_, parameters_); });
    for (const ArrayRef& result : results_) result->checks = checks;
    return std::move(results_);
  }

 private:
  /// The weights' parts, each as a matrix whose rows are the lines that the kernel reads.
  void choose_schedule() {
    const bool is_plain = op_.form.bits == 0;
    std::size_t next = op_.prologue->inputs.size();
    problem_.by_depth = !is_plain || inputs_[next]->strides()[0] == 1;
    for (const FusedProducts::Segment& segment : op_.segments) {
      problem_.columns += inputs_[next]->shape()[is_plain ? 1 : 0];
      problem_.weights = std::max(problem_.weights, segment.weights);
      for (int i = 0; i < segment.weights * op_.form.parts; ++i) {
        ArrayRef lines = inputs_[next++];
        if (is_plain && problem_.by_depth) lines = view_of(*lines, lines->layout().permuted({1, 0}));
        if ((lines->strides()[1] != 1 && lines->shape()[1] > 1) || !is_within_reach(*lines))
          lines = engine_.densify(lines, row_major(2), lines->dtype());
        if (is_plain) problem_.weight_bits = 8 * static_cast<int>(size_of(lines->dtype()));
        if (i % op_.form.parts == 0) {
          const auto packed = static_cast<int>(is_plain ? 1 : integers_per_word(op_.form.bits));
          problem_.alignment = std::min(problem_.alignment, load_width(*lines, 1) * packed);
        }
        parts_.push_back(std::move(lines));
      }
      next += segment.epilogue->inputs.size() - segment.weights;
    }
    while (problem_.by_depth && op_.depth % problem_.alignment != 0) problem_.alignment /= 2;
    schedule_ =
        ProductSchedule::choose(problem_, engine_.traits().subgroup_size, compute_units_of(engine_.traits()));
  }

  MatrixNest bind(const ir::NestRef& nest, std::size_t given) {
    ParameterList& list = parameters_.list;
    MatrixNest bound{nest.get(), {}, {}};
    nests_.push_back(nest);
    for (std::size_t i = given; i < nest->inputs.size(); ++i) {
      ArrayRef matrix = inputs_[next_input_++];
      if (!is_within_reach(*matrix)) matrix = engine_.clone(*matrix);
      const std::int64_t columns = matrix->shape().rank() > 0 ? matrix->shape()[-1] : 1;
      const std::int64_t rows = matrix->shape().numel() / columns;
      matrix = operands_.emplace_back(reshaped(engine_, matrix, {rows, columns}));
      const std::int64_t stride = columns > 1 ? matrix->strides()[1] : 0;
      // Only a prologue loads vectors, and an epilogue's alignment would cause needless compilations.
      const int width = stride == 0 ? 0 : given > 0 ? 1 : load_width(*matrix, 1);
      bound.operands.push_back({list.input("operand", matrix->dtype(), binding_of(*matrix)),
                                list.number("row_stride", rows > 1 ? matrix->strides()[0] : 0),
                                list.number("column_stride", stride), width});
      list.key.push_back(width);
    }
    for (const DType type : nest->arguments)
      bound.arguments.push_back(list.number("scalar", *words_++, type));
    return bound;
  }

  void bind(const FusedProducts::Segment& segment) {
    ParameterList& list = parameters_.list;
    ProductParameters::Segment& bound = parameters_.segments.emplace_back();
    const std::int64_t columns = parts_[next_part_]->shape()[problem_.by_depth ? 0 : 1];
    list.key.push_back(segment.weights);
    for (int i = 0; i < segment.weights; ++i) {
      const std::span parts = std::span(parts_).subspan(next_part_, op_.form.parts);
      ProductParameters::Weight& weight = bound.weights.emplace_back();
      for (const ArrayRef& part : parts)
        weight.parts.push_back({list.input("weight", part->dtype(), binding_of(*part)),
                                list.number("stride", part->strides()[0])});
      if (op_.form.bits != 0)
        weight.group_size =
            static_cast<int>(group_size_of(op_.form.bits, parts[0]->shape(), parts[1]->shape()));
      list.key.push_back(weight.group_size);
      next_part_ += parts.size();
      next_input_ += parts.size();
    }
    bound.epilogue = bind(segment.epilogue, segment.weights);
    for (const ir::Nest::Output& output : segment.epilogue->outputs) {
      const TensorSpec& spec = specs_[results_.size()];
      const Array& result = *results_.emplace_back(engine_.allocate(spec, row_major(spec.shape.rank())));
      bound.results.push_back(list.output("result", output.dtype, binding_of(result)));
    }
    bound.columns = list.number("columns", columns);
    bound.first_workgroup = list.number("first", workgroups_);
    bound.end_workgroup = list.number("end", workgroups_ += ceil_div(columns, schedule_.span));
  }

  Engine& engine_;
  const FusedProducts& op_;
  std::span<const TensorSpec> specs_;
  std::span<const ArrayRef> inputs_;
  const ir::Word* words_;
  std::size_t next_input_ = 0;
  std::size_t next_part_ = 0;

  ProductSchedule::Problem problem_;
  ProductSchedule schedule_;
  ProductParameters parameters_;
  std::int64_t workgroups_ = 0;
  SmallVector<ir::NestRef, 4> nests_;
  /// These may be copies, which must last until the launch.
  SmallVector<ArrayRef, 12> parts_;
  SmallVector<ArrayRef, 8> operands_;
  Arrays results_;
};

}  // namespace

bool suits_few_rows(std::span<const Array* const> weights) {
  const int axis = weights[0]->strides()[0] == 1 ? 0 : 1;
  return std::ranges::all_of(
      weights, [&](const Array* weight) { return weight->strides()[axis] == 1 && is_within_reach(*weight); });
}

Arrays run_products(Engine& engine, const Fused& op, std::span<const TensorSpec> results,
                    std::span<const ArrayRef> inputs) {
  return ProductRun(engine, op, results, inputs).run();
}

}  // namespace kiln::detail::runtime
