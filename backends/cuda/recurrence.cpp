#include "cuda/recurrence.hpp"

#include <fmt/format.h>

#include <utility>

#include "core/shape_math.hpp"
#include "ops/recurrence.hpp"
#include "runtime/attention_call.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {
namespace {

using runtime::ArrayRef;
using Pass = RecurrenceVariant::Pass;

/// Mirrors the kernels' struct.
struct Problem {
  RowView query, key, value, result;
  std::byte* states;
  std::byte* decays;
  std::int64_t decay_stride;
  int heads, steps, chunk;
};

RecurrenceVariant variant_of(int sm, const runtime::Operands& operands) {
  const runtime::Array& key = *operands.inputs[1];
  return {Pass::result, sm, key.dtype(), static_cast<int>(key.shape()[3]),
          static_cast<int>(operands.inputs[2]->shape()[3])};
}

RowView in_order(const ArrayRef& array, bool is_reverse) {
  RowView view = RowView::of(array);
  if (!is_reverse) return view;
  view.data += (array->shape()[2] - 1) * view.strides[2] * static_cast<std::int64_t>(size_of(array->dtype()));
  view.strides[2] = -view.strides[2];
  return view;
}

}  // namespace

runtime::Candidates Recurrences::candidates(const runtime::Operands& operands) {
  const auto fits = [](const ArrayRef& x) {
    return x->shape().numel() > 0 && x->shape()[3] <= RowTiling::most_features &&
           drop_axis(x->shape(), 3).numel() < 1 << 30;
  };
  if (recurrence_in(operands.call.op)->order > 0 || !fits(operands.inputs[1]) || !fits(operands.inputs[2]) ||
      !variant_of(kernels_.sm(), operands).tiling())
    return {};
  runtime::Candidates candidates;
  for (const int chunk : {512, 256, RecurrenceVariant::longest_chunk}) {
    candidates.push_back(
        {.name = fmt::format("tiles/{}", chunk),
         .run = [this, chunk](const runtime::Operands& given,
                              const Ref<runtime::Buffer>& /*workspace*/) { run(given, chunk); },
         .is_promising = candidates.empty() || operands.inputs[1]->shape()[2] > std::min(chunk, 512)});
  }
  return candidates;
}

void Recurrences::run(const runtime::Operands& operands, int chunk) {
  runtime::Engine& engine = operands.engine;
  const Recurrence& op = *recurrence_in(operands.call.op);
  RecurrenceVariant variant = variant_of(kernels_.sm(), operands);
  const ArrayRef query = runtime::with_contiguous_features(engine, operands.inputs[0], variant.dtype);
  const ArrayRef key = runtime::with_contiguous_features(engine, operands.inputs[1], variant.dtype);
  const ArrayRef value = runtime::with_contiguous_features(engine, operands.inputs[2], variant.dtype);
  variant.access_bytes = runtime::access_bytes_of({query.get(), key.get(), value.get()});
  const Shape& shape = value->shape();
  const std::int64_t heads = shape[0] * shape[1];
  const std::int64_t borders = (shape[2] - 1) / chunk;

  *operands.made = {};
  // In a gradient, the query may be a value that the heads share.
  ArrayRef result =
      engine.allocate(value->spec(), runtime::heads_as_in(query->strides()[1] != 0 ? *query : *value));
  const ArrayRef states =
      engine.allocate({{heads, borders, shape[3], key->shape()[3]}, variant.dtype}, row_major(4));
  const Problem problem{in_order(query, op.is_reverse),
                        in_order(key, op.is_reverse),
                        in_order(value, op.is_reverse),
                        in_order(result, op.is_reverse),
                        states->data(),
                        op.has_decay ? operands.inputs[3]->data() : nullptr,
                        op.has_decay ? operands.inputs[3]->strides()[0] : 0,
                        static_cast<int>(shape[1]),
                        static_cast<int>(shape[2]),
                        chunk};
  const auto launch = [&](Pass pass, std::int64_t rows) {
    variant.pass = pass;
    kernels_.launch(variant, heads, rows, problem);
    engine.launcher().count_launches(1);
  };
  if (borders > 0) launch(Pass::states, shape[3]);
  launch(Pass::result, shape[2]);
  *operands.made = std::move(result);
}

}  // namespace kiln::detail::cuda
