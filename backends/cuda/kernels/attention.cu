// FlashAttention-2 (Dao, 2023), with the scores in registers. A block owns some queries of one head and
// streams the keys, or the reverse. The gradient takes two kernels, one for dQ and one for dK and dV, so that
// nothing is added atomically. Before this text come row_tiles.cuh, row_products.cuh and these:
//
//   FORWARD, QUERY_GRAD or KEY_GRAD   which kernel to compile
//   key_features, value_features
//   has_mask, Mask                    bool or Real
//   has_dropout
//   folds_scale                       whether a positive scale is applied inside the exponential

using KeyTile = Tile<key_features>;
using ValueTile = Tile<value_features>;
template <int Count>
using Pair = TilePair<Count, KeyTile, ValueTile>;

// `exp_minus` is exp(x - y). The approximate instruction is good to 2 ulp.
constexpr float log2e = 1.44269504F;
__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float exp_minus(float x, float y) { return fast_exp2(fmaf(x, log2e, y * -log2e)); }
__device__ inline double exp_minus(double x, double y) { return exp(x - y); }

// Turns a query's scores into softmax weights. An additive mask can make the row's maximum so large that the
// log of the sum would be lost beside it, so the two are subtracted separately.
struct Shift {
  __device__ static Shift of(Real row_max, Real log_total) {
    Shift shift{folds_scale ? (row_max + log_total) * -log2e : row_max};
    if constexpr (!folds_scale) shift.terms[1] = log_total;
    return shift;
  }
  __device__ __forceinline__ Real weight(Real score, Real scale) const {
    if constexpr (folds_scale) return fast_exp2(fmaf(score, scale * log2e, terms[0]));
    return exp_minus(score - terms[0], terms[folds_scale ? 0 : 1]);
  }

  Real terms[folds_scale ? 1 : 2];
};

// The dQ kernel writes this about each query, and the dK and dV kernel reads it.
struct Summary {
  Shift shift;
  // This is the sum of dO * O along the row, which FlashAttention calls D.
  Real mean;
};

// The names are those of the host's `AttentionCall`. A peak is a query's largest score, and a log total is
// the log of its softmax's denominator.
struct Problem {
  View query, key, value, result, gradient, query_grad, key_grad, value_grad;
  const Mask* mask;
  int64 mask_strides[4];
  Real* peaks;
  Real* log_totals;
  Summary* summaries;
  const int64* seed;
  const int64* offset;
  double scale;
  double factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  unsigned drop_threshold;
};

__device__ inline Real minus_infinity() { return __int_as_float(0xFF800000); }

// Reduces over the four lanes that share a row of accumulators.
template <class Combine>
__device__ __forceinline__ Real quad_reduce(Real x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0U, x, 1));
  return combine(x, __shfl_xor_sync(~0U, x, 2));
}
__device__ inline Real quad_sum(Real x) {
  return quad_reduce(x, [](Real a, Real b) { return a + b; });
}

// One query head of one sample.
struct Head {
  __device__ Rows of_queries(const View& view) const { return Rows::of(view, sample, head, p.queries); }
  __device__ Rows of_keys(const View& view) const {
    return Rows::of(view, sample, head / (p.heads / p.key_heads), p.keys);
  }
  __device__ int64 first_row() const { return (int64(sample) * p.heads + head) * p.queries; }

  const Problem& p;
  int sample;
  int head;
};

// The tile of scores that a warp holds in one step. If it is transposed, its rows are the keys.
template <bool IsTransposed>
struct ScoreTile {
  static constexpr int queries = IsTransposed ? step_rows : warp_rows;
  static constexpr int keys = IsTransposed ? warp_rows : step_rows;
  static constexpr int runs = keys / 16;

  // Whether any score is in bounds and causally visible. All warps of one MMA get the same answer.
  __device__ bool is_visible() const {
    const int query = IsTransposed ? first_query : first_mma_row(first_query);
    const int key = IsTransposed ? first_mma_row(first_key) : first_key;
    return query < head.p.queries && key < head.p.keys &&
           key < query + (IsTransposed ? step_rows : mma_rows) + head.p.diagonal;
  }

  // Calls `visit(element, query, key)`, with both counted within the tile.
  template <class Visit>
  __device__ __forceinline__ static void each(Scores& scores, Visit visit) {
    scores.each([&](Real& x, int own_row, int column) {
      const int row = Scores::row(own_row);
      visit(x, IsTransposed ? column : row, IsTransposed ? row : column);
    });
  }

