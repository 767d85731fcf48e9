// Attention with the scores in registers, after Dao (2023). A block owns some rows of one head, and the other
// side streams past them. The gradient takes two kernels, for the queries and for the keys and values, so
// that nothing is added atomically. Before this text come row_tiles.cuh, its products and these:
//
//   FORWARD, QUERY_GRAD or KEY_GRAD   which kernel to compile
//   key_features, value_features
//   has_mask, Mask                    bool or Real
//   has_dropout
//   folds_scale                       whether the scale, which is then positive, waits for the exponent

using KeyTile = Tile<key_features>;
using ValueTile = Tile<value_features>;
using Scores = Sums<step>;
template <int Count>
using Pair = TilePair<Count, KeyTile, ValueTile>;

// exp(x - y). The quick instruction is good to 2 units in the last place.
constexpr float log2e = 1.44269504F;
__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float power(float x, float y) { return power_of_two(fmaf(x, log2e, y * -log2e)); }
__device__ inline double power(double x, double y) { return exp(x - y); }

// Turns a query's scores into weights. A mask can make the peak so large that it must be taken off by itself.
struct Shift {
  __device__ static Shift of(Real peak, Real log_total) {
    Shift shift{folds_scale ? (peak + log_total) * -log2e : peak};
    if constexpr (!folds_scale) shift.terms[1] = log_total;
    return shift;
  }
  __device__ __forceinline__ Real weight(Real score, Real scale) const {
    if constexpr (folds_scale) return power_of_two(fmaf(score, scale * log2e, terms[0]));
    return power(score - terms[0], terms[folds_scale ? 0 : 1]);
  }

  Real terms[folds_scale ? 1 : 2];
};

// What the second kernel hands to the third about a query.
struct Summary {
  Shift shift;
  // Of the weights' gradients.
  Real mean;
};

// The names are those of runtime/attention_call.hpp.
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

__device__ inline Real hidden() { return __int_as_float(0xFF800000); }

