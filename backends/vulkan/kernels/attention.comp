// Attention that stores no scores, after Dao (2023). A workgroup owns some rows of one head, and the other side
// streams past them. The gradient takes two passes, for the queries and for the keys and values, so that nothing
// is added atomically. attention.cpp defines the macros; the names are those of runtime/attention_call.hpp.

PARAMETERS {
  View query, key, value, result, gradient, query_grad, key_grad, value_grad, mask;
  int64_t mask_column_stride;
  // A summary is a query's peak, its log total, and the mean of its weights' gradients, in 16 bytes.
  Address peaks, log_totals, summaries, seed, offset;
  float scale, factor_of_kept;
  int heads, key_heads, queries, keys, diagonal;
  uint drop_threshold;
};
PUSH_CONSTANTS;

#define HIDDEN uintBitsToFloat(0xFF800000)

int sample_, head;
// Of the scores that the subgroup has at one time. Its rows are the keys in KEY_GRAD.
int first_query, first_key;

Rows of_queries(View view) { return rows_of(view, sample_, head, p.queries); }
Rows of_keys(View view) { return rows_of(view, sample_, head / (p.heads / p.key_heads), p.keys); }
int place_of(int query) { return (sample_ * p.heads + head) * p.queries + query; }

uint low_bits(int count) { return count >= 32 ? ~0u : (1u << max(count, 0)) - 1; }
bool has_bit(uint bits, int i) { return (bits >> i & 1) != 0; }

void find_scores(out float scores[RUN]) {
  compare(KEYS, scores);
  FOR(i, RUN) scores[i] *= p.scale;
#if KEY_GRAD
  const int query = first_query + OWN_PART * RUN, key = first_key + OWN_ROW;
  const uint seen = key < p.keys ? low_bits(p.queries - query) & ~low_bits(key - p.diagonal - query) : 0;
#else
  const int query = first_query + OWN_ROW, key = first_key + OWN_PART * RUN;
  const uint seen = query < p.queries ? low_bits(min(p.keys, query + p.diagonal + 1) - key) : 0;
#endif
  if (~(seen | ~low_bits(RUN)) != 0) FOR(i, RUN) scores[i] = has_bit(seen, i) ? scores[i] : HIDDEN;
#if MASK_BYTES != 0
  const Address first = of_queries(p.mask).data + query * p.mask.strides[2] + key * p.mask_column_stride;
  FOR(i, RUN) {
    if (!has_bit(seen, i)) continue;
    const Address entry = first + i * (KEY_GRAD != 0 ? p.mask.strides[2] : p.mask_column_stride);
    scores[i] = MASK_BYTES == 1 ? (bool_from(load1(entry)) ? scores[i] : HIDDEN) : scores[i] + f32_from(load4(entry));
  }
#endif
}

// A mask can make the peak so large that it must be taken off by itself.
float weight_of(float score, vec3 summary) {
  precise const float shifted = score - summary.x;
  return exp(shifted - summary.y);
}

#if HAS_DROPOUT
// A bit for each of a query's `count` weights from `first_key + skipped` on that stays.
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
// A random block serves four neighbouring keys, so threads draw for queries and then trade.
uint draw() {
  uint kept = 0;
  FOR(turn, (STEP + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE) {
    const uint run = draw_run(first_query + turn * SUBGROUP_SIZE + int(gl_SubgroupInvocationID), 0, UNIT_M);
    FOR(i, RUN) {
      const int column = OWN_PART * RUN + i;
      const uint bit = subgroupShuffle(run, column % SUBGROUP_SIZE) >> OWN_ROW & 1;
      if (column / SUBGROUP_SIZE == turn) kept |= bit << i;
    }
  }
  return kept;
}
#else
uint draw() { return draw_run(first_query + OWN_ROW, OWN_PART * RUN, RUN); }
#endif

void drop(inout float weights[RUN], uint kept) { FOR(i, RUN) weights[i] *= has_bit(kept, i) ? p.factor_of_kept : 0; }
#else
uint draw() { return 0; }
void drop(inout float weights[RUN], uint kept) {}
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
  first_query = first + int(gl_SubgroupID) * UNIT_M;
  end_key = min(p.keys, first + BLOCK_ROWS + p.diagonal);
  keys = of_keys(p.key);
  values = of_keys(p.value);
  fetch(KEYS, keys, 0);
  fetch(VALUES, values, 0);
  load_own(KEYS, of_queries(p.query), first_query);
}

// Those from `first_key` on.
void take_keys() {
  keep_fetched();
  barrier();
  if (first_key + STEP < end_key) {
    fetch(KEYS, keys, first_key + STEP);
    fetch(VALUES, values, first_key + STEP);
  }
}

