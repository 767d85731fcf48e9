// The products of row_tiles.cuh with `wgmma`, which a team of four warps starts and later waits for.

static_assert(slabs == 1 && step % 64 == 0 && warps % team_warps == 0);

// An instruction's sums, as its text and as its operands. `as` is their constraint.
#define NAMES_64                                                           \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_128                                                                      \
  NAMES_64                                                                             \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_8(as, s, j) as(s[j][0]), as(s[j][1]), as(s[j][2]), as(s[j][3])
#define SUMS_32(as, s, j) SUMS_8(as, s, j), SUMS_8(as, s, j + 1), SUMS_8(as, s, j + 2), SUMS_8(as, s, j + 3)
#define SUMS_64(as, s, j) SUMS_32(as, s, j), SUMS_32(as, s, j + 4)
#define SUMS_128(as, s, j) SUMS_64(as, s, j), SUMS_64(as, s, j + 8)
#define WGMMA(columns) \
  "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." OPERAND "." OPERAND " {" NAMES_##columns "}, "

// How `wgmma` finds a tile's lines from a column on. The next eight are a row of panels further.
template <int Features>
__device__ __forceinline__ unsigned long long describe(Tile<Features> tile, int row, int column) {
  constexpr unsigned long long chunks_between = 8 * tile.pitch / chunk_elements;
  constexpr unsigned long long layout = chunks_between << 16 | chunks_between << 32 | 1ULL << 62;
  const int offset = row * tile.pitch + column / line_elements * 8 * line_elements + column % line_elements;
  return layout | (shared_address(tile.data) / 16 % (1 << 14) + offset / chunk_elements);
}

// Keeps the compiler from moving its own uses of the sums across the instructions that guard them.
template <int Columns>
__device__ __forceinline__ void pin(Sums<Columns>& sums) {
  sums.each([](float& sum, int, int) { asm volatile("" : "+f"(sum)::"memory"); });
}

__device__ inline void open_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending = 0, class... Results>
__device__ __forceinline__ void finish(Results&... results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (pin(results), ...);
}

template <int Features>
__device__ __forceinline__ void compare(Sums<step>& sums, Tile<Features> own, Tile<Features> passing) {
  static_assert(step <= 128);
  open_group();
  UNROLL for (int k = 0; k < Features; k += 16) {
#define COMPARE(columns, descriptors, as, adds)                      \
  asm volatile(WGMMA(columns) descriptors ", " #adds ", 1, 1, 0, 0;" \
               : SUMS_##columns(as, sums.values[0], 0)               \
               : "l"(describe(own, 0, k)), "l"(describe(passing, 0, k)))
    if constexpr (step == 64) {
      if (k == 0) COMPARE(64, "%32, %33", "=f", 0);
      if (k > 0) COMPARE(64, "%32, %33", "+f", 1);
    } else {
      if (k == 0) COMPARE(128, "%64, %65", "=f", 0);
      if (k > 0) COMPARE(128, "%64, %65", "+f", 1);
    }
  }
  close_group();
}

template <int Features>
__device__ __forceinline__ void weigh(Sums<Tile<Features>::width>& sums, const Sums<step>& weights,
                                      Tile<Features> passing) {
  unsigned a[step / 4];
  UNROLL for (int i = 0; i < step / 4; ++i) {
    a[i] = packed(&weights.values[0][i / 2][i % 2 * 2]);
    asm volatile("" : "+r"(a[i])::"memory");
  }
  pin(sums);
  open_group();
  UNROLL for (int k = 0; k < step; k += 16) {
    UNROLL for (int j = 0; j < passing.width / 8; j += 8) {
      asm volatile(WGMMA(64) "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                   : SUMS_64("+f", sums.values[0], j)
                   : "r"(a[k / 4]), "r"(a[k / 4 + 1]), "r"(a[k / 4 + 2]), "r"(a[k / 4 + 3]),
                     "l"(describe(passing, k, 8 * j)));
    }
  }
  close_group();
}
