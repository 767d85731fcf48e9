// The two products on the tiles of row_tiles.cuh, for each kind of instruction. `matmul_qk` puts `Q K^T` into
// fresh accumulators, with `own` as Q and `streamed` as K. `matmul_pv` adds `P V`, with P in registers and
// `streamed` as V. The gradients' products have the same two shapes.

using Scores = Accumulators<step_rows>;
template <int Features>
using Output = Accumulators<Tile<Features>::width>;

// Waits for all but the last `Pending` products, after which the `results` may be read.
template <int Pending = 0, class... Results>
__device__ __forceinline__ void wait_for(Results&... results) {
#if defined(USES_WGMMA)
  wgmma_wait<Pending>();
  (fence_registers(results.values), ...);
#endif
}

#if defined(USES_WGMMA)

static_assert(m_tiles == 1 && step_rows % 64 == 0 && warps % mma_warps == 0);

template <int Features>
__device__ __forceinline__ Descriptor describe(Tile<Features> tile, int row, int column) {
  const int offset = tile.line(row, column) - tile.data + column % line_elements;
  return wgmma_descriptor(shared_address(tile.data) / chunk_bytes, tile.group_stride / chunk_elements,
                          tile.line_stride / chunk_elements) +
         offset / chunk_elements;
}

template <int Features>
__device__ __forceinline__ void matmul_qk(Scores& acc, Tile<Features> own, Tile<Features> streamed) {
  discard_registers(acc.values);
  wgmma_fence();
  UNROLL for (int k = 0; k < Features; k += 16)
      wgmma_ss<Element, step_rows>(acc.values[0][0], describe(own, 0, k), describe(streamed, 0, k), k > 0);
  wgmma_commit();
}

template <int Features>
__device__ __forceinline__ void matmul_pv(Output<Features>& acc, const Scores& p, Tile<Features> streamed) {
  unsigned a[step_rows / 4];
  UNROLL for (int i = 0; i < step_rows / 4; ++i) {
    a[i] = pack_pair<Element>(&p.values[0][i / 2][i % 2 * 2]);
    fence_registers(a[i]);
  }
  fence_registers(acc.values);
  wgmma_fence();
  UNROLL for (int k = 0; k < step_rows; k += 16) {
    constexpr int columns = streamed.width % 128 == 0 ? 128 : 64;
    UNROLL for (int j = 0; j < streamed.width; j += columns)
        wgmma_rs<Element, columns>(acc.values[0][j / 8], a + k / 4, describe(streamed, k, j));
  }
  wgmma_commit();
}

#elif defined(USES_MMA_HALF)

