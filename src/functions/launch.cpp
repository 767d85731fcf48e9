#include "kiln/tensor/launch.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "kernel/access.hpp"
#include "kernel/checked.hpp"

namespace kiln::detail {
namespace {

using kernel::Declaration;
using kernel::Id;

void require_count(const kiln::ir::Program& program, std::string_view what,
                   const std::vector<std::string>& names, std::size_t count) {
  if (names.size() != count)
    fail("launch of {}: expected the {} [{}], got {}", program.name(), what,
         fmt::to_string(fmt::join(names, ", ")), count);
}

}  // namespace

AnyTensors launch(Executor& executor, const kiln::ir::Program& program, AnyTensors inputs,
                  const LaunchOptions& options) {
  const kernel::Definition& definition = kernel::Access::checked(program).definition;
  const bool infers_outputs = definition.forward != nullptr && options.outputs.empty();
  if (!options.threads) fail("launch of {}: the number of threads is not given", program.name());
  require_count(program, "inputs", program.inputs(), inputs.size());
  require_count(program, "scalars", program.scalars(), options.scalars.size());
  if (!infers_outputs) require_count(program, "outputs", program.outputs(), options.outputs.size());

  const std::vector<Id> input_ids = definition.buffers_of(Declaration::Kind::input);
  std::optional<DType> real;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const DType dtype = inputs[i].dtype();
    if (!definition.buffers[input_ids[i]].dtype) real = promote_types(real.value_or(dtype), dtype);
  }

  ops::Kernel op{program, *options.threads, {}, options.scalars};
  for (const Id id : definition.buffers_of(Declaration::Kind::output)) {
    const Declaration& buffer = definition.buffers[id];
    TensorSpec spec{{}, buffer.dtype.value_or(real.value_or(DType::f32))};
    if (buffer.like != kernel::none)
      spec = inputs[std::ranges::find(input_ids, buffer.like) - input_ids.begin()].spec();
    if (!infers_outputs) {
      const LaunchOptions::Output& given = options.outputs[op.outputs.size()];
      spec = {given.shape, given.dtype.value_or(spec.dtype)};
    }
    op.outputs.push_back(spec);
  }
  return run(executor, std::move(op), inputs);
}

}  // namespace kiln::detail
