// FlashAttention-2 (Dao, 2023). A workgroup owns some queries of one head and streams the keys, or the reverse. The
// gradient takes two passes, one for dQ and one for dK and dV, so that nothing is added atomically. attention.cpp
// defines the macros, and the parameters are named as in the host's `AttentionCall`.

PARAMETERS {
  View query, key, value, result, gradient, query_grad, key_grad, value_grad, mask;
  int64_t mask_column_stride;
  // A summary is 16 bytes: a query's largest score (peak), the log of its softmax's sum, and its sum of dO * O.
  Address peaks, log_totals, summaries, seed, offset;
  float scale, factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  uint drop_threshold;
};
PUSH_CONSTANTS;

#define MINUS_INFINITY uintBitsToFloat(0xFF800000)

int sample_, head;
// These locate the subgroup's current tile of scores. In KEY_GRAD it is transposed, so its rows are the keys.
int first_query, first_key;

Rows of_queries(View view) { return rows_of(view, sample_, head, p.queries); }
Rows of_keys(View view) { return rows_of(view, sample_, head / (p.heads / p.key_heads), p.keys); }
int place_of(int query) { return (sample_ * p.heads + head) * p.queries + query; }

uint low_bits(int count) { return count >= 32 ? ~0u : (1u << max(count, 0)) - 1; }
bool has_bit(uint bits, int i) { return (bits >> i & 1) != 0; }

void find_scores(out float scores[RUN]) {
  matmul_qk(KEYS, scores);
  FOR(i, RUN) scores[i] *= p.scale;
#if KEY_GRAD
  const int query = first_query + OWN_PART * RUN, key = first_key + OWN_ROW;
  const uint seen = key < p.keys ? low_bits(p.queries - query) & ~low_bits(key - p.diagonal - query) : 0;
#else
  const int query = first_query + OWN_ROW, key = first_key + OWN_PART * RUN;
  const uint seen = query < p.queries ? low_bits(min(p.keys, query + p.diagonal + 1) - key) : 0;
#endif
  if (~(seen | ~low_bits(RUN)) != 0) FOR(i, RUN) scores[i] = has_bit(seen, i) ? scores[i] : MINUS_INFINITY;
#if MASK_BYTES != 0
  const Address first = of_queries(p.mask).data + query * p.mask.strides[2] + key * p.mask_column_stride;
  FOR(i, RUN) {
    if (!has_bit(seen, i)) continue;
    const Address entry = first + i * (KEY_GRAD != 0 ? p.mask.strides[2] : p.mask_column_stride);
    scores[i] = MASK_BYTES == 1 ? (bool_from(load1(entry)) ? scores[i] : MINUS_INFINITY)
                                : scores[i] + f32_from(load4(entry));
  }
#endif
}

// An additive mask can make the row's maximum so large that it must be subtracted separately from the log of the
// sum.
float weight_of(float score, vec3 summary) {
  precise const float shifted = score - summary.x;
  return exp(shifted - summary.y);
}

#if HAS_DROPOUT
// Returns a bit for each of a query's `count` weights from `first_key + skipped` on, which is set if it is kept.
uint draw_run(int query, int skipped, int count) {
  const int64_t first = int64_t(place_of(query)) * p.keys + first_key + skipped;
  const int64_t seed = i64_from(load8(p.seed)), counter = i64_from(load8(p.offset)) + (first >> 2);
  uint64_t kept = 0;
  FOR(i, count / 4 + 1) {
    if (i == count / 4 && (first & 3) == 0) continue;
    const uvec4 stays = uvec4(greaterThanEqual(philox_block(seed, counter + i) >> 8, uvec4(p.drop_threshold)));
    kept |= uint64_t(stays.x | stays.y << 1 | stays.z << 2 | stays.w << 3) << 4 * i;
  }
  return uint(kept >> (first & 3));
}

