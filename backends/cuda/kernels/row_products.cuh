// The products of row_tiles.cuh, each by one warp. They are complete when they return.

template <int Pending = 0, class... Results>
__device__ __forceinline__ void finish(Results&...) {}

#if defined(UNITS_HALF)

__device__ __forceinline__ void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32." OPERAND "." OPERAND
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  // Turing's instruction is half as deep, and has the same layout.
  UNROLL for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

#define LOAD_MATRICES(words, form, address)                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(shared_address(address))                                             \
               : "memory")

template <int Features>
__device__ __forceinline__ void compare(Sums<step>& sums, Tile<Features> own, Tile<Features> passing) {
  UNROLL for (int k = 0; k < own.width; k += 16) {
    unsigned a[slabs][4];
    UNROLL for (int slab = 0; slab < slabs; ++slab)
        LOAD_MATRICES(a[slab], "", own.at(16 * slab + lane() % 16, k + lane() / 16 * 8));
    UNROLL for (int j = 0; j < step / 8; j += 2) {
      unsigned b[4];
      LOAD_MATRICES(b, "", passing.at(8 * j + lane() / 16 * 8 + lane() % 8, k + lane() / 8 % 2 * 8));
      UNROLL for (int i = 0; i < 2 * slabs; ++i)
          multiply(sums.values[i / 2][j + i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  }
}

template <int Features>
__device__ __forceinline__ void weigh(Sums<Tile<Features>::width>& sums, const Sums<step>& weights,
                                      Tile<Features> passing) {
  UNROLL for (int k = 0; k < step; k += 16) {
    unsigned a[slabs][4];
    UNROLL for (int i = 0; i < 4 * slabs; ++i) a[i / 4][i % 4] =
        packed(&weights.values[i / 4][k / 8 + i % 4 / 2][i % 2 * 2]);
    UNROLL for (int j = 0; j < passing.width / 8; j += 2) {
      unsigned b[4];
      LOAD_MATRICES(b, ".trans", passing.at(k + lane() % 16, 8 * j + lane() / 16 * 8));
      UNROLL for (int i = 0; i < 2 * slabs; ++i)
          multiply(sums.values[i / 2][j + i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  }
}

#elif defined(UNITS_TF32)

__device__ __forceinline__ unsigned rounded(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

__device__ __forceinline__ void multiply(float (&sum)[4], const float (&a)[4], float b0, float b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(rounded(a[0])), "r"(rounded(a[1])), "r"(rounded(a[2])), "r"(rounded(a[3])), "r"(rounded(b0)),
        "r"(rounded(b1)));
}

template <int Features>
__device__ __forceinline__ void compare(Sums<step>& sums, Tile<Features> own, Tile<Features> passing) {
  UNROLL for (int k = 0; k < own.width; k += 8) {
    UNROLL for (int slab = 0; slab < slabs; ++slab) {
      const float* const a = own.at(16 * slab + lane() / 4, k + lane() % 4);
      UNROLL for (int j = 0; j < step / 8; ++j) {
        const float* const b = passing.at(8 * j + lane() / 4, k + lane() % 4);
        multiply(sums.values[slab][j], {a[0], a[8 * own.pitch], a[4], a[8 * own.pitch + 4]}, b[0], b[4]);
      }
    }
  }
}

// The terms of each sum are taken in the order in which the threads already hold the weights.
template <int Features>
__device__ __forceinline__ void weigh(Sums<Tile<Features>::width>& sums, const Sums<step>& weights,
                                      Tile<Features> passing) {
  UNROLL for (int k = 0; k < step; k += 8) {
    UNROLL for (int slab = 0; slab < slabs; ++slab) {
      const float(&w)[4] = weights.values[slab][k / 8];
      UNROLL for (int j = 0; j < passing.width / 8; ++j) {
        const float* const b = passing.at(k + lane() % 4 * 2, 8 * j + lane() / 4);
        multiply(sums.values[slab][j], {w[0], w[2], w[1], w[3]}, b[0], b[passing.pitch]);
      }
    }
  }
}

#else

template <int Count>
__device__ __forceinline__ void read(Real (&values)[Count], const Element* source) {
  using Packed = kiln::Pack<Element, Count>;
  Packed pack;
  pack.words[0] = *reinterpret_cast<const typename Packed::Word*>(source);
  UNROLL for (int i = 0; i < Count; ++i) values[i] = kiln::widen(pack.elements[i]);
}

template <int Features>
__device__ __forceinline__ void compare(Sums<step>& sums, Tile<Features> own, Tile<Features> passing) {
#pragma unroll 2
  for (int k = 0; k < own.width; k += chunk_elements) {
    Real a[2 * slabs][chunk_elements];
    UNROLL for (int row = 0; row < 2 * slabs; ++row) read(a[row], own.at(sums.row(row), k));
    UNROLL for (int j = 0; j < step / 4; ++j) {
      Real b[chunk_elements];
      read(b, passing.at(j / 2 * 8 + lane() % 4 * 2 + j % 2, k));
      UNROLL for (int row = 0; row < 2 * slabs; ++row) {
        Real& sum = sums.values[row / 2][j / 2][row % 2 * 2 + j % 2];
        UNROLL for (int i = 0; i < chunk_elements; ++i) sum = fma(a[row][i], b[i], sum);
      }
    }
  }
}

template <int Features>
__device__ __forceinline__ void weigh(Sums<Tile<Features>::width>& sums, const Sums<step>& weights,
                                      Tile<Features> passing) {
#pragma unroll 1
  for (int holder = 0; holder < 4; ++holder) {
    UNROLL for (int k = 0; k < step / 4; ++k) {
      Real a[2 * slabs];
      UNROLL for (int row = 0; row < 2 * slabs; ++row) a[row] =
          __shfl_sync(~0U, weights.values[row / 2][k / 2][row % 2 * 2 + k % 2], holder, 4);
      UNROLL for (int j = 0; j < passing.width / 8; ++j) {
        Real b[2];
        read(b, passing.at(k / 2 * 8 + holder * 2 + k % 2, 8 * j + lane() % 4 * 2));
        UNROLL for (int i = 0; i < 4 * slabs; ++i) {
          Real& sum = sums.values[i / 4][j][i % 4];
          sum = fma(a[i / 2], b[i % 2], sum);
        }
      }
    }
  }
}

#endif
