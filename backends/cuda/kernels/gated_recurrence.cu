// A whole sequence of an LSTM or a GRU in one cooperative launch. The host defines `T`, `size` (the hidden
// units), `is_lstm`, `is_backward`, `tiles`, `weight_pitch` and `sum_pitch`.
//
// A block owns 16 hidden units and keeps their weights in shared memory for all steps. It takes `tiles` tiles
// of 16 samples, and a thread has one unit of one sample in each. The blocks that share samples meet after
// each step.

constexpr int units = 16, samples = 16, warps = 8, gates = is_lstm ? 4 : 3, blocks_in_group = size / units;
// A step multiplies [samples, depth] by [depth, columns].
constexpr int depth = is_backward ? gates * size : size, columns = is_backward ? units : gates * units;

// Must match `Problem` in attention/gated_recurrence.cpp.
struct Problem {
  const T *given, *weight, *first_state, *first_cell_or_bias;
  T *states, *activations;
  float* cells;
  const T* gradient;
  T *of_products, *of_first_state, *of_cell_or_given;
  unsigned* arrivals;
  int steps, batch, is_reverse;
};

extern __shared__ __align__(16) unsigned char shared[];

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Other blocks wrote this in the last step, so it must not come from the L1 cache.
__device__ inline uint4 load_from_l2(const T* address) {
  uint4 words;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(address)
               : "memory");
  return words;
}

struct Block {
  const Problem& p;
  T* const weights = reinterpret_cast<T*>(shared);
  float* const sums = reinterpret_cast<float*>(weights + columns * weight_pitch);
  const int group = blockIdx.x / blocks_in_group;
  const int first_unit = blockIdx.x % blocks_in_group * units;
  const int unit = first_unit + threadIdx.x % units;

  // Shared memory holds each column of the second factor as a row.
  __device__ void load_weights() const {
    if constexpr (is_backward) {
      for (int i = threadIdx.x; i < depth * units; i += warps * 32)
        weights[i % units * weight_pitch + i / units] = p.weight[i / units * size + first_unit + i % units];
    } else {
      for (int i = threadIdx.x * 8; i < columns * depth; i += warps * 32 * 8) {
        const int column = i / depth, row = column / units * size + first_unit + column % units;
        *reinterpret_cast<uint4*>(&weights[column * weight_pitch + i % depth]) =
            *reinterpret_cast<const uint4*>(&p.weight[row * size + i % depth]);
      }
    }
  }

  __device__ int first_sample(int tile) const { return (group * tiles + tile) * samples; }
  // The threads past the batch repeat its last sample, and store nothing.
  __device__ bool has_sample(int tile) const {
    return first_sample(tile) + int(threadIdx.x) / units < p.batch;
  }
  __device__ int sample(int tile) const {
    return min(first_sample(tile) + int(threadIdx.x) / units, p.batch - 1);
  }
  // The first row, in a tensor [steps, batch, ...], of the step that the forward pass takes after `done`
  // others.
  __device__ int64 rows_before(int done) const {
    return int64(p.is_reverse ? p.steps - 1 - done : done) * p.batch;
  }

