// Attention one block of scores at a time, with the running softmax of Milakov and Gimelshein (2018).
#include <algorithm>
#include <limits>

#include "cpu/simd/install.hpp"
#include "cpu/simd/math.hpp"
#include "cpu/simd/philox.hpp"

namespace kiln::detail::cpu::simd {
namespace {

using Rows = AttentionHead::Rows;

constexpr std::int64_t pitch = AttentionHead::block_columns;
constexpr std::int64_t block_size = AttentionHead::block_rows * pitch;

template <class T>
constexpr T hidden = -std::numeric_limits<T>::infinity();

template <class T>
T* row_of(const Rows& rows, std::int64_t row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

/// Some queries of a head against its keys, a block after the other.
template <class T>
class Block {
 public:
  Block(const AttentionHead& head, std::int64_t first_query, std::int64_t rows)
      : head_(head), first_query_(first_query), rows_(rows) {}

  /// Goes to the next keys that any of the queries sees.
  bool advance() {
    first_key_ += columns_;
    columns_ = std::min(pitch, std::min(head_.keys, first_query_ + rows_ + head_.diagonal) - first_key_);
    return columns_ > 0;
  }
  std::int64_t columns() const { return columns_; }

  /// `block = of_queries @ of_keys^T`.
  void multiply(T* block, const Rows& of_queries, const Rows& of_keys, std::int64_t features) const {
    for (std::int64_t row = 0; row < rows_; ++row) std::fill_n(block + row * pitch, columns_, T{0});
    head_.matrix_product({rows_, columns_, features, from(of_queries, first_query_, true),
                          from(of_keys, first_key_, false), block, pitch});
  }
  /// `of_queries += block @ of_keys`.
  void add_to_queries(const Rows& of_queries, const T* block, const Rows& of_keys,
                      std::int64_t features) const {
    head_.matrix_product({rows_, features, columns_, Matrix{block, pitch, true},
                          from(of_keys, first_key_, true), row_of<T>(of_queries, first_query_),
                          of_queries.stride});
  }
  /// `of_keys += block^T @ of_queries`.
  void add_to_keys(const Rows& of_keys, const T* block, const Rows& of_queries, std::int64_t features) const {
    head_.matrix_product({columns_, features, rows_, Matrix{block, pitch, false},
                          from(of_queries, first_query_, true), row_of<T>(of_keys, first_key_),
                          of_keys.stride});
  }

  /// Scales and masks a query's products.
  void make_scores(T* line, std::int64_t query) const {
    const auto scale = static_cast<T>(head_.scale);
    const std::int64_t seen = std::clamp<std::int64_t>(query + head_.diagonal + 1 - first_key_, 0, columns_);
    for (std::int64_t j = 0; j < seen; ++j) line[j] *= scale;
    std::fill(line + seen, line + columns_, hidden<T>);
    if (head_.mask.data == nullptr) return;
    const std::int64_t stride = head_.mask_column_stride;
    if (head_.mask_is_bool) {
      const std::uint8_t* const mask = row_of<std::uint8_t>(head_.mask, query) + first_key_ * stride;
      for (std::int64_t j = 0; j < seen; ++j) line[j] = mask[j * stride] != 0 ? line[j] : hidden<T>;
    } else {
      const T* const mask = row_of<T>(head_.mask, query) + first_key_ * stride;
      for (std::int64_t j = 0; j < seen; ++j) line[j] += mask[j * stride];
    }
  }

  /// Multiplies each of a query's lines by what dropout makes of its weights.
  void drop(std::int64_t query, std::initializer_list<T*> lines) const {
    if (head_.drop_threshold == 0) return;
    const std::int64_t first = head_.first_score + query * head_.keys + first_key_;
    const std::int64_t skipped = first % 4;
    std::uint32_t words[pitch + 4 + 4 * philox_lanes];
    PhiloxWords counters = PhiloxWords{} + (head_.offset + first / 4);
    for (int lane = 0; lane < philox_lanes; ++lane) counters[lane] += lane;
    for (std::int64_t done = 0; done < skipped + columns_;
         done += 4 * philox_lanes, counters += philox_lanes) {
      const auto blocks = philox_blocks(PhiloxWords{} + head_.seed, counters);
      for (int i = 0; i < 4 * philox_lanes; ++i)
        words[done + i] = static_cast<std::uint32_t>(blocks[i % 4][i / 4]);
    }
    const auto factor = static_cast<T>(head_.factor_of_kept);
    for (T* const line : lines) {
      for (std::int64_t j = 0; j < columns_; ++j)
        line[j] *= words[skipped + j] >> 8 >= head_.drop_threshold ? factor : 0;
    }
  }

 private:
  static Matrix from(const Rows& rows, std::int64_t first, bool row_major) {
    return {row_of<T>(rows, first), rows.stride, row_major};
  }

  const AttentionHead& head_;
  std::int64_t first_query_;
  std::int64_t rows_;
  std::int64_t first_key_ = 0;
  std::int64_t columns_ = 0;
};

template <class T>
T largest(const T* line, std::int64_t count, T peak) {
#pragma omp simd reduction(max : peak)
  for (std::int64_t j = 0; j < count; ++j) peak = line[j] > peak ? line[j] : peak;
  return peak;
}

/// Replaces each x by `exp(x - peak - rest)`, and returns their sum.
template <class T>
T exponentiate(T* line, std::int64_t count, T peak, T rest) {
  T total = 0;
#pragma omp simd reduction(+ : total)
  for (std::int64_t j = 0; j < count; ++j) {
    // Subnormal weights would make the products many times slower.
    const T exponent = line[j] - peak - rest;
    line[j] = exponent < (sizeof(T) == 4 ? -80 : -690) ? 0 : exp(exponent);
    total += line[j];
  }
  return total;
}

template <class T>
void attend(const AttentionHead& head, std::int64_t first, std::int64_t count, void* scratch) {
  T* const weights = static_cast<T*>(scratch);
  T* const peaks = static_cast<T*>(head.peak) + first;
  T* const totals = static_cast<T*>(head.log_total) + first;
  std::fill_n(peaks, count, hidden<T>);
  std::fill_n(totals, count, T{0});
  const auto finite = [](T peak) { return peak == hidden<T> ? 0 : peak; };
  const auto scale_result = [&](std::int64_t row, T factor) {
    T* const result = row_of<T>(head.result, first + row);
    for (std::int64_t j = 0; j < head.value_features; ++j) result[j] *= factor;
  };

  for (Block<T> block(head, first, count); block.advance();) {
    block.multiply(weights, head.query, head.key, head.key_features);
    for (std::int64_t row = 0; row < count; ++row) {
      T* const line = weights + row * pitch;
      block.make_scores(line, first + row);
      const T peak = largest(line, block.columns(), peaks[row]);
      const T shrink = exp(peaks[row] - finite(peak));
      peaks[row] = peak;
      totals[row] = totals[row] * shrink + exponentiate(line, block.columns(), finite(peak), T{0});
      scale_result(row, shrink);
      block.drop(first + row, {line});
    }
    block.add_to_queries(head.result, weights, head.value, head.value_features);
  }
  for (std::int64_t row = 0; row < count; ++row) {
    const T total = totals[row] == 0 ? 1 : totals[row];
    scale_result(row, 1 / total);
    peaks[row] = finite(peaks[row]);
    totals[row] = log(total);
  }
}

template <class T>
void attend_backward(const AttentionHead& head, std::int64_t first, std::int64_t count, void* scratch) {
  T* const weights = static_cast<T*>(scratch);
  T* const slopes = weights + block_size;
  T* const kept_weights = head.drop_threshold == 0 ? weights : slopes + block_size;
  const auto scale = static_cast<T>(head.scale);

  // The mean of the weights' gradients, under the weights.
  T means[AttentionHead::block_rows] = {};
  for (std::int64_t row = 0; row < count; ++row) {
    const T* const result = row_of<T>(head.result, first + row);
    const T* const gradient = row_of<T>(head.gradient, first + row);
    for (std::int64_t j = 0; j < head.value_features; ++j) means[row] += result[j] * gradient[j];
  }

  for (Block<T> block(head, first, count); block.advance();) {
    const std::int64_t columns = block.columns();
    block.multiply(weights, head.query, head.key, head.key_features);
    block.multiply(slopes, head.gradient, head.value, head.value_features);
    for (std::int64_t row = 0; row < count; ++row) {
      const std::int64_t query = first + row;
      T* const weight = weights + row * pitch;
      T* const slope = slopes + row * pitch;
      block.make_scores(weight, query);
      exponentiate(weight, columns, static_cast<T*>(head.peak)[query],
                   static_cast<T*>(head.log_total)[query]);
      if (kept_weights != weights) std::copy_n(weight, columns, kept_weights + row * pitch);
      block.drop(query, {slope, kept_weights + row * pitch});
      for (std::int64_t j = 0; j < columns; ++j) slope[j] = weight[j] * (slope[j] - means[row]) * scale;
    }
    block.add_to_queries(head.query_grad, slopes, head.key, head.key_features);
    block.add_to_keys(head.key_grad, slopes, head.query, head.key_features);
    block.add_to_keys(head.value_grad, kept_weights, head.gradient, head.value_features);
  }
}

template <class T>
void install(RealLoops& loops) {
  loops.attend = attend<T>;
  loops.attend_backward = attend_backward<T>;
}

}  // namespace

void install_attention(Kernels& kernels) {
  install<float>(kernels.reals[DType::f32]);
  install<double>(kernels.reals[DType::f64]);
}

}  // namespace kiln::detail::cpu::simd