// Over the four threads that share a row.
template <class Combine>
__device__ __forceinline__ Real across_row(Real x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0U, x, 1));
  return combine(x, __shfl_xor_sync(~0U, x, 2));
}
__device__ inline Real row_sum(Real x) {
  return across_row(x, [](Real a, Real b) { return a + b; });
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

// The scores that a warp has at one time. Its rows are the keys if it is transposed.
template <bool IsTransposed>
struct Patch {
  static constexpr int queries = IsTransposed ? step : warp_rows;
  static constexpr int keys = IsTransposed ? warp_rows : step;
  static constexpr int runs = keys / 16;

  // Whether there is anything to do for the warp's team.
  __device__ bool is_seen() const {
    const int query = IsTransposed ? first_query : first_of_team(first_query);
    const int key = IsTransposed ? first_of_team(first_key) : first_key;
    return query < head.p.queries && key < head.p.keys &&
           key < query + (IsTransposed ? step : team_rows) + head.p.diagonal;
  }

  // Calls `visit(element, query, key)`, with both counted within the patch.
  template <class Visit>
  __device__ __forceinline__ static void each(Scores& scores, Visit visit) {
    scores.each([&](Real& x, int own_row, int column) {
      const int row = Scores::row(own_row);
      visit(x, IsTransposed ? column : row, IsTransposed ? row : column);
    });
  }

  __device__ __forceinline__ void make_scores(Scores& products) const {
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
      bool takes_part = query < p.queries && key < p.keys && key <= query + p.diagonal;
      if (has_mask && takes_part) {
        const Mask entry = mask[query * p.mask_strides[2] + key * p.mask_strides[3]];
        if constexpr (sizeof(Mask) == 1) {
          takes_part = entry;
        } else {
          x += entry;
        }
      }
      x = takes_part ? x : hidden();
    });
  }

  // A bit for each weight that stays. Threads draw runs of 16 keys, since a random block serves four.
  __device__ __forceinline__ const unsigned short* draw() const {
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

  __device__ __forceinline__ void drop(Scores& weights, const unsigned short* bits) const {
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

// From the weights' gradients to those of the scores.
template <class Mean>
__device__ __forceinline__ void through_softmax(Scores& slopes, const Scores& weights, Mean mean_of) {
  const Real* weight = &weights.values[0][0][0];
  slopes.each([&](Real& x, int own_row, int column) { x = *weight++ * (x - mean_of(own_row, column)); });
}

// Shared memory holds two pairs that stream, one of which is being loaded, and then the block's own.
__device__ inline Element* stage(int turn) { return tile_memory() + turn * Pair<step>::size; }

// The queries of a block. The last ones come first, since under a causal mask they take longest.
struct QueryBlock {
  __device__ explicit QueryBlock(const Problem& p)
      : count((p.queries + block_rows - 1) / block_rows),
        head{p, int(blockIdx.x) / count / p.heads, int(blockIdx.x) / count % p.heads},
        first((count - 1 - blockIdx.x % count) * block_rows) {}

  // Calls `visit(patch, keys and values)` for all that the warp's queries see.
  template <class Visit>
  __device__ __forceinline__ void for_each_patch(Visit visit) const {
    const Problem& p = head.p;
    const Rows keys = head.of_keys(p.key);
    const Rows values = head.of_keys(p.value);
    const int end = min(p.keys, first + block_rows + p.diagonal);
    Pair<step>(stage(0)).start_load(keys, values, 0);
    for (int key = 0, turn = 0; key < end; key += step, turn ^= 1) {
      finish_copies();
      if (key + step < end) Pair<step>(stage(turn ^ 1)).start_load(keys, values, key + step);
      const Patch<false> patch{head, first + offset, key};
      if (patch.is_seen()) visit(patch, Pair<step>(stage(turn)));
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

  Sums<ValueTile::width> result;
  Real peaks[2 * slabs];
  Real totals[2 * slabs] = {};
  UNROLL for (Real& peak : peaks) peak = hidden();
  const auto finite = [](Real peak) { return peak == hidden() ? 0 : peak; };

  block.for_each_patch([&](const Patch<false>& patch, const Pair<step>& passing) {
    Scores scores;
    compare(scores, queries.from(first_of_team(block.offset)), passing.as_keys);
    finish(scores);
    patch.make_scores(scores);
    Real tops[2 * slabs];
    UNROLL for (Real& top : tops) top = hidden();
    scores.each([&](Real& x, int row, int) { tops[row] = fmax(tops[row], x); });
    Shift shifts[2 * slabs];
    Real shrinks[2 * slabs];
    UNROLL for (int row = 0; row < 2 * slabs; ++row) {
      const Real top = across_row(tops[row], [](Real a, Real b) { return fmax(a, b); });
      const Real peak = fmax(peaks[row], folds_scale ? top * scale : top);
      shifts[row] = Shift::of(finite(peak), 0);
      shrinks[row] = power(peaks[row] - finite(peak), Real(0));
      totals[row] *= shrinks[row];
      peaks[row] = peak;
    }
    scores.each([&](Real& x, int row, int) { totals[row] += x = shifts[row].weight(x, scale); });
    result.each([&](Real& x, int row, int) { x *= shrinks[row]; });
    patch.drop(scores, patch.draw());
    weigh(result, scores, passing.as_values);
    finish(result);
  });

  UNROLL for (int row = 0; row < 2 * slabs; ++row) {
    Real total = row_sum(totals[row]);
    if (total == 0) total = 1;
    totals[row] = 1 / total;
    const int query = block.first + block.offset + Scores::row(row);
    if (query >= p.queries || lane() % 4 != 0) continue;
    p.peaks[block.head.first_row() + query] = finite(peaks[row]);
    p.log_totals[block.head.first_row() + query] = log(total);
  }
  result.each([&](Real& x, int row, int) { x *= totals[row]; });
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

  Summary summaries[2 * slabs];
  UNROLL for (int row = 0; row < 2 * slabs; ++row) {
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
    summaries[row].mean = row_sum(mean);
    if (lane() % 4 == 0) p.summaries[place] = summaries[row];
  }

  Sums<KeyTile::width> query_grad;
  block.for_each_patch([&](const Patch<false>& patch, const Pair<step>& passing) {
    Scores weights;
    compare(weights, own.as_keys.from(first_of_team(block.offset)), passing.as_keys);
    Scores slopes;
    compare(slopes, own.as_values.from(first_of_team(block.offset)), passing.as_values);
    finish<1>(weights);
    patch.make_scores(weights);
    weights.each([&](Real& x, int row, int) { x = summaries[row].shift.weight(x, scale); });
    finish(slopes);
    patch.drop(slopes, patch.draw());
    through_softmax(slopes, weights, [&](int row, int) { return summaries[row].mean; });
    weigh(query_grad, slopes, passing.as_keys);
    finish(query_grad);
  });
  query_grad.each([&](Real& x, int, int) { x *= scale; });
  query_grad.store<key_features>(head.of_queries(p.query_grad), block.first + block.offset);
}

#else

extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  __shared__ __align__(16) Summary all_summaries[2][step];
  const Real scale = p.scale;
  const int offset = warp_offset();
  const int count = (p.keys + block_rows - 1) / block_rows;
  const int group = p.heads / p.key_heads;
  const int first_key = blockIdx.x % count * block_rows;
  const Head first_head{p, int(blockIdx.x) / count / p.key_heads,
                        int(blockIdx.x) / count % p.key_heads * group};
  const Pair<block_rows> own(stage(2));
  own.start_load(first_head.of_keys(p.key), first_head.of_keys(p.value), first_key);

  // The queries that see any of the block's keys, of one head after the other.
  const int begin = max(first_key - p.diagonal, 0) / step * step;
  const int end_head = begin < p.queries ? first_head.head + group : first_head.head;
  Head ahead = first_head;
  int query_ahead = begin;
  const auto start_next = [&](int turn) {
    if (ahead.head == end_head) return;
    Pair<step>(stage(turn)).start_load(ahead.of_queries(p.query), ahead.of_queries(p.gradient), query_ahead);
    constexpr int terms = sizeof(Summary) / sizeof(Real);
    const Real* const source = reinterpret_cast<const Real*>(p.summaries + ahead.first_row() + query_ahead);
    for (int i = threadIdx.x; i < step * terms; i += threads) {
      const bool is_present = i < int64(p.queries - query_ahead) * terms;
      start_copy<sizeof(Real)>(reinterpret_cast<Real*>(all_summaries[turn]) + i,
                               source + (is_present ? i : 0), is_present);
    }
    query_ahead += step;
    if (query_ahead < p.queries) return;
    query_ahead = begin;
    ++ahead.head;
  };

  Sums<KeyTile::width> key_grad;
  Sums<ValueTile::width> value_grad;
  int turn = 0;
  start_next(turn);
  for (Head head = first_head; head.head < end_head; ++head.head) {
    for (int query = begin; query < p.queries; query += step, turn ^= 1) {
      finish_copies();
      start_next(turn ^ 1);
      const Patch<true> patch{head, query, first_key + offset};
      if (!patch.is_seen()) continue;
      const Pair<step> passing(stage(turn));
      const Summary(&summaries)[step] = all_summaries[turn];

      Scores weights;
      compare(weights, own.as_keys.from(first_of_team(offset)), passing.as_keys);
      Scores slopes;
      compare(slopes, own.as_values.from(first_of_team(offset)), passing.as_values);
      finish<1>(weights);
      patch.make_scores(weights);
      weights.each([&](Real& x, int, int i) { x = summaries[i].shift.weight(x, scale); });
      const unsigned short* const kept = patch.draw();
      finish(slopes);
      patch.drop(slopes, kept);
      through_softmax(slopes, weights, [&](int, int i) { return summaries[i].mean; });
      patch.drop(weights, kept);
      weigh(value_grad, weights, passing.as_values);
      weigh(key_grad, slopes, passing.as_keys);
      finish(value_grad, key_grad);
    }
  }
  finish_copies();
  key_grad.each([&](Real& x, int, int) { x *= scale; });
  key_grad.store<key_features>(first_head.of_keys(p.key_grad), first_key + offset);
  value_grad.store<value_features>(first_head.of_keys(p.value_grad), first_key + offset);
}

#endif
