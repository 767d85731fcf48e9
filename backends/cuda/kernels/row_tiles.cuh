// The tiles of FlashAttention-style kernels: a block keeps its own rows (Q) in shared memory, and tiles of
// other rows (K and V) stream past them. Before this text come tensor_cores.cuh and these:
//
//   Element, Real   the storage type and its compute type
//   USES_*          the instruction that multiplies: WGMMA (also as `uses_wgmma`), MMA_HALF, MMA_TF32 or FMA
//   access_bytes    a power of two up to 16 that divides every row's address and length
//   warps           the warps of a block
//   resident        how many blocks a multiprocessor should have registers for
//   m_tiles         a warp owns this many MMA tiles of 16 rows
//   step_rows       the rows of a streamed tile
//   stages          how many of those shared memory holds, which is 2 without TMA

// These warps issue each MMA together, so they must branch alike: a warpgroup for `wgmma`, else one warp.
constexpr int mma_warps = uses_wgmma ? 4 : 1;
constexpr int threads = 32 * warps;
constexpr int warp_rows = 16 * m_tiles;
constexpr int mma_rows = mma_warps * warp_rows;
constexpr int block_rows = warps * warp_rows;
constexpr int chunk_elements = chunk_bytes / sizeof(Element), line_elements = line_bytes / sizeof(Element);

__device__ inline int warp_offset() { return warp_index() * warp_rows; }
__device__ inline int first_mma_row(int row) { return row & -mma_rows; }

__device__ inline Element* tile_memory() {
  extern __shared__ __align__(16) char memory[];
  return reinterpret_cast<Element*>(memory +
                                    (uses_wgmma ? (0U - shared_address(memory)) % swizzle_bytes : 0));
}

__device__ inline void wait_for_copies() {
  cp_async_wait_all();
#if defined(USES_WGMMA)
  fence_proxy_async();
#endif
  __syncthreads();
}

// A tensor [samples, heads, rows, features], whose strides count elements.
struct View {
  Element* data;
  int64 strides[3];
};

// Rows in global memory, whose features are contiguous.
struct Rows {
  __device__ static Rows of(const View& view, int sample, int head, int count) {
    return {view.data + sample * view.strides[0] + head * view.strides[1], view.strides[2], count};
  }

  Element* data;
  int64 stride;
  int count;
};

template <int Features>
struct Tile {
  // Zeros pad a row to the K extent of an MMA, or to a whole swizzled line.
  static constexpr int granule = uses_wgmma ? line_elements : 16;
  static constexpr int width = (Features + granule - 1) / granule * granule;
  // Either the swizzle or one more chunk puts eight neighbouring rows into different banks.
  static constexpr int pitch = uses_wgmma ? width : width + chunk_elements;

  // TMA writes all `rows` of one swizzled line before those of the next. Otherwise the lines of 8 rows are
  // together.
  __device__ static Tile in_blocks(Element* data, int rows) {
    return {data, 8 * line_elements, rows * line_elements};
  }

  // `row` must be a multiple of 8, which is the period of the swizzle.
  __device__ Tile from(int row) const { return {data + row / 8 * group_stride, group_stride, line_stride}; }
  __device__ Element* line(unsigned row, unsigned column) const {
    return data + row / 8 * group_stride + column / line_elements * line_stride + row % 8 * line_elements;
  }
  __device__ Element* at(unsigned row, unsigned column) const {
    if constexpr (!uses_wgmma) return data + row * pitch + column;
    return line(row, column) + (column % line_elements ^ row % 8 * chunk_elements);
  }

