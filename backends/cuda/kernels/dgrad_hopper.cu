// The data gradient on Hopper's tensor cores. A block stays on its multiprocessor and takes tile after tile.
// One of its threads has the copy engine gather the steps into a ring of stages. Teams of warpgroups take
// turns at the tiles, so that one stores its results while the other multiplies. Before this text come
// dgrad_phases.cuh and these:
//
//   stages, teams                1 or 2 of the latter
//   WGMMA_SHAPE, WGMMA_OPTIONS   the parts of the instruction that depend on the tile and on the type
//   SUM_NAMES, SUM_OPERANDS(s)   a slab's registers in the instruction, from %2 on, and as its operands

constexpr int team_warps = tile_rows / (16 * slabs);
constexpr int threads = (teams * team_warps + 1) * 32;
// The swizzle repeats after so many bytes, and goes by the address.
constexpr int swizzle_bytes = 1024;

struct alignas(64) TensorMap {
  unsigned long long words[16];
};

class Barrier {
 public:
  __device__ void start(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  // The phase also waits for copies of so many bytes.
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }
  __device__ void wait(int parity) {
    for (int is_over = 0; !is_over;) {
      asm volatile(
          "{.reg .pred over; mbarrier.try_wait.parity.shared::cta.b64 over, [%1], %2; selp.b32 %0, 1, 0, "
          "over;}"
          : "=r"(is_over)
          : "r"(address()), "r"(parity)
          : "memory");
    }
  }
  __device__ unsigned address() const { return shared_address(&state_); }

 private:
  unsigned long long state_;
};

// Goes round a ring of `stages` places.
struct Cursor {
  __device__ void advance() {
    if (++place < stages) return;
    place = 0;
    parity ^= 1;
  }

  int place = 0;
  int parity = 0;
};

// Tells a team that a stage is full. Each team has its own ring of them, since a barrier cannot tell a team
// that skipped a round from one that is a round early.
struct Message {
  // The rest is written for a tile's first step. A tile without steps also has one, and so has the end.
  Barrier filled;
  Tile tile;
  int stage;
  int steps;
};
constexpr int no_more_tiles = -1;

struct Shared {
  char steps[stages][stage_bytes];
  Barrier emptied[stages];
  Message messages[teams][stages];
};

// Gathers a line for each of `tile_rows` positions from `start` on, each moved by `offsets`. Past the last
// position of an axis it goes on with the first, and what lies outside dy is zero.
__device__ inline void gather(unsigned target, const TensorMap& dy, int channel, const int (&start)[rank],
                              int image, const unsigned short (&offsets)[rank], const Barrier& filled) {
#define GATHER(axes) \
  "cp.async.bulk.tensor." axes ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
  asm volatile(
#if RANK == 1
      GATHER("3d") "[%0], [%1, {%3, %5, %4}], [%2], {%8};"
#elif RANK == 2
      GATHER("4d") "[%0], [%1, {%3, %5, %6, %4}], [%2], {%8, %9};"
#else
      GATHER("5d") "[%0], [%1, {%3, %5, %6, %7, %4}], [%2], {%8, %9, %10};"
#endif
      ::"r"(target),
      "l"(&dy), "r"(filled.address()), "r"(channel), "r"(image), "r"(start[rank - 1]),
      "r"(start[rank > 1 ? rank - 2 : 0]), "r"(start[0]), "h"(offsets[rank - 1]),
      "h"(offsets[rank > 1 ? rank - 2 : 0]), "h"(offsets[0])
      : "memory");
}

__device__ inline void copy_weights(unsigned target, const char* source, const Barrier& filled) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "n"(weight_step_bytes), "r"(filled.address())
      : "memory");
}

class Producer {
 public:
  __device__ Producer(const Plan& plan, Shared& shared) : plan_(plan), shared_(shared) {}

  __device__ __forceinline__ void run(const TensorMap& dy, const char* packed, int* tiles_taken) {
    const int tiles = plan_.products * plan_.row_tiles * plan_.column_tiles;
    // The kernel may have started before the weights are packed.
    asm volatile("griddepcontrol.wait;" ::: "memory");
    for (int number = blockIdx.x; number < tiles; switch_teams()) {
      // Asked for a tile early, since the answer takes as long as a step.
      const int next = atomicAdd(tiles_taken, 1);
      send(Tile::numbered(plan_, number), dy, packed);
      number = gridDim.x + next;
    }
    for (int team = 0; team < teams; ++team, switch_teams()) send_empty({}, no_more_tiles);
  }

 private:
  __device__ void switch_teams() {
    if (teams == 1) return;
    team_ ^= 1;
    const Cursor other = other_message_;
    other_message_ = message_;
    message_ = other;
  }

  // No more messages are unread than stages are in use, so a free stage means a free message.
  __device__ Message& claim() {
    shared_.emptied[stage_.place].wait(stage_.parity ^ 1);
    return shared_.messages[team_][message_.place];
  }

