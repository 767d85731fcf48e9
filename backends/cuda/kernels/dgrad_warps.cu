// The data gradient on sm_80 and later, for any channel count and alignment: on tensor cores, or in true f32.
// A block computes one tile. Before this text come dgrad_phases.cuh and these:
//
//   stages         the steps that shared memory holds
//   dy_is_aligned  whether every pixel of dy is whole chunks at an aligned address

constexpr int threads = tile_rows / (16 * slabs) * 32;
// A thread fetches the same chunk of rows that are this far apart.
constexpr int fetch_distance = threads / line_chunks;
constexpr int fetches = tile_rows / fetch_distance;

__device__ inline void copy_chunk(char* target, const void* source, bool is_present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
               "r"(is_present ? chunk_bytes : 0)
               : "memory");
}

// Brings a tile's steps into shared memory, one after the other.
class Fetcher {
 public:
  __device__ Fetcher(const Plan& plan, const Tile& tile, const Product& product, const Element* dy,
                     const char* packed)
      : plan_(plan), product_(product), dy_(dy), weights_(packed + tile.weight_offset(plan)) {
#pragma unroll
    for (int fetch = 0; fetch < fetches; ++fetch) {
      // Rows past the end repeat the last one, since their results are dropped.
      int row = min(tile.row * tile_rows + own_row(fetch), plan.rows - 1);
      Place& place = rows_[fetch] = {};
      unsigned stride = plan.out_channels;
      FOR_EACH_AXIS_FROM_LAST(i) {
        place.at[i] = take_digit(row, plan.axes[i].positions) * plan.axes[i].span;
        place.offset += place.at[i] * stride;
        stride *= plan.axes[i].output;
      }
      place.offset += row * stride;
    }
  }

  __device__ __forceinline__ void fetch_next(char* stage) {
    const int chunk = threadIdx.x % line_chunks;
    const int channel = step_.line * line_elements + chunk * chunk_elements;
    Place tap = {{}, channel};
    unsigned stride = plan_.out_channels;
    FOR_EACH_AXIS_FROM_LAST(i) {
      tap.at[i] = step_.shift(plan_, product_, i);
      tap.offset += tap.at[i] * stride;
      stride *= plan_.axes[i].output;
    }
#pragma unroll
    for (int fetch = 0; fetch < fetches; ++fetch) {
      bool is_inside = channel < plan_.out_channels;
      FOR_EACH_AXIS_FROM_LAST(i) is_inside &= unsigned(rows_[fetch].at[i] + tap.at[i]) < plan_.axes[i].output;
      const Element* const source = dy_ + (is_inside ? unsigned(rows_[fetch].offset) + tap.offset : 0);
      char* const target = stage + chunk_offset(own_row(fetch), chunk);
      if constexpr (dy_is_aligned) {
        copy_chunk(target, source, is_inside);
      } else {
        Chunk values = {};
#pragma unroll
        for (int i = 0; i < chunk_elements; ++i) {
          if (is_inside && channel + i < plan_.out_channels) values.elements[i] = source[i];
        }
        *reinterpret_cast<uint4*>(target) = values.words[0];
      }
    }
#pragma unroll
    for (int first = 0; first < weight_step_bytes; first += threads * chunk_bytes) {
      const int offset = first + threadIdx.x * chunk_bytes;
      copy_chunk(stage + dy_step_bytes + offset, weights_ + offset, true);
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
  Place rows_[fetches];
  Step step_;
};

// Each eight lanes name the lines of one of four matrices that are eight lines by one chunk.
__device__ inline void load_matrices(unsigned (&words)[4], const char* lines, int line, int chunk) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(lines + chunk_offset(line, chunk)))
               : "memory");
}

__device__ __forceinline__ void multiply_on_tensor_cores(const char* stage, int first_row, Sums& sums) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int chunk = 0; chunk < line_chunks; chunk += 2) {
    unsigned a[slabs][4];
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      load_matrices(a[slab], stage, first_row + 16 * slab + lane % 16, chunk + lane / 16);
#pragma unroll
      for (unsigned& word : a[slab]) word = uses_tf32 ? round_to_tf32(word) : word;
    }
#pragma unroll
    for (int column = 0; column < tile_columns; column += 16) {
      unsigned b[4];
      load_matrices(b, stage + dy_step_bytes, column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
#pragma unroll
      for (int i = 0; i < 2 * slabs; ++i) {
        const unsigned(&left)[4] = a[i / 2];
        float* const sum = &sums[i / 2][column / 2 + i % 2 * 4];
        asm("mma.sync.aligned.m16n8" MMA_DEPTH ".row.col.f32." OPERAND "." OPERAND
            ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(b[i % 2 * 2]),
              "r"(b[i % 2 * 2 + 1]));
      }
    }
  }
}

// Each thread computes the results that tensor cores would leave it.
__device__ __forceinline__ void multiply_in_f32(const char* stage, int first_row, Sums& sums) {
  const int lane = threadIdx.x % 32;
  const auto load = [](const char* lines, int line, int chunk) {
    return *reinterpret_cast<const float4*>(lines + chunk_offset(line, chunk));
  };
#pragma unroll 2
  for (int chunk = 0; chunk < line_chunks; ++chunk) {
    float4 a[2 * slabs];
#pragma unroll
    for (int row = 0; row < 2 * slabs; ++row) a[row] = load(stage, first_row + 8 * row + lane / 4, chunk);
#pragma unroll
    for (int own = 0; own < tile_columns / 4; ++own) {
      const float4 b = load(stage + dy_step_bytes, own / 2 * 8 + lane % 4 * 2 + own % 2, chunk);
#pragma unroll
      for (int row = 0; row < 2 * slabs; ++row) {
        float& sum = sums[row / 2][own / 2 * 4 + row % 2 * 2 + own % 2];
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
  const int first_row = threadIdx.x / 32 * 16 * slabs;
  Fetcher fetcher(plan, tile, product, dy, packed);
  Sums sums = {};

  // Every round commits a group of copies, be it empty, so that the groups count the steps.
  for (int step = 1 - stages; step < product.steps; ++step) {
    if (step >= 0) {
      asm volatile("cp.async.wait_group %0;" ::"n"(stages - 2) : "memory");
      __syncthreads();
    }
    const int ahead = step + stages - 1;
    if (ahead < product.steps) fetcher.fetch_next(memory + ahead % stages * stage_bytes);
    asm volatile("cp.async.commit_group;" ::: "memory");
    if (step < 0) continue;
    if constexpr (sizeof(Element) == 4 && !uses_tf32) {
      multiply_in_f32(memory + step % stages * stage_bytes, first_row, sums);
    } else {
      multiply_on_tensor_cores(memory + step % stages * stage_bytes, first_row, sums);
    }
  }
  store_sums(plan, {dy, weight}, tile, first_row, 16, sums, dx);
}
