// Attention's two products on cooperative matrices, between the rows that a subgroup owns and those that its
// workgroup streams. Rows come in pairs: one as wide as a key, on side KEYS, and one as wide as a value, on side
// VALUES.
//
// Vulkan does not say which thread holds which element of a cooperative matrix, so a product passes through the
// subgroup's scratch memory. Each thread then has RUN neighbouring columns of one row.

#define KEYS 0
#define VALUES 1
#define FEATURES(side) (side == KEYS ? KEY_FEATURES : VALUE_FEATURES)
#define WIDTH(side) ((FEATURES(side) + 15) / 16 * 16)
#define WIDEST max(WIDTH(KEYS), WIDTH(VALUES))

#define SUBGROUPS (THREADS / SUBGROUP_SIZE)
#define BLOCK_ROWS (SUBGROUPS * MMA_M)
#define LANES (SUBGROUP_SIZE / MMA_M)
#define RUN (STEP / LANES)
#define OWN_ROW int(gl_SubgroupInvocationID % MMA_M)
#define OWN_PART int(gl_SubgroupInvocationID / MMA_M)

// Workgroup memory is indexed in packets, which are vectors of 16 bytes. An odd pitch avoids bank conflicts.
#define PACKETS(side) (WIDTH(side) / 8)
#define PITCH(side) (PACKETS(side) + 1)
#define TILE(side) (side * STEP * PITCH(KEYS))
#define SCRATCH_PITCH (max(STEP / 4, WIDEST / 8) + 1)
#define SCRATCH_SIZE (MMA_M * SCRATCH_PITCH)
#define SCRATCH (STEP * (PITCH(KEYS) + PITCH(VALUES)) + int(gl_SubgroupID) * SCRATCH_SIZE)
#define OWN_SCRATCH (SCRATCH + OWN_ROW * SCRATCH_PITCH)
shared uvec4 tiles[STEP * (PITCH(KEYS) + PITCH(VALUES)) + SUBGROUPS * SCRATCH_SIZE];

MatrixA own[2][WIDEST / MMA_K];
Accumulator acc[2][WIDEST / MMA_N];

// An array [N, H, L, E], and the rows of one of its heads. Strides count bytes.
struct View {
  Address data;
  int64_t strides[3];
};
struct Rows {
  Address data;
  int64_t stride;
  int count;
};

Rows rows_of(View view, int sample_, int head, int count) {
  return Rows(view.data + sample_ * view.strides[0] + head * view.strides[1], view.strides[2], count);
}

// Returns zeros where there is no such row or feature.
uvec4 load_packet(int side, Rows rows, int row, int packet) {
  uvec4 words = uvec4(0);
  if (row >= rows.count || 8 * packet >= FEATURES(side)) return words;
  const Address address = rows.data + row * rows.stride + 16 * packet;
  if (IS_PACKED) return load16(address);
  FOR(i, 8) if (8 * packet + i < FEATURES(side)) words[i / 2] |= load2(address + 2 * i) << 16 * (i % 2);
  return words;
}

void store_packet(int side, Rows rows, int row, int packet, uvec4 words) {
  if (row >= rows.count || 8 * packet >= FEATURES(side)) return;
  const Address address = rows.data + row * rows.stride + 16 * packet;
  if (IS_PACKED) {
    store16(address, words);
  } else {
    FOR(i, 8) if (8 * packet + i < FEATURES(side)) store2(address + 2 * i, words[i / 2] >> 16 * (i % 2) & 0xFFFF);
  }
}

void load_own(int side, Rows rows, int first) {
  FOR(i, (PACKETS(side) + LANES - 1) / LANES) {
    const int packet = i * LANES + OWN_PART;
    if (packet < PACKETS(side)) tiles[OWN_SCRATCH + packet] = load_packet(side, rows, first + OWN_ROW, packet);
  }
  subgroupBarrier();
  FOR(k, WIDTH(side) / MMA_K) coopMatLoadNV(own[side][k], tiles, SCRATCH + k * MMA_K / 8, SCRATCH_PITCH, false);
  subgroupBarrier();
}

// The next step's rows wait in registers, so that their loads overlap this step's products.
#define SHARE(side) ((STEP * PACKETS(side) + THREADS - 1) / THREADS)
uvec4 fetched[2][max(SHARE(KEYS), SHARE(VALUES))];

ivec2 place_in_tile(int side, int i) {
  const uint place = i * THREADS + THREAD;
  return ivec2(place / PACKETS(side), place % PACKETS(side));
}

void fetch(int side, Rows rows, int first) {
  FOR(i, SHARE(side)) {
    const ivec2 place = place_in_tile(side, i);
    fetched[side][i] = load_packet(side, rows, first + place.x, place.y);
  }
}

