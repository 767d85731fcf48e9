#include <algorithm>
#include <bit>

#include "codegen/few_rows/attention.hpp"
#include "common/few_queries.hpp"
#include "core/arithmetic.hpp"
#include "runtime/run/few_rows.hpp"

namespace kiln::detail::common {
namespace {

using runtime::binding_of;

SplitAttention::Rows add_rows(ParameterList& list, const char* name, const Array& array,
                              bool is_written = false) {
  SplitAttention::Rows rows{is_written ? list.output(name, array.dtype(), binding_of(array))
                                       : list.input(name, array.dtype(), binding_of(array))};
  for (int axis = 0; axis < 3; ++axis)
    rows.strides[axis] = list.number("stride", array.shape()[axis] > 1 ? array.strides()[axis] : 0);
  return rows;
}

SplitAttention::Result add_result(ParameterList& list, const FewQueries& call) {
  SplitAttention::Result result{add_rows(list, "result", *call.result, /*is_written=*/true)};
  if (call.lengths) {
    result.lengths = list.output("lengths", DType::i32, binding_of(*call.lengths));
  } else {
    result.peaks = list.output("peaks", DType::f32, binding_of(*call.peak));
    result.log_totals = list.output("log_totals", DType::f32, binding_of(*call.log_total));
  }
  return result;
}

/// The workgroups of the first kernel.
struct Grid {
  std::int64_t unsplit = 0;
  std::int64_t splits = 1;
};

/// Sets the shape of a workgroup in `a`.
Grid schedule(SplitAttention& a, const FewQueries& call, const DeviceTraits& traits) {
  a.key_features = static_cast<int>(call.key->shape()[3]);
  a.value_features = static_cast<int>(call.value->shape()[3]);
  const int features = std::max(a.key_features, a.value_features);
  a.lanes = std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(features / SplitAttention::width))),
                     a.subgroup_size);
  const std::int64_t units = runtime::compute_units_of(traits);
  // For a short cache, one large workgroup for each query costs less than a second launch.
  constexpr std::int64_t most_unsplit_elements = 1 << 16;
  if (const std::int64_t rows = call.batch * call.heads * call.queries;
      rows <= units && call.keys * features <= most_unsplit_elements) {
    a.warps = std::min(16, traits.largest_workgroup / a.subgroup_size);
    a.steps = std::clamp(256 / a.teams(), 2, traits.grants_registers ? 8 : 4);
    return {rows};
  }
  // The rows' queries and sums stay in registers. While the device is not full, fewer rows shorten each
  // workgroup.
  const std::int64_t shared_rows = call.heads / call.key_heads * call.queries;
  const auto most_splits = [&] { return ceil_div<std::int64_t>(call.keys, a.chunk()); };
  std::int64_t unsplit = 0;
  for (std::int64_t most_rows = features > 128 ? 4 : 8; most_rows > 0; most_rows /= 2) {
    const std::int64_t sets = ceil_div(shared_rows, most_rows);
    a.rows = static_cast<int>(ceil_div(shared_rows, sets));
    a.steps = a.rows > 4 ? 2 : 4;
    unsplit = call.batch * call.key_heads * sets;
    if (unsplit * most_splits() >= 2 * units) break;
  }
  return {unsplit, std::clamp<std::int64_t>(4 * units / unsplit, 1, most_splits())};
}

/// The partial results of each query and split. The arrays are null if there is one split.
struct Partials {
  std::int64_t splits;
  ArrayRef statistics = {};
  ArrayRef sums = {};
};

Partials attend_to_splits(Engine& engine, const FewQueries& call) {
  SplitAttention a{engine.traits().subgroup_size};
  const auto [unsplit, splits] = schedule(a, call, engine.traits());
  Partials partials{splits};
  ParameterList& list = a.list;
  const bool appends = static_cast<bool>(call.lengths);
  a.query = add_rows(list, "query", *call.query);
  a.key = add_rows(list, "key", *call.key, appends);
  a.value = add_rows(list, "value", *call.value, appends);
  if (splits == 1) {
    a.result = add_result(list, call);
  } else {
    const std::int64_t slots = call.batch * call.heads * call.queries * splits;
    partials.statistics = engine.allocate({2 * slots, DType::f32}, row_major(1));
    partials.sums = engine.allocate({slots * a.value_features, DType::f32}, row_major(1));
    a.statistics = list.output("statistics", DType::f32, binding_of(*partials.statistics));
    a.sums = list.output("sums", DType::f32, binding_of(*partials.sums));
  }
  if (appends) {
    a.appended = {
        add_rows(list, "new_key", *call.new_key), add_rows(list, "new_value", *call.new_value),
        a.result ? *a.result->lengths : list.input("lengths", DType::i32, binding_of(*call.lengths))};
  } else if (call.mask) {
    a.mask = add_rows(list, "mask", *call.mask);
    a.mask_stride = list.number("mask_stride", call.mask->strides()[3]);
  }
  a.scale = list.number("scale", ir::to_word(call.scale, DType::f32), DType::f32);
  a.key_heads = list.number("key_heads", call.key_heads);
  a.sharing_heads = list.number("sharing_heads", call.heads / call.key_heads);
  a.queries = list.number("queries", call.queries);
  a.splits = list.number("splits", splits);
  a.diagonal = list.number("diagonal", call.diagonal);
  a.end = list.number("end", call.keys);
  list.key.insert(list.key.end(),
                  {a.warps, a.steps, a.rows, a.key_features, a.value_features, splits == 1, appends});
  engine.launcher().launch({"split_attention", list, {}, unsplit * splits},
                           [&] { return emit_split_attention(a); });
  return partials;
}

void merge_splits(Engine& engine, const FewQueries& call, const Partials& partials) {
  SplitMerge merge{engine.traits().subgroup_size};
  ParameterList& list = merge.list;
  merge.statistics = list.input("statistics", DType::f32, binding_of(*partials.statistics));
  merge.sums = list.input("sums", DType::f32, binding_of(*partials.sums));
  merge.result = add_result(list, call);
  merge.rows = list.number("rows", call.batch * call.heads * call.queries);
  merge.heads = list.number("heads", call.heads);
  merge.queries = list.number("queries", call.queries);
  merge.features = list.number("features", call.result->shape()[3]);
  merge.splits = list.number("splits", partials.splits);
  const auto workgroups =
      ceil_div<std::int64_t>(call.result->shape().numel(), SplitMerge::warps * SplitMerge::width);
  engine.launcher().launch({"merge_attention", list, {}, workgroups},
                           [&] { return emit_split_merge(merge); });
}

}  // namespace

Arrays attend_in_splits(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs) {
  const FewQueries arrays(engine, call, inputs);
  if (const Partials partials = attend_to_splits(engine, arrays); partials.splits > 1)
    merge_splits(engine, arrays, partials);
  // The caller counts one launch for the op.
  engine.launcher().count_launches(-1);
  return arrays.results();
}

}  // namespace kiln::detail::common
