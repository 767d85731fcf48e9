// A product of f16 on the matrix units. Each subgroup keeps PIECE_M by PIECE_N results in f32, as cooperative
// matrices of the device's shape UNIT_M by UNIT_N by UNIT_K.

#if COOPERATIVE_KHR
#define Left coopmat<float16_t, gl_ScopeSubgroup, UNIT_M, UNIT_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, UNIT_K, UNIT_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, UNIT_M, UNIT_N, gl_MatrixUseAccumulator>
#define BY_COLUMNS(condition) (condition ? gl_CooperativeMatrixLayoutColumnMajor : gl_CooperativeMatrixLayoutRowMajor)
#else
#define Left fcoopmatNV<16, gl_ScopeSubgroup, UNIT_M, UNIT_K>
#define Right fcoopmatNV<16, gl_ScopeSubgroup, UNIT_K, UNIT_N>
#define Sum fcoopmatNV<32, gl_ScopeSubgroup, UNIT_M, UNIT_N>
#define BY_COLUMNS(condition) (condition)
#define coopMatLoad coopMatLoadNV
#define coopMatStore coopMatStoreNV
#define coopMatMulAdd coopMatMulAddNV
#endif

#define UNITS_M (PIECE_M / UNIT_M)
#define UNITS_N (PIECE_N / UNIT_N)

// Operands keep their layout in workgroup memory. The padding spreads a column over the banks.
#define LINE(operand) (PACKETS(operand) + 1)
#define START(operand, stage) (stage * (LINES(A) * LINE(A) + LINES(B) * LINE(B)) + operand * LINES(A) * LINE(A))
// The results leave through the same memory, a unit at a time for each subgroup.
#define UNIT_PACKETS (UNIT_M * UNIT_N / 4)
shared uvec4 tiles[max(START(0, STAGES), THREADS / SUBGROUP_SIZE * UNIT_PACKETS)];

Sum sums[UNITS_M][UNITS_N];

ivec2 own_corner() {
  return ivec2(gl_SubgroupID / (TILE_N / PIECE_N) * PIECE_M, gl_SubgroupID % (TILE_N / PIECE_N) * PIECE_N);
}

void keep(int operand, int stage, int line, int packet, uvec4 values) {
  tiles[START(operand, stage) + line * LINE(operand) + packet] = values;
}

int unit_start(int operand, int stage, int offset, int k) {
  const int own = own_corner()[operand];
  return START(operand, stage) + (RUNS_ALONG_K(operand) ? own * LINE(operand) + (offset * LINE(operand) + k / PACKET)
                                                        : (own >> 3) + (k * LINE(operand) + offset / PACKET));
}

void multiply(int stage) {
  [[unroll]] for (int k = 0; k < TILE_K; k += UNIT_K) {
    Left a[UNITS_M];
    [[unroll]] for (int i = 0; i < UNITS_M; ++i) {
      coopMatLoad(a[i], tiles, unit_start(A, stage, i * UNIT_M, k), LINE(A), BY_COLUMNS(!RUNS_ALONG_K(A)));
    }
    [[unroll]] for (int j = 0; j < UNITS_N; ++j) {
      Right b;
      coopMatLoad(b, tiles, unit_start(B, stage, j * UNIT_N, k), LINE(B), BY_COLUMNS(RUNS_ALONG_K(B)));
      [[unroll]] for (int i = 0; i < UNITS_M; ++i) sums[i][j] = coopMatMulAdd(a[i], b, sums[i][j]);
    }
  }
}

#define FOR_EACH_SUM(i, j) [[unroll]] for (int i = 0; i < UNITS_M; ++i) [[unroll]] for (int j = 0; j < UNITS_N; ++j)

void main() {
  find_tile();
  FOR_EACH_SUM(i, j) sums[i][j] = Sum(0);
  walk_along_k();
  barrier();

  // Which thread holds which result is the device's secret.
  const int own = int(gl_SubgroupID) * UNIT_PACKETS;
  FOR_EACH_SUM(i, j) {
    coopMatStore(sums[i][j], tiles, own, UNIT_N / 4, BY_COLUMNS(false));
    subgroupBarrier();
    [[unroll]] for (int first = 0; first < UNIT_PACKETS; first += SUBGROUP_SIZE) {
      const uint packet = first + gl_SubgroupInvocationID;
      const ivec2 place = own_corner() + ivec2(i * UNIT_M + packet / (UNIT_N / 4), j * UNIT_N + packet % (UNIT_N / 4) * 4);
      if (UNIT_PACKETS >= SUBGROUP_SIZE || packet < UNIT_PACKETS) deliver(place.x, place.y, uintBitsToFloat(tiles[own + packet]));
    }
    subgroupBarrier();
  }
}