void store_fetched() {
  barrier();
  FOR(side, 2) FOR(i, SHARE(side)) {
    const ivec2 place = place_in_tile(side, i);
    if (STEP * PACKETS(side) % THREADS == 0 || place.x < STEP)
      tiles[TILE(side) + place.x * PITCH(side) + place.y] = fetched[side][i];
  }
}

// Computes `Q K^T`, with the subgroup's own rows as Q and the streamed ones as K.
void matmul_qk(int side, out float products[RUN]) {
  subgroupBarrier();
  FOR(j, STEP / MMA_N) {
    Accumulator sum = Accumulator(0);
    FOR(k, WIDTH(side) / MMA_K) {
      MatrixB streamed;
      coopMatLoadNV(streamed, tiles, TILE(side) + j * MMA_N * PITCH(side) + k * MMA_K / 8, PITCH(side), true);
      sum = coopMatMulAddNV(own[side][k], streamed, sum);
    }
    coopMatStoreNV(sum, tiles, SCRATCH + j * MMA_N / 4, SCRATCH_PITCH, false);
  }
  subgroupBarrier();
  FOR(i, RUN / 4) {
    const vec4 four = uintBitsToFloat(tiles[OWN_SCRATCH + OWN_PART * (RUN / 4) + i]);
    FOR(e, 4) products[4 * i + e] = four[e];
  }
}

// Adds `P V` to the accumulators, with `weights` as P and the streamed rows as V.
void matmul_pv(int side, float weights[RUN]) {
  subgroupBarrier();
  FOR(i, RUN / 8) {
    uvec4 words;
    FOR(e, 4) words[e] = pack_halves(weights[8 * i + 2 * e], weights[8 * i + 2 * e + 1]);
    tiles[OWN_SCRATCH + OWN_PART * (RUN / 8) + i] = words;
  }
  subgroupBarrier();
  FOR(k, STEP / MMA_K) {
    MatrixA factors;
    coopMatLoadNV(factors, tiles, SCRATCH + k * MMA_K / 8, SCRATCH_PITCH, false);
    FOR(j, WIDTH(side) / MMA_N) {
      MatrixB streamed;
      coopMatLoadNV(streamed, tiles, TILE(side) + k * MMA_K * PITCH(side) + j * MMA_N / 8, PITCH(side), false);
      acc[side][j] = coopMatMulAddNV(factors, streamed, acc[side][j]);
    }
  }
}

void clear_acc(int side) { FOR(j, WIDTH(side) / MMA_N) acc[side][j] = Accumulator(0); }

// Puts 16 columns of the accumulators into the scratch.
void spill_acc(int side, int piece) {
  subgroupBarrier();
  FOR(j, 16 / MMA_N) {
    coopMatStoreNV(acc[side][piece * (16 / MMA_N) + j], tiles, SCRATCH + j * MMA_N / 4, SCRATCH_PITCH, false);
  }
  subgroupBarrier();
}

void scale_acc(int side, float factor) {
  FOR(piece, WIDTH(side) / 16) {
    spill_acc(side, piece);
    FOR(i, 4 / LANES) {
      const int packet = OWN_SCRATCH + i * LANES + OWN_PART;
      tiles[packet] = floatBitsToUint(uintBitsToFloat(tiles[packet]) * factor);
    }
    subgroupBarrier();
    FOR(j, 16 / MMA_N) {
      coopMatLoadNV(acc[side][piece * (16 / MMA_N) + j], tiles, SCRATCH + j * MMA_N / 4, SCRATCH_PITCH, false);
    }
  }
}

void store_acc(int side, Rows rows, int first, float factor) {
  FOR(piece, WIDTH(side) / 16) {
    spill_acc(side, piece);
    FOR(i, max(2 / LANES, 1)) {
      const int packet = i + OWN_PART;
      if (packet >= 2) continue;
      const vec4 low = uintBitsToFloat(tiles[OWN_SCRATCH + 2 * packet]) * factor;
      const vec4 high = uintBitsToFloat(tiles[OWN_SCRATCH + 2 * packet + 1]) * factor;
      store_packet(side, rows, first + OWN_ROW, 2 * piece + packet,
                   uvec4(pack_halves(low.x, low.y), pack_halves(low.z, low.w),
                         pack_halves(high.x, high.y), pack_halves(high.z, high.w)));
    }
  }
}

bool in_any_row(bool holds) {
  uint found = uint(holds);
  [[unroll]] for (int distance = 1; distance < MMA_M; distance *= 2) found |= subgroupShuffleXor(found, distance);
  return found != 0;
}

// These reduce over the threads that share a row.
float row_sum(float x) {
  FOR(i, LANES / 2) x += subgroupShuffleXor(x, MMA_M << i);
  return x;
}
float row_max(float x) {
  FOR(i, LANES / 2) x = max(x, subgroupShuffleXor(x, MMA_M << i));
  return x;
}
