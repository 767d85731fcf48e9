#include "runtime/run/op.hpp"

#include <algorithm>
#include <utility>

#include "codegen/lower_program.hpp"
#include "core/nested_layout.hpp"
#include "core/shape_math.hpp"
#include "ops/composite/composite.hpp"
#include "ops/fused_nests.hpp"
#include "runtime/precision.hpp"
#include "runtime/run/few_rows.hpp"
#include "runtime/run/job.hpp"
#include "runtime/run/open_product.hpp"

namespace kiln::detail::runtime {
namespace {

bool is_empty(const TensorSpec& spec) { return spec.shape.numel() == 0; }

/// A view of all the parts, if they lie side by side and fill one of the pool's buffers.
ArrayRef rejoined(std::span<const ArrayRef> parts, const TensorSpec& whole, int axis) {
  const Array& first = *parts[0];
  const Layout layout{whole.shape, first.strides(), first.layout().offset};
  if (is_empty(whole) || whole.bytes() != first.buffer()->bytes() || !layout.is_dense(layout.order()))
    return {};
  std::int64_t start = 0;
  for (const ArrayRef& part : parts) {
    const std::int64_t length = part->shape()[axis];
    if (part->buffer() != first.buffer() || !part->layout().same_as(layout.sliced(axis, start, length, 1)))
      return {};
    start += length;
  }
  return view_of(first, layout);
}

/// Whether a view would be the only user of a far larger buffer. A copy then frees it at little cost.
bool would_strand_memory(const ArrayRef& source, const TensorSpec& view) {
  constexpr std::size_t least_bytes = std::size_t{64} << 10;
  const std::size_t bytes = source->buffer()->bytes();
  return bytes >= least_bytes && view.bytes() <= bytes / 16 && is_exclusive(source);
}

/// The result of a reshape that cannot be a view. An image whose axes are merged stays channels-last.
ArrayRef reshaped_copy(Engine& engine, const ArrayRef& source, const TensorSpec& result) {
  NestedLayout nested(source->layout());
  const int rank = result.shape.rank();
  if (rank > 2 && nested.reshape(result.shape) && is_channels_last(nested.outline())) {
    if (const std::optional<Layout> target =
            Layout::dense(result.shape, channels_last(rank)).reshaped(source->shape())) {
      ArrayRef copy = engine.allocate(result, channels_last(rank));
      engine.copy(*source, *view_of(*copy, *target));
      return copy;
    }
  }
  return reshaped(engine, source, result.shape);
}

class Runner {
 public:
  Runner(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs)
      : engine_(engine), call_(call), inputs_(inputs) {}

  Arrays operator()(const NestOp auto& /*op*/) {
    SmallVector<const TensorSpec*, 3> specs;
    for (const ArrayRef& input : inputs_) specs.push_back(&input->spec());
    return run_nest(engine_, lower_to_nest(call_, specs), inputs_);
  }

  Arrays operator()(const Fused& op) {
    if (op.nests->epilogue || op.nests->prologue) {
      auto* const driver = dynamic_cast<OpenProductDriver*>(&engine_.driver());
      Arrays results = driver != nullptr ? driver->run_open_product(engine_, call_, inputs_) : Arrays();
      return results.empty() ? run_separately(engine_, call_, inputs_) : std::move(results);
    }
    return op.nests->products ? run_products(engine_, op, call_.results, inputs_)
                              : run_fused(engine_, op, call_.results, inputs_);
  }

  Arrays operator()(const ops::Kernel& op) { return run_kernel(engine_, op, inputs_); }

  Arrays operator()(const ViewOp auto& /*op*/) {
    const ArrayRef& input = inputs_[0];
    const std::optional<Layout> layout = view_layout(call_.op, input->layout());
    if (!layout) return Arrays::of(reshaped_copy(engine_, input, call_.results[0]));
    const bool is_copied = would_strand_memory(input, call_.results[0]);
    ArrayRef view = view_of(*input, *layout);
    return Arrays::of(is_copied ? engine_.clone(*view) : std::move(view));
  }

  Arrays operator()(const ops::SliceScatter& op) {
    ArrayRef result = writable(engine_, inputs_[0], order_like(*inputs_[0]));
    engine_.copy(*inputs_[1], *view_of(*result, *view_layout(op.slice, result->layout())));
    return Arrays::of(std::move(result));
  }

