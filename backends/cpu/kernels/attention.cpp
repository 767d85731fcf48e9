// Attention one strip of scores at a time, with the online softmax of Milakov and Gimelshein (2018).
#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"
#include "cpu/kernels/install.hpp"
#include "cpu/kernels/math/math.hpp"
#include "cpu/kernels/math/philox.hpp"
#include "cpu/kernels/strided_products.hpp"
#include "cpu/kernels/vector.hpp"

namespace kiln::detail::cpu::simd {
namespace {

using Rows = AttentionHead::Rows;

constexpr std::int64_t pitch = AttentionHead::pitch;
constexpr std::int64_t strip_rows = AttentionHead::strip_rows;

/// For fewer queries than this, as in generation, a copy of the keys would cost more than it saves.
constexpr std::int64_t few_queries = 4;

template <class T>
constexpr T hidden = -std::numeric_limits<T>::infinity();

template <class T>
Strided<T> from_row(const Rows& rows, std::int64_t first) {
  return Strided<T>{static_cast<T*>(rows.data), rows.stride}.from_row(first);
}

/// Iterates over a block of one head's queries: by blocks of keys, and within each by strips of queries.
template <class T>
class Walk {
 public:
  Walk(const AttentionHead& head, std::int64_t first_query, std::int64_t count, void* scratch)
      : head_(head),
        first_query_(first_query),
        end_query_(first_query + count),
        products_(head.kernels->reals[dtype_of<T>]),
        scratch_(static_cast<T*>(scratch)) {}

  /// Advances to the next block of keys that any of the queries sees.
  bool next_keys() {
    first_key_ += keys_;
    keys_ = std::min(AttentionHead::block_columns, seen_by(end_query_ - 1));
    query_ = first_query_;
    rows_ = 0;
    return keys_ > 0;
  }

  /// Advances to the next strip of queries that sees any of the current keys.
  bool next_strip() {
    for (query_ += rows_; query_ < end_query_; query_ += rows_) {
      rows_ = std::min(strip_rows, end_query_ - query_);
      columns_ = std::min(keys_, seen_by(query_ + rows_ - 1));
      if (columns_ > 0) return true;
    }
    return false;
  }

  std::int64_t query() const { return query_; }
  std::int64_t rows() const { return rows_; }
  /// The length of a row of scores, rounded up to whole vectors so that loops over it have no scalar tail.
  std::int64_t width() const { return round_up<std::int64_t>(columns_, vector_lanes<T>); }
  bool is_at_first_keys() const { return first_key_ == 0; }

  Strided<T> scores(std::int64_t number) const { return {scratch_ + number * strip_rows * pitch, pitch}; }

  // The next three functions may pack their result into scratch buffer `number`.

  /// The current block's rows of K or V as the right factor of `multiply_qk`: transposed, unless queries are
  /// few.
  Strided<T> pack_transposed(int number, const Rows& rows, std::int64_t features) const {
    const Strided<T> source = from_row<T>(rows, first_key_);
    if (has_few_queries()) return source;
    const Strided<T> copy{copy_at(number), pitch};
    const RealLoops& loops = head_.kernels->reals[dtype_of<T>];
    loops.weights[dtype_of<T>].pack_block(copy.data, pitch, loops.panel_width, source.data,
                                          {features, keys_, 1, source.row_stride});
    for (std::int64_t j = 0; j < features; ++j) std::fill_n(copy.row(j) + keys_, vector_lanes<T>, T{0});
    return copy;
  }
  Strided<T> keys_as_factor(int number, const Rows& rows, std::int64_t features) const {
    return as_factor(number, from_row<T>(rows, first_key_), keys_, features);
  }
  Strided<T> queries_as_factor(int number, const Rows& rows, std::int64_t features) const {
    return as_factor(number, from_row<T>(rows, first_query_), end_query_ - first_query_, features);
  }

  /// `strip = of_queries @ of_keys^T`, such as Q K^T.
  void multiply_qk(Strided<T> strip, const Rows& of_queries, Strided<T> of_keys, std::int64_t features) {
    const Strided<T> own = from_row<T>(of_queries, query_);
    if (!has_few_queries()) return products_.multiply(strip, own, of_keys, rows_, width(), features, false);
    for (std::int64_t row = 0; row < rows_; ++row) {
      products_.multiply_vector(strip.row(row), of_keys, own.row(row), columns_, features);
      std::fill(strip.row(row) + columns_, strip.row(row) + width(), T{0});
    }
  }
  /// `of_queries += strip @ of_keys`, such as P V.
  void add_to_queries(const Rows& of_queries, Strided<T> strip, Strided<T> of_keys, std::int64_t features) {
    products_.multiply(from_row<T>(of_queries, query_), strip, of_keys, rows_, features, columns_, true);
  }
  /// `of_keys += strip^T @ of_queries`.
  void add_to_keys(const Rows& of_keys, Strided<T> strip, Strided<T> of_queries, std::int64_t features) {
    products_.multiply(from_row<T>(of_keys, first_key_), strip.transposed(),
                       of_queries.from_row(query_ - first_query_), columns_, features, rows_, true);
  }

