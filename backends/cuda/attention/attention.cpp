#include "cuda/attention/attention.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "common/attention_call.hpp"
#include "core/shape_math.hpp"
#include "cuda/api/tensor_map.hpp"
#include "ops/composite/composite.hpp"
#include "runtime/engine.hpp"
#include "runtime/precision.hpp"

namespace kiln::detail::cuda {
namespace {

using common::AttentionCall;
using runtime::ArrayRef;
using Pass = common::AttentionPass;

constexpr std::int64_t tile_size = 64;

/// This mirrors `Problem` of kernels/attention_scores.cuh.
struct AttentionProblem {
  common::AttentionParameters<double> shared;
  std::byte* kept = nullptr;
  std::byte* mask_tiles = nullptr;
  std::array<int, 3> mask_tile_strides = {};
  int samples = 0;
  int section = 1;
  alignas(64) std::array<std::array<std::uint64_t, 16>, 4> maps = {};
};

/// This mirrors `Problem` of kernels/attention_mask.cu.
struct MaskProblem {
  std::byte* mask;
  std::byte* marks;
  std::array<std::int64_t, 4> strides;
  int heads, queries, keys;
};

/// In the order of the kernels' tensor maps. The last is null in a forward call.
std::array<const runtime::Array*, 4> loaded_arrays(const AttentionCall& a) {
  return {a.query.get(), a.key.get(), a.value.get(), a.gradient.get()};
}

bool repeats(const Layout& layout, int axis) { return layout.shape[axis] > 1 && layout.strides[axis] == 0; }

bool suits_tma(const AttentionCall& a) {
  return a.access_bytes() == 16 && std::ranges::none_of(loaded_arrays(a), [](const runtime::Array* array) {
           return array != nullptr &&
                  (repeats(array->layout(), 0) || repeats(array->layout(), 1) || repeats(array->layout(), 2));
         });
}

CUtensorMap tensor_map_of(const runtime::Array& array) {
  const Shape& shape = array.shape();
  // An axis of size 1 may have any stride, which TMA might refuse.
  const auto stride = [&](int axis) { return shape[axis] > 1 ? array.strides()[axis] : shape[3]; };
  return block_tensor_map(array.data(), std::array{shape[3], shape[2], shape[1], shape[0]},
                          std::array{stride(2), stride(1), stride(0)});
}

/// How many heads the blocks of a pass take together, longest first.
int section_of(const AttentionCall& a, Pass pass) {
  // The rows that they stream should stay in L2.
  constexpr std::int64_t cached_bytes = 16 << 20;
  if (a.diagonal >= a.keys - 1) return 1;
  const auto row_bytes =
      (a.key->shape()[3] + a.value->shape()[3]) * static_cast<std::int64_t>(size_of(a.key->dtype()));
  const std::int64_t group = a.heads / a.key_heads;
  if (pass == Pass::key_grad)
    return static_cast<int>(std::max<std::int64_t>(2 * cached_bytes / (group * a.queries * row_bytes), 1));
  return static_cast<int>(
      std::clamp<std::int64_t>(cached_bytes / (a.keys * row_bytes), 1, a.batch * a.key_heads) * group);
}

/// Memory in which one gradient kernel leaves dropout's bits for the other, unless that would outgrow the
/// query.
Ref<runtime::Allocation> room_for_dropout(runtime::Engine& engine, const AttentionCall& a) {
  const auto bytes = static_cast<std::size_t>(a.batch * a.heads * ceil_div<std::int64_t>(a.keys, 16) *
                                              round_up(a.queries, tile_size) * 2);
  return a.is_backward() && a.drop_threshold > 0 && bytes <= a.query->spec().bytes()
             ? engine.allocate(bytes)
             : Ref<runtime::Allocation>();
}

AttentionVariant variant_of(Pass pass, int sm, const TensorSpec& key, const TensorSpec& value) {
  return {pass, sm, key.dtype, static_cast<int>(key.shape[3]), static_cast<int>(value.shape[3])};
}

}  // namespace

bool Attentions::takes(const ops::Composite& op, Specs inputs) const {
  const auto is_small = [](const TensorSpec& x) {
    return x.shape[3] <= RowTiling::most_features && drop_axis(x.shape, 3).numel() < 1 << 30;
  };
  return common::attention_in(op) != nullptr && is_small(*inputs[0]) && is_small(*inputs[2]) &&
         variant_of(Pass::key_grad, kernels_.sm(), *inputs[1], *inputs[2]).tiling();
}

ArrayRef Attentions::mark_tiles(runtime::Engine& engine, const runtime::Array& mask) {
  const auto size = [&](int axis) { return repeats(mask.layout(), axis) ? 1 : mask.shape()[axis]; };
  const std::int64_t keys = mask.shape()[3];
  const Shape tiles{size(0), size(1), ceil_div(size(2), tile_size), ceil_div(keys, tile_size)};
  ArrayRef marks = engine.allocate({tiles, DType::u8}, row_major(4));
  const Strides& strides = mask.strides();
  mask_kernels_.launch({mask.dtype()}, tiles.numel() / tiles[3], keys,
                       MaskProblem{mask.data(),
                                   marks->data(),
                                   {strides[0], strides[1], strides[2], strides[3]},
                                   static_cast<int>(size(1)),
                                   static_cast<int>(size(2)),
                                   static_cast<int>(keys)});
  engine.launcher().count_launches();
  return marks;
}

runtime::Arrays Attentions::run(runtime::Engine& engine, const ops::Call& call,
                                std::span<const ArrayRef> inputs) {
  if (!takes(std::get<ops::Composite>(call.op), specs_of(inputs))) return {};
  const AttentionCall a(engine, call, inputs, inputs[0]->dtype());
  AttentionVariant variant = variant_of(Pass::forward, kernels_.sm(), a.key->spec(), a.value->spec());
  variant.access_bytes = a.access_bytes();
  variant.tf32 = variant.dtype == DType::f32 && runtime::Precision::current().allows_tf32;
  if (a.mask) variant.mask = a.mask->dtype();
  variant.has_dropout = a.drop_threshold > 0;
  variant.has_positive_scale = static_cast<float>(a.op.scale) > 0;
  variant.suits_tma = suits_tma(a);
  variant.is_large = variant.uses_tma() && a.queries >= 1024 &&
                     a.batch * a.heads * a.queries >= std::int64_t{512} * context_.gpu().multiprocessors;

  const TensorSpec of_summaries{{a.batch, a.heads, round_up(a.queries, tile_size), 3}, a.peak->dtype()};
  const ArrayRef summaries = a.is_backward() ? engine.allocate(of_summaries, row_major(4)) : ArrayRef();
  const Ref<runtime::Allocation> kept = room_for_dropout(engine, a);
  const ArrayRef marks = a.mask ? mark_tiles(engine, *a.mask) : ArrayRef();
  AttentionProblem problem{.shared = {a, summaries, /*strides_in_bytes=*/false},
                           .kept = kept ? kept->address() : nullptr,
                           .mask_tiles = marks ? marks->data() : nullptr,
                           .samples = static_cast<int>(a.batch)};
  for (int axis = 0; marks && axis < 3; ++axis)
    problem.mask_tile_strides[axis] = marks->shape()[axis] > 1 ? static_cast<int>(marks->strides()[axis]) : 0;
  const PrimaryContext::Scope scope(context_);
  for (std::size_t i = 0; variant.uses_tma() && i < (a.is_backward() ? 4 : 3); ++i)
    problem.maps[i] = std::bit_cast<std::array<std::uint64_t, 16>>(tensor_map_of(*loaded_arrays(a)[i]));
  for_each_pass(a, [&](Pass pass, std::int64_t heads, std::int64_t rows) {
    variant.pass = pass;
    problem.section = static_cast<int>(std::min<std::int64_t>(section_of(a, pass), heads));
    kernels_.launch(variant, heads, rows, problem);
  });
  return a.finish(engine, call);
}

}  // namespace kiln::detail::cuda
