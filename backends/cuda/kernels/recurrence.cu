// The linear recurrence as chunked linear attention. One kernel writes the state that each chunk starts from.
// The other attends within the chunk, with the decay's powers in place of a softmax. The host negates the row
// strides of a reversed recurrence. Before this text come row_tiles.cuh, row_products.cuh and these:
//
//   STATES or RESULT   which kernel to compile
//   key_features, value_features
//   longest_chunk      the most time steps in a chunk

using KeyTile = Tile<key_features>;
using ValueTile = Tile<value_features>;

struct Problem {
  View query, key, value, result;
  // [samples, heads, chunks - 1, value_features, key_features]: the states are transposed.
  Element* states;
  // This is null if every decay is 1.
  const float* decays;
  int64 decay_stride;
  // The chunk's length is a multiple of `block_rows` and of `step_rows`.
  int heads, steps, chunk;
};

// One head of one sample.
struct Head {
  __device__ Head(const Problem& p, int index)
      : p(p), index(index), decay(p.decays != nullptr ? p.decays[index % p.heads * p.decay_stride] : 1) {
    // As in the op's definition, powers below 2^-100 count as zero.
    const float lags = fabsf(decay) < 1 ? -100 / log2f(fabsf(decay)) : p.chunk;
    max_lag = int(fminf(lags, p.chunk));
  }

  // Such a head needs no states, since attending to the last `max_lag` steps gives the whole result.
  __device__ bool is_local() const { return max_lag < p.chunk; }
  __device__ Rows rows(const View& view) const {
    return Rows::of(view, index / p.heads, index % p.heads, p.steps);
  }
  __device__ Rows state_at(int boundary) const {
    const int64 place = int64(index) * ((p.steps - 1) / p.chunk) + boundary / p.chunk - 1;
    return {p.states + place * value_features * key_features, key_features, value_features};
  }

  const Problem& p;
  int index;
  float decay;
  // Steps further back than this count as zero. It is at most the chunk's length.
  int max_lag;
};

#if defined(STATES)

// A block owns some of the values' features, and goes through all steps.
extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  kiln::wait_for_kernel_ahead();
  using Pair = TilePair<step_rows, KeyTile, Tile<block_rows>>;
  __shared__ float decay_to_end[step_rows];
  constexpr int count = (value_features + block_rows - 1) / block_rows;
  const Head head(p, blockIdx.x / count);
  if (head.is_local()) return;
  const int first = blockIdx.x % count * block_rows;
  const int offset = warp_offset();
  const Rows keys = head.rows(p.key);
  Rows values = head.rows(p.value);
  values.data += first;
  const auto stage = [](int buffer) { return Pair(tile_memory() + buffer * Pair::size); };
  const auto start_load = [&](int buffer, int row) {
    stage(buffer).as_keys.start_load<step_rows>(keys, row);
    stage(buffer).as_values.start_load<step_rows>(values, row, value_features - first);
  };

  start_load(0, 0);
  for (int i = threadIdx.x; i < step_rows; i += threads) decay_to_end[i] = powf(head.decay, step_rows - i);
  Accumulators<KeyTile::width> state;
  const int end = (p.steps - 1) / p.chunk * p.chunk;
  for (int row = 0, buffer = 0; row < end; row += step_rows, buffer ^= 1) {
    wait_for_copies();
    if (row + step_rows < end) start_load(buffer ^ 1, row + step_rows);
    const Pair streamed = stage(buffer);
    Scores weights;
    weights.each([&](float& x, int own_row, int i) {
      x = decay_to_end[i] * kiln::widen(*streamed.as_values.at(i, offset + Scores::row(own_row)));
    });
    const float tile_decay = decay_to_end[0];
    state.each([&](float& x, int, int) { x *= tile_decay; });
    matmul_pv(state, weights, streamed.as_keys);
    wait_for(state);
    if ((row + step_rows) % p.chunk == 0)
      state.store<key_features>(head.state_at(row + step_rows), first + offset);
  }
}

#else

// Whether any of a warp's results is NaN. A value that is not finite reaches all rows of a column, and a
// score all columns of a row, so each thread looks at one of each.
__device__ __forceinline__ bool has_nan(const Accumulators<ValueTile::width>& result) {
  float total = 0;
  UNROLL for (int j = 0; j < ValueTile::width / 8; ++j) total +=
      result.values[0][j][0] + result.values[0][j][1];
  UNROLL for (int own_row = 1; own_row < 2 * m_tiles; ++own_row) total +=
      result.values[own_row / 2][0][own_row % 2 * 2];
  return __any_sync(~0U, isnan(total));
}

