#include "runtime/run/op.hpp"

#include <algorithm>
#include <array>

#include "codegen/lower_program.hpp"
#include "core/arithmetic.hpp"
#include "runtime/run/job.hpp"

namespace kiln::detail::runtime {
namespace {

/// Up to this many rows a GPU runs the exact form in the time that the second launch would take.
constexpr std::int64_t few_rows = 16;
/// The most terms that one thread adds, since a software driver cuts longer loops short.
constexpr std::int64_t most_terms = 1 << 15;

/// Completes a launch of `lower_redo` for lines of `length` elements along `axis`.
void launch_redo(Engine& engine, GridLaunch launch, std::span<const ArrayRef> inputs, const Array& result,
                 int axis, std::int64_t length) {
  const Layout witnesses = result.layout().sliced(axis, 0, ceil_div(result.shape()[axis], length), length);
  const std::array operands{inputs[0], inputs[1], view_of(result, witnesses)};
  const ArrayRef output = alias_of(result);
  launch.inputs = operands;
  launch.outputs = {&output, 1};
  launch.thread_axes = row_major(result.shape().rank());
  launch.threads = witnesses.shape.numel();
  engine.launcher().launch(launch);
}

}  // namespace

void redo_spoiled_pixels(Engine& engine, const ops::Conv& op, std::span<const ArrayRef> inputs,
                         const Array& result) {
  const auto lower_op = [&](const GridSignature& signature) { return lower_redo(op, signature); };
  launch_redo(engine, {ops::Op(op).index(), program_constants(op), lower_op, {}, {}, {}}, inputs, result, 1,
              result.shape()[1]);
}

Arrays run_triangular_product(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs) {
  const ops::Matmul::Triangle triangle = std::get<ops::Matmul>(call.op).triangle;
  const TensorSpec& spec = inputs[1]->spec();
  const int rank = spec.shape.rank();
  const std::int64_t rows = spec.shape[-2];
  GridLaunch launch{
      ops::Op(ops::Matmul{}).index(), {static_cast<std::int64_t>(triangle)}, {}, inputs, {}, row_major(rank)};
  if (rows <= few_rows && !engine.traits().synchronous) {
    ArrayRef result = engine.allocate(spec, row_major(rank));
    launch.lower = [&](const GridSignature& signature) { return lower(triangle, signature); };
    launch.outputs = {&result, 1};
    engine.launcher().launch(launch);
    return Arrays::of(std::move(result));
  }
  if (engine.traits().takes_triangles) {
    if (Arrays results = EngineJob::offer(engine, call, inputs); !results.empty()) return results;
  }
  std::array factors{inputs[0], inputs[1]};
  ArrayRef result = std::move(run_op(engine, {ops::Matmul{}, {spec}}, factors)[0]);
  const std::int64_t length = std::clamp<std::int64_t>(most_terms / rows, 1, rows);
  launch.lower = [&](const GridSignature& signature) { return lower_redo(triangle, signature); };
  launch.numbers = {length};
  launch_redo(engine, launch, inputs, *result, rank - 2, length);
  return Arrays::of(std::move(result));
}

}  // namespace kiln::detail::runtime