  __device__ void announce(Message& message, const Tile& tile, int steps) {
    message.tile = tile;
    message.stage = stage_.place;
    message.steps = steps;
  }

  __device__ void advance() {
    stage_.advance();
    message_.advance();
  }

  __device__ void send_empty(const Tile& tile, int steps) {
    Message& message = claim();
    announce(message, tile, steps);
    message.filled.arrive();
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
      const unsigned target = shared_address(shared_.steps[stage_.place]);
      message.filled.arrive_expecting(stage_bytes);
      gather(target, dy, step.line * line_elements, start, image, offsets, message.filled);
      copy_weights(target + dy_step_bytes, weights, message.filled);
      step.advance(plan_, product);
      advance();
    }
  }

  const Plan& plan_;
  Shared& shared_;
  Cursor stage_;
  int team_ = 0;
  Cursor message_;
  Cursor other_message_;
};

// How `wgmma` finds swizzled lines, of which every eight are `swizzle_bytes` apart.
__device__ inline unsigned long long describe_lines(unsigned first_chunk) {
  constexpr unsigned long long layout = (swizzle_bytes / chunk_bytes) * (1ULL << 32) | 1ULL << 62;
  return layout | first_chunk;
}

// Keeps the compiler from moving its own uses of the sums across the waits for `wgmma`, which it cannot see.
__device__ __forceinline__ void pin(Sums& sums) {
#pragma unroll
  for (auto& slab : sums) {
#pragma unroll
    for (float& sum : slab) asm volatile("" : "+f"(sum)::"memory");
  }
}

__device__ __forceinline__ void start_multiplying(unsigned stage, int first_row, Sums& sums) {
  const unsigned rows = stage / chunk_bytes + first_row * line_chunks;
  const unsigned columns = stage / chunk_bytes + tile_rows * line_chunks;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int chunk = 0; chunk < line_chunks; chunk += 2) {
#pragma unroll
    for (int slab = 0; slab < slabs; ++slab) {
      unsigned long long a = describe_lines(rows + slab * 64 * line_chunks + chunk);
      unsigned long long b = describe_lines(columns + chunk);
      asm volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE MMA_DEPTH ".f32." OPERAND "." OPERAND
                   " {" SUM_NAMES "}, %0, %1, " WGMMA_OPTIONS ";"
                   : "+l"(a), "+l"(b), SUM_OPERANDS(sums[slab]));
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void consume(const Plan& plan, const Factors& factors, Shared& shared, int warp,
                                        Element* __restrict__ dx) {
  Message* const messages = shared.messages[warp / team_warps];
  const int first_row = warp % team_warps / 4 * 64 * slabs;
  const auto release = [&](int stage) {
    if (threadIdx.x % 32 == 0) shared.emptied[stage].arrive();
  };

  for (Cursor cursor;;) {
    Message& first = messages[cursor.place];
    first.filled.wait(cursor.parity);
    const Tile tile = first.tile;
    // The shuffles tell the compiler that the warp agrees, and come after all of it has read the message.
    Cursor stage = {__shfl_sync(~0U, first.stage, 0)};
    const int steps = __shfl_sync(~0U, first.steps, 0);
    if (steps == no_more_tiles) return;

    Sums sums = {};
    pin(sums);
    int in_use = stage.place;
    for (int step = 0; step < steps; ++step, stage.advance(), cursor.advance()) {
      if (step > 0) messages[cursor.place].filled.wait(cursor.parity);
      start_multiplying(shared_address(shared.steps[stage.place]), first_row, sums);
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (step > 0) release(in_use);
      in_use = stage.place;
    }
    if (steps == 0) cursor.advance();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
    release(in_use);
    store_sums(plan, factors, tile, first_row + warp % 4 * 16, 64, sums, dx);
    __syncwarp();
  }
}

// True in one thread of the warp, in a way that the compiler knows to be one.
__device__ inline bool is_elected() {
  int elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

extern "C" __global__ void __launch_bounds__(threads, 1)
    kiln_dgrad(const __grid_constant__ Plan plan, const __grid_constant__ TensorMap dy_map, const Element* dy,
               const Element* weight, const char* packed, Element* __restrict__ dx, int* tiles_taken) {
  extern __shared__ char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory + (0U - shared_address(memory)) % swizzle_bytes);
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x < stages) {
    shared.emptied[threadIdx.x].start(team_warps);
    for (auto& ring : shared.messages) ring[threadIdx.x].filled.start(1);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  if (threadIdx.x == threads - 32) asm volatile("prefetch.tensormap [%0];" ::"l"(&dy_map) : "memory");
  __syncthreads();

  if (warp < teams * team_warps) {
    consume(plan, {dy, weight}, shared, warp, dx);
  } else if (is_elected()) {
    Producer(plan, shared).run(dy_map, packed, tiles_taken);
  }
}
