// The data gradient on Hopper, as a persistent, warp-specialized kernel. One producer thread takes tiles from
// a counter and loads their steps with TMA into a ring of `stages`. Each of the one or two `consumers` is one
// or two warpgroups. Two consumers alternate tiles (ping-pong), so that one's epilogue overlaps the other's
// `wgmma`. Before this text come those two constants and dgrad_phases.cuh.

constexpr int consumer_warps = tile_rows / (16 * m_tiles);
constexpr int threads = (consumers * consumer_warps + 1) * 32;

// Tells a consumer that a stage is full. Each consumer has its own ring of messages, since a parity cannot
// tell a consumer that skipped a lap of the ring from one that is a lap early.
struct Message {
  // The other fields are set at a tile's first step. An empty tile and the end of work each send one message.
  Mbarrier full;
  Tile tile;
  int stage;
  int steps;
};
constexpr int no_more_tiles = -1;

struct Shared {
  char steps[stages][stage_bytes];
  Mbarrier empty[stages];
  Message messages[consumers][stages];
};

class Producer {
 public:
  __device__ Producer(const Plan& plan, Shared& shared) : plan_(plan), shared_(shared) {}

  __device__ __forceinline__ void run(const TensorMap& dy, const char* packed, int* tile_counter) {
    const int tiles = plan_.products * plan_.row_tiles * plan_.column_tiles;
    // With programmatic dependent launch, the kernel may start before the weights are packed.
    kiln::wait_for_kernel_ahead();
    for (int number = blockIdx.x; number < tiles; switch_consumers()) {
      // The next tile is requested early, since the atomic takes as long as a step.
      const int next = atomicAdd(tile_counter, 1);
      send(Tile::numbered(plan_, number), dy, packed);
      number = gridDim.x + next;
    }
    for (int consumer = 0; consumer < consumers; ++consumer, switch_consumers())
      send_empty({}, no_more_tiles);
  }

 private:
  __device__ void switch_consumers() {
    if (consumers == 1) return;
    consumer_ ^= 1;
    const PipelineState<stages> other = other_message_;
    other_message_ = message_;
    message_ = other;
  }

  // No more messages are unread than stages are in use, so a free stage means a free message.
  __device__ Message& claim() {
    shared_.empty[stage_.index].wait(stage_.parity ^ 1);
    return shared_.messages[consumer_][message_.index];
  }

  __device__ void announce(Message& message, const Tile& tile, int steps) {
    message.tile = tile;
    message.stage = stage_.index;
    message.steps = steps;
  }

  __device__ void advance() {
    stage_.advance();
    message_.advance();
  }

  __device__ void send_empty(const Tile& tile, int steps) {
    Message& message = claim();
    announce(message, tile, steps);
    message.full.arrive();
    advance();
  }

  __device__ __forceinline__ void send(const Tile& tile, const TensorMap& dy, const char* packed) {
    const Product product(plan_, tile.product);
    if (product.steps == 0) return send_empty(tile, 0);
    int image = tile.row * tile_rows;
    int start[rank];
    FOR_EACH_AXIS_FROM_LAST(i) {
      start[i] = take_digit(image, plan_.axes[i].positions) * plan_.axes[i].span + plan_.axes[i].lowest_shift;
    }
    const char* weights = packed + tile.weight_offset(plan_);
    Step step;
    for (int done = 0; done < product.steps; ++done, weights += weight_step_bytes) {
      unsigned short offsets[rank];
      FOR_EACH_AXIS_FROM_LAST(i) offsets[i] = step.shift(plan_, product, i) - plan_.axes[i].lowest_shift;
      Message& message = claim();
      if (done == 0) announce(message, tile, product.steps);
      const unsigned target = shared_address(shared_.steps[stage_.index]);
      message.full.arrive_expect_tx(stage_bytes);
      tma_load_im2col(target, dy, step.line * line_elements, start, image, offsets, message.full);
      tma_load_bytes<weight_step_bytes>(target + dy_step_bytes, weights, message.full);
      step.advance(plan_, product);
      advance();
    }
  }

  const Plan& plan_;
  Shared& shared_;
  PipelineState<stages> stage_;
  int consumer_ = 0;
  PipelineState<stages> message_;
  PipelineState<stages> other_message_;
};

__device__ __forceinline__ void issue_wgmmas(unsigned stage, int first_row, Accumulators& acc) {
  const unsigned rows = stage / chunk_bytes + first_row * line_chunks;
  const unsigned columns = stage / chunk_bytes + tile_rows * line_chunks;
  constexpr int stride = swizzle_bytes / chunk_bytes;
  wgmma_fence();
  UNROLL for (int chunk = 0; chunk < line_chunks; chunk += 2) {
    UNROLL for (int m = 0; m < m_tiles; ++m) {
      wgmma_ss<Element, tile_columns>(acc[m], wgmma_descriptor(rows + m * 64 * line_chunks + chunk, stride),
                                      wgmma_descriptor(columns + chunk, stride));
    }
  }
  wgmma_commit();
}

__device__ __forceinline__ void consume(const Plan& plan, const Inputs& inputs, Shared& shared, int warp,
                                        Element* __restrict__ dx) {
  Message* const messages = shared.messages[warp / consumer_warps];
  const int first_row = warp % consumer_warps / 4 * 64 * m_tiles;
  const auto release = [&](int stage) {
    if (threadIdx.x % 32 == 0) shared.empty[stage].arrive();
  };

  for (PipelineState<stages> next;;) {
    Message& first = messages[next.index];
    first.full.wait(next.parity);
    const Tile tile = first.tile;
    // The shuffles mark the values as uniform, and ensure that the whole warp has read the message.
    PipelineState<stages> stage = {__shfl_sync(~0U, first.stage, 0)};
    const int steps = __shfl_sync(~0U, first.steps, 0);
    if (steps == no_more_tiles) return;

    Accumulators acc = {};
    fence_registers(acc);
    int in_use = stage.index;
    for (int step = 0; step < steps; ++step, stage.advance(), next.advance()) {
      if (step > 0) messages[next.index].full.wait(next.parity);
      issue_wgmmas(shared_address(shared.steps[stage.index]), first_row, acc);
      wgmma_wait<1>();
      if (step > 0) release(in_use);
      in_use = stage.index;
    }
    if (steps == 0) next.advance();
    wgmma_wait<0>();
    fence_registers(acc);
    release(in_use);
    store_tile(plan, inputs, tile, first_row + warp % 4 * 16, 64, acc, dx);
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(threads, 1)
    kiln_dgrad(const __grid_constant__ Plan plan, const __grid_constant__ TensorMap dy_map, const Element* dy,
               const Element* weight, const char* packed, Element* __restrict__ dx, int* tile_counter) {
  extern __shared__ char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory + (0U - shared_address(memory)) % swizzle_bytes);
  const int warp = warp_index();
  if (threadIdx.x < stages) {
    shared.empty[threadIdx.x].init(consumer_warps);
    for (auto& ring : shared.messages) ring[threadIdx.x].full.init(1);
    fence_proxy_async();
  }
  if (threadIdx.x == threads - 32) dy_map.prefetch();
  __syncthreads();

  if (warp < consumers * consumer_warps) {
    consume(plan, {dy, weight}, shared, warp, dx);
  } else if (elect_one()) {
    Producer(plan, shared).run(dy_map, packed, tile_counter);
  }
}