template <int Features>
__device__ __forceinline__ void matmul_qk(Scores& acc, Tile<Features> own, Tile<Features> streamed) {
  UNROLL for (int k = 0; k < own.width; k += 16) {
    unsigned a[m_tiles][4];
    UNROLL for (int m = 0; m < m_tiles; ++m)
        ldmatrix(a[m], own.at(16 * m + lane() % 16, k + lane() / 16 * 8));
    UNROLL for (int j = 0; j < step_rows / 8; j += 2) {
      unsigned b[4];
      ldmatrix(b, streamed.at(8 * j + lane() / 16 * 8 + lane() % 8, k + lane() / 8 % 2 * 8));
      UNROLL for (int i = 0; i < 2 * m_tiles; ++i)
          mma_sync<Element>(acc.values[i / 2][j + i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  }
}

template <int Features>
__device__ __forceinline__ void matmul_pv(Output<Features>& acc, const Scores& p, Tile<Features> streamed) {
  UNROLL for (int k = 0; k < step_rows; k += 16) {
    unsigned a[m_tiles][4];
    UNROLL for (int i = 0; i < 4 * m_tiles; ++i) a[i / 4][i % 4] =
        pack_pair<Element>(&p.values[i / 4][k / 8 + i % 4 / 2][i % 2 * 2]);
    UNROLL for (int j = 0; j < streamed.width / 8; j += 2) {
      unsigned b[4];
      ldmatrix<true>(b, streamed.at(k + lane() % 16, 8 * j + lane() / 16 * 8));
      UNROLL for (int i = 0; i < 2 * m_tiles; ++i)
          mma_sync<Element>(acc.values[i / 2][j + i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  }
}

#elif defined(USES_MMA_TF32)

__device__ __forceinline__ void mma_tf32(float* d, const float (&a)[4], float b0, float b1) {
  mma_sync<float>(d, {round_to_tf32(a[0]), round_to_tf32(a[1]), round_to_tf32(a[2]), round_to_tf32(a[3])},
                  round_to_tf32(b0), round_to_tf32(b1));
}

template <int Features>
__device__ __forceinline__ void matmul_qk(Scores& acc, Tile<Features> own, Tile<Features> streamed) {
  UNROLL for (int k = 0; k < own.width; k += 8) {
    UNROLL for (int m = 0; m < m_tiles; ++m) {
      const float* const a = own.at(16 * m + lane() / 4, k + lane() % 4);
      UNROLL for (int j = 0; j < step_rows / 8; ++j) {
        const float* const b = streamed.at(8 * j + lane() / 4, k + lane() % 4);
        mma_tf32(acc.values[m][j], {a[0], a[8 * own.pitch], a[4], a[8 * own.pitch + 4]}, b[0], b[4]);
      }
    }
  }
}

// The sum runs over K in the order in which the threads already hold P, which saves shuffling it.
template <int Features>
__device__ __forceinline__ void matmul_pv(Output<Features>& acc, const Scores& p, Tile<Features> streamed) {
  UNROLL for (int k = 0; k < step_rows; k += 8) {
    UNROLL for (int m = 0; m < m_tiles; ++m) {
      const float(&w)[4] = p.values[m][k / 8];
      UNROLL for (int j = 0; j < streamed.width / 8; ++j) {
        const float* const b = streamed.at(k + lane() % 4 * 2, 8 * j + lane() / 4);
        mma_tf32(acc.values[m][j], {w[0], w[2], w[1], w[3]}, b[0], b[streamed.pitch]);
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
__device__ __forceinline__ void matmul_qk(Scores& acc, Tile<Features> own, Tile<Features> streamed) {
#pragma unroll 2
  for (int k = 0; k < own.width; k += chunk_elements) {
    Real a[2 * m_tiles][chunk_elements];
    UNROLL for (int row = 0; row < 2 * m_tiles; ++row) read(a[row], own.at(acc.row(row), k));
    UNROLL for (int j = 0; j < step_rows / 4; ++j) {
      Real b[chunk_elements];
      read(b, streamed.at(j / 2 * 8 + lane() % 4 * 2 + j % 2, k));
      UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
        Real& sum = acc.values[row / 2][j / 2][row % 2 * 2 + j % 2];
        UNROLL for (int i = 0; i < chunk_elements; ++i) sum = fma(a[row][i], b[i], sum);
      }
    }
  }
}

template <int Features>
__device__ __forceinline__ void matmul_pv(Output<Features>& acc, const Scores& p, Tile<Features> streamed) {
#pragma unroll 1
  for (int source_lane = 0; source_lane < 4; ++source_lane) {
    UNROLL for (int k = 0; k < step_rows / 4; ++k) {
      Real a[2 * m_tiles];
      UNROLL for (int row = 0; row < 2 * m_tiles; ++row) a[row] =
          __shfl_sync(~0U, p.values[row / 2][k / 2][row % 2 * 2 + k % 2], source_lane, 4);
      UNROLL for (int j = 0; j < streamed.width / 8; ++j) {
        Real b[2];
        read(b, streamed.at(k / 2 * 8 + source_lane * 2 + k % 2, 8 * j + lane() % 4 * 2));
        UNROLL for (int i = 0; i < 4 * m_tiles; ++i) {
          Real& sum = acc.values[i / 4][j][i % 4];
          sum = fma(a[i / 2], b[i % 2], sum);
        }
      }
    }
  }
}

#endif
