// The data gradient on sm_80 and later, for any channel count and alignment, with `mma.sync` or in true f32.
// A block computes one tile. Before this text come dgrad_phases.cuh and these:
//
//   stages         the depth of the `cp.async` pipeline, in steps
//   dy_is_aligned  whether every pixel of dy is whole chunks at an aligned address

constexpr int threads = tile_rows / (16 * m_tiles) * 32;
// A thread fetches the same chunk of rows that are this far apart.
constexpr int fetch_distance = threads / line_chunks;
constexpr int fetches = tile_rows / fetch_distance;

// Brings a tile's steps into shared memory, one after the other.
class Fetcher {
 public:
  __device__ Fetcher(const Plan& plan, const Tile& tile, const Product& product, const Element* dy,
                     const char* packed)
      : plan_(plan), product_(product), dy_(dy), weights_(packed + tile.weight_offset(plan)) {
    UNROLL for (int fetch = 0; fetch < fetches; ++fetch) {
      // Rows past the end repeat the last one, since their results are dropped.
      int row = min(tile.row * tile_rows + own_row(fetch), plan.rows - 1);
      Coord& coord = rows_[fetch] = {};
      unsigned stride = plan.out_channels;
      FOR_EACH_AXIS_FROM_LAST(i) {
        coord.at[i] = take_digit(row, plan.axes[i].positions) * plan.axes[i].span;
        coord.offset += coord.at[i] * stride;
        stride *= plan.axes[i].output;
      }
      coord.offset += row * stride;
    }
  }

  __device__ __forceinline__ void fetch_next(char* stage) {
    const int chunk = threadIdx.x % line_chunks;
    const int channel = step_.line * line_elements + chunk * chunk_elements;
    Coord tap = {{}, channel};
    unsigned stride = plan_.out_channels;
    FOR_EACH_AXIS_FROM_LAST(i) {
      tap.at[i] = step_.shift(plan_, product_, i);
      tap.offset += tap.at[i] * stride;
      stride *= plan_.axes[i].output;
    }
    UNROLL for (int fetch = 0; fetch < fetches; ++fetch) {
      bool is_inside = channel < plan_.out_channels;
      FOR_EACH_AXIS_FROM_LAST(i) is_inside &= unsigned(rows_[fetch].at[i] + tap.at[i]) < plan_.axes[i].output;
      const Element* const source = dy_ + (is_inside ? unsigned(rows_[fetch].offset) + tap.offset : 0);
      char* const target = stage + swizzled_offset(own_row(fetch), chunk);
      if constexpr (dy_is_aligned) {
        cp_async<chunk_bytes>(target, source, is_inside);
      } else {
        Chunk values = {};
        UNROLL for (int i = 0; i < chunk_elements; ++i) {
          if (is_inside && channel + i < plan_.out_channels) values.elements[i] = source[i];
        }
        *reinterpret_cast<uint4*>(target) = values.words[0];
      }
    }
    UNROLL for (int first = 0; first < weight_step_bytes; first += threads * chunk_bytes) {
      const int offset = first + threadIdx.x * chunk_bytes;
      cp_async<chunk_bytes>(stage + dy_step_bytes + offset, weights_ + offset, true);
    }
    weights_ += weight_step_bytes;
    step_.advance(plan_, product_);
  }

 private:
  __device__ static int own_row(int fetch) { return threadIdx.x / line_chunks + fetch * fetch_distance; }

  const Plan& plan_;
  const Product& product_;
  const Element* dy_;
  const char* weights_;
  Coord rows_[fetches];
  Step step_;
};

__device__ __forceinline__ void multiply_on_tensor_cores(const char* stage, int first_row,
                                                         Accumulators& acc) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int chunk = 0; chunk < line_chunks; chunk += 2) {
    unsigned a[m_tiles][4];
    UNROLL for (int m = 0; m < m_tiles; ++m) {
      ldmatrix(a[m], stage + swizzled_offset(first_row + 16 * m + lane % 16, chunk + lane / 16));
      UNROLL for (unsigned& word : a[m]) word = uses_tf32 ? round_to_tf32(__uint_as_float(word)) : word;
    }
    UNROLL for (int column = 0; column < tile_columns; column += 16) {
      unsigned b[4];
      ldmatrix(b, stage + dy_step_bytes +
                      swizzled_offset(column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
      UNROLL for (int i = 0; i < 2 * m_tiles; ++i)
          mma_sync<Element>(&acc[i / 2][column / 2 + i % 2 * 4], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
    }
  }
}

// Each thread computes the elements that an MMA would leave it, so that the epilogue is the same.
__device__ __forceinline__ void multiply_in_f32(const char* stage, int first_row, Accumulators& acc) {
  const int lane = threadIdx.x % 32;
  const auto load = [](const char* lines, int line, int chunk) {
    return *reinterpret_cast<const float4*>(lines + swizzled_offset(line, chunk));
  };
#pragma unroll 2
  for (int chunk = 0; chunk < line_chunks; ++chunk) {
    float4 a[2 * m_tiles];
    UNROLL for (int row = 0; row < 2 * m_tiles; ++row) a[row] =
        load(stage, first_row + 8 * row + lane / 4, chunk);
    UNROLL for (int own = 0; own < tile_columns / 4; ++own) {
      const float4 b = load(stage + dy_step_bytes, own / 2 * 8 + lane % 4 * 2 + own % 2, chunk);
      UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
        float& sum = acc[row / 2][own / 2 * 4 + row % 2 * 2 + own % 2];
        sum = fmaf(a[row].w, b.w, fmaf(a[row].z, b.z, fmaf(a[row].y, b.y, fmaf(a[row].x, b.x, sum))));
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(threads)
    kiln_dgrad(const __grid_constant__ Plan plan, const Element* __restrict__ dy,
               const Element* __restrict__ weight, const char* __restrict__ packed,
               Element* __restrict__ dx) {
  extern __shared__ __align__(128) char memory[];
  const Tile tile = Tile::numbered(plan, blockIdx.x);
  const Product product(plan, tile.product);
  const int first_row = threadIdx.x / 32 * 16 * m_tiles;
  Fetcher fetcher(plan, tile, product, dy, packed);
  Accumulators acc = {};

  // Every iteration commits a group of copies, even an empty one, so that the groups count the steps.
  for (int step = 1 - stages; step < product.steps; ++step) {
    if (step >= 0) {
      cp_async_wait<stages - 2>();
      __syncthreads();
    }
    const int ahead = step + stages - 1;
    if (ahead < product.steps) fetcher.fetch_next(memory + ahead % stages * stage_bytes);
    cp_async_commit();
    if (step < 0) continue;
    if constexpr (sizeof(Element) == 4 && !uses_tf32) {
      multiply_in_f32(memory + step % stages * stage_bytes, first_row, acc);
    } else {
      multiply_on_tensor_cores(memory + step % stages * stage_bytes, first_row, acc);
    }
  }
  store_tile(plan, {dy, weight}, tile, first_row, 16, acc, dx);
}