  __device__ __forceinline__ void scale_and_mask(Scores& products) const {
    const Problem& p = head.p;
    const Real scale = p.scale;
    if constexpr (!folds_scale) each(products, [&](Real& x, int, int) { x *= scale; });
    const bool is_inside = first_query + queries <= p.queries && first_key + keys <= p.keys &&
                           first_key + keys <= first_query + p.diagonal + 1;
    if (is_inside && !has_mask) return;
    const Mask* const mask = p.mask + head.sample * p.mask_strides[0] + head.head * p.mask_strides[1];
    each(products, [&](Real& x, int query, int key) {
      query += first_query;
      key += first_key;
      bool is_unmasked = query < p.queries && key < p.keys && key <= query + p.diagonal;
      if (has_mask && is_unmasked) {
        const Mask entry = mask[query * p.mask_strides[2] + key * p.mask_strides[3]];
        if constexpr (sizeof(Mask) == 1) {
          is_unmasked = entry;
        } else {
          x += entry;
        }
      }
      x = is_unmasked ? x : minus_infinity();
    });
  }

  // Returns a bit for each weight that is kept. A lane draws for 16 keys, as a Philox block serves four.
  __device__ __forceinline__ const unsigned short* draw_dropout() const {
    if constexpr (!has_dropout) return nullptr;
    __shared__ unsigned short all_bits[warps][queries * runs];
    unsigned short* const bits = all_bits[threadIdx.x / 32];
    const Problem& p = head.p;
    __syncwarp();
#pragma unroll 1
    for (int run = lane(); run < queries * runs; run += 32) {
      const int64 first =
          (head.first_row() + first_query + run / runs) * p.keys + first_key + run % runs * 16;
      const int skipped = first & 3;
      unsigned kept = 0;
      UNROLL for (int i = 0; i < 5; ++i) {
        if (i == 4 && skipped == 0) break;
        const uint4 block = philox_block(*p.seed, *p.offset + (first >> 2) + i);
        const auto stays = [&](unsigned word) { return unsigned(word >> 8 >= p.drop_threshold); };
        kept |= (stays(block.x) | stays(block.y) << 1 | stays(block.z) << 2 | stays(block.w) << 3) << 4 * i;
      }
      bits[run] = kept >> skipped;
    }
    __syncwarp();
    return bits;
  }

  __device__ __forceinline__ void apply_dropout(Scores& weights, const unsigned short* bits) const {
    if constexpr (!has_dropout) return;
    const Real factor = head.p.factor_of_kept;
    each(weights, [&](Real& x, int query, int key) {
      x *= (bits[query * runs + key / 16] >> key % 16 & 1) != 0 ? factor : 0;
    });
  }

  const Head& head;
  int first_query;
  int first_key;
};

// Turns dP, the gradient of the weights, into dS, that of the scores.
template <class Mean>
__device__ __forceinline__ void softmax_backward(Scores& grads, const Scores& weights, Mean mean_of) {
  const Real* weight = &weights.values[0][0][0];
  grads.each([&](Real& x, int own_row, int column) { x = *weight++ * (x - mean_of(own_row, column)); });
}

// Shared memory holds a double buffer of streamed tiles, and then the block's own rows as stage 2.
__device__ inline Element* stage(int buffer) { return tile_memory() + buffer * Pair<step_rows>::size; }

// The queries of a block. The last ones come first, since under a causal mask they take longest.
struct QueryBlock {
  __device__ explicit QueryBlock(const Problem& p)
      : count((p.queries + block_rows - 1) / block_rows),
        head{p, int(blockIdx.x) / count / p.heads, int(blockIdx.x) / count % p.heads},
        first((count - 1 - blockIdx.x % count) * block_rows) {}

  // Calls `visit(tile, keys and values)` for each tile of keys that the warp's queries can see.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
    const Problem& p = head.p;
    const Rows keys = head.of_keys(p.key);
    const Rows values = head.of_keys(p.value);
    const int end = min(p.keys, first + block_rows + p.diagonal);
    Pair<step_rows>(stage(0)).start_load(keys, values, 0);
    for (int key = 0, buffer = 0; key < end; key += step_rows, buffer ^= 1) {
      wait_for_copies();
      if (key + step_rows < end) Pair<step_rows>(stage(buffer ^ 1)).start_load(keys, values, key + step_rows);
      const ScoreTile<false> tile{head, first + offset, key};
      if (tile.is_visible()) visit(tile, Pair<step_rows>(stage(buffer)));
    }
  }

  int count;
  Head head;
  int first;
  int offset = warp_offset();
};

