// A matrix product with open ends on Hopper, as a persistent kernel with specialized warps. Two warpgroups
// multiply 64 rows each with `wgmma`, from stages that TMA loads, and hand the tile on through shared memory.
// Other warps run the epilogue on that while the next tile is multiplied. With a prologue, a third set of
// warps computes the first factor into the stages. Before this text come product_tiles.cuh and the nests of
// tile_nest.cuh.
//
// The producer is one of the multiplying warps. A warp of its own would leave each thread too few registers
// for the widest `wgmma`, and narrower ones read A twice, which makes shared memory the limit.

constexpr int mma_warps = 8, producer_warp = 4;
constexpr int threads = 32 * (mma_warps + epilogue::warps + prologue::warps);

struct Shared {
  char steps[stages][stage_bytes];
  char tile[tile_bytes];
  Mbarrier step_full[stages], step_empty[stages], tile_full, tile_empty;
  alignas(chunk_bytes) char queues[epilogue::queue_bytes + prologue::queue_bytes + 1];
};

// It runs `stages` steps ahead of the products, also from one tile into the next.
class Producer {
 public:
  __device__ Producer(const Problem& p, const TensorMap& a, const TensorMap& b, Shared& shared)
      : p_(p), a_(a), b_(b), shared_(shared) {}

  __device__ __forceinline__ void load_step() {
    if (tile_.is_done()) return;
    shared_.step_empty[stage_.index].wait(stage_.parity ^ 1);
    if (elect_one()) {
      shared_.step_full[stage_.index].arrive_expect_tx((a_loads + b_blocks) * block_bytes);
      UNROLL for (int i = 0; i < a_loads; ++i) load_block<a_is_k_major>(i, a_, tile_.row + i * block_size);
      UNROLL for (int i = 0; i < b_blocks; ++i)
          load_block<b_is_k_major>(a_blocks + i, b_, tile_.column + i * block_size);
    }
    stage_.advance();
    k_ += block_size;
    if (k_ < p_.depth) return;
    k_ = 0;
    tile_.advance(p_);
  }

 private:
  static constexpr int a_loads = HAS_PROLOGUE ? 0 : a_blocks;

  template <bool IsKMajor>
  __device__ void load_block(int block, const TensorMap& map, int first) {
    tma_load(shared_address(shared_.steps[stage_.index]) + block * block_bytes, map,
             {IsKMajor ? k_ : first, IsKMajor ? first : k_}, shared_.step_full[stage_.index]);
  }

  const Problem& p_;
  const TensorMap &a_, &b_;
  Shared& shared_;
  Tiles tile_{p_};
  int k_ = 0;
  PipelineState<stages> stage_;
};

// Describes the 16 terms of the sum from `k` on, in a stage's blocks from `first` on.
template <bool IsKMajor>
__device__ __forceinline__ Descriptor describe(const char* stage, int first, int k) {
  constexpr int block_chunks = block_bytes / chunk_bytes;
  return wgmma_descriptor(shared_address(stage) / chunk_bytes, swizzle_bytes / chunk_bytes, block_chunks) +
         unsigned(first * block_chunks + (IsKMajor ? k / 8 : k * line_chunks));
}

__device__ __forceinline__ void hand_on(float (&sums)[tile_columns / 2], const Bias<tile_columns>& bias,
                                        char* tile, int warp) {
  UNROLL for (int chunk = 0; chunk < tile_columns / 8; chunk += 2) {
    float part[8];
    UNROLL for (int i = 0; i < 8; ++i) part[i] = sums[4 * chunk + i];
    bias.add(part, chunk);
    bias.add(part + 4, chunk + 1);
    unsigned words[4];
    UNROLL for (int i = 0; i < 4; ++i) words[i] = pack_pair<Element>(part + 2 * i);
    stmatrix(tile + offset_in_tile(16 * warp + lane() % 16, 8 * (chunk + lane() / 16)), words);
  }
}

