#include "runtime/run_recurrence.hpp"

#include <utility>

#include "core/fail.hpp"
#include "ops/definitions.hpp"
#include "ops/recurrence.hpp"

namespace kiln::detail::runtime {
namespace {

constexpr std::size_t most_promising = 3;

void run_in_chunks(const Operands& operands, std::int64_t length) {
  Recurrence op = *recurrence_in(operands.call.op);
  op.chunk = length;
  AnyTensors inputs;
  for (const ArrayRef& input : operands.inputs) inputs.emplace_back(input, operands.engine);
  // That of an earlier trial would take memory meanwhile.
  *operands.made = {};
  *operands.made = ArrayRef::downcast(std::move(define(op, inputs)[0]).handle());
}

}  // namespace

Arrays run_recurrence(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs) {
  ArrayRef result;
  const Operands given{engine, call, inputs, *inputs[2], &result};
  const auto list = [&] {
    Candidates candidates = engine.driver().recurrence_kernels(given);
    const std::size_t promising = candidates.empty() ? most_promising : 0;
    for (const std::int64_t length : chunk_lengths(inputs[0]->shape(), inputs[2]->shape())) {
      candidates.push_back(
          {.name = fmt::format("chunks/{}", length),
           .run = [length](const Operands& operands,
                           const Ref<Buffer>& /*workspace*/) { run_in_chunks(operands, length); },
           .is_promising = candidates.size() < promising});
    }
    return candidates;
  };
  if (!engine.tuner().run(given, list)) return {};
  return Arrays::of(std::move(result));
}

}  // namespace kiln::detail::runtime