  template <int Count>
  __device__ __forceinline__ void start_load(const Rows& rows, int first, int features = Features) const {
    constexpr int elements = access_bytes / sizeof(Element);
    constexpr int row_accesses = width / elements;
    constexpr int rows_at_once = threads / row_accesses;
    if constexpr (threads % (8 * row_accesses) == 0 && Count * row_accesses % threads == 0) {
      // A whole tile needs no checks, and a thread's accesses are evenly spaced.
      if (first + Count <= rows.count && features >= width) {
        const unsigned row = threadIdx.x / row_accesses;
        const unsigned column = threadIdx.x % row_accesses * elements;
        Element* const target = at(row, column);
        const Element* source = rows.data + (first + row) * rows.stride + column;
        UNROLL for (int done = 0; done < Count; done += rows_at_once, source += rows_at_once * rows.stride)
            cp_async<access_bytes>(target + done * pitch, source, true);
        return;
      }
    }
#pragma unroll 2
    for (int done = threadIdx.x; done < Count * row_accesses; done += threads) {
      const int row = unsigned(done) / row_accesses;
      const int column = unsigned(done) % row_accesses * elements;
      const bool is_present = first + row < rows.count && column < features;
      cp_async<access_bytes>(at(row, column),
                             rows.data + (is_present ? (first + row) * rows.stride + column : 0), is_present);
    }
  }

  Element* data;
  int group_stride = 8 * pitch, line_stride = 8 * line_elements;
};

// Two tiles of the same rows: one as wide as a key, and one as wide as a value.
template <int Count, class KeyTile, class ValueTile>
struct TilePair {
  static constexpr int size = Count * (KeyTile::pitch + ValueTile::pitch);

  __device__ explicit TilePair(Element* memory)
      : as_keys{memory}, as_values{memory + Count * KeyTile::pitch} {}
  __device__ __forceinline__ void start_load(const Rows& keys, const Rows& values, int first) const {
    as_keys.template start_load<Count>(keys, first);
    as_values.template start_load<Count>(values, first);
  }

  KeyTile as_keys;
  ValueTile as_values;
};

// A warp's matrix in the layout of MMA accumulators. Each thread has parts of `2 * m_tiles` rows.
template <int Columns>
struct Accumulators {
  __device__ static int row(int own_row) { return 8 * own_row + lane() / 4; }

  // Calls `visit(element, own_row, column)` for each of the thread's elements.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
    UNROLL for (int m = 0; m < m_tiles; ++m) {
      UNROLL for (int j = 0; j < Columns / 8; ++j) {
        UNROLL for (int i = 0; i < 4; ++i)
            visit(values[m][j][i], 2 * m + i / 2, 8 * j + lane() % 4 * 2 + i % 2);
      }
    }
  }

  // Each row must start at a multiple of `Features` elements, so that the vector stores are aligned.
  template <int Features>
  __device__ __forceinline__ void store(const Rows& rows, int first) const {
    UNROLL for (int own_row = 0; own_row < 2 * m_tiles; ++own_row) {
      const bool is_present = first + row(own_row) < rows.count;
      Element* const target = rows.data + (first + row(own_row)) * rows.stride;
      const auto pair = [&](int j) { return &values[own_row / 2][j][own_row % 2 * 2]; };
      if constexpr (sizeof(Element) == 2 && Features % 16 == 0) {
        // Neighbouring lanes swap a word, so that each store fills whole 32-byte sectors.
        const bool is_odd = lane() % 2 != 0;
        UNROLL for (int j = 0; j < Features / 8; j += 2) {
          const unsigned left = pack_pair<Element>(pair(j));
          const unsigned right = pack_pair<Element>(pair(j + 1));
          const unsigned got = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
          uint2* const words = reinterpret_cast<uint2*>(target + 8 * (j + is_odd) + (lane() & 2) * 2);
          if (is_present) *words = is_odd ? uint2{got, right} : uint2{left, got};
        }
      } else if (is_present) {
        UNROLL for (int j = 0; j < Columns / 8; ++j) {
          const int column = 8 * j + lane() % 4 * 2;
          if constexpr (Features % 2 == 0) {
            if (column < Features) kiln::store(target + column, pair(j)[0], pair(j)[1]);
          } else {
            if (column < Features) kiln::store(target + column, pair(j)[0]);
            if (column + 1 < Features) kiln::store(target + column + 1, pair(j)[1]);
          }
        }
      }
    }
  }

  Real values[m_tiles][Columns / 8][4] = {};
};
