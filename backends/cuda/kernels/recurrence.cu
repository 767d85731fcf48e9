// The linear recurrence in chunks. One kernel writes the state that each chunk starts from. The other takes
// the chunk's own steps as attention does, with the decay's powers in place of a softmax. A reversed
// recurrence comes with its rows reversed. Before this text come row_tiles.cuh, its products and these:
//
//   STATES or RESULT   which kernel to compile
//   key_features, value_features
//   longest_chunk

using KeyTile = Tile<key_features>;
using ValueTile = Tile<value_features>;
using Scores = Sums<step>;

struct Problem {
  View query, key, value, result;
  // [samples, heads, chunks - 1, value_features, key_features]: the states are transposed.
  Element* states;
  // Null for ones.
  const float* decays;
  int64 decay_stride;
  // The chunk's length is a multiple of `block_rows` and of `step`.
  int heads, steps, chunk;
};

// One head of one sample.
struct Head {
  __device__ Head(const Problem& p, int index)
      : p(p), index(index), decay(p.decays != nullptr ? p.decays[index % p.heads * p.decay_stride] : 1) {
    // As in the op's definition, powers below 2^-100 count as zero.
    const float lags = fabsf(decay) < 1 ? -100 / log2f(fabsf(decay)) : p.chunk;
    reach = int(fminf(lags, p.chunk));
  }

  // If so, the steps within reach stand in for the states.
  __device__ bool forgets() const { return reach < p.chunk; }
  __device__ Rows rows(const View& view) const {
    return Rows::of(view, index / p.heads, index % p.heads, p.steps);
  }
  __device__ Rows state_at(int border) const {
    const int64 place = int64(index) * ((p.steps - 1) / p.chunk) + border / p.chunk - 1;
    return {p.states + place * value_features * key_features, key_features, value_features};
  }

  const Problem& p;
  int index;
  float decay;
  // The longest lag that counts, up to the chunk's length.
  int reach;
};

#if defined(STATES)

// A block owns some of the values' features, and goes through all steps.
extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  using Pair = TilePair<step, KeyTile, Tile<block_rows>>;
  __shared__ float to_border[step];
  constexpr int count = (value_features + block_rows - 1) / block_rows;
  const Head head(p, blockIdx.x / count);
  if (head.forgets()) return;
  const int first = blockIdx.x % count * block_rows;
  const int offset = warp_offset();
  const Rows keys = head.rows(p.key);
  Rows values = head.rows(p.value);
  values.data += first;
  const auto stage = [](int turn) { return Pair(tile_memory() + turn * Pair::size); };
  const auto start_load = [&](int turn, int row) {
    stage(turn).as_keys.start_load<step>(keys, row);
    stage(turn).as_values.start_load<step>(values, row, value_features - first);
  };

  start_load(0, 0);
  for (int i = threadIdx.x; i < step; i += threads) to_border[i] = powf(head.decay, step - i);
  Sums<KeyTile::width> state;
  const int end = (p.steps - 1) / p.chunk * p.chunk;
  for (int row = 0, turn = 0; row < end; row += step, turn ^= 1) {
    finish_copies();
    if (row + step < end) start_load(turn ^ 1, row + step);
    const Pair passing = stage(turn);
    Scores weights;
    weights.each([&](float& x, int own_row, int i) {
      x = to_border[i] * kiln::widen(*passing.as_values.at(i, offset + Scores::row(own_row)));
    });
    const float shrink = to_border[0];
    state.each([&](float& x, int, int) { x *= shrink; });
    weigh(state, weights, passing.as_keys);
    finish(state);
    if ((row + step) % p.chunk == 0) state.store<key_features>(head.state_at(row + step), first + offset);
  }
}

#else

// Whether any of a warp's results is NaN. A value that is not finite reaches all rows of a column, and a
// score all columns of a row, so each thread looks at one of each.
__device__ __forceinline__ bool is_spoiled(const Sums<ValueTile::width>& result) {
  float total = 0;
  UNROLL for (int j = 0; j < ValueTile::width / 8; ++j) total +=
      result.values[0][j][0] + result.values[0][j][1];
  UNROLL for (int own_row = 1; own_row < 2 * slabs; ++own_row) total +=
      result.values[own_row / 2][0][own_row % 2 * 2];
  return __any_sync(~0U, isnan(total));
}

