#include "runtime/run/op.hpp"

#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "kernel/access.hpp"
#include "kernel/lower.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::runtime {
namespace {

using kernel::Id;
using Start = kernel::Declaration::Start;

class KernelLaunch {
 public:
  KernelLaunch(Engine& engine, const ops::Kernel& op, std::span<const ArrayRef> inputs)
      : engine_(engine),
        op_(op),
        program_(kernel::Access::checked(op.program)),
        definition_(program_.definition),
        arrays_(definition_.buffers.size()) {
    SmallVector<const TensorSpec*, 8> specs;
    for (const Id id : definition_.buffers_of(kernel::Declaration::Kind::input)) {
      arrays_[id] = inputs[specs.size()];
      specs.push_back(&arrays_[id]->spec());
    }
    plan_ = kernel::plan_launch(program_, op.threads, specs, op.outputs, op.scalars);
    plan_.variant.in_order = Precision::current().is_deterministic && plan_.variant.depends_on_order();
    if (plan_.variant.in_order && !engine.traits().runs_in_order) {
      fail(
          "launch of {}: set_deterministic(true) is in force, but on {} the result of its atomics depends on "
          "the order of "
          "the threads; run it on the CPU, or give each thread elements of its own",
          definition_.name, engine.name());
    }
  }

  Arrays run() {
    std::vector<Binding> bindings;
    for (Id id = 0; id < std::ssize(arrays_); ++id) {
      const bool is_bound = plan_.variant.is_bound(id);
      if (is_bound || definition_.buffers[id].kind == kernel::Declaration::Kind::output)
        arrays_[id] = prepare(id);
      if (is_bound) bindings.push_back(binding_of(*arrays_[id]));
    }
    const CheckRange checks = op_.threads > 0 ? launch(std::move(bindings)) : CheckRange();

    Arrays results;
    for (const Id id : definition_.buffers_of(kernel::Declaration::Kind::output)) {
      const TensorSpec& spec = op_.outputs[results.size()];
      results.emplace_back(engine_.densify(std::move(arrays_[id]), row_major(spec.shape.rank()), spec.dtype))
          ->checks = checks;
    }
    return results;
  }

 private:
  ArrayRef prepare(Id id) {
    const kernel::Declaration& buffer = definition_.buffers[id];
    const kernel::Placement& home = plan_.variant.homes[id];
    const TensorSpec spec{plan_.shapes[id], home.dtype};
    const AxisOrder order = row_major(spec.shape.rank());
    if (buffer.kind == kernel::Declaration::Kind::input)
      return engine_.densify(arrays_[id], order, spec.dtype);

    const bool is_all_stored =
        home.kind == kernel::Placement::Kind::registers && op_.threads * home.cells >= spec.shape.numel();
    if (is_all_stored || buffer.start == Start::undefined) return engine_.allocate(spec, order);
    if (buffer.start != Start::copy)
      return run_op(engine_, {ops::Full{spec, buffer.start == Start::ones ? 1 : 0}, {spec}}, {})[0];
    const Array& source = *arrays_[buffer.like];
    ArrayRef copy = engine_.allocate({source.shape(), spec.dtype}, row_major(source.shape().rank()));
    engine_.copy(source, *copy);
    return copy;
  }

  Binding binding_of(const Array& array) {
    if (array.shape().numel() > 0) return {array.data(), array.bytes_reached()};
    const std::size_t bytes = size_of(array.dtype());
    return {stand_ins_.emplace_back(engine_.allocate(bytes))->address(), bytes};
  }

  CheckRange launch(std::vector<Binding> bindings) {
    const Ref<FaultLog::Slot> slot =
        plan_.variant.may_fault() ? engine_.faults().reserve() : Ref<FaultLog::Slot>();
    if (slot) bindings.push_back({slot->address(), 2 * sizeof(std::int64_t)});
    engine_.launcher().launch(plan_.variant, ceil_div<std::int64_t>(op_.threads, definition_.workgroup_size),
                              bindings, plan_.arguments);
    if (!slot) return {};
    const auto describe = [program = program_.shared_from_this(),
                           shapes = std::move(plan_.shapes)](std::int64_t report) {
      return kernel::describe_fault(*program, shapes, report);
    };
    return engine_.faults().add(slot, {.op = definition_.name, .describe = describe});
  }

  Engine& engine_;
  const ops::Kernel& op_;
  const kernel::Checked& program_;
  const kernel::Definition& definition_;
  kernel::LaunchPlan plan_;
  /// Indexed by the kernel's buffer id.
  std::vector<ArrayRef> arrays_;
  /// One-element allocations that are bound in place of empty buffers.
  std::vector<Ref<Allocation>> stand_ins_;
};

}  // namespace

Arrays run_kernel(Engine& engine, const ops::Kernel& op, std::span<const ArrayRef> inputs) {
  return KernelLaunch(engine, op, inputs).run();
}

}  // namespace kiln::detail::runtime
