#include "common/few_queries.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/arithmetic.hpp"
#include "cpu/scratch.hpp"
#include "cpu/thread_pool.hpp"
#include "cpu/tuned_call.hpp"

namespace kiln::detail::cpu {
namespace {

using common::FewQueries;
using runtime::ArrayRef;

constexpr float hidden = -std::numeric_limits<float>::infinity();
/// A task takes this many keys of one head, for all the queries that share it.
constexpr std::int64_t split_keys = 256;

std::byte* row_of(const ArrayRef& array, std::int64_t sample, std::int64_t head, std::int64_t row) {
  const Strides& strides = array->strides();
  return array->address_of(array->layout().offset + sample * strides[0] + head * strides[1] +
                           row * strides[2]);
}

class SplitRun {
 public:
  SplitRun(const TunedCall& call, const FewQueries& a)
      : kernels_(call.kernels),
        loops_(call.loops.weights[a.key->dtype()]),
        a_(a),
        group_(a.heads / a.key_heads),
        key_features_(a.key->shape()[3]),
        value_features_(a.value->shape()[3]),
        pitch_(2 + value_features_),
        diagonals_(a.batch, a.diagonal) {
    if (a.lengths) append();
    splits_ = ceil_div(std::min(a.keys, std::ranges::max(diagonals_) + a.queries), split_keys);
    partials_.resize(a.batch * a.heads * a.queries * splits_ * pitch_);
  }

  void run() {
    const std::int64_t keys = std::min({a_.keys, std::ranges::max(diagonals_) + 1, split_keys});
    parallel_for(a_.batch * a_.key_heads * a_.queries * splits_, grain_for(2 * keys * group_ * key_features_),
                 [&](std::int64_t begin, std::int64_t end) {
                   Scratch scratch(((group_ + 1) * split_keys + group_ * key_features_) * sizeof(float));
                   for (std::int64_t task = begin; task < end; ++task)
                     attend(task, reinterpret_cast<float*>(scratch.data()));
                 });
    parallel_for(a_.batch * a_.heads * a_.queries, grain_for(4 * splits_ * pitch_),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t row = begin; row < end; ++row) merge(row);
                 });
  }

 private:
  void append() {
    auto* const lengths = reinterpret_cast<std::int64_t*>(a_.lengths->data());
    for (std::int64_t sample = 0; sample < a_.batch; ++sample) {
      diagonals_[sample] = std::exchange(lengths[sample], lengths[sample] + a_.queries);
      for (std::int64_t i = 0; i < a_.key_heads * a_.queries; ++i) {
        const auto [head, row] = std::div(i, a_.queries);
        for (const auto& [source, cache] :
             {std::pair(&a_.new_key, &a_.key), std::pair(&a_.new_value, &a_.value)}) {
          std::memcpy(row_of(*cache, sample, head, diagonals_[sample] + row),
                      row_of(*source, sample, head, row), (*cache)->shape()[3] * size_of((*cache)->dtype()));
        }
      }
    }
  }

  /// The maximum, the sum of the exponentials and the weighted values of a split. `row` counts all heads'
  /// queries.
  float* partial(std::int64_t row, std::int64_t split) {
    return &partials_[(row * splits_ + split) * pitch_];
  }

  void map(ir::Fn fn, std::int64_t count, float* target, const float* other = nullptr) const {
    kernels_.function(fn).map[DType::f32](count, target, target, other, nullptr);
  }
  /// `other` is room for `count` elements.
  void map(ir::Fn fn, std::int64_t count, float* target, float number, float* other) const {
    kernels_.fill(DType::f32, other, count, &number);
    map(fn, count, target, other);
  }

  void apply_mask(const std::byte* entries, std::int64_t first, std::span<float> scores) const {
    const std::int64_t stride = a_.mask->strides()[3];
    for (std::int64_t i = 0; i < std::ssize(scores); ++i) {
      if (a_.mask->dtype() != DType::boolean) {
        scores[i] += reinterpret_cast<const float*>(entries)[(first + i) * stride];
      } else if (entries[(first + i) * stride] == std::byte{0}) {
        scores[i] = hidden;
      }
    }
  }

