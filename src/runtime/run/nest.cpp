#include "runtime/run/op.hpp"

#include "runtime/run/binder.hpp"

namespace kiln::detail::runtime {

[[gnu::flatten]] Arrays run_nest(Engine& engine, const BoundNest& bound, std::span<ArrayRef> inputs) {
  SmallVector<Source, 4> sources;
  for (const ArrayRef& input : inputs) sources.push_back({&input, &input->layout()});
  if (bound.index) sources.push_back({nullptr, &*bound.index});

  Arrays results;
  Binder binder(engine, inputs, results);
  NestLaunch launch;
  launch.nest = bound.nest;
  launch.arguments = bound.arguments;
  if (!binder.bind_flat(launch, bound.space, sources)) {
    const LaunchOrder order = binder.add_inputs(launch, bound.space, bound.reduced, sources);
    binder.add_output(launch, bound.space, bound.reduced, sources, order, nullptr);
    arrange(launch, bound.reduced, order);
  }
  if (launch.rows() > 0) binder.run([&] { engine.launcher().launch(launch); });
  return results;
}

NestLaunch copy_launch(const Array& source, const Array& target) {
  const ops::Call cast{ops::Map{ops::Fn::copy, target.dtype()}, {target.spec()}};
  const TensorSpec* const spec = &source.spec();
  NestLaunch launch;
  launch.nest = lower_to_nest(cast, {&spec, 1}).nest;
  set_space(launch, target.shape());
  // The target comes first while the order is chosen: scattered writes cost more than scattered reads.
  add_operand(launch, target.data(), target.layout());
  add_operand(launch, source.data(), source.layout());
  arrange(launch, {}, memory_order(launch));
  std::swap(launch.operands[0], launch.operands[1]);
  return launch;
}

}  // namespace kiln::detail::runtime
