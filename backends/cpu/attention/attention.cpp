#include "cpu/tuned_call.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/attention_call.hpp"
#include "core/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"

namespace kiln::detail::cpu {
namespace {

using common::AttentionCall;
using runtime::ArrayRef;

constexpr std::int64_t block_rows = AttentionHead::block_rows;

/// `index` counts the query heads of all samples.
AttentionHead head_of(const TunedCall& call, const AttentionCall& a, std::int64_t index) {
  const auto rows = [&](const ArrayRef& array) -> AttentionHead::Rows {
    if (!array) return {};
    const auto& [shape, strides, offset] = array->layout();
    const std::int64_t head = index % a.heads / (a.heads / shape[1]);
    return {array->address_of(offset + index / a.heads * strides[0] + head * strides[1]), strides[2]};
  };
  const auto number = [](const ArrayRef& array) {
    std::uint64_t value = 0;
    if (array) std::memcpy(&value, array->data(), sizeof(value));
    return value;
  };
  return {.keys = a.keys,
          .key_features = a.key->shape()[3],
          .value_features = a.value->shape()[3],
          .diagonal = a.diagonal,
          .scale = a.op.scale,
          .query = rows(a.query),
          .key = rows(a.key),
          .value = rows(a.value),
          .result = rows(a.result),
          .gradient = rows(a.gradient),
          .query_grad = rows(a.query_grad),
          .key_grad = rows(a.key_grad),
          .value_grad = rows(a.value_grad),
          .peak = rows(a.peak).data,
          .log_total = rows(a.log_total).data,
          .mask = rows(a.mask),
          .mask_column_stride = a.mask ? a.mask->strides()[3] : 0,
          .mask_is_bool = a.mask && a.mask->dtype() == DType::boolean,
          .drop_threshold = a.drop_threshold,
          .factor_of_kept = a.op.factor_of_kept(),
          .seed = number(a.seed),
          .offset = number(a.offset),
          .first_score = index * a.queries * a.keys,
          .kernels = &call.kernels};
}

void clear_key_gradients(const TunedCall& call, const AttentionHead& head) {
  for (std::int64_t key = 0; key < head.keys; ++key) {
    for (const auto& [rows, features] :
         {std::pair(head.key_grad, head.key_features), std::pair(head.value_grad, head.value_features)})
      std::memset(call.at(static_cast<std::byte*>(rows.data), key * rows.stride), 0,
                  features * call.element_bytes);
  }
}

}  // namespace

runtime::Arrays attend(const TunedCall& call) {
  AttentionCall a(call.engine, call.call, call.inputs, call.dtype);

  // In the backward pass, all blocks that add to one key head form one task, so that their order is fixed.
  const std::int64_t head_blocks = ceil_div(a.queries, block_rows);
  const std::int64_t task_blocks = a.is_backward() ? a.heads / a.key_heads * head_blocks : 1;
  const std::int64_t cost = task_blocks * std::min(a.queries, block_rows) * a.keys * a.key->shape()[3];
  const AttentionLoop loop = a.is_backward() ? call.loops.attend_backward : call.loops.attend;
  const auto run_tasks = [&](std::int64_t begin, std::int64_t end) {
    Scratch scratch(head_of(call, a, 0).scratch_elements() * call.element_bytes);
    for (std::int64_t block = begin * task_blocks; block < end * task_blocks; ++block) {
      const std::int64_t first = block % head_blocks * block_rows;
      const AttentionHead head = head_of(call, a, block / head_blocks);
      if (a.is_backward() && block % task_blocks == 0) clear_key_gradients(call, head);
      loop(head, first, std::min(block_rows, a.queries - first), scratch.data());
    }
  };
  parallel_for(a.batch * a.heads * head_blocks / task_blocks, grain_for(cost), run_tasks);
  // Widened operands make room for the narrowed results.
  a.query = a.key = a.value = {};
  return a.finish(call.engine, call.call);
}

}  // namespace kiln::detail::cpu