#endif
#if FORWARD

float finite(float peak) { return peak == HIDDEN ? 0 : peak; }

// The sums and the total count from a peak. Scaling them is slow, so it stays until a score is well above it.
// lavapipe counts a subgroup's barrier as one of the workgroup, so there no subgroup may skip any.
void add_values(inout float peak, inout float total) {
  float weights[RUN];
  find_scores(weights);
  float top = peak;
  FOR(i, RUN) top = max(top, weights[i]);
  top = row_max(top);
  const bool is_first = peak == HIDDEN, rises = top > peak + 4;
  if (IS_SOFTWARE || in_any_row(rises && !is_first)) {
    const float factor = rises && !is_first ? exp(peak - top) : 1;
    total *= factor;
    scale_sums(VALUES, factor);
  }
  if (rises) peak = top;
  FOR(i, RUN) total += weights[i] = exp(weights[i] - finite(peak));
  drop(weights, draw());
  weigh(VALUES, weights);
}

void main() {
  start_queries();
  clear_sums(VALUES);
  float peak = HIDDEN, total = 0;
  [[dont_unroll]] for (first_key = 0; first_key < end_key; first_key += STEP) {
    take_keys();
    add_values(peak, total);
  }

  total = row_sum(total);
  if (total == 0) total = 1;
  const int query = first_query + OWN_ROW;
  if (query < p.queries && OWN_PART == 0) {
    store4(at(p.peaks, place_of(query), 4), f32_bits(finite(peak)));
    store4(at(p.log_totals, place_of(query), 4), f32_bits(log(total)));
  }
  store_sums(VALUES, of_queries(p.result), first_query, 1 / total);
}

#elif QUERY_GRAD

vec3 summarize(int query) {
  float mean = 0;
  FOR(i, (PACKETS(VALUES) + LANES - 1) / LANES) {
    const uvec4 gradient = load_packet(VALUES, of_queries(p.gradient), query, i * LANES + OWN_PART);
    const uvec4 result = load_packet(VALUES, of_queries(p.result), query, i * LANES + OWN_PART);
    FOR(e, 4) mean += dot(unpackHalf2x16(gradient[e]), unpackHalf2x16(result[e]));
  }
  const int place = place_of(query);
  const vec3 summary =
      vec3(f32_from(load4(at(p.peaks, place, 4))), f32_from(load4(at(p.log_totals, place, 4))), row_sum(mean));
  if (first_query + OWN_ROW == query && OWN_PART == 0)
    store16(at(p.summaries, place, 16), floatBitsToUint(vec4(summary, 0)));
  return summary;
}

void add_keys(vec3 summary) {
  float scores[RUN], slopes[RUN];
  find_scores(scores);
  compare(VALUES, slopes);
  drop(slopes, draw());
  FOR(i, RUN) slopes[i] = weight_of(scores[i], summary) * (slopes[i] - summary.z);
  weigh(KEYS, slopes);
}

void main() {
  start_queries();
  load_own(VALUES, of_queries(p.gradient), first_query);
  const vec3 summary = summarize(min(first_query + OWN_ROW, p.queries - 1));
  clear_sums(KEYS);
  [[dont_unroll]] for (first_key = 0; first_key < end_key; first_key += STEP) {
    take_keys();
    add_keys(summary);
  }
  store_sums(KEYS, of_queries(p.query_grad), first_query, p.scale);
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
  float weights[RUN], slopes[RUN];
  find_scores(weights);
  compare(VALUES, slopes);
  const uint kept = draw();
  drop(slopes, kept);
  FOR(i, RUN) {
    const vec3 summary = summaries[OWN_PART * RUN + i].xyz;
    weights[i] = weight_of(weights[i], summary);
    slopes[i] = weights[i] * (slopes[i] - summary.z);
  }
  drop(weights, kept);
  weigh(VALUES, weights);
  weigh(KEYS, slopes);
}

// Those of `head` from `begin` on.
void pass_queries(int begin) {
  fetch_queries(begin);
  [[dont_unroll]] for (first_query = begin; first_query < p.queries; first_query += STEP) {
    keep_fetched();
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
  first_key = first + int(gl_SubgroupID) * UNIT_M;
  load_own(KEYS, of_keys(p.key), first_key);
  load_own(VALUES, of_keys(p.value), first_key);
  FOR(side, 2) clear_sums(side);
  [[dont_unroll]] for (; head < first_head + group; ++head) pass_queries(max(first - p.diagonal, 0) / STEP * STEP);
  head = first_head;
  store_sums(KEYS, of_keys(p.key_grad), first_key, p.scale);
  store_sums(VALUES, of_keys(p.value_grad), first_key, 1);
}

#endif
