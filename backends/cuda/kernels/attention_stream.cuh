// The pipeline that streams tiles past a block's own rows. With TMA, one thread starts each copy and
// mbarriers track the stages, so warpgroups drift apart and one's softmax overlaps another's products.
// Without it, all threads copy and meet at every step. Before this text come attention_scores.cuh and these:
//
//   key_features, value_features
//   USES_TMA                       if the arrays suit it

using KeyTile = Tile<key_features>;
using ValueTile = Tile<value_features>;

template <int Count>
struct Pair : TilePair<Count, KeyTile, ValueTile> {
  __device__ explicit Pair(Element* memory) : Pair::TilePair(memory) {
#if defined(USES_TMA)
    this->as_keys = KeyTile::in_blocks(this->as_keys.data, Count);
    this->as_values = ValueTile::in_blocks(this->as_values.data, Count);
#endif
  }
};

// Shared memory holds the stages, and then the block's own rows.
__device__ inline Element* stage_memory(int stage) { return tile_memory() + stage * Pair<step_rows>::size; }

// The arrays that are loaded, in the order of `Problem::maps`.
enum class Array { query, key, value, gradient };

#if defined(USES_TMA)

struct Copies {
  template <int Count, int Features>
  __device__ __forceinline__ void rows(Tile<Features> tile, Array array, const Head& head, int first) const {
    const int own_head = array == Array::key || array == Array::value ? head.key_head() : head.head;
    full.expect_tx(Count * tile.width * sizeof(Element));
    UNROLL for (int row = 0; row < Count; row += 64) {
      UNROLL for (int column = 0; column < tile.width; column += line_elements) {
        tma_load(shared_address(tile.line(row, column)), head.p.maps[int(array)],
                 {column, first + row, own_head, head.sample}, full);
      }
    }
  }
  __device__ void summaries(Summary* target, const Head& head, int first) const {
    full.expect_tx(step_rows * sizeof(Summary));
    tma_load_bytes<step_rows * sizeof(Summary)>(shared_address(target), head.summaries() + first, full);
  }

  Mbarrier& full;
};

// Only in the keys' gradient do lanes load from a stage themselves, and each then answers for its own loads.
// One arrival for a warp is faster.
#if defined(KEY_GRAD)
constexpr bool all_lanes_arrive = true;
#else
constexpr bool all_lanes_arrive = false;
#endif

// `load(copies, step, stage)` starts the copies of one step, and `load_own(copies)` those of the block's own
// rows. A step is `wait`, `refill` and `advance`, with the first products best issued before `refill`.
template <class Load>
class Stream {
 public:
  template <class LoadOwn>
  __device__ __forceinline__ Stream(int steps, LoadOwn load_own, Load load) : steps_(steps), load_(load) {
    if (warp_index() == 0 && steps > 0 && elect_one()) {
      for (Mbarrier& full : barriers().full) full.init(1);
      for (Mbarrier& empty : barriers().empty) empty.init(all_lanes_arrive ? threads : warps);
      fence_proxy_async();
      load_own(Copies{barriers().full[0]});
      for (int first = 0; first < min(steps, stages); ++first) start(first, first);
    }
    __syncthreads();
  }

  __device__ bool is_done() const { return step >= steps_; }
  __device__ int stage() const { return state_.index; }
  __device__ void wait() const { barriers().full[state_.index].wait(state_.parity); }

  // The warps take turns to refill the stage of the step before.
  __device__ __forceinline__ void refill() const {
    const int freed = step - 1;
    if (freed < 0 || freed + stages >= steps_ || warp_index() != step % warps || !elect_one()) return;
    barriers().empty[freed % stages].wait(freed / stages % 2);
    start(freed + stages, freed % stages);
  }

  __device__ void advance() {
    if (!all_lanes_arrive) __syncwarp();
    if (all_lanes_arrive || lane() == 0) barriers().empty[state_.index].arrive();
    state_.advance();
    ++step;
  }

  int step = 0;

 private:
  struct Barriers {
    Mbarrier full[stages], empty[stages];
  };
  __device__ static Barriers& barriers() {
    __shared__ Barriers all;
    return all;
  }

  __device__ __forceinline__ void start(int number, int stage) const {
    load_(Copies{barriers().full[stage]}, number, stage);
    barriers().full[stage].arrive();
  }

  int steps_;
  Load load_;
  PipelineState<stages> state_;
};

#else

struct Copies {
  template <int Count, int Features>
  __device__ __forceinline__ void rows(Tile<Features> tile, Array array, const Head& head, int first) const {
    const Problem& p = head.p;
    tile.template start_load<Count>(array == Array::key ? head.of_keys(p.key)
                                    : array == Array::value
                                        ? head.of_keys(p.value)
                                        : head.of_queries(array == Array::query ? p.query : p.gradient),
                                    first);
  }
  __device__ void summaries(Summary* target, const Head& head, int first) const {
    constexpr int terms = sizeof(Summary) / sizeof(Real);
    const Real* const source = reinterpret_cast<const Real*>(head.summaries() + first);
    for (int i = threadIdx.x; i < step_rows * terms; i += threads)
      cp_async<sizeof(Real)>(reinterpret_cast<Real*>(target) + i, source + i,
                             first + i / terms < head.p.queries);
  }
};

template <class Load>
class Stream {
 public:
  template <class LoadOwn>
  __device__ __forceinline__ Stream(int steps, LoadOwn load_own, Load load) : steps_(steps), load_(load) {
    if (steps <= 0) return;
    load_own(Copies());
    load(Copies(), 0, 0);
  }

  __device__ bool is_done() const { return step >= steps_; }
  __device__ int stage() const { return step % 2; }
  __device__ __forceinline__ void wait() const {
    wait_for_copies();
    if (step + 1 < steps_) load_(Copies(), step + 1, stage() ^ 1);
  }
  __device__ void refill() const {}
  __device__ void advance() { ++step; }

  int step = 0;

 private:
  int steps_;
  Load load_;
};

#endif
