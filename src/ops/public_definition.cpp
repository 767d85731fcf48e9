#include "kiln/ops/definition.hpp"

#include "core/fail.hpp"
#include "ops/definitions.hpp"

namespace kiln {

bool ops::is_composite(const Op& op) { return detail::has_definition(op); }

detail::Handles detail::run_composite(Executor& executor, const ops::Call& call,
                                      std::span<ops::Handle> inputs) {
  if (!has_definition(call.op)) fail("{}: the op has no definition in smaller ops", ops::name(call.op));
  return run_definition(executor, call.op, inputs);
}

}  // namespace kiln
