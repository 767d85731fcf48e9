#include "runtime/run/op.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "codegen/lower_lines.hpp"
#include "core/arithmetic.hpp"
#include "core/shape_math.hpp"

namespace kiln::detail::runtime {
namespace {

/// The longest line that one thread handles alone: when the device has idle threads, and when it is full.
constexpr std::int64_t short_line = 128;
constexpr std::int64_t longest_serial_line = 1024;

template <class Op, class Program>
void launch(Engine& engine, const Program& program, std::span<const ArrayRef> inputs,
            std::span<const ArrayRef> outputs, const AxisOrder& thread_axes, std::int64_t threads,
            std::vector<std::int64_t> numbers = {}) {
  static const std::size_t key = ops::Op(Op{}).index();
  const auto lower = [&](const GridSignature& signature) { return program.lower(signature); };
  engine.launcher().launch(
      {key, program.constants(), lower, inputs, outputs, thread_axes, threads, std::move(numbers)});
}

/// Calls `launch_into` with `result` and a fault slot for bad indices, and adds the check to the fault log.
template <class Launch>
ArrayRef checked(Engine& engine, ArrayRef result, const IndexCheck& check, const Launch& launch_into) {
  Ref<FaultLog::Slot> slot = engine.faults().reserve();
  launch_into(
      std::array{result, ArrayRef::make(slot->buffer(), Layout{{2}, {1}, slot->offset()}, DType::i64)});
  result->checks = engine.faults().add(std::move(slot), check);
  return result;
}

ArrayRef allocate(Engine& engine, const Shape& shape, DType dtype) {
  return engine.allocate({shape, dtype}, row_major(shape.rank()));
}

std::int64_t steps_to_bisect(std::int64_t length) {
  return static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(length)));
}

bool keep_device_busy(const Engine& engine, std::int64_t lines) {
  return lines >= engine.traits().resident_threads / 4;
}

/// The first `op.count` elements of each line in order, and their positions.
std::array<ArrayRef, 2> sort(Engine& engine, const ops::Argsort& op, const ArrayRef& x) {
  const Shape shape = around_axis(x->shape(), op.axis);
  const auto pass = [&](std::span<const ArrayRef> inputs, std::int64_t run, std::int64_t sorted_run) {
    const Shape written = with_size(shape, 1, sorted_run < shape[1] ? shape[1] : op.count);
    std::array outputs{allocate(engine, written, x->dtype()), allocate(engine, written, DType::i64)};
    if (op.count == 0) return outputs;
    launch<ops::Argsort>(engine, SortProgram{op.descending, inputs.size() == 1}, inputs, outputs,
                         row_major(3), shape.numel(),
                         {op.count, run, steps_to_bisect(std::min(run, op.count))});
    return outputs;
  };
  std::int64_t run = SortProgram::first_run;
  std::array sorted = pass(std::array{as_lines(engine, x, op.axis)}, run, run);
  for (; run < shape[1]; run *= 2) sorted = pass(sorted, run, 2 * run);
  for (ArrayRef& array : sorted) array = reshaped(engine, array, with_size(x->shape(), op.axis, op.count));
  return sorted;
}

ArrayRef scatter(Engine& engine, ScatterProgram program, std::string_view caller,
                 std::span<const ArrayRef> inputs) {
  using Method = ScatterProgram::Method;
  const int axis = program.axis;
  const Shape& shape = inputs[1]->shape();
  const std::int64_t length = shape[axis];
  const std::int64_t lines = drop_axis(shape, axis).numel();
  const bool is_long = length > (keep_device_busy(engine, lines) ? longest_serial_line : short_line);

  SmallVector<ArrayRef, 3> operands{inputs[1], inputs[2]};
  std::vector<std::int64_t> numbers;
  if (program.method == Method::serial && is_long) {
    program.method = Method::sorted;
    // An index that is the same in many lines, as that of `index_add`, is sorted once.
    const auto [index, origins] = sort(engine, {axis, length}, without_repeats(*inputs[1], axis));
    operands[0] = view_of(*index, index->layout().expanded(shape));
    operands.push_back(view_of(*origins, origins->layout().expanded(shape)));
    numbers.push_back(steps_to_bisect(length));
  }
  const bool by_lines = program.method == Method::serial;
  const AxisOrder axes = row_major(shape.rank());
  return checked(engine, writable(engine, inputs[0], order_like(*inputs[0])),
                 {caller, axis, inputs[0]->shape()[axis]}, [&](std::span<const ArrayRef> outputs) {
                   launch<ops::Scatter>(engine, program, operands, outputs,
                                        by_lines ? drop_axis(axes, axis) : axes,
                                        by_lines ? lines : shape.numel(), std::move(numbers));
                 });
}

