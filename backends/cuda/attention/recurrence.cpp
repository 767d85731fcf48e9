#include "cuda/attention/recurrence.hpp"

#include <fmt/format.h>

#include <utility>

#include "common/attention_call.hpp"
#include "core/shape_math.hpp"
#include "runtime/engine.hpp"

namespace kiln::detail::cuda {
namespace {

using common::RowView;
using runtime::ArrayRef;
using Pass = RecurrenceVariant::Pass;

/// Must match `Problem` in kernels/recurrence.cu.
struct Problem {
  RowView query, key, value, result;
  std::byte* states;
  std::byte* decays;
  std::int64_t decay_stride;
  int heads, steps, chunk;
};

const ops::Recurrence& op_of(const runtime::Operands& operands) {
  return std::get<ops::Recurrence>(std::get<ops::Composite>(operands.call.op));
}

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
  if (op_of(operands).order > 0 || !fits(operands.inputs[1]) || !fits(operands.inputs[2]) ||
      !variant_of(kernels_.sm(), operands).tiling())
    return {};
  runtime::Candidates candidates;
  for (const int chunk : {512, 256, RecurrenceVariant::longest_chunk}) {
    candidates.push_back(
        {.name = fmt::format("tiles/{}", chunk),
         .run = [this, chunk](const runtime::Operands& given,
                              const Ref<runtime::Allocation>& /*workspace*/) { run(given, chunk); },
         .is_promising = candidates.empty() || operands.inputs[1]->shape()[2] > std::min(chunk, 512)});
  }
  return candidates;
}

void Recurrences::run(const runtime::Operands& operands, int chunk) {
  runtime::Engine& engine = operands.engine;
  const ops::Recurrence& op = op_of(operands);
  RecurrenceVariant variant = variant_of(kernels_.sm(), operands);
  const ArrayRef query = common::with_contiguous_features(engine, operands.inputs[0], variant.dtype);
  const ArrayRef key = common::with_contiguous_features(engine, operands.inputs[1], variant.dtype);
  const ArrayRef value = common::with_contiguous_features(engine, operands.inputs[2], variant.dtype);
  variant.access_bytes = common::access_bytes_of({query.get(), key.get(), value.get()});
  const Shape& shape = value->shape();
  const std::int64_t heads = shape[0] * shape[1];
  const std::int64_t borders = (shape[2] - 1) / chunk;

  *operands.made = {};
  // In a backward call the query may be broadcast over the heads, and then the value gives the layout.
  ArrayRef result =
      engine.allocate(value->spec(), common::heads_as_in(query->strides()[1] != 0 ? *query : *value));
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