#if KEY_GRAD
// A Philox block serves four neighbouring keys, so each thread draws for one query and the bits are shuffled.
uint draw_dropout() {
  uint kept = 0;
  FOR(turn, (STEP + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE) {
    const uint run = draw_run(first_query + turn * SUBGROUP_SIZE + int(gl_SubgroupInvocationID), 0, MMA_M);
    FOR(i, RUN) {
      const int column = OWN_PART * RUN + i;
      const uint bit = subgroupShuffle(run, column % SUBGROUP_SIZE) >> OWN_ROW & 1;
      if (column / SUBGROUP_SIZE == turn) kept |= bit << i;
    }
  }
  return kept;
}
#else
uint draw_dropout() { return draw_run(first_query + OWN_ROW, OWN_PART * RUN, RUN); }
#endif

void apply_dropout(inout float weights[RUN], uint kept) {
  FOR(i, RUN) weights[i] *= has_bit(kept, i) ? p.factor_of_kept : 0;
}
#else
uint draw_dropout() { return 0; }
void apply_dropout(inout float weights[RUN], uint kept) {}
#endif

#if !KEY_GRAD

Rows keys, values;
int end_key;

// The last queries come first, since under a causal mask they take longest.
void start_queries() {
  const int count = (p.queries + BLOCK_ROWS - 1) / BLOCK_ROWS;
  sample_ = WORKGROUP / count / p.heads;
  head = WORKGROUP / count % p.heads;
  const int first = (count - 1 - WORKGROUP % count) * BLOCK_ROWS;
  first_query = first + int(gl_SubgroupID) * MMA_M;
  end_key = min(p.keys, first + BLOCK_ROWS + p.diagonal);
  keys = of_keys(p.key);
  values = of_keys(p.value);
  fetch(KEYS, keys, 0);
  fetch(VALUES, values, 0);
  load_own(KEYS, of_queries(p.query), first_query);
}

// Puts the keys and values from `first_key` on into workgroup memory, and starts fetching the next ones.
void stage_keys() {
  store_fetched();
  barrier();
  if (first_key + STEP < end_key) {
    fetch(KEYS, keys, first_key + STEP);
    fetch(VALUES, values, first_key + STEP);
  }
}

#endif
#if FORWARD

float finite(float running_max) { return running_max == MINUS_INFINITY ? 0 : running_max; }

// This is one step of the online softmax. Rescaling is slow, so the maximum rises only once a score is well above
// it. lavapipe counts a subgroup's barrier as one of the workgroup, so there no subgroup may skip the rescaling.
void add_values(inout float running_max, inout float total) {
  float weights[RUN];
  find_scores(weights);
  float new_max = running_max;
  FOR(i, RUN) new_max = max(new_max, weights[i]);
  new_max = row_max(new_max);
  const bool is_first = running_max == MINUS_INFINITY, rises = new_max > running_max + 4;
  if (IS_SOFTWARE || in_any_row(rises && !is_first)) {
    const float factor = rises && !is_first ? exp(running_max - new_max) : 1;
    total *= factor;
    scale_acc(VALUES, factor);
  }
  if (rises) running_max = new_max;
  FOR(i, RUN) total += weights[i] = exp(weights[i] - finite(running_max));
  apply_dropout(weights, draw_dropout());
  matmul_pv(VALUES, weights);
}

void main() {
  start_queries();
  clear_acc(VALUES);
  float running_max = MINUS_INFINITY, total = 0;
  [[dont_unroll]] for (first_key = 0; first_key < end_key; first_key += STEP) {
    stage_keys();
    add_values(running_max, total);
  }

  total = row_sum(total);
  if (total == 0) total = 1;
  const int query = first_query + OWN_ROW;
  if (query < p.queries && OWN_PART == 0) {
    store4(at(p.peaks, place_of(query), 4), f32_bits(finite(running_max)));
    store4(at(p.log_totals, place_of(query), 4), f32_bits(log(total)));
  }
  store_acc(VALUES, of_queries(p.result), first_query, 1 / total);
}

#elif QUERY_GRAD

vec3 summarize(int query) {
  float mean = 0;
  FOR(i, (PACKETS(VALUES) + LANES - 1) / LANES) {
    const uvec4 gradient = load_packet(VALUES, of_queries(p.gradient), query, i * LANES + OWN_PART);
    const uvec4 result = load_packet(VALUES, of_queries(p.result), query, i * LANES + OWN_PART);
    FOR(e, 4) mean += dot(unpack_halves(gradient[e]), unpack_halves(result[e]));
  }
  const int place = place_of(query);
  const vec3 summary =
      vec3(f32_from(load4(at(p.peaks, place, 4))), f32_from(load4(at(p.log_totals, place, 4))), row_sum(mean));
  if (first_query + OWN_ROW == query && OWN_PART == 0)
    store16(at(p.summaries, place, 16), floatBitsToUint(vec4(summary, 0)));
  return summary;
}

void add_keys(vec3 summary) {
  float scores[RUN], grads[RUN];
  find_scores(scores);
  matmul_qk(VALUES, grads);
  apply_dropout(grads, draw_dropout());
  FOR(i, RUN) grads[i] = weight_of(scores[i], summary) * (grads[i] - summary.z);
  matmul_pv(KEYS, grads);
}

void main() {
  start_queries();
  load_own(VALUES, of_queries(p.gradient), first_query);
  const vec3 summary = summarize(min(first_query + OWN_ROW, p.queries - 1));
  clear_acc(KEYS);
  [[dont_unroll]] for (first_key = 0; first_key < end_key; first_key += STEP) {
    stage_keys();
    add_keys(summary);
  }
  store_acc(KEYS, of_queries(p.query_grad), first_query, p.scale);
}

#else

shared vec4 summaries[STEP];
uvec4 fetched_summary;

void fetch_queries(int first) {
  fetch(KEYS, of_queries(p.query), first);
  fetch(VALUES, of_queries(p.gradient), first);
  const bool exists = THREAD < STEP && first + THREAD < p.queries;
  fetched_summary = exists ? load16(at(p.summaries, place_of(first + THREAD), 16)) : uvec4(0);
}

void add_queries() {
  float weights[RUN], grads[RUN];
  find_scores(weights);
  matmul_qk(VALUES, grads);
  const uint kept = draw_dropout();
  apply_dropout(grads, kept);
  FOR(i, RUN) {
    const vec3 summary = summaries[OWN_PART * RUN + i].xyz;
    weights[i] = weight_of(weights[i], summary);
    grads[i] = weights[i] * (grads[i] - summary.z);
  }
  apply_dropout(weights, kept);
  matmul_pv(VALUES, weights);
  matmul_pv(KEYS, grads);
}

// Adds the queries of `head` from `begin` on to dK and dV.
void stream_queries(int begin) {
  fetch_queries(begin);
  [[dont_unroll]] for (first_query = begin; first_query < p.queries; first_query += STEP) {
    store_fetched();
    if (THREAD < STEP) summaries[THREAD] = uintBitsToFloat(fetched_summary);
    barrier();
    if (first_query + STEP < p.queries) fetch_queries(first_query + STEP);
    add_queries();
  }
}

void main() {
  const int count = (p.keys + BLOCK_ROWS - 1) / BLOCK_ROWS, group = p.heads / p.key_heads;
  const int first = WORKGROUP % count * BLOCK_ROWS, first_head = WORKGROUP / count % p.key_heads * group;
  sample_ = WORKGROUP / count / p.key_heads;
  head = first_head;
  first_key = first + int(gl_SubgroupID) * MMA_M;
  load_own(KEYS, of_keys(p.key), first_key);
  load_own(VALUES, of_keys(p.value), first_key);
  FOR(side, 2) clear_acc(side);
  [[dont_unroll]] for (; head < first_head + group; ++head) stream_queries(max(first - p.diagonal, 0) / STEP * STEP);
  head = first_head;
  store_acc(KEYS, of_keys(p.key_grad), first_key, p.scale);
  store_acc(VALUES, of_keys(p.value_grad), first_key, 1);
}

#endif
