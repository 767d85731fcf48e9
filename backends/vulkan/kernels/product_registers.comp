// A GEMM in which each thread keeps SUBTILE_M by SUBTILE_N results in registers, as blocks of four by four.

#define THREADS_M (TILE_M / SUBTILE_M)
#define THREADS_N (TILE_N / SUBTILE_N)

// In workgroup memory both operands have a line for each k. The padding avoids bank conflicts.
#define PITCH(operand) (TILE(operand) / 4 + 1)
#define START(operand, stage) (stage * TILE_K * (PITCH(A) + PITCH(B)) + operand * TILE_K * PITCH(A))
shared T4 tiles[START(0, STAGES)];

T4 acc[SUBTILE_M][SUBTILE_N / 4];

// 32 neighbouring threads form a block of 4 by 8, which reads the least workgroup memory.
ivec2 own_place() {
  const uint across = min(THREADS_N, 8), down = min(32 / across, THREADS_M);
  const uint block = THREAD / (across * down), blocks_across = THREADS_N / across;
  return ivec2(block / blocks_across * down + THREAD / across % down,
      block % blocks_across * across + THREAD % across);
}

void store_shared(int operand, int stage, int line, int packet, T4 values) {
  if (!RUNS_ALONG_K(operand)) {
    tiles[START(operand, stage) + line * PITCH(operand) + packet] = values;
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    tiles[START(operand, stage) + (4 * packet + i) * PITCH(operand) + (line >> 2)][line & 3] = values[i];
  }
}

void multiply(int stage) {
  const ivec2 place = own_place();
  [[unroll]] for (int k = 0; k < TILE_K; ++k) {
    T4 a[SUBTILE_M / 4], b[SUBTILE_N / 4];
    [[unroll]] for (int i = 0; i < SUBTILE_M / 4; ++i) {
      a[i] = tiles[START(A, stage) + k * PITCH(A) + i * THREADS_M + place.x];
    }
    [[unroll]] for (int j = 0; j < SUBTILE_N / 4; ++j) {
      b[j] = tiles[START(B, stage) + k * PITCH(B) + j * THREADS_N + place.y];
    }
    [[unroll]] for (int i = 0; i < SUBTILE_M; ++i) {
      [[unroll]] for (int j = 0; j < SUBTILE_N / 4; ++j) {
        acc[i][j] = fma(T4(a[i / 4][i % 4]), b[j], acc[i][j]);
      }
    }
  }
}

#define FOR_EACH_SUM(i, j) \
  [[unroll]] for (int i = 0; i < SUBTILE_M; ++i) [[unroll]] for (int j = 0; j < SUBTILE_N / 4; ++j)

#define ROW_OF(i) (4 * ((i) / 4 * THREADS_M + place.x) + (i) % 4)
#define COLUMN_OF(j) (4 * ((j) * THREADS_N + place.y))

void main() {
  find_tile();
  FOR_EACH_SUM(i, j) acc[i][j] = T4(0);
  main_loop();
  const ivec2 place = own_place();
  FOR_EACH_SUM(i, j) epilogue(ROW_OF(i), COLUMN_OF(j), acc[i][j]);
  run_nest();
#if HAS_ABSENT_TERMS
  if (!has_nan) return;
  [[dont_unroll]] for (int own = 0; own < SUBTILE_M * SUBTILE_N / 4; ++own) {
    const int m = ROW_OF(own % SUBTILE_M), n = COLUMN_OF(own / SUBTILE_M);
    epilogue(m, n, exact_sums(m, n));
  }
#endif
}
