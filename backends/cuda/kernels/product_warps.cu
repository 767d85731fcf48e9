// A matrix product with open ends for the GPUs without `wgmma`, from sm_80 on. Eight warps load the factors
// with `cp.async`, multiply 64 by 32 elements each with `mma.sync`, and run the prologue and the epilogue
// themselves. Before this text come product_tiles.cuh, the nests of tile_nest.cuh, and `resident`, the blocks
// that should share a multiprocessor.

constexpr int threads = 32 * epilogue::warps, warp_rows = 64, warp_columns = 32;
static_assert(threads == 256 && tile_columns == 128 && tile_bytes <= stages * stage_bytes);

// Loads 128 of a factor's `count` rows or columns from `first` on, for one step along the sum.
template <bool IsKMajor>
__device__ __forceinline__ void start_load(char* blocks, const Factor& factor, int first, int count, int k,
                                           int depth) {
  UNROLL for (int done = 0; done < 2 * block_size; done += threads / line_chunks) {
    const int line = done + threadIdx.x / line_chunks, chunk = threadIdx.x % line_chunks;
    const int kept = first + (IsKMajor ? line : line / block_size * block_size + 8 * chunk);
    const int summed = k + (IsKMajor ? 8 * chunk : line % block_size);
    const bool is_present = kept < count && summed < depth;
    const int64 position = IsKMajor ? kept * factor.stride + summed : summed * factor.stride + kept;
    cp_async<chunk_bytes>(blocks + swizzled_offset(line, chunk), factor.data + (is_present ? position : 0),
                          is_present);
  }
}

// Loads 16 rows of A or columns of B by 16 steps along the sum. A's four matrices go down first, and B's
// along the sum.
template <bool IsKMajor, bool IsA>
__device__ __forceinline__ void load_fragment(unsigned (&words)[4], const char* blocks, int first, int k) {
  const int kept = first + 8 * (IsA ? lane() / 8 % 2 : lane() / 16);
  const int summed = k + 8 * (IsA ? lane() / 16 : lane() / 8 % 2);
  const int line = (IsKMajor ? kept : kept / block_size * block_size + summed) + lane() % 8;
  ldmatrix<!IsKMajor>(words, blocks + swizzled_offset(line, (IsKMajor ? summed : kept % block_size) / 8));
}

// The prologue runs on one tile at a time, between the products.
struct OneFactorTile : FactorTile {
  __device__ bool is_done() const { return row == end; }
  // The loads for the next tile then all read the last row.
  __device__ void advance(const Problem&) { row = end; }

  int end;
};

struct FreeStage {
  __device__ char* acquire(const FactorTile&) { return memory; }
  __device__ void release() {}

  char* memory;
};

struct MainLoop {
  __device__ __forceinline__ char* acquire(const Tiles& tile) {
    const auto start_step = [&](int step) {
      char* const stage = memory + step % stages * stage_bytes;
      const int k = step * block_size;
      if (k < p.depth) {
        start_load<b_is_k_major>(stage + a_blocks * block_bytes, p.b, tile.column, p.columns, k, p.depth);
#if HAS_PROLOGUE
        FreeStage target{stage};
        prologue::run(p, OneFactorTile{{tile.row, k}, p.rows}, warp, target,
                      memory + stages * stage_bytes + epilogue::queue_bytes);
#else
        start_load<a_is_k_major>(stage, p.a, tile.row, p.rows, k, p.depth);
#endif
      }
      cp_async_commit();
    };
    const int row = warp / 4 * warp_rows, column = warp % 4 * warp_columns;
    const Bias<warp_columns> bias(p, tile.column + column);
    float sums[warp_rows / 16][warp_columns / 8][4] = {};
    UNROLL for (int step = 0; step < stages - 1; ++step) start_step(step);
    for (int step = 0; step * block_size < p.depth; ++step) {
      cp_async_wait<stages - 2>();
      __syncthreads();
      start_step(step + stages - 1);
      const char* const stage = memory + step % stages * stage_bytes;
      UNROLL for (int k = 0; k < block_size; k += 16) {
        unsigned b[warp_columns / 16][4];
        UNROLL for (int n = 0; n < warp_columns / 16; ++n)
            load_fragment<b_is_k_major, false>(b[n], stage + a_blocks * block_bytes, column + 16 * n, k);
        UNROLL for (int m = 0; m < warp_rows / 16; ++m) {
          unsigned a[4];
          load_fragment<a_is_k_major, true>(a, stage, row + 16 * m, k);
          UNROLL for (int n = 0; n < warp_columns / 8; ++n)
              mma_sync<Element>(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
        }
      }
    }

    // The tile takes the place of the stages.
    __syncthreads();
    UNROLL for (int m = 0; m < warp_rows / 16; ++m) {
      UNROLL for (int n = 0; n < warp_columns / 8; ++n) {
        bias.add(sums[m][n], n);
        UNROLL for (int half = 0; half < 2; ++half) {
          const int offset =
              offset_in_tile(row + 16 * m + 8 * half + lane() / 4, column + 8 * n + lane() % 4 * 2);
          *reinterpret_cast<unsigned*>(memory + offset) = pack_pair<Element>(sums[m][n] + 2 * half);
        }
      }
    }
    __syncthreads();
    return memory;
  }
  __device__ void release() { __syncthreads(); }

  const Problem& p;
  char* memory;
  int warp;
};

extern "C" __global__ void __launch_bounds__(threads, resident)
    kiln_product(const __grid_constant__ Problem p) {
  extern __shared__ __align__(line_bytes) char memory[];
  kiln::wait_for_kernel_ahead();
  MainLoop source{p, memory, int(warp_index())};
  epilogue::run(p, Tiles(p), source.warp, source, memory + stages * stage_bytes);
}