  /// Scales and masks one query's row of Q K^T.
  void make_scores(T* line, std::int64_t query) const {
    const auto scale = static_cast<T>(head_.scale);
    const auto seen = static_cast<int>(std::clamp<std::int64_t>(seen_by(query), 0, columns_));
    const auto count = static_cast<int>(width());
#pragma omp simd
    for (int j = 0; j < count; ++j) line[j] = j < seen ? line[j] * scale : hidden<T>;
    if (head_.mask.data == nullptr) return;
    const std::int64_t stride = head_.mask_column_stride;
    if (head_.mask_is_bool) {
      const std::uint8_t* const mask = from_row<std::uint8_t>(head_.mask, query).data + first_key_ * stride;
      for (std::int64_t j = 0; j < seen; ++j) line[j] = mask[j * stride] != 0 ? line[j] : hidden<T>;
    } else {
      const T* const mask = from_row<T>(head_.mask, query).data + first_key_ * stride;
      for (std::int64_t j = 0; j < seen; ++j) line[j] += mask[j * stride];
    }
  }

  /// Applies a query's dropout mask and scale to each of `lines`.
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
  bool has_few_queries() const { return end_query_ - first_query_ < few_queries; }

  /// How many keys a query sees, counted from the start of the current block.
  std::int64_t seen_by(std::int64_t query) const {
    return std::min(head_.keys, query + head_.diagonal + 1) - first_key_;
  }

  T* copy_at(int number) const { return scores(head_.strips()).row(number * head_.padded_features()); }

  /// Packs and pads the rows, since a product reads whole vectors and rereads each row often.
  Strided<T> as_factor(int number, Strided<T> source, std::int64_t rows, std::int64_t features) const {
    if (has_few_queries() && features % vector_lanes<T> == 0) return source;
    const Strided<T> copy{copy_at(number), round_up<std::int64_t>(features, vector_lanes<T>)};
    for (std::int64_t row = 0; row < rows; ++row)
      std::fill(std::copy_n(source.row(row), features, copy.row(row)), copy.row(row + 1), T{0});
    return copy;
  }

  const AttentionHead& head_;
  std::int64_t first_query_;
  std::int64_t end_query_;
  StridedProducts<T, AttentionHead::block_columns> products_;
  T* scratch_;