/// A line longer than one segment takes three passes: segment totals, their scan, and the segments' scans.
void scan(Engine& engine, ScanProgram program, std::span<const ArrayRef> inputs, const ArrayRef& result) {
  const Shape& shape = result->shape();
  const std::int64_t length = shape[1];
  const bool is_busy = keep_device_busy(engine, shape[0] * shape[2]);
  std::int64_t items = is_busy ? longest_serial_line : short_line / 4;
  program.lanes = 1;
  if (shape[2] == 1 && length > 16) {
    // The line is contiguous in memory, so reads coalesce only if several threads share it.
    program.lanes = length <= 256 ? 32 : Grid::workgroup_size;
    items = length <= 4096 ? ceil_div<std::int64_t>(length, program.lanes) : 8;
  }
  const Shape segments = with_size(shape, 1, ceil_div(length, items * program.lanes));
  const auto run_pass = [&](ScanProgram::Pass pass, std::span<const ArrayRef> from,
                            std::span<const ArrayRef> to) {
    program.pass = pass;
    launch<ops::Scan>(engine, program, from, to, {}, segments.numel() * program.lanes, {items, segments[1]});
  };
  if (segments[1] == 1) return run_pass(ScanProgram::Pass::whole, inputs, {&result, 1});

  const DType type = compute_type(result->dtype());
  SmallVector<ArrayRef, 3> totals;
  SmallVector<ArrayRef, 3> operands;
  for (const ArrayRef& input : inputs) {
    totals.push_back(allocate(engine, segments, type));
    operands.push_back(input);
  }
  run_pass(ScanProgram::Pass::totals, inputs, totals);
  scan(engine, {program.kind}, totals, operands.emplace_back(allocate(engine, segments, type)));
  run_pass(ScanProgram::Pass::continued, operands, {&result, 1});
}

}  // namespace

ArrayRef run_lines(Engine& engine, const ops::Scatter& op, std::span<const ArrayRef> inputs) {
  using Method = ScatterProgram::Method;
  return scatter(engine, {op.axis, op.distinct ? Method::distinct : Method::serial}, op.caller, inputs);
}

ArrayRef run_lines(Engine& engine, const ops::ScatterAdd& op, std::span<const ArrayRef> inputs) {
  return scatter(engine, {.axis = op.axis, .adds = true}, op.caller, inputs);
}

ArrayRef run_lines(Engine& engine, const ops::Scan& op, std::span<const ArrayRef> inputs) {
  ArrayRef result = allocate(engine, inputs[0]->shape(), inputs[0]->dtype());
  if (result->shape().numel() == 0) return result;
  SmallVector<ArrayRef, 2> lines;
  for (const ArrayRef& input : inputs) lines.push_back(as_lines(engine, input, op.axis));
  scan(engine, {op.kind, op.reverse}, lines, as_lines(engine, result, op.axis));
  return result;
}

ArrayRef run_lines(Engine& engine, const ops::Argsort& op, std::span<const ArrayRef> inputs) {
  const Shape shape = around_axis(inputs[0]->shape(), op.axis);
  const int lanes = shape[2] == 1 ? engine.traits().subgroup_size : 1;
  const std::int64_t threads = shape[0] * shape[2] * lanes;
  // A merge sort compares each element about this often, but has a thread for each.
  constexpr std::int64_t few = 32;
  const std::int64_t steps = op.count * ceil_div<std::int64_t>(shape[1], lanes);
  if (op.count == 0 || op.count > few ||
      steps > (keep_device_busy(engine, threads) ? 16 * longest_serial_line : short_line))
    return sort(engine, op, inputs[0])[1];

  const ArrayRef positions = allocate(engine, with_size(shape, 1, op.count), DType::i64);
  launch<ops::Argsort>(engine, SelectProgram{op.descending, lanes},
                       std::array{as_lines(engine, inputs[0], op.axis)}, {&positions, 1}, {}, threads);
  return reshaped(engine, positions, with_size(inputs[0]->shape(), op.axis, op.count));
}

ArrayRef reshaped(Engine& engine, const ArrayRef& array, const Shape& to) {
  if (const std::optional<Layout> layout = array->layout().reshaped(to)) return view_of(*array, *layout);
  return reshaped(engine, engine.densify(array, row_major(array->shape().rank()), array->dtype()), to);
}

ArrayRef as_lines(Engine& engine, const ArrayRef& array, int axis) {
  return reshaped(engine, array, around_axis(array->shape(), axis));
}

ArrayRef without_repeats(const Array& array, int kept_axis) {
  Layout layout = array.layout();
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    if (axis != kept_axis && layout.strides[axis] == 0 && layout.shape[axis] > 1) layout.shape[axis] = 1;
  }
  return view_of(array, layout);
}

ArrayRef writable(Engine& engine, const ArrayRef& array, const AxisOrder& order) {
  if (is_exclusive(array) && array->layout().is_dense(order) && fills_buffer(*array, array->layout()))
    return array;
  ArrayRef copy = engine.allocate(array->spec(), order);
  engine.copy(*array, *copy);
  return copy;
}

}  // namespace kiln::detail::runtime