  Arrays operator()(const ops::Concat& op) {
    if (ArrayRef view = rejoined(inputs_, call_.results[0], op.axis)) return Arrays::of(std::move(view));
    // The largest part decides the layout, and not a margin of constants.
    const ArrayRef& largest =
        std::ranges::max(inputs_, {}, [](const ArrayRef& part) { return part->shape().numel(); });
    ArrayRef result = engine_.allocate(call_.results[0], order_like(*largest));
    SmallVector<NestLaunch, 2> copies;
    std::int64_t start = 0;
    for (const ArrayRef& part : inputs_) {
      const std::int64_t length = part->shape()[op.axis];
      if (!is_empty(part->spec()))
        copies.push_back(
            copy_launch(*part, *view_of(*result, result->layout().sliced(op.axis, start, length, 1))));
      start += length;
    }
    if (!copies.empty()) engine_.launcher().launch_together(copies);
    return Arrays::of(std::move(result));
  }

  Arrays operator()(const ops::Gather& op) {
    if (Arrays tuned = offer_to_driver(); !tuned.empty()) return tuned;
    return run_gather(engine_, op, inputs_);
  }

  Arrays operator()(const ops::ScatterAdd& op) {
    if (Arrays tuned = offer_to_driver(); !tuned.empty()) return tuned;
    if (call_.results[0].dtype == DType::f32 && !is_empty(inputs_[1]->spec()) &&
        !Precision::current().is_deterministic)
      return run_atomic_scatter(engine_, op, inputs_);
    return Arrays::of(run_lines(engine_, op, inputs_));
  }

  template <class T>
    requires OneOf<T, ops::Scatter, ops::Scan, ops::Argsort>
  Arrays operator()(const T& op) {
    if (Arrays tuned = offer_to_driver(); !tuned.empty()) return tuned;
    return Arrays::of(run_lines(engine_, op, inputs_));
  }

  /// A part of the epilogue that the driver declines runs as an element-wise op after the rest.
  Arrays operator()(const ops::Matmul& op) {
    if (op.triangle != ops::Matmul::Triangle::none && !is_empty(call_.results[0]))
      return run_triangular_product(engine_, call_, inputs_);
    if (Arrays tuned = offer_to_driver(); !tuned.empty()) return tuned;
    const DType dtype = call_.results[0].dtype;
    if (op.activation == ops::Matmul::Activation::relu) {
      Arrays operands = product_of(inputs_);
      return run_op(engine_, {ops::Map{ops::Fn::relu, dtype}, call_.results}, operands);
    }
    if (inputs_.size() > 2) {
      Arrays operands = product_of(inputs_.first(2));
      operands.push_back(inputs_[2]);
      return run_op(engine_, {ops::Map{ops::Fn::add, dtype}, call_.results}, operands);
    }
    return launch_general(op, row_major(call_.results[0].shape.rank()));
  }

  template <WindowOp T>
  Arrays operator()(const T& op) {
    if (Arrays tuned = offer_to_driver(); !tuned.empty()) return tuned;
    if (is_depthwise(call_, inputs_)) return Arrays::of(run_depthwise(engine_, call_, inputs_));
    // `MaxPoolGrad` follows the layout of the saved taps, which is that of the pooling's input.
    return launch_general(op, order_like(*inputs_[std::is_same_v<T, ops::MaxPoolGrad> ? 1 : 0]));
  }

  Arrays operator()(const ops::Composite& op) {
    if (Arrays tuned = offer_to_driver(); !tuned.empty()) return tuned;
    SmallVector<ops::Handle, 8> handles;
    for (ArrayRef& input : inputs_) handles.push_back(std::move(input));
    Handles results = run_definition(engine_, op, handles);
    return downcast_all<ArrayRef>(results);
  }

 private:
  Arrays product_of(std::span<ArrayRef> inputs) {
    return run_op(engine_, {ops::Matmul{}, call_.results}, inputs);
  }

  Arrays offer_to_driver() {
    const auto is_empty_array = [](const ArrayRef& array) { return is_empty(array->spec()); };
    if (std::ranges::any_of(inputs_, is_empty_array) || std::ranges::any_of(call_.results, is_empty))
      return {};
    return EngineJob::offer(engine_, call_, inputs_);
  }

  template <class T>
  Arrays launch_general(const T& op, const AxisOrder& order) {
    Arrays results;
    for (const TensorSpec& spec : call_.results) results.push_back(engine_.allocate(spec, order));
    const auto lower_op = [&](const GridSignature& signature) { return lower(op, signature); };
    GridLaunch launch{call_.op.index(), program_constants(op), lower_op, inputs_, results, order};
    launch.longest_run = OneOf<T, ops::MaxPool, ops::MaxPoolGrad> ? 8 : 1;
    engine_.launcher().launch(launch);
    return results;
  }

  Engine& engine_;
  const ops::Call& call_;
  std::span<ArrayRef> inputs_;
};

}  // namespace

Arrays run_op(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) {
  return std::visit(Runner(engine, call, inputs), call.op);
}

}  // namespace kiln::detail::runtime