  std::int64_t first_key_ = 0;
  std::int64_t keys_ = 0;
  /// The strip's first query, and its size.
  std::int64_t query_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
};

template <class T>
T largest(const T* line, std::int64_t count, T peak) {
  Vector<T> peaks = Vector<T>{} + peak;
  for (std::int64_t j = 0; j < count; j += vector_lanes<T>) {
    const Vector<T> values = load_vector<vector_lanes<T>>(line + j);
    peaks = values > peaks ? values : peaks;
  }
  return fold_lanes<T, vector_lanes<T>>(peaks, [](auto a, auto b) { return a > b ? a : b; });
}

template <class T>
T total_of(const T* line, std::int64_t count) {
  Vector<T> totals{};
  for (std::int64_t j = 0; j < count; j += vector_lanes<T>) totals += load_vector<vector_lanes<T>>(line + j);
  return sum_lanes<T, vector_lanes<T>>(totals);
}

/// Replaces each x by `exp(x - peak - rest)`.
template <class T>
void exponentiate(T* line, std::int64_t count, T peak, T rest) {
#pragma omp simd
  for (std::int64_t j = 0; j < count; ++j) {
    // Subnormal weights would make the products many times slower.
    constexpr T least = sizeof(T) == 4 ? -80 : -690;
    const T exponent = line[j] - peak - rest;
    const T power = exp(exponent < least ? least : exponent);
    line[j] = exponent < least ? 0 : power;
  }
}

template <class T>
void clear(const Rows& rows, std::int64_t first, std::int64_t count, std::int64_t features) {
  for (std::int64_t row = 0; row < count; ++row)
    std::fill_n(from_row<T>(rows, first + row).data, features, T{0});
}

/// A head's rows are short and far apart, so the hardware prefetcher misses them.
template <class T>
void prefetch(const Rows& rows, std::int64_t first, std::int64_t count, std::int64_t features) {
  for (std::int64_t row = first; row < first + count; ++row) {
    for (std::int64_t j = 0; j < features; j += line_elements<T>)
      __builtin_prefetch(from_row<T>(rows, row).data + j, 0, 2);
  }
}

template <class T>
void attend(const AttentionHead& head, std::int64_t first, std::int64_t count, void* scratch) {
  prefetch<T>(head.query, first, count, head.key_features);
  prefetch<T>(head.key, 0, std::min(head.keys, AttentionHead::block_columns), head.key_features);
  prefetch<T>(head.value, 0, std::min(head.keys, AttentionHead::block_columns), head.value_features);
  T* const peaks = static_cast<T*>(head.peak);
  T* const totals = static_cast<T*>(head.log_total);
  std::fill_n(peaks + first, count, hidden<T>);
  std::fill_n(totals + first, count, T{0});
  clear<T>(head.result, first, count, head.value_features);
  const auto finite = [](T peak) { return peak == hidden<T> ? 0 : peak; };
  const auto scale_result = [&](std::int64_t query, T factor) {
    T* const result = from_row<T>(head.result, query).data;
    for (std::int64_t j = 0; j < head.value_features; ++j) result[j] *= factor;
  };

  Walk<T> walk(head, first, count, scratch);
  const Strided<T> weights = walk.scores(0);
  while (walk.next_keys()) {
    const Strided<T> keys = walk.pack_transposed(0, head.key, head.key_features);
    const Strided<T> values = walk.keys_as_factor(1, head.value, head.value_features);
    while (walk.next_strip()) {
      walk.multiply_qk(weights, head.query, keys, head.key_features);
      for (std::int64_t row = 0; row < walk.rows(); ++row) {
        const std::int64_t query = walk.query() + row;
        T* const line = weights.row(row);
        walk.make_scores(line, query);
        const T peak = largest(line, walk.width(), peaks[query]);
        if (!walk.is_at_first_keys() && peak != peaks[query]) {
          const T shrink = exp(peaks[query] - finite(peak));
          totals[query] *= shrink;
          scale_result(query, shrink);
        }
        peaks[query] = peak;
        exponentiate(line, walk.width(), finite(peak), T{0});
        totals[query] += total_of(line, walk.width());
        walk.drop(query, {line});
      }
      walk.add_to_queries(head.result, weights, values, head.value_features);
    }
  }
  for (std::int64_t query = first; query < first + count; ++query) {
    if (totals[query] == 0) totals[query] = 1;
    scale_result(query, 1 / totals[query]);
    peaks[query] = finite(peaks[query]);
  }
  for (std::int64_t query = first; query < first + count; ++query) totals[query] = log(totals[query]);
}

template <class T>
void attend_backward(const AttentionHead& head, std::int64_t first, std::int64_t count, void* scratch) {
  Walk<T> walk(head, first, count, scratch);
  const Strided<T> weights = walk.scores(0);
  const Strided<T> slopes = walk.scores(1);
  const Strided<T> kept_weights = head.drop_threshold == 0 ? weights : walk.scores(2);
  const Strided<T> queries = walk.queries_as_factor(3, head.query, head.key_features);
  const Strided<T> gradients = walk.queries_as_factor(4, head.gradient, head.value_features);
  const auto scale = static_cast<T>(head.scale);
  clear<T>(head.query_grad, first, count, head.key_features);

  // FlashAttention's D = rowsum(dO * O), which equals rowsum(dP * P).
  T means[AttentionHead::block_rows];
  for (std::int64_t row = 0; row < count; ++row) {
    const T* const result = from_row<T>(head.result, first + row).data;
    const T* const gradient = gradients.row(row);
    T mean = 0;
#pragma omp simd reduction(+ : mean)
    for (std::int64_t j = 0; j < head.value_features; ++j) mean += result[j] * gradient[j];
    means[row] = mean;
  }

  while (walk.next_keys()) {
    const Strided<T> compared_keys = walk.pack_transposed(0, head.key, head.key_features);
    const Strided<T> values = walk.pack_transposed(1, head.value, head.value_features);
    const Strided<T> keys = walk.keys_as_factor(2, head.key, head.key_features);
    while (walk.next_strip()) {
      const std::int64_t width = walk.width();
      walk.multiply_qk(weights, head.query, compared_keys, head.key_features);
      walk.multiply_qk(slopes, head.gradient, values, head.value_features);
      for (std::int64_t row = 0; row < walk.rows(); ++row) {
        const std::int64_t query = walk.query() + row;
        T* const weight = weights.row(row);
        T* const slope = slopes.row(row);
        walk.make_scores(weight, query);
        exponentiate(weight, width, static_cast<T*>(head.peak)[query],
                     static_cast<T*>(head.log_total)[query]);
        if (head.drop_threshold != 0) std::copy_n(weight, width, kept_weights.row(row));
        walk.drop(query, {slope, kept_weights.row(row)});
        const T mean = means[query - first];
#pragma omp simd
        for (std::int64_t j = 0; j < width; ++j) slope[j] = weight[j] * (slope[j] - mean) * scale;
      }
      walk.add_to_queries(head.query_grad, slopes, keys, head.key_features);
      walk.add_to_keys(head.key_grad, slopes, queries, head.key_features);
      walk.add_to_keys(head.value_grad, kept_weights, gradients, head.value_features);
    }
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