// A warp recomputes one step without a mask, from earlier steps and the state at `boundary`, if any.
__device__ __forceinline__ void redo_step(const Head& head, int now, int boundary, const float* powers) {
  constexpr int own_features = (value_features + 31) / 32;
  const auto row_of = [&](const View& view, int row) {
    const Rows rows = head.rows(view);
    return rows.data + row * rows.stride;
  };
  const Element* const query = row_of(head.p.query, now);
  const auto dot = [&](const Element* row, int first, int stride) {
    float sum = 0;
#pragma unroll 1
    for (int i = first; i < key_features; i += stride)
      sum = fmaf(kiln::widen(query[i]), kiln::widen(row[i]), sum);
    return sum;
  };
  // Lanes past the last feature repeat it.
  const auto feature = [](int own) { return min(32 * own + lane(), value_features - 1); };

  float sums[own_features] = {};
  bool is_all_nan = false;
#pragma unroll 1
  for (int past = now - 1; past >= max(boundary, now - head.max_lag) && !is_all_nan; --past) {
    const float score = warp_sum(dot(row_of(head.p.key, past), lane(), 32));
    const Element* const value = row_of(head.p.value, past);
    bool are_nan = true;
    UNROLL for (int own = 0; own < own_features; ++own) {
      sums[own] = fmaf(score * powers[now - past], kiln::widen(value[feature(own)]), sums[own]);
      are_nan &= isnan(sums[own]);
    }
    is_all_nan = __all_sync(~0U, are_nan);
  }
  UNROLL for (int own = 0; own < own_features; ++own) {
    if (boundary > 0 && !is_all_nan)
      sums[own] +=
          powers[now - boundary] * dot(head.state_at(boundary).data + feature(own) * key_features, 0, 1);
    kiln::store(row_of(head.p.result, now) + feature(own), sums[own]);
  }
}

// A block owns some steps. The last ones come first, since they take longest.
extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  kiln::wait_for_kernel_ahead();
  using Pair = TilePair<step_rows, KeyTile, ValueTile>;
  // These are the decay's powers up to `max_lag`, and then a zero that every masked lag reads.
  __shared__ float powers[longest_chunk + 2];
  const int count = (p.steps + block_rows - 1) / block_rows;
  const Head head(p, blockIdx.x / count);
  const int first = (count - 1 - blockIdx.x % count) * block_rows;
  const int offset = warp_offset();
  const auto stage = [](int buffer) { return Pair(tile_memory() + buffer * Pair::size); };
  const KeyTile queries{tile_memory() + 2 * Pair::size};
  const KeyTile own = queries.from(first_mma_row(offset));
  const Rows keys = head.rows(p.key);
  const Rows values = head.rows(p.value);
  const int begin =
      head.is_local() ? max(first - head.max_lag, 0) / step_rows * step_rows : first / p.chunk * p.chunk;
  const int end = min(p.steps, first + block_rows);

  queries.start_load<block_rows>(head.rows(p.query), first);
  const bool has_state = !head.is_local() && begin > 0;
  if (has_state) {
    stage(0).as_keys.start_load<step_rows>(head.state_at(begin), 0);
  } else {
    stage(0).start_load(keys, values, begin);
  }
  for (int lag = threadIdx.x; lag <= head.max_lag + 1; lag += threads)
    powers[lag] = lag <= head.max_lag ? powf(head.decay, lag) : 0;

  Accumulators<ValueTile::width> result;
  int buffer = 0;
  if (has_state) {
    UNROLL for (int feature = 0; feature < value_features; feature += step_rows, buffer ^= 1) {
      wait_for_copies();
      if (feature + step_rows < value_features) {
        stage(buffer ^ 1).as_keys.start_load<step_rows>(head.state_at(begin), feature + step_rows);
      } else {
        stage(buffer ^ 1).start_load(keys, values, begin);
      }
      Scores part;
      matmul_qk(part, own, stage(buffer).as_keys);
      wait_for(part);
      part.each(
          [&](float& x, int own_row, int) { x *= powers[first + offset + Scores::row(own_row) - begin]; });
      UNROLL for (int i = 0; i < m_tiles * step_rows / 2; ++i) {
        const int m = i / (step_rows / 2), j = i % (step_rows / 2) / 4;
        if (feature + 8 * j < ValueTile::width)
          result.values[m][feature / 8 + j][i % 4] = part.values[m][j][i % 4];
      }
    }
  }

  for (int row = begin; row < end; row += step_rows, buffer ^= 1) {
    wait_for_copies();
    if (row + step_rows < end) stage(buffer ^ 1).start_load(keys, values, row + step_rows);
    const int first_lag = first + first_mma_row(offset) - row;
    if (first_lag + mma_rows <= 0 || first_lag - step_rows >= head.max_lag) continue;
    Scores scores;
    matmul_qk(scores, own, stage(buffer).as_keys);
    wait_for(scores);
    scores.each([&](float& x, int own_row, int i) {
      const int lag = first + offset + Scores::row(own_row) - row - i;
      x *= powers[min(unsigned(lag - 1), unsigned(head.max_lag)) + 1];
    });
    matmul_pv(result, scores, stage(buffer).as_values);
    wait_for(result);
  }
  // The causal mask multiplies later steps by zero, which turns an infinity there into NaN.
  if (!has_nan(result)) return result.store<value_features>(head.rows(p.result), first + offset);
#pragma unroll 1
  for (int now = first + offset; now < min(first + offset + warp_rows, p.steps); ++now)
    redo_step(head, now, has_state ? begin : 0, powers);
}

#endif