  void attend(std::int64_t task, float* scores) {
    const auto [of_query, split] = std::div(task, splits_);
    const auto [of_head, query] = std::div(of_query, a_.queries);
    const auto [sample, head] = std::div(of_head, a_.key_heads);
    const std::int64_t first = split * split_keys;
    const std::int64_t count =
        std::min(std::min(a_.keys, diagonals_[sample] + query + 1) - first, split_keys);
    const std::int64_t first_row = of_head * group_ * a_.queries + query;
    for (std::int64_t i = 0; i < group_; ++i) *partial(first_row + i * a_.queries, split) = hidden;
    if (count <= 0) return;

    float* const spare = scores + group_ * split_keys;
    float* const queries = spare + split_keys;
    kernels_.elements[a_.query->dtype()].load(queries, row_of(a_.query, sample, head * group_, query),
                                              {group_, key_features_, a_.query->strides()[1], 1});
    std::fill_n(scores, group_ * count, 0.0F);
    loops_.dot_products({group_,
                         count,
                         key_features_,
                         {queries, key_features_, true, DType::f32},
                         {row_of(a_.key, sample, head, first), a_.key->strides()[2], false, a_.key->dtype()},
                         scores,
                         count});
    for (std::int64_t i = 0; i < group_; ++i) {
      float* const own = scores + i * count;
      float* const statistics = partial(first_row + i * a_.queries, split);
      map(ir::Fn::mul, count, own, static_cast<float>(a_.scale), spare);
      if (a_.mask) apply_mask(row_of(a_.mask, sample, head * group_ + i, query), first, {own, own + count});
      kernels_.function(ir::Fn::maximum).fold_inner[DType::f32](&statistics[0], own, nullptr, 1, count);
      map(ir::Fn::sub, count, own, statistics[0] == hidden ? 0 : statistics[0], spare);
      map(ir::Fn::exp, count, own);
      kernels_.function(ir::Fn::add).fold_inner[DType::f32](&statistics[1], own, nullptr, 1, count);
    }
    loops_.row_products(
        {group_,
         value_features_,
         count,
         {scores, count, true, DType::f32},
         {row_of(a_.value, sample, head, first), a_.value->strides()[2], true, a_.value->dtype()},
         partial(first_row, split) + 2,
         a_.queries * splits_ * pitch_});
  }

  void merge(std::int64_t row) {
    float peak = hidden;
    for (std::int64_t split = 0; split < splits_; ++split)
      map(ir::Fn::maximum, 1, &peak, partial(row, split));
    if (peak == hidden) peak = 0;
    float total = 0;
    for (std::int64_t split = 0; split < splits_; ++split) {
      float* const own = partial(row, split);
      own[0] = std::exp(own[0] - peak);
      total += own[0] * own[1];
    }
    if (total == 0) total = 1;
    float* const sums = partial(row, 0) + 2;
    for (std::int64_t split = 0; split < splits_; ++split) {
      const float* const own = partial(row, split);
      const float share = own[0] / total;
      for (std::int64_t i = 0; i < value_features_; ++i)
        sums[i] = (split > 0 ? sums[i] : 0) + share * own[2 + i];
    }
    const auto [of_head, query] = std::div(row, a_.queries);
    kernels_.elements[a_.result->dtype()].store(
        row_of(a_.result, of_head / a_.heads, of_head % a_.heads, query), sums,
        {.inner = value_features_, .inner_stride = 1});
    if (!a_.peak) return;
    reinterpret_cast<float*>(a_.peak->data())[row] = peak;
    reinterpret_cast<float*>(a_.log_total->data())[row] = std::log(total);
  }

  const Kernels& kernels_;
  const WeightLoops& loops_;
  const FewQueries& a_;
  std::int64_t group_;
  std::int64_t key_features_;
  std::int64_t value_features_;
  std::int64_t pitch_;
  std::vector<std::int64_t> diagonals_;
  std::int64_t splits_ = 0;
  std::vector<float> partials_;
};

}  // namespace

runtime::Arrays attend_to_few(const TunedCall& call) {
  const FewQueries arrays(call.engine, call.call, call.inputs);
  SplitRun(call, arrays).run();
  return arrays.results();
}

}  // namespace kiln::detail::cpu