__device__ __forceinline__ void multiply(const Problem& p, Shared& shared, int warp, Producer producer) {
  for (int i = 0; warp == producer_warp && i < stages; ++i) producer.load_step();
  const auto release = [&](int stage) {
    if (lane() == 0) shared.step_empty[stage].arrive();
    if (warp == producer_warp) producer.load_step();
  };

  float sums[tile_columns / 2];
  PipelineState<stages> stage;
  PipelineState<1> turn;
  for (Tiles tile(p); !tile.is_done(); tile.advance(p), turn.advance()) {
    const Bias<tile_columns> bias(p, tile.column);
    int in_use = 0;
    for (int done = 0; done < p.depth; done += block_size, stage.advance()) {
      shared.step_full[stage.index].wait(stage.parity);
      const char* const step = shared.steps[stage.index];
      wgmma_fence();
      UNROLL for (int k = 0; k < block_size; k += 16) {
        wgmma_ss<Element, tile_columns, !a_is_k_major, !b_is_k_major>(
            sums, describe<a_is_k_major>(step, warp / 4, k), describe<b_is_k_major>(step, a_blocks, k),
            done + k > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (done > 0) release(in_use);
      in_use = stage.index;
    }
    wgmma_wait<0>();
    fence_registers(sums);
    release(in_use);
    shared.tile_empty.wait(turn.parity ^ 1);
    hand_on(sums, bias, shared.tile, warp);
    shared.tile_full.arrive();
  }
}

struct HandedTiles {
  __device__ char* acquire(const Tiles&) {
    shared.tile_full.wait(turn.parity);
    return shared.tile;
  }
  __device__ void release() {
    shared.tile_empty.arrive();
    turn.advance();
  }

  Shared& shared;
  PipelineState<1> turn;
};

// A position among the first factor's tiles, in the order of the main loop.
struct FactorTiles : FactorTile {
  __device__ explicit FactorTiles(const Problem& p) : tile(p) { row = tile.row, column = 0; }

  __device__ bool is_done() const { return tile.is_done(); }
  __device__ void advance(const Problem& p) {
    column += block_size;
    if (column < p.depth) return;
    tile.advance(p);
    row = tile.row, column = 0;
  }

  Tiles tile;
};

struct EmptyStages {
  __device__ char* acquire(const FactorTile&) {
    shared.step_empty[stage.index].wait(stage.parity ^ 1);
    return shared.steps[stage.index];
  }
  __device__ void release() {
    fence_proxy_async();
    shared.step_full[stage.index].arrive();
    stage.advance();
  }

  Shared& shared;
  PipelineState<stages> stage;
};

extern "C" __global__ void __launch_bounds__(threads, 1)
    kiln_product(const __grid_constant__ Problem p, const __grid_constant__ TensorMap a,
                 const __grid_constant__ TensorMap b) {
  extern __shared__ char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory + (0U - shared_address(memory)) % swizzle_bytes);
  if (threadIdx.x == 0) {
    for (Mbarrier& full : shared.step_full) full.init(1 + 32 * prologue::warps);
    for (Mbarrier& empty : shared.step_empty) empty.init(mma_warps);
    shared.tile_full.init(32 * mma_warps);
    shared.tile_empty.init(32 * epilogue::warps);
    fence_proxy_async();
    a.prefetch();
    b.prefetch();
  }
  __syncthreads();
  kiln::wait_for_kernel_ahead();

  const int warp = warp_index();
  if (warp < mma_warps) return multiply(p, shared, warp, {p, a, b, shared});
#if HAS_PROLOGUE
  if (const int own = warp - mma_warps - epilogue::warps; own >= 0) {
    EmptyStages target{shared};
    return prologue::run(p, FactorTiles(p), own, target, shared.queues + epilogue::queue_bytes);
  }
#endif
  HandedTiles source{shared};
  epilogue::run(p, Tiles(p), warp - mma_warps, source, shared.queues);
}
