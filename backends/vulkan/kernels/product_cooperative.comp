// A GEMM of a half type on cooperative matrices. Each subgroup accumulates SUBTILE_M by SUBTILE_N results in f32, as
// fragments of the device's shape MMA_M by MMA_N by MMA_K. SLICES subgroups share each subtile, and each takes its
// own slice of a step along k.

#define FRAGMENTS_M (SUBTILE_M / MMA_M)
#define FRAGMENTS_N (SUBTILE_N / MMA_N)
#define SUBTILES (TILE_M / SUBTILE_M * (TILE_N / SUBTILE_N))
#define OWN_SLICE (SLICES > 1 ? int(gl_SubgroupID / SUBTILES) : 0)

// Operands keep their layout in workgroup memory. The padding avoids bank conflicts.
#define PITCH(operand) (PACKETS(operand) + 1)
#define START(operand, stage) \
  (stage * (LINES(A) * PITCH(A) + LINES(B) * PITCH(B)) + operand * LINES(A) * PITCH(A))
// The results leave through the same memory, a strip of MMA_M rows at a time for each subgroup.
#define ROW_PACKETS (SUBTILE_N / 4)
#define STRIP_PITCH (ROW_PACKETS + 2)
shared uvec4 tiles[max(START(0, STAGES), THREADS / SUBGROUP_SIZE * MMA_M * STRIP_PITCH)];

Accumulator acc[FRAGMENTS_M][FRAGMENTS_N];

ivec2 own_corner() {
  const uint across = TILE_N / SUBTILE_N, subtile = gl_SubgroupID - OWN_SLICE * SUBTILES;
  return ivec2(subtile / across * SUBTILE_M, subtile % across * SUBTILE_N);
}

void store_shared(int operand, int stage, int line, int packet, uvec4 values) {
  tiles[START(operand, stage) + line * PITCH(operand) + packet] = values;
}

int fragment_start(int operand, int stage, int offset, int k) {
  const int own = own_corner()[operand];
  const int line = PITCH(operand);
  const int slice = OWN_SLICE * (RUNS_ALONG_K(operand) ? TILE_K / SLICES / PACKET : TILE_K / SLICES * line);
  return START(operand, stage) + slice + (RUNS_ALONG_K(operand) ? own * line + (offset * line + k / PACKET)
                                                                : (own >> 3) + (k * line + offset / PACKET));
}

void multiply(int stage) {
  [[unroll]] for (int k = 0; k < TILE_K / SLICES; k += MMA_K) {
    MatrixA a[FRAGMENTS_M];
    [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
      coopMatLoadNV(a[i], tiles, fragment_start(A, stage, i * MMA_M, k), PITCH(A), !RUNS_ALONG_K(A));
    }
    [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
      MatrixB b;
      coopMatLoadNV(b, tiles, fragment_start(B, stage, j * MMA_N, k), PITCH(B), RUNS_ALONG_K(B));
      [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) acc[i][j] = coopMatMulAddNV(a[i], b, acc[i][j]);
    }
  }
}

void wait_for_strips() {
  if (SLICES > 1) barrier(); else subgroupBarrier();
}

void main() {
  find_tile();
  [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
    [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) acc[i][j] = Accumulator(0);
  }
  main_loop();
  barrier();

  // Vulkan does not say which thread holds which result, so they pass through workgroup memory.
  const int strip = int(gl_SubgroupID) * MMA_M * STRIP_PITCH;
  [[unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
    [[unroll]] for (int j = 0; j < FRAGMENTS_N; ++j) {
      coopMatStoreNV(acc[i][j], tiles, strip + j * MMA_N / 4, STRIP_PITCH, false);
    }
    wait_for_strips();
    [[unroll]] for (int first = 0; first < MMA_M * ROW_PACKETS; first += SUBGROUP_SIZE) {
      const uint lane = gl_SubgroupInvocationID;
      const int row = int(lane / ROW_PACKETS) + first / ROW_PACKETS;
      const int packet = int(lane % ROW_PACKETS) + first % ROW_PACKETS;
      if (OWN_SLICE > 0 || (MMA_M * ROW_PACKETS < SUBGROUP_SIZE && row >= MMA_M)) continue;
      const ivec2 place = own_corner() + ivec2(i * MMA_M + row, 4 * packet);
      const int own = strip + row * STRIP_PITCH + packet;
      vec4 sums = uintBitsToFloat(tiles[own]);
      [[unroll]] for (int slice = 1; slice < SLICES; ++slice) {
        sums += uintBitsToFloat(tiles[own + slice * SUBTILES * MMA_M * STRIP_PITCH]);
      }
      epilogue(place.x, place.y, sums);
    }
    wait_for_strips();
  }
  run_nest();
#if HAS_ABSENT_TERMS
  if (!has_nan) return;
  [[dont_unroll]] for (int i = 0; i < FRAGMENTS_M; ++i) {
    [[dont_unroll]] for (int own = int(gl_SubgroupInvocationID); own < MMA_M * ROW_PACKETS; own += SUBGROUP_SIZE) {
      const ivec2 place = own_corner() + ivec2(i * MMA_M + own / ROW_PACKETS, 4 * (own % ROW_PACKETS));
      epilogue(place.x, place.y, exact_sums(place.x, place.y));
    }
  }
#endif
}
