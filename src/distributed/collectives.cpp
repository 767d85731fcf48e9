#include "kiln/distributed/collectives.hpp"

#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "distributed/device_collective.hpp"
#include "distributed/group.hpp"
#include "kiln/autodiff/custom_gradient.hpp"
#include "nn/tracking.hpp"
#include "ops/along_axis.hpp"
#include "ops/encoded.hpp"
#include "ops/operators.hpp"
#include "runtime/graph/effect.hpp"
#include "runtime/modes.hpp"
#include "runtime/stack.hpp"

namespace kiln {
namespace detail::distributed {
namespace {

using Kind = Collective::Kind;
using Span = std::span<const runtime::ArrayRef>;

constexpr std::array<std::string_view, 4> kind_names = {"all_reduce", "broadcast", "all_gather",
                                                        "reduce_scatter"};
constexpr std::array<std::string_view, 3> op_names = {"sum", "mean", "max"};

struct Call {
  Kind kind;
  Shape result;
  ReduceOp op = ReduceOp::sum;
  int root = 0;

  std::string_view name() const { return kind_names.at(static_cast<std::size_t>(kind)); }
  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }

  /// The text that `CheckedLink::agree` compares between the ranks.
  std::string describe(const TensorSpec& spec) const {
    std::string text = fmt::format("{} of {} {}", name(), spec.dtype, spec.shape);
    if (reduces()) text += fmt::format(" by {}", op_names.at(static_cast<std::size_t>(op)));
    if (kind == Kind::broadcast) text += fmt::format(" from rank {}", root);
    return text;
  }
};

void check(const Call& call, const AnyTensor& x) {
  if (call.reduces() && call.op == ReduceOp::mean && !is_floating(x.dtype()))
    fail("{}: expected a floating dtype for a mean, got {}", call.name(), x.dtype());
  if (call.reduces() && call.op == ReduceOp::sum && x.dtype() == DType::boolean)
    fail("{}: bools have no sum; take their max, or convert them", call.name());
  if (x.shape().numel() > most_elements)
    fail("{}: expected fewer than 2^31 elements, got shape {}", call.name(), x.shape());
}

/// Runs the collective without recording it for autodiff.
AnyTensor exchanged(const World& world, const Call& call, const AnyTensor& x) {
  const NoGrad no_grad;
  const std::shared_ptr<Group>& group = WorldAccess::group(world);
  if (!group->wire.has_link()) return reshape(x, call.result);

  const AnyTensor given = call.reduces() && is_half(x.dtype()) ? widen(x) : decode(x);
  const Collective collective{call.kind, given.dtype(), given.shape().numel(), call.op == ReduceOp::max,
                              call.root};
  const runtime::Effect effect = [group, call, collective, text = call.describe(x.spec())](
                                     runtime::Engine& engine, Span inputs, Span results) {
    group->wire.agree(call.name(), text);
    DeviceCollective(*group, {fabric_among(call.name(), *group, engine), Link::Lane::calls}, collective,
                     engine, inputs[0], results[0])
        .finish(call.name());
  };
  const runtime::ArrayRef input = runtime::unwrap_array(given).share();
  const TensorSpec spec{call.result, collective.dtype};
  runtime::Arrays results =
      runtime::run_effect(runtime::engine_below(call.name(), x.executor()), effect, {&input, 1}, {&spec, 1});
  AnyTensor result = runtime::wrap_array(x.executor(), std::move(results[0]));
  return cast(call.op == ReduceOp::mean ? std::move(result) / world.size() : std::move(result), x.dtype());
}

/// `adjoint` maps the result's gradient to that of x.
AnyTensor differentiable(const World& world, const Call& call, const AnyTensor& x,
                         std::function<AnyTensor(const AnyTensor&)> adjoint) {
  check(call, x);
  AnyTensor result = exchanged(world, call, x);
  if (!is_tracked(x)) return result;
  return autodiff::custom_gradient(
      result, {x}, [call, shape = x.shape(), rule = std::move(adjoint)](const AnyTensor& gradient) {
        if (call.op == ReduceOp::max) fail("backward: the max of {} has no gradient; detach it", call.name());
        return AnyTensors::of(reshape(rule(gradient), shape));
      });
}

}  // namespace

AnyTensor all_reduce(const World& world, const AnyTensor& x, ReduceOp op) {
  return differentiable(world, {Kind::all_reduce, x.shape(), op}, x,
                        [world, op](const AnyTensor& gradient) { return all_reduce(world, gradient, op); });
}

AnyTensor broadcast(const World& world, const AnyTensor& x, int root) {
  if (root < 0 || root >= world.size())
    fail("broadcast: expected a root from 0 to {}, got {}", world.size() - 1, root);
  if (x.is_encoded())
    return Encoded::of(x).with_each_part([&](const AnyTensor& part) { return broadcast(world, part, root); });
  return differentiable(
      world, {Kind::broadcast, x.shape(), ReduceOp::sum, root}, x, [world, root](const AnyTensor& gradient) {
        AnyTensor is_root = full(gradient.executor(), {{}, DType::boolean}, world.rank() == root);
        return where(std::move(is_root), all_reduce(world, gradient, ReduceOp::sum), 0);
      });
}

AnyTensor all_gather(const World& world, const AnyTensor& x) {
  const Shape joined =
      x.rank() == 0 ? Shape{world.size()} : with_size(x.shape(), 0, x.shape()[0] * world.size());
  return differentiable(world, {Kind::all_gather, joined}, x, [world](const AnyTensor& gradient) {
    return reduce_scatter(world, gradient, ReduceOp::sum);
  });
}

AnyTensor reduce_scatter(const World& world, const AnyTensor& x, ReduceOp op) {
  if (x.rank() == 0 || x.shape()[0] % world.size() != 0)
    fail("reduce_scatter: expected a first axis that {} ranks can share, got shape {}", world.size(),
         x.shape());
  const Shape part = with_size(x.shape(), 0, x.shape()[0] / world.size());
  return differentiable(world, {Kind::reduce_scatter, part, op}, x, [world, op](const AnyTensor& gradient) {
    return all_gather(world, op == ReduceOp::mean ? gradient / world.size() : gradient);
  });
}

}  // namespace detail::distributed

namespace distributed {
namespace {

void refuse_in_capture(std::string_view op) {
  if (detail::runtime::thread_modes.trace != nullptr)
    detail::fail("capture: the function calls {}, which a replay could not repeat; call it outside", op);
}

}  // namespace

void barrier(const World& world) {
  refuse_in_capture("barrier");
  detail::distributed::wire_of(world).agree("barrier", "a barrier");
}

bool on_any_rank(const World& world, bool condition) {
  using detail::distributed::Collective;
  refuse_in_capture("on_any_rank");
  detail::distributed::CheckedLink& wire = detail::distributed::wire_of(world);
  wire.agree("on_any_rank", "on_any_rank");
  return wire.exchange("on_any_rank", {Collective::Kind::all_reduce, DType::u8, 1, /*takes_max=*/true},
                       {static_cast<std::byte>(condition)})[0] != std::byte{0};
}

}  // namespace distributed
}  // namespace kiln
