// Tiles of rows in shared memory. A block owns some rows, and tiles of others stream past them. Before this
// text come:
//
//   Element, Real   the storage type and its compute type
//   UNITS_*         what multiplies: HOPPER, HALF, TF32 or PLAIN
//   OPERAND         "f16" or "bf16", for the first two
//   access_bytes    a power of two up to 16 that divides every row's address and length
//   warps           of a block
//   resident        how many blocks a multiprocessor should have registers for
//   slabs           a warp owns so many times 16 rows
//   step            the rows of a tile that streams
//
// After it come the units' products. `compare` sets new sums to `own @ passing^T`, and `weigh` adds
// `weights @ passing`. Sums may be used once `finish<Pending>` has had them, which waits for all but the last
// `Pending` products. All warps of a team take part in each.

#define UNROLL _Pragma("unroll")

#if defined(UNITS_HOPPER)
constexpr bool is_swizzled = true;
constexpr int team_warps = 4;
#else
constexpr bool is_swizzled = false;
constexpr int team_warps = 1;
#endif

constexpr int threads = 32 * warps;
constexpr int warp_rows = 16 * slabs;
constexpr int team_rows = team_warps * warp_rows;
constexpr int block_rows = warps * warp_rows;
constexpr int chunk_elements = 16 / sizeof(Element);
// A swizzled tile has panels of eight lines of 128 bytes, each at a multiple of its size.
constexpr int line_elements = 8 * chunk_elements;
constexpr int panel_bytes = 1024;

__device__ inline int lane() { return threadIdx.x % 32; }
// The shuffle tells the compiler that the warp agrees.
__device__ inline int warp_offset() { return __shfl_sync(~0U, threadIdx.x / 32, 0) * warp_rows; }
__device__ inline int first_of_team(int row) { return row & -team_rows; }

__device__ inline Element* tile_memory() {
  extern __shared__ __align__(16) char memory[];
  return reinterpret_cast<Element*>(memory + (is_swizzled ? (0U - shared_address(memory)) % panel_bytes : 0));
}

// Starts a copy into shared memory, of zeros if the source is not present.
template <int Bytes>
__device__ __forceinline__ void start_copy(void* target, const void* source, bool is_present) {
#if __CUDA_ARCH__ >= 800
  const int count = is_present ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
                 "r"(count)
                 : "memory");
  } else if constexpr (Bytes >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(target)), "l"(source),
                 "n"(Bytes), "r"(count)
                 : "memory");
  } else
#endif
  {
    using Word = typename kiln::WordOf<Bytes>::Type;
    *static_cast<Word*>(target) = is_present ? *static_cast<const Word*>(source) : Word{};
  }
}

__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
#if defined(UNITS_HOPPER)
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

// Two neighbours in one word, for a half type.
__device__ __forceinline__ unsigned packed(const Real* pair) {
  unsigned word = 0;
#if (defined(UNITS_HOPPER) || defined(UNITS_HALF)) && __CUDA_ARCH__ >= 800
  asm("cvt.rn." OPERAND "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
#else
  const kiln::Pack<Element, 2> pack = {
      {kiln::Narrow<Element>::from(pair[0]), kiln::Narrow<Element>::from(pair[1])}};
  word = *reinterpret_cast<const unsigned*>(&pack);
#endif
  return word;
}

// An array [samples, heads, rows, features].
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
  // Zeros fill a row up to the depth of a product, or to the end of a line.
  static constexpr int granule = is_swizzled ? line_elements : 16;
  static constexpr int width = (Features + granule - 1) / granule * granule;
  // Either the swizzle or one more chunk puts eight neighbouring rows into different banks.
  static constexpr int pitch = is_swizzled ? width : width + chunk_elements;

  // The row is a multiple of 8.
  __device__ Tile from(int row) const { return {data + row * pitch}; }
  __device__ Element* at(unsigned row, unsigned column) const {
    if constexpr (!is_swizzled) return data + row * pitch + column;
    return data + row / 8 * 8 * pitch + (column / line_elements * 8 + row % 8) * line_elements +
           (column % line_elements ^ row % 8 * chunk_elements);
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
            start_copy<access_bytes>(target + done * pitch, source, true);
        return;
      }
    }
#pragma unroll 2
    for (int done = threadIdx.x; done < Count * row_accesses; done += threads) {
      const int row = unsigned(done) / row_accesses;
      const int column = unsigned(done) % row_accesses * elements;
      const bool is_present = first + row < rows.count && column < features;
      start_copy<access_bytes>(
          at(row, column), rows.data + (is_present ? (first + row) * rows.stride + column : 0), is_present);
    }
  }

  Element* data;
};

// A tile with the keys' features and one with the values'.
template <int Count, class KeyTile, class ValueTile>
struct TilePair {
  static constexpr int size = Count * (KeyTile::pitch + ValueTile::pitch);

  __device__ explicit TilePair(Element* memory)
      : as_keys{memory}, as_values{memory + Count * KeyTile::pitch} {}
  __device__ __forceinline__ void start_load(const Rows& like_keys, const Rows& like_values,
                                             int first) const {
    as_keys.template start_load<Count>(like_keys, first);
    as_values.template start_load<Count>(like_values, first);
  }

  KeyTile as_keys;
  ValueTile as_values;
};

// A warp's matrix, spread over its threads as tensor cores do. A thread has parts of `2 * slabs` rows.
template <int Columns>
struct Sums {
  __device__ static int row(int own_row) { return 8 * own_row + lane() / 4; }

  // Calls `visit(element, own_row, column)` for each of the thread's elements.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
    UNROLL for (int slab = 0; slab < slabs; ++slab) {
      UNROLL for (int j = 0; j < Columns / 8; ++j) {
        UNROLL for (int i = 0; i < 4; ++i)
            visit(values[slab][j][i], 2 * slab + i / 2, 8 * j + lane() % 4 * 2 + i % 2);
      }
    }
  }

  // The rows start at multiples of their features.
  template <int Features>
  __device__ __forceinline__ void store(const Rows& rows, int first) const {
    UNROLL for (int own_row = 0; own_row < 2 * slabs; ++own_row) {
      const bool is_present = first + row(own_row) < rows.count;
      Element* const target = rows.data + (first + row(own_row)) * rows.stride;
      const auto pair = [&](int j) { return &values[own_row / 2][j][own_row % 2 * 2]; };
      if constexpr (sizeof(Element) == 2 && Features % 16 == 0) {
        // Neighbours trade a word, so that each store fills whole sectors.
        const bool is_odd = lane() % 2 != 0;
        UNROLL for (int j = 0; j < Features / 8; j += 2) {
          const unsigned left = packed(pair(j));
          const unsigned right = packed(pair(j + 1));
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

  Real values[slabs][Columns / 8][4] = {};
};
