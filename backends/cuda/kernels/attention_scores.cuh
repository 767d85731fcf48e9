// What attention does to a tile of scores: scaling, masks, the softmax's shift and dropout. Before this text
// come row_tiles.cuh, row_products.cuh and these:
//
//   has_mask, Mask   bool or Real
//   has_dropout
//   folds_scale      whether a positive scale is applied inside the exponential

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

// The dQ kernel writes this about each query, and the dK and dV kernel reads it. Zeros pad a head's to 64
// queries.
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
  // From here on it is the host's `AttentionProblem`.
  // If it is not null, the dQ kernel leaves its dropout bits here, as [heads, runs of 16 keys, padded
  // queries].
  unsigned short* kept;
  const unsigned char* mask_tiles;
  int mask_tile_strides[3];
  int samples, section;
  // These are for the query, the key, the value and the gradient.
  TensorMap maps[4];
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
  __device__ Rows of_keys(const View& view) const { return Rows::of(view, sample, key_head(), p.keys); }
  __device__ int key_head() const { return head / (p.heads / p.key_heads); }
  __device__ int64 first_row() const { return (int64(sample) * p.heads + head) * p.queries; }
  __device__ int padded_queries() const { return (p.queries + 63) / 64 * 64; }
  __device__ Summary* summaries() const {
    return p.summaries + (int64(sample) * p.heads + head) * padded_queries();
  }
  // Outside the scores this gives the nearest place inside.
  __device__ unsigned short* kept(int query, int key) const {
    const int64 run = (int64(sample) * p.heads + head) * ((p.keys + 15) / 16) + min(key, p.keys - 1) / 16;
    return p.kept + run * padded_queries() + min(query, p.queries - 1);
  }

  // Draws which of 16 keys a query keeps. A Philox block serves four.
  __device__ __forceinline__ unsigned short draw(int query, int first_key) const {
    const int64 first = (first_row() + query) * p.keys + first_key;
    const auto four = [&](int i) {
      const uint4 block = philox_block(*p.seed, *p.offset + (first >> 2) + i);
      const auto bit = [&](unsigned word, int place) {
        return word > (p.drop_threshold << 8) - 1 ? 1U << (4 * i + place) : 0;
      };
      return bit(block.x, 0) | bit(block.y, 1) | bit(block.z, 2) | bit(block.w, 3);
    };
    const unsigned drawn = four(0) | four(1) | four(2) | four(3);
    return p.keys % 4 == 0 ? drawn : (drawn | four(4)) >> (first & 3);
  }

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
  static_assert(step_rows <= 64);

  __device__ ScoreTile(const Head& own, int query, int key) : head(own), first_query(query), first_key(key) {
    const Problem& p = head.p;
    if (IsTransposed) key = first_mma_row(key);
    if (!IsTransposed) query = first_mma_row(query);
    is_visible =
        query < p.queries && key < p.keys && key < query + (IsTransposed ? step_rows : mma_rows) + p.diagonal;
    if (!has_mask || !is_visible) return;
    // attention_mask.cu has marked what each tile of 64 by 64 holds.
    constexpr int shows_any = 1, changes_any = 2;
    const unsigned char* const marks = p.mask_tiles + head.sample * p.mask_tile_strides[0] +
                                       head.head * p.mask_tile_strides[1] +
                                       query / 64 * p.mask_tile_strides[2];
    const int mark = __shfl_sync(~0U, marks[key / 64], 0);
    is_visible = (mark & shows_any) != 0;
    reads_mask = (mark & changes_any) != 0;
  }

  // Calls `visit(element, query, key)`, with both counted within the tile.
  template <class Visit>
  __device__ __forceinline__ static void each(Scores& scores, Visit visit) {
    scores.each([&](Real& x, int own_row, int column) {
      const int row = Scores::row(own_row);
      visit(x, IsTransposed ? column : row, IsTransposed ? row : column);
    });
  }

  // Rows past the end are left as they are, since nothing of them is stored. So are queries past the end in a
  // transposed tile, whose gradients are zero.
  __device__ __forceinline__ void scale_and_mask(Scores& products) const {
    const Problem& p = head.p;
    const Real scale = p.scale;
    if constexpr (!folds_scale) each(products, [&](Real& x, int, int) { x *= scale; });
    if (reads_mask) {
      const Mask* const mask = p.mask + head.sample * p.mask_strides[0] + head.head * p.mask_strides[1];
      each(products, [&](Real& x, int query, int key) {
        const Mask entry = mask[min(first_query + query, p.queries - 1) * p.mask_strides[2] +
                                min(first_key + key, p.keys - 1) * p.mask_strides[3]];
        if constexpr (sizeof(Mask) == 1) x = entry ? x : minus_infinity();
        if constexpr (sizeof(Mask) > 1) x += entry;
      });
    }
    // The tile's query `i` sees its keys up to `i + diagonal`.
    const int diagonal = first_query + p.diagonal - first_key;
    const int last_key = p.keys - 1 - first_key;
    if (diagonal >= keys - 1 && (IsTransposed || last_key >= keys - 1)) return;
    each(products, [&](Real& x, int query, int key) {
      const bool is_seen = IsTransposed ? query >= key - diagonal : key <= min(query + diagonal, last_key);
      x = is_seen ? x : minus_infinity();
    });
  }

  // Returns a bit for each weight that is kept, in runs of 16 keys.
  __device__ __forceinline__ const unsigned short* draw_dropout() const {
    if constexpr (!has_dropout) return nullptr;
    __shared__ __align__(16) unsigned short all_bits[warps][queries * runs];
    unsigned short* const bits = all_bits[threadIdx.x / 32];
    __syncwarp();
    if (IsTransposed && head.p.kept != nullptr) {
      UNROLL for (int run = lane(); run < queries * runs; run += 32) bits[run] =
          *head.kept(first_query + run / runs, first_key + run % runs * 16);
    } else {
#pragma unroll 1
      for (int run = lane(); run < queries * runs; run += 32) {
        const int query = first_query + run / runs, key = first_key + run % runs * 16;
        const unsigned short drawn = bits[run] = head.draw(query, key);
        if (head.p.kept != nullptr && query < head.p.queries && key < head.p.keys)
          *head.kept(query, key) = drawn;
      }
    }
    __syncwarp();
    return bits;
  }

  // The shift takes out the lane's part of the key, so that each test is of a constant bit.
  __device__ __forceinline__ void apply_dropout(Scores& weights, const unsigned short* bits) const {
    if constexpr (!has_dropout) return;
    const Real factor = head.p.factor_of_kept;
    const int shift = IsTransposed ? lane() / 4 : lane() % 4 * 2;
    each(weights, [&](Real& x, int query, unsigned key) {
      x *= (bits[query * runs + key / 16] >> shift & 1 << (key & (IsTransposed ? 8 : 9))) != 0 ? factor : 0;
    });
  }

  const Head& head;
  int first_query;
  int first_key;
  // Whether any score is in bounds and not hidden. All warps of one MMA get the same answer.
  bool is_visible;
  bool reads_mask = false;
};