#if defined(FORWARD)

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  const QueryBlock block(p);
  const Real scale = p.scale;
  const KeyTile queries{stage(2)};
  queries.start_load<block_rows>(block.head.of_queries(p.query), block.first);

  Accumulators<ValueTile::width> result;
  Real row_maxes[2 * m_tiles];
  Real row_sums[2 * m_tiles] = {};
  UNROLL for (Real& row_max : row_maxes) row_max = minus_infinity();
  const auto finite = [](Real row_max) { return row_max == minus_infinity() ? 0 : row_max; };

  block.for_each_tile([&](const ScoreTile<false>& tile, const Pair<step_rows>& streamed) {
    Scores scores;
    matmul_qk(scores, queries.from(first_mma_row(block.offset)), streamed.as_keys);
    wait_for(scores);
    tile.scale_and_mask(scores);
    Real tile_maxes[2 * m_tiles];
    UNROLL for (Real& tile_max : tile_maxes) tile_max = minus_infinity();
    scores.each([&](Real& x, int row, int) { tile_maxes[row] = fmax(tile_maxes[row], x); });
    Shift shifts[2 * m_tiles];
    Real rescales[2 * m_tiles];
    UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
      const Real tile_max = quad_reduce(tile_maxes[row], [](Real a, Real b) { return fmax(a, b); });
      const Real row_max = fmax(row_maxes[row], folds_scale ? tile_max * scale : tile_max);
      shifts[row] = Shift::of(finite(row_max), 0);
      rescales[row] = exp_minus(row_maxes[row] - finite(row_max), Real(0));
      row_sums[row] *= rescales[row];
      row_maxes[row] = row_max;
    }
    scores.each([&](Real& x, int row, int) { row_sums[row] += x = shifts[row].weight(x, scale); });
    result.each([&](Real& x, int row, int) { x *= rescales[row]; });
    tile.apply_dropout(scores, tile.draw_dropout());
    matmul_pv(result, scores, streamed.as_values);
    wait_for(result);
  });

  UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
    Real total = quad_sum(row_sums[row]);
    if (total == 0) total = 1;
    row_sums[row] = 1 / total;
    const int query = block.first + block.offset + Scores::row(row);
    if (query >= p.queries || lane() % 4 != 0) continue;
    p.peaks[block.head.first_row() + query] = finite(row_maxes[row]);
    p.log_totals[block.head.first_row() + query] = log(total);
  }
  result.each([&](Real& x, int row, int) { x *= row_sums[row]; });
  result.store<value_features>(block.head.of_queries(p.result), block.first + block.offset);
}

#elif defined(QUERY_GRAD)

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  const QueryBlock block(p);
  const Real scale = p.scale;
  const Head& head = block.head;
  const Rows gradients = head.of_queries(p.gradient);
  const Rows results = head.of_queries(p.result);
  const Pair<block_rows> own(stage(2));
  own.start_load(head.of_queries(p.query), gradients, block.first);

  Summary summaries[2 * m_tiles];
  UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
    const int query = min(block.first + block.offset + Scores::row(row), p.queries - 1);
    const int64 place = head.first_row() + query;
    summaries[row].shift = Shift::of(p.peaks[place], p.log_totals[place]);
    using Packed = kiln::Pack<Element, access_bytes / sizeof(Element)>;
    const Packed* const gradient = reinterpret_cast<const Packed*>(gradients.data + query * gradients.stride);
    const Packed* const result = reinterpret_cast<const Packed*>(results.data + query * results.stride);
    Real mean = 0;
    constexpr int accesses = value_features * sizeof(Element) / access_bytes;
