// What the two product shaders share: a workgroup computes a TILE_M by TILE_N tile of the result, and walks
// along k in steps of TILE_K. Its threads fetch the next step's operands, as packets (vectors) of PACKET elements,
// while they multiply those in workgroup memory.

#if COOPERATIVE
#define PACKET 8
#define Packet uvec4
#else
#define PACKET 4
#define Packet T4
#endif

#define TILE(operand) (operand == A ? TILE_M : TILE_N)
// An operand's step is LINES lines of PACKETS packets, as they lie in memory.
#define LINES(operand) (RUNS_ALONG_K(operand) ? TILE(operand) : TILE_K)
#define PACKETS(operand) ((RUNS_ALONG_K(operand) ? TILE_K : TILE(operand)) / PACKET)
#define FETCHES(operand) ((LINES(operand) * PACKETS(operand) + THREADS - 1) / THREADS)

// The workgroup's share of the problem.
int matrix, part, first_k, last_k;
ivec2 corner;

Packet fetched[FETCHES(A) + FETCHES(B)];

// Each of the two product shaders defines these.
void store_shared(int operand, int stage, int line, int packet, Packet values);
void multiply(int stage);

// With an epilogue, product_nest.glsl defines this.
#if HAS_NEST
void run_nest();
#else
void run_nest() {}
#endif

void find_tile() {
  const int rows = (p.counts[A] + TILE_M - 1) / TILE_M, columns = (p.counts[B] + TILE_N - 1) / TILE_N;
  const int whole = WORKGROUP / (rows * columns), tile = WORKGROUP - whole * (rows * columns);
  part = whole / p.batch;
  matrix = whole - part * p.batch;
  first_k = part * p.part_depth;
  last_k = min(first_k + p.part_depth, p.depth);

  // Tiles that run at the same time form a block, so that they share operands in the cache.
  const int band = tile / (8 * columns), within = tile - band * 8 * columns, height = min(rows - 8 * band, 8);
  corner = ivec2((8 * band + within % height) * TILE_M, within / height * TILE_N);
  if (TRIANGLE == LOWER) last_k = min(last_k, corner[A] + TILE_M);
  if (TRIANGLE == UPPER) first_k = max(first_k, corner[A]);
}

// Indices past the edge repeat the last one, since their results are dropped.
Packet fetch_packet(int operand, int index, int k) {
  const Address data = at(p.operands[operand].data, matrix * p.operands[operand].batch_stride, ELEMENT_BYTES);
  const bool along_k = RUNS_ALONG_K(operand);
  Packet values = Packet(0);
  int position;
  if (IS_PACKED(operand)) {
    const bool inside = locate(operand, min(index, p.counts[operand] - (along_k ? 1 : PACKET)), k, position);
#if COOPERATIVE
    if (inside && k < last_k) values = load16(at(data, position, ELEMENT_BYTES));
#else
    if (inside && k < last_k) values = load_four(at(data, position, ELEMENT_BYTES));
#endif
    return values;
  }
  [[unroll]] for (int i = 0; i < PACKET; ++i) {
    const int own_k = k + (along_k ? i : 0);
    const bool inside =
        locate(operand, min(index + (along_k ? 0 : i), p.counts[operand] - 1), own_k, position);
#if COOPERATIVE
    if (inside && own_k < last_k) {
      values[i / 2] |= load_element(at(data, position, ELEMENT_BYTES)) << 16 * (i % 2);
    }
#else
    if (inside && own_k < last_k) values[i] = widen(load_element(at(data, position, ELEMENT_BYTES)));
#endif
  }
  return values;
}

// Returns the line and the packet of this thread's i-th fetch, in a form whose common terms the compiler can share.
ivec2 place_of(int operand, int i) {
  const uint packets = PACKETS(operand);
  return ivec2(THREAD / packets + i * THREADS / packets, THREAD % packets + i * THREADS % packets);
}

#define FOR_EACH_FETCH(operand, i)                          \
  [[unroll]] for (int i = 0; i < FETCHES(operand); ++i)     \
    if (LINES(operand) * PACKETS(operand) >= THREADS || place_of(operand, i).x < LINES(operand))

#define FETCH(operand, k)                                                                      \
  FOR_EACH_FETCH(operand, i) {                                                                 \
    const ivec2 place = place_of(operand, i) * ivec2(1, PACKET);                               \
    const ivec2 offset = RUNS_ALONG_K(operand) ? place : place.yx;                             \
    fetched[operand * FETCHES(A) + i] = fetch_packet(operand, corner[operand] + offset.x, k + offset.y); \
  }

#define STORE_SHARED(operand, stage) \
  FOR_EACH_FETCH(operand, i)         \
  store_shared(operand, stage, place_of(operand, i).x, place_of(operand, i).y, fetched[operand * FETCHES(A) + i]);

// With two stages of workgroup memory, one is filled while the other is read, and a step needs one barrier.
void main_loop() {
  FETCH(A, first_k)
  FETCH(B, first_k)
  int stage = 0;
  for (int k = first_k; k < last_k; k += TILE_K) {
    STORE_SHARED(A, stage)
    STORE_SHARED(B, stage)
    barrier();
    FETCH(A, k + TILE_K)
    FETCH(B, k + TILE_K)
    multiply(stage);
    if (STAGES == 1) barrier();
    stage = STAGES - 1 - stage;
  }
}

// Folded phases and triangles multiply by zeros where they have no term, which turns an infinity there into NaN.
// A thread that has stored a NaN recomputes all its results with `exact_sums`.
#define HAS_ABSENT_TERMS (PASS == FOLDED_DATA_GRAD || TRIANGLE != 0)
bool has_nan = false;

// Recomputes four results from only the terms that they have. m and n count within the tile.
#if HAS_ABSENT_TERMS
T4 exact_sums(int m, int n) {
  const int row = min(corner[A] + m, p.counts[A] - 1);
  T4 sums = T4(0);
  const int begin = TRIANGLE == UPPER ? max(first_k, row + 1) : first_k, end = TRIANGLE == LOWER ? min(last_k, row) : last_k;
  const Address a = at(p.operands[A].data, matrix * p.operands[A].batch_stride, ELEMENT_BYTES);
  const Address b = at(p.operands[B].data, matrix * p.operands[B].batch_stride, ELEMENT_BYTES);
  [[dont_unroll]] for (int k = begin; k < end && !all(isnan(sums)); ++k) {
    int position;
    if (!locate(A, row, k, position)) continue;
    const T factor = widen(load_element(at(a, position, ELEMENT_BYTES)));
    [[unroll]] for (int i = 0; i < 4; ++i) {
      locate(B, min(corner[B] + n + i, p.counts[B] - 1), k, position);
      const Address weight = at(b, position, ELEMENT_BYTES);
      if (TRIANGLE != 0 || load_element(weight) != ABSENT_TAP) sums[i] += factor * widen(load_element(weight));
    }
  }
  return sums;
}
#endif

// Stores four results, or their partial sums with split-K. m and n count within the tile.
void epilogue(int m, int n, T4 values) {
#if HAS_ABSENT_TERMS
  has_nan = any(bvec2(has_nan, isnan((values.x + values.y) + (values.z + values.w))));
#endif
  m += corner[A];
  n += corner[B];
#if STORES_PARTS
  if (m >= p.counts[A] || n >= p.counts[B]) return;
  const Address address = part_address(p.result.data, part * p.batch + matrix, m, n);
#if ELEMENT_BYTES == 8
  store_four(address, values);
#else
  store16(address, floatBitsToUint(values));
#endif
#else
  store_results(matrix, m, n, values);
#endif
}
