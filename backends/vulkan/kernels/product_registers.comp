// A product in which each thread keeps PIECE_M by PIECE_N results in registers, as blocks of four by four.

#define THREADS_M (TILE_M / PIECE_M)
#define THREADS_N (TILE_N / PIECE_N)

// In workgroup memory both operands have a line for each k. The padding spreads a column over the banks.
#define LINE(operand) (TILE(operand) / 4 + 1)
#define START(operand, stage) (stage * TILE_K * (LINE(A) + LINE(B)) + operand * TILE_K * LINE(A))
shared T4 tiles[START(0, STAGES)];

T4 sums[PIECE_M][PIECE_N / 4];

// 32 neighbouring threads form a block of 4 by 8, which reads the least workgroup memory.
ivec2 own_place() {
  const uint across = min(THREADS_N, 8), down = min(32 / across, THREADS_M);
  const uint block = THREAD / (across * down), blocks_across = THREADS_N / across;
  return ivec2(block / blocks_across * down + THREAD / across % down,
      block % blocks_across * across + THREAD % across);
}

void keep(int operand, int stage, int line, int packet, T4 values) {
  if (!RUNS_ALONG_K(operand)) {
    tiles[START(operand, stage) + line * LINE(operand) + packet] = values;
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    tiles[START(operand, stage) + (4 * packet + i) * LINE(operand) + (line >> 2)][line & 3] = values[i];
  }
}

void multiply(int stage) {
  const ivec2 place = own_place();
  [[unroll]] for (int k = 0; k < TILE_K; ++k) {
    T4 a[PIECE_M / 4], b[PIECE_N / 4];
    [[unroll]] for (int i = 0; i < PIECE_M / 4; ++i) {
      a[i] = tiles[START(A, stage) + k * LINE(A) + i * THREADS_M + place.x];
    }
    [[unroll]] for (int j = 0; j < PIECE_N / 4; ++j) {
      b[j] = tiles[START(B, stage) + k * LINE(B) + j * THREADS_N + place.y];
    }
    [[unroll]] for (int i = 0; i < PIECE_M; ++i) {
      [[unroll]] for (int j = 0; j < PIECE_N / 4; ++j) {
        sums[i][j] = fma(T4(a[i / 4][i % 4]), b[j], sums[i][j]);
      }
    }
  }
}

#define FOR_EACH_SUM(i, j) \
  [[unroll]] for (int i = 0; i < PIECE_M; ++i) [[unroll]] for (int j = 0; j < PIECE_N / 4; ++j)

#define ROW_OF(i) (4 * ((i) / 4 * THREADS_M + place.x) + (i) % 4)
#define COLUMN_OF(j) (4 * ((j) * THREADS_N + place.y))

void main() {
  find_tile();
  FOR_EACH_SUM(i, j) sums[i][j] = T4(0);
  walk_along_k();
  const ivec2 place = own_place();
  FOR_EACH_SUM(i, j) deliver(ROW_OF(i), COLUMN_OF(j), sums[i][j]);
#if PASS == FOLDED_DATA_GRAD
  if (!is_spoiled) return;
  [[dont_unroll]] for (int own = 0; own < PIECE_M * PIECE_N / 4; ++own) {
    const int m = ROW_OF(own % PIECE_M), n = COLUMN_OF(own / PIECE_M);
    deliver(m, n, exact_sums(m, n));
  }
#endif
}