#pragma unroll 4
    for (int done = 0; done < accesses; done += 4) {
      const int i = done + lane() % 4;
      if (accesses % 4 != 0 && i >= accesses) break;
      const Packed a = gradient[i];
      const Packed b = result[i];
      UNROLL for (int j = 0; j < access_bytes / sizeof(Element); ++j) mean =
          fma(kiln::widen(a.elements[j]), kiln::widen(b.elements[j]), mean);
    }
    summaries[row].mean = quad_sum(mean);
    if (lane() % 4 == 0) p.summaries[place] = summaries[row];
  }

  Accumulators<KeyTile::width> query_grad;
  block.for_each_tile([&](const ScoreTile<false>& tile, const Pair<step_rows>& streamed) {
    Scores weights;
    matmul_qk(weights, own.as_keys.from(first_mma_row(block.offset)), streamed.as_keys);
    Scores grads;
    matmul_qk(grads, own.as_values.from(first_mma_row(block.offset)), streamed.as_values);
    wait_for<1>(weights);
    tile.scale_and_mask(weights);
    weights.each([&](Real& x, int row, int) { x = summaries[row].shift.weight(x, scale); });
    wait_for(grads);
    tile.apply_dropout(grads, tile.draw_dropout());
    softmax_backward(grads, weights, [&](int row, int) { return summaries[row].mean; });
    matmul_pv(query_grad, grads, streamed.as_keys);
    wait_for(query_grad);
  });
  query_grad.each([&](Real& x, int, int) { x *= scale; });
  query_grad.store<key_features>(head.of_queries(p.query_grad), block.first + block.offset);
}

#else

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  __shared__ __align__(16) Summary all_summaries[2][step_rows];
  const Real scale = p.scale;
  const int offset = warp_offset();
  const int count = (p.keys + block_rows - 1) / block_rows;
  const int group = p.heads / p.key_heads;
  const int first_key = blockIdx.x % count * block_rows;
  const Head first_head{p, int(blockIdx.x) / count / p.key_heads,
                        int(blockIdx.x) / count % p.key_heads * group};
  const Pair<block_rows> own(stage(2));
  own.start_load(first_head.of_keys(p.key), first_head.of_keys(p.value), first_key);

  // The block streams the queries that can see any of its keys, for each query head that shares them.
  const int begin = max(first_key - p.diagonal, 0) / step_rows * step_rows;
  const int end_head = begin < p.queries ? first_head.head + group : first_head.head;
  Head ahead = first_head;
  int query_ahead = begin;
  const auto start_next = [&](int buffer) {
    if (ahead.head == end_head) return;
    Pair<step_rows>(stage(buffer))
        .start_load(ahead.of_queries(p.query), ahead.of_queries(p.gradient), query_ahead);
    constexpr int terms = sizeof(Summary) / sizeof(Real);
    const Real* const source = reinterpret_cast<const Real*>(p.summaries + ahead.first_row() + query_ahead);
    for (int i = threadIdx.x; i < step_rows * terms; i += threads) {
      const bool is_present = i < int64(p.queries - query_ahead) * terms;
      cp_async<sizeof(Real)>(reinterpret_cast<Real*>(all_summaries[buffer]) + i,
                             source + (is_present ? i : 0), is_present);
    }
    query_ahead += step_rows;
    if (query_ahead < p.queries) return;
    query_ahead = begin;
    ++ahead.head;
  };

  Accumulators<KeyTile::width> key_grad;
  Accumulators<ValueTile::width> value_grad;
  int buffer = 0;
  start_next(buffer);
  for (Head head = first_head; head.head < end_head; ++head.head) {
    for (int query = begin; query < p.queries; query += step_rows, buffer ^= 1) {
      wait_for_copies();
      start_next(buffer ^ 1);
      const ScoreTile<true> tile{head, query, first_key + offset};
      if (!tile.is_visible()) continue;
      const Pair<step_rows> streamed(stage(buffer));
      const Summary(&summaries)[step_rows] = all_summaries[buffer];

      Scores weights;
      matmul_qk(weights, own.as_keys.from(first_mma_row(offset)), streamed.as_keys);
      Scores grads;
      matmul_qk(grads, own.as_values.from(first_mma_row(offset)), streamed.as_values);
      wait_for<1>(weights);
      tile.scale_and_mask(weights);
      weights.each([&](Real& x, int, int i) { x = summaries[i].shift.weight(x, scale); });
      const unsigned short* const kept = tile.draw_dropout();
      wait_for(grads);
      tile.apply_dropout(grads, kept);
      softmax_backward(grads, weights, [&](int, int i) { return summaries[i].mean; });
      tile.apply_dropout(weights, kept);
      matmul_pv(value_grad, weights, streamed.as_values);
      matmul_pv(key_grad, grads, streamed.as_keys);
      wait_for(value_grad, key_grad);
    }
  }
  wait_for_copies();
  key_grad.each([&](Real& x, int, int) { x *= scale; });
  key_grad.store<key_features>(first_head.of_keys(p.key_grad), first_key + offset);
  value_grad.store<value_features>(first_head.of_keys(p.value_grad), first_key + offset);
}

#endif