  __device__ void arrive() const {
    __syncthreads();
    if (threadIdx.x == 0)
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(p.arrivals + group) : "memory");
  }

  __device__ void wait_for(int steps) const {
    for (unsigned seen = 0; threadIdx.x == 0 && seen < unsigned(steps) * blocks_in_group;)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(p.arrivals + group) : "memory");
  }

  // Gives the thread's sample of `rows` [batch, depth] times each of its unit's columns. The warps share the
  // depth. A sum may take its terms in any order, so a thread loads 8 adjacent ones of each factor for two
  // instructions.
  __device__ void multiply(const T* rows, int tile, float* totals) const {
    constexpr int chunks = depth / 32, batch_of_chunks = 8;
    const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, part = threadIdx.x % 4;
    const T* const upper = rows + int64(min(first_sample(tile) + line, p.batch - 1)) * depth + part * 8;
    const T* const lower = rows + int64(min(first_sample(tile) + line + 8, p.batch - 1)) * depth + part * 8;
    __syncthreads();

    float d[columns / 8][4] = {};
    UNROLL for (int first = 0; first < chunks; first += warps * batch_of_chunks) {
      uint4 a[batch_of_chunks], b[batch_of_chunks];
      UNROLL for (int i = 0; i < batch_of_chunks; ++i) {
        const int chunk = first + i * warps + warp;
        if (first + i * warps >= chunks || chunk >= chunks) continue;
        a[i] = load_from_l2(upper + chunk * 32);
        b[i] = load_from_l2(lower + chunk * 32);
      }
      UNROLL for (int i = 0; i < batch_of_chunks; ++i) {
        const int chunk = first + i * warps + warp;
        if (first + i * warps >= chunks || chunk >= chunks) continue;
        UNROLL for (int n = 0; n < columns / 8; ++n) {
          const uint4 w = *reinterpret_cast<const uint4*>(
              &weights[(n * 8 + line) * weight_pitch + chunk * 32 + part * 8]);
          mma_sync<T>(d[n], {a[i].x, b[i].x, a[i].y, b[i].y}, w.x, w.y);
          mma_sync<T>(d[n], {a[i].z, b[i].z, a[i].w, b[i].w}, w.z, w.w);
        }
      }
    }
    UNROLL for (int n = 0; n < columns / 8; ++n) {
      float* const target = &sums[(warp * samples + line) * sum_pitch + n * 8 + part * 2];
      kiln::store(target, d[n][0], d[n][1]);
      kiln::store(target + 8 * sum_pitch, d[n][2], d[n][3]);
    }
    __syncthreads();
    UNROLL for (int gate = 0; gate < columns / units; ++gate) {
      totals[gate] = 0;
      UNROLL for (int other = 0; other < warps; ++other) totals[gate] +=
          sums[(other * samples + threadIdx.x / units) * sum_pitch + gate * units + threadIdx.x % units];
    }
  }

  // The thread's unit in each of `Count` gates of one row.
  template <int Count>
  __device__ void load_gates(const T* tensor, int64 row, float (&values)[Count]) const {
    UNROLL for (int gate = 0; gate < Count; ++gate)
        kiln::load(&tensor[(row * Count + gate) * size + unit], values[gate]);
  }
  template <int Count>
  __device__ void store_gates(T* tensor, int64 row, const float (&values)[Count]) const {
    UNROLL for (int gate = 0; gate < Count; ++gate)
        kiln::store(&tensor[(row * Count + gate) * size + unit], values[gate]);
  }
  __device__ float unit_of(const T* tensor, int64 row) const {
    return kiln::widen(tensor[row * size + unit]);
  }

  __device__ void forward() const {
    // This is an LSTM's cell state, or a GRU's hidden state.
    float carried[tiles], bias[gates] = {};
    UNROLL for (int tile = 0; tile < tiles; ++tile) carried[tile] =
        unit_of(is_lstm ? p.first_cell_or_bias : p.first_state, sample(tile));
    if (!is_lstm) load_gates(p.first_cell_or_bias, 0, bias);

    for (int done = 0; done < p.steps; ++done) {
      // These loads are under way while the block waits.
      float given[tiles][gates];
      UNROLL for (int tile = 0; tile < tiles; ++tile)
          load_gates(p.given, rows_before(done) + sample(tile), given[tile]);
      wait_for(done);

      float open[tiles][4];
      UNROLL for (int tile = 0; tile < tiles; ++tile) {
        float product[4], h;
        multiply(done == 0 ? p.first_state : p.states + rows_before(done - 1) * size, tile, product);
        const auto before_activation = [&](int gate) {
          return given[tile][gate] + (product[gate] + bias[gate]);
        };
        float* const g = open[tile];
        g[0] = sigmoid(before_activation(0));
        g[1] = sigmoid(before_activation(1));
        if (is_lstm) {
          g[2] = tanhf(before_activation(2));
          g[3] = sigmoid(before_activation(gates - 1));
          carried[tile] = g[1] * carried[tile] + g[0] * g[2];
          h = g[3] * tanhf(carried[tile]);
        } else {
          g[3] = product[2] + bias[2];
          g[2] = tanhf(given[tile][2] + g[0] * g[3]);
          h = carried[tile] = kiln::convert<T>(g[2] + g[1] * (carried[tile] - g[2]));
        }
        if (has_sample(tile)) store_gates(p.states, rows_before(done) + sample(tile), {h});
      }
      arrive();
      UNROLL for (int tile = 0; tile < tiles; ++tile) {
        if (!has_sample(tile)) continue;
        const int64 row = rows_before(done) + sample(tile);
        store_gates(p.activations, row, open[tile]);
        if (is_lstm) p.cells[row * size + unit] = carried[tile];
        if (is_lstm && done + 1 == p.steps)
          store_gates(p.states, int64(p.steps) * p.batch + sample(tile), {carried[tile]});
      }
    }
  }

  __device__ void backward() const {
    // This is the gradient of an LSTM's cell state, or the part of a GRU's hidden state's that passes the
    // product by.
    float carried[tiles];
    UNROLL for (int tile = 0; tile < tiles; ++tile) carried[tile] =
        is_lstm ? unit_of(p.gradient, int64(p.steps) * p.batch + sample(tile)) : 0;
    const auto from_next_step = [&](int done, int tile) {
      float product[4] = {};
      if (done + 1 < p.steps) multiply(p.of_products + rows_before(done + 1) * depth, tile, product);
      return is_lstm ? product[0] : product[0] + carried[tile];
    };

    for (int done = p.steps - 1; done >= 0; --done) {
      float open[tiles][4], slope[tiles], cell[tiles], before[tiles];
      UNROLL for (int tile = 0; tile < tiles; ++tile) {
        const int64 row = rows_before(done) + sample(tile), earlier = rows_before(done - 1) + sample(tile);
        load_gates(p.activations, row, open[tile]);
        slope[tile] = unit_of(p.gradient, row);
        if (is_lstm) {
          cell[tile] = p.cells[row * size + unit];
          before[tile] =
              done == 0 ? unit_of(p.first_cell_or_bias, sample(tile)) : p.cells[earlier * size + unit];
        } else {
          before[tile] = done == 0 ? unit_of(p.first_state, sample(tile)) : unit_of(p.states, earlier);
        }
      }
      wait_for(p.steps - 1 - done);

      UNROLL for (int tile = 0; tile < tiles; ++tile) {
        const float dh = from_next_step(done, tile) + slope[tile];
        const float* const g = open[tile];
        const auto through_sigmoid = [&](float outer, int gate) { return outer * g[gate] * (1 - g[gate]); };
        const int64 row = rows_before(done) + sample(tile);
        if (is_lstm) {
          const float squashed = tanhf(cell[tile]);
          const float dc = carried[tile] + dh * g[3] * (1 - squashed * squashed);
          carried[tile] = dc * g[1];
          if (!has_sample(tile)) continue;
          store_gates(p.of_products, row,
                      {through_sigmoid(dc * g[2], 0), through_sigmoid(dc * before[tile], 1),
                       dc * g[0] * (1 - g[2] * g[2]), through_sigmoid(dh * squashed, 3)});
        } else {
          const float fresh = dh * (1 - g[1]) * (1 - g[2] * g[2]);
          const float reset = through_sigmoid(fresh * g[3], 0),
                      update = through_sigmoid(dh * (before[tile] - g[2]), 1);
          carried[tile] = dh * g[1];
          if (!has_sample(tile)) continue;
          store_gates(p.of_products, row, {reset, update, fresh * g[0]});
          store_gates(p.of_cell_or_given, row, {reset, update, fresh});
        }
      }
      arrive();
    }

    wait_for(p.steps);
    UNROLL for (int tile = 0; tile < tiles; ++tile) {
      const float dh = from_next_step(-1, tile);
      if (has_sample(tile)) store_gates(p.of_first_state, sample(tile), {dh});
      if (has_sample(tile) && is_lstm) store_gates(p.of_cell_or_given, sample(tile), {carried[tile]});
    }
  }
};

extern "C" __global__ void __launch_bounds__(warps * 32) gated_recurrence(const Problem problem) {
  const Block block{problem};
  block.load_weights();
  if (is_backward) {
    block.backward();
  } else {
    block.forward();
  }
}
