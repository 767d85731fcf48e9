// A product of f16 on the matrix units. Each subgroup keeps PIECE_M by PIECE_N results in f32, as cooperative
// matrices of the device's shape UNIT_M by UNIT_N by UNIT_K.

#define UNITS_M (PIECE_M / UNIT_M)
#define UNITS_N (PIECE_N / UNIT_N)

// Operands keep their layout in workgroup memory. The padding spreads a column over the banks.
#define LINE(operand) (PACKETS(operand) + 1)
#define START(operand, stage) \
  (stage * (LINES(A) * LINE(A) + LINES(B) * LINE(B)) + operand * LINES(A) * LINE(A))
// The results leave through the same memory, a strip of UNIT_M rows at a time for each subgroup.
#define ROW_PACKETS (PIECE_N / 4)
#define STRIP_LINE (ROW_PACKETS + 2)
shared uvec4 tiles[max(START(0, STAGES), THREADS / SUBGROUP_SIZE * UNIT_M * STRIP_LINE)];

Sum sums[UNITS_M][UNITS_N];

ivec2 own_corner() {
  const uint across = TILE_N / PIECE_N;
  return ivec2(gl_SubgroupID / across * PIECE_M, gl_SubgroupID % across * PIECE_N);
}

void keep(int operand, int stage, int line, int packet, uvec4 values) {
  tiles[START(operand, stage) + line * LINE(operand) + packet] = values;
}

int unit_start(int operand, int stage, int offset, int k) {
  const int own = own_corner()[operand];
  const int line = LINE(operand);
  return START(operand, stage) + (RUNS_ALONG_K(operand) ? own * line + (offset * line + k / PACKET)
                                                        : (own >> 3) + (k * line + offset / PACKET));
}

void multiply(int stage) {
  [[unroll]] for (int k = 0; k < TILE_K; k += UNIT_K) {
    Left a[UNITS_M];
    [[unroll]] for (int i = 0; i < UNITS_M; ++i) {
      coopMatLoadNV(a[i], tiles, unit_start(A, stage, i * UNIT_M, k), LINE(A), !RUNS_ALONG_K(A));
    }
    [[unroll]] for (int j = 0; j < UNITS_N; ++j) {
      Right b;
      coopMatLoadNV(b, tiles, unit_start(B, stage, j * UNIT_N, k), LINE(B), RUNS_ALONG_K(B));
      [[unroll]] for (int i = 0; i < UNITS_M; ++i) sums[i][j] = coopMatMulAddNV(a[i], b, sums[i][j]);
    }
  }
}

void main() {
  find_tile();
  [[unroll]] for (int i = 0; i < UNITS_M; ++i) {
    [[unroll]] for (int j = 0; j < UNITS_N; ++j) sums[i][j] = Sum(0);
  }
  walk_along_k();
  barrier();

  // Which thread holds which result is the device's secret.
  const int strip = int(gl_SubgroupID) * UNIT_M * STRIP_LINE;
  [[unroll]] for (int i = 0; i < UNITS_M; ++i) {
    [[unroll]] for (int j = 0; j < UNITS_N; ++j) {
      coopMatStoreNV(sums[i][j], tiles, strip + j * UNIT_N / 4, STRIP_LINE, false);
    }
    subgroupBarrier();
    [[unroll]] for (int first = 0; first < UNIT_M * ROW_PACKETS; first += SUBGROUP_SIZE) {
      const uint lane = gl_SubgroupInvocationID;
      const int row = int(lane / ROW_PACKETS) + first / ROW_PACKETS;
      const int packet = int(lane % ROW_PACKETS) + first % ROW_PACKETS;
      if (UNIT_M * ROW_PACKETS < SUBGROUP_SIZE && row >= UNIT_M) continue;
      const ivec2 place = own_corner() + ivec2(i * UNIT_M + row, 4 * packet);
      deliver(place.x, place.y, uintBitsToFloat(tiles[strip + row * STRIP_LINE + packet]));
    }
    subgroupBarrier();
  }
#if PASS == FOLDED_DATA_GRAD
  if (!is_spoiled) return;
  [[dont_unroll]] for (int i = 0; i < UNITS_M; ++i) {
    [[dont_unroll]] for (int own = int(gl_SubgroupInvocationID); own < UNIT_M * ROW_PACKETS; own += SUBGROUP_SIZE) {
      const ivec2 place = own_corner() + ivec2(i * UNIT_M + own / ROW_PACKETS, 4 * (own % ROW_PACKETS));
      deliver(place.x, place.y, exact_sums(place.x, place.y));
    }
  }
#endif
}