// A warp computes one step from only the steps before it, and from the state at `border` unless that is 0.
__device__ __forceinline__ void redo_step(const Head& head, int now, int border, const float* powers) {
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
  for (int past = now - 1; past >= max(border, now - head.reach) && !is_all_nan; --past) {
    float score = dot(row_of(head.p.key, past), lane(), 32);
    UNROLL for (int mask = 16; mask > 0; mask /= 2) score += __shfl_xor_sync(~0U, score, mask);
    const Element* const value = row_of(head.p.value, past);
    bool are_nan = true;
    UNROLL for (int own = 0; own < own_features; ++own) {
      sums[own] = fmaf(score * powers[now - past], kiln::widen(value[feature(own)]), sums[own]);
      are_nan &= isnan(sums[own]);
    }
    is_all_nan = __all_sync(~0U, are_nan);
  }
  UNROLL for (int own = 0; own < own_features; ++own) {
    if (border > 0 && !is_all_nan)
      sums[own] += powers[now - border] * dot(head.state_at(border).data + feature(own) * key_features, 0, 1);
    kiln::store(row_of(head.p.result, now) + feature(own), sums[own]);
  }
}

// A block owns some steps. The last ones come first, since they take longest.
extern "C" __global__ void __launch_bounds__(threads, resident) kiln_rows(const __grid_constant__ Problem p) {
  using Pair = TilePair<step, KeyTile, ValueTile>;
  // The last one in use is zero.
  __shared__ float powers[longest_chunk + 2];
  const int count = (p.steps + block_rows - 1) / block_rows;
  const Head head(p, blockIdx.x / count);
  const int first = (count - 1 - blockIdx.x % count) * block_rows;
  const int offset = warp_offset();
  const auto stage = [](int turn) { return Pair(tile_memory() + turn * Pair::size); };
  const KeyTile queries{tile_memory() + 2 * Pair::size};
  const KeyTile own = queries.from(first_of_team(offset));
  const Rows keys = head.rows(p.key);
  const Rows values = head.rows(p.value);
  const int begin = head.forgets() ? max(first - head.reach, 0) / step * step : first / p.chunk * p.chunk;
  const int end = min(p.steps, first + block_rows);

  queries.start_load<block_rows>(head.rows(p.query), first);
  const bool has_state = !head.forgets() && begin > 0;
  if (has_state) {
    stage(0).as_keys.start_load<step>(head.state_at(begin), 0);
  } else {
    stage(0).start_load(keys, values, begin);
  }
  for (int lag = threadIdx.x; lag <= head.reach + 1; lag += threads)
    powers[lag] = lag <= head.reach ? powf(head.decay, lag) : 0;

  Sums<ValueTile::width> result;
  int turn = 0;
  if (has_state) {
    UNROLL for (int feature = 0; feature < value_features; feature += step, turn ^= 1) {
      finish_copies();
      if (feature + step < value_features) {
        stage(turn ^ 1).as_keys.start_load<step>(head.state_at(begin), feature + step);
      } else {
        stage(turn ^ 1).start_load(keys, values, begin);
      }
      Scores part;
      compare(part, own, stage(turn).as_keys);
      finish(part);
      part.each(
          [&](float& x, int own_row, int) { x *= powers[first + offset + Scores::row(own_row) - begin]; });
      UNROLL for (int i = 0; i < slabs * step / 2; ++i) {
        const int slab = i / (step / 2), j = i % (step / 2) / 4;
        if (feature + 8 * j < ValueTile::width)
          result.values[slab][feature / 8 + j][i % 4] = part.values[slab][j][i % 4];
      }
    }
  }

  for (int row = begin; row < end; row += step, turn ^= 1) {
    finish_copies();
    if (row + step < end) stage(turn ^ 1).start_load(keys, values, row + step);
    const int team_lag = first + first_of_team(offset) - row;
    if (team_lag + team_rows <= 0 || team_lag - step >= head.reach) continue;
    Scores scores;
    compare(scores, own, stage(turn).as_keys);
    finish(scores);
    scores.each([&](float& x, int own_row, int i) {
      const int lag = first + offset + Scores::row(own_row) - row - i;
      x *= powers[min(unsigned(lag - 1), unsigned(head.reach)) + 1];
    });
    weigh(result, scores, stage(turn).as_values);
    finish(result);
  }
  // The mask multiplies the later steps by zero, which makes NaN of an infinity there.
  if (!is_spoiled(result)) return result.store<value_features>(head.rows(p.result), first + offset);
#pragma unroll 1
  for (int now = first + offset; now < min(first + offset + warp_rows, p.steps); ++now)
    redo_step(head, now, has_state ? begin : 0, powers);
}

#endif
