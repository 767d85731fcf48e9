// The order in which a persistent kernel takes a product's tiles, and the epilogue that runs on them. The
// main loop leaves each tile in shared memory, rounded as the product's own result would be. The epilogue is
// then an element-wise kernel like any other, with coalesced vector accesses. Before this text come
// tensor_cores.cuh and:
//
//   Element                     the half type of the factors and the product
//   tile_columns                64, 128 or 256
//   stages                      the depth of the main loop's pipeline
//   a_is_k_major, b_is_k_major  whether a factor is contiguous along the sum
//   has_bias
//   epilogue_warps
//   width                       the adjacent columns of a thread, which divides the product's
//   rows_ahead, queue_bytes     the rows with loads in flight, and the shared memory for those
//   point                       the nest's body for one element
//   OPERANDS, operand_count     its parameters, as the classes below

constexpr int tile_rows = 128;

// Shared memory holds every matrix as swizzled blocks of 64 columns, or of 64 steps along the sum.
constexpr int block_size = line_bytes / sizeof(Element), block_bytes = block_size * line_bytes;
constexpr int a_blocks = tile_rows / block_size, b_blocks = tile_columns / block_size;
constexpr int stage_bytes = (a_blocks + b_blocks) * block_bytes, tile_bytes = tile_rows * tile_columns * 2;

__device__ inline int offset_in_tile(unsigned row, unsigned column) {
  return column / block_size * tile_rows * line_bytes + swizzled_offset(row, column % block_size / 8) +
         column % 8 * sizeof(Element);
}

struct Operand {
  char* data;
  int64 row_stride;
  // This is a scalar's bits, an index's start or a reduction's identity.
  int64 word;
};

struct Factor {
  const Element* data;
  int64 stride;
};

struct Problem {
  Factor a, b;
  const Element* bias;
  int rows, columns, depth;
  // A block takes a run of tiles down one column, so that column sums stay in registers. The runs go across
  // a band of columns before they go down, which keeps the factors in L2.
  int run_length, runs, band, row_tiles, column_tiles;
  Operand operands[operand_count];
};

// A position among this block's tiles.
struct Tiles {
  __device__ explicit Tiles(const Problem& p) { start(p, blockIdx.x); }

  __device__ bool is_done() const { return left == 0; }
  __device__ bool ends_run() const { return left == 1; }
  __device__ void advance(const Problem& p) {
    row += tile_rows;
    if (--left == 0) start(p, number + gridDim.x);
  }
  __device__ int run(const Problem& p) const { return row / tile_rows / p.run_length; }

  int number, row = 0, column = 0, left = 0;

 private:
  __device__ void start(const Problem& p, int next) {
    number = next;
    if (number >= p.runs * p.column_tiles) return;
    const int first_column = number / (p.runs * p.band) * p.band;
    const int in_band = number - first_column * p.runs;
    const int band = min(p.band, p.column_tiles - first_column);
    const int first_row = in_band / band * p.run_length;
    row = first_row * tile_rows;
    column = (first_column + in_band % band) * tile_columns;
    left = min(p.run_length, p.row_tiles - first_row);
  }
};

// Each warp has a patch of the tile. It is one line wide, so a column's sum needs only shuffles.
constexpr int patch_columns = width == 1 ? 32 : block_size;
constexpr int lanes_across = patch_columns / width, lanes_down = 32 / lanes_across;
constexpr int warps_across = tile_columns / patch_columns, warps_down = epilogue_warps / warps_across;
constexpr int patch_rows = tile_rows / warps_down;
constexpr int patch_steps = patch_rows / lanes_down;
static_assert(patch_steps % rows_ahead == 0);

// A thread's elements in one row.
struct Place {
  const Problem& p;
  int row, column;
  // These are in shared memory: the product's elements, and the slot of the operands' queue.
  const char* product;
  char* slot;

  __device__ bool is_inside() const { return row < p.rows && column < p.columns; }
};

template <class T, int Count>
__device__ __forceinline__ void copy_pack(void* target, const void* source) {
  using Packed = kiln::Pack<T, Count>;
  using Word = typename Packed::Word;
  UNROLL for (int i = 0; i < Packed::word_count; ++i) static_cast<Word*>(target)[i] =
      static_cast<const Word*>(source)[i];
}

template <class T>
__device__ T from_word(int64 word) {
  return *reinterpret_cast<const T*>(&word);
}

// The parameters of `point`. `at` gives one for each of the thread's columns, and the other members are
// called as their names say.
struct Parameter {
  const Operand& operand;

  __device__ void begin_run(const Place&) {}
  __device__ void start_load(const Place&) {}
  __device__ void before_row(const Place&) {}
  __device__ void after_row(const Place&) {}
  __device__ void end_run(const Place&, int) {}
};

struct Product : Parameter {
  __device__ void before_row(const Place& place) { copy_pack<Element, width>(&pack, place.product); }
  __device__ float at(int column) const { return kiln::widen(pack.elements[column]); }

  kiln::Pack<Element, width> pack;
};

// A place outside the product reads the nearest one inside. An input that has rows comes through the queue,
// at `Offset` in a slot. Loads into registers would share scoreboards, and so wait for the newest of them.
template <class T, bool HasRows, bool HasColumns, int Offset = 0>
struct Input : Parameter {
  static constexpr int count = HasColumns ? width : 1, bytes = count * sizeof(T);

  __device__ const T* address(const Place& place) const {
    return reinterpret_cast<const T*>(operand.data) +
           (HasRows ? min(place.row, place.p.rows - 1) * operand.row_stride : 0) +
           (HasColumns ? min(place.column, place.p.columns - width) : 0);
  }
  __device__ static char* queued(const Place& place) {
    return place.slot + Offset + threadIdx.x % (32 * epilogue_warps) * bytes;
  }

  __device__ void begin_run(const Place& place) {
    if constexpr (!HasRows) copy_pack<T, count>(&pack, address(place));
  }
  __device__ void start_load(const Place& place) {
    if constexpr (HasRows) cp_async<bytes>(queued(place), address(place), true);
  }
  __device__ void before_row(const Place& place) {
    if constexpr (HasRows) copy_pack<T, count>(&pack, queued(place));
  }
  __device__ auto at(int column) const { return kiln::widen(pack.elements[column % count]); }

  kiln::Pack<T, count> pack;
};

template <class T>
struct Scalar : Parameter {
  __device__ T at(int) const { return from_word<T>(operand.word); }
};

template <bool HasColumns>
struct Index : Parameter {
  __device__ void before_row(const Place& place) {
    first = operand.word + place.row * operand.row_stride + (HasColumns ? place.column : 0);
  }
  // The mask changes nothing, but shows the compiler which elements share one Philox block.
  __device__ int64 at(int column) const { return HasColumns ? first & -width | column : first; }

  int64 first;
};

template <class Value>
struct Result : Parameter {
  __device__ Value* at(int column) { return &values[column]; }

  Value values[width];
};

template <class T, class Value>
struct Store : Result<Value> {
  __device__ void after_row(const Place& place) {
    kiln::Pack<T, width> pack;
    UNROLL for (int i = 0; i < width; ++i) pack.elements[i] = kiln::Narrow<T>::from(this->values[i]);
    T* const row = reinterpret_cast<T*>(this->operand.data) + place.row * this->operand.row_stride;
    if (place.is_inside()) copy_pack<T, width>(row + place.column, &pack);
  }
};

enum class Fn { add, mul, maximum, minimum };

template <Fn Function, class T>
__device__ T combine(T a, T b) {
  if constexpr (Function == Fn::add) return a + b;
  if constexpr (Function == Fn::mul) return a * b;
  return Function == Fn::maximum ? kiln::maximum(a, b) : kiln::minimum(a, b);
}

// Combines the lanes that differ in the bits from `First` up to `End`.
template <Fn Function, int First, int End, class T>
__device__ T combine_lanes(T x) {
  UNROLL for (int mask = First; mask < End; mask *= 2) x =
      combine<Function>(x, T(__shfl_xor_sync(~0U, x, mask)));
  return x;
}

// The reductions write partial results [parts, kept], which the next launch combines.

template <class T, Fn Function>
struct ColumnReduction : Result<T> {
  __device__ void begin_run(const Place&) {
    UNROLL for (T& total : totals) total = from_word<T>(this->operand.word);
  }
  __device__ void after_row(const Place& place) {
    if (place.row >= place.p.rows) return;
    UNROLL for (int i = 0; i < width; ++i) totals[i] = combine<Function>(totals[i], this->values[i]);
  }
  __device__ void end_run(const Place& place, int part) {
    kiln::Pack<T, width> pack;
    UNROLL for (int i = 0; i < width; ++i) pack.elements[i] =
        combine_lanes<Function, lanes_across, 32>(totals[i]);
    T* const partials = reinterpret_cast<T*>(this->operand.data) + int64(part) * place.p.columns;
    if (lane() < lanes_across && place.column < place.p.columns)
      copy_pack<T, width>(partials + place.column, &pack);
  }

  T totals[width];
};

template <class T, Fn Function>
struct RowReduction : Result<T> {
  __device__ void after_row(const Place& place) {
    T total = this->values[0];
    UNROLL for (int i = 1; i < width; ++i) total = combine<Function>(total, this->values[i]);
    total = combine_lanes<Function, 1, lanes_across>(place.is_inside() ? total
                                                                       : from_word<T>(this->operand.word));
    T* const partials =
        reinterpret_cast<T*>(this->operand.data) + int64(place.column / patch_columns) * place.p.rows;
    if (lane() % lanes_across == 0 && place.is_inside()) partials[place.row] = total;
  }
};

// One warp's share of the epilogue. `source.acquire(tile)` gives a tile's product, until `source.release()`.
template <class Source, class... Parameters>
__device__ __forceinline__ void run_epilogue(const Problem& p, int warp, Source& source, char* queue,
                                             Parameters... parameters) {
  const int patch_row = warp / warps_across * patch_rows, patch_column = warp % warps_across * patch_columns;
  const int first_row = patch_row + lane() / lanes_across,
            own_column = patch_column + lane() % lanes_across * width;
  const auto slot = [&](unsigned step) { return queue + step % rows_ahead * (queue_bytes / rows_ahead); };
  const auto start_loads = [&](int row, int column, int step) {
    (parameters.start_load(
         {p, row + first_row + step * lanes_down, column + own_column, nullptr, slot(step)}),
     ...);
    if constexpr (queue_bytes > 0) cp_async_commit();
  };

  Tiles next(p);
  for (int step = 0; step < rows_ahead; ++step) start_loads(next.row, next.column, step);
  while (!next.is_done()) {
    const Place top{p, 0, next.column + own_column};
    const int part = next.run(p) * warps_down + warp / warps_across;
    (parameters.begin_run(top), ...);
    for (bool is_last = false; !is_last;) {
      const Tiles tile = next;
      is_last = tile.ends_run();
      next.advance(p);
      const char* const product = source.acquire(tile);
#pragma unroll 2
      for (int step = 0; step < patch_steps; ++step) {
        const int row = first_row + step * lanes_down;
        const Place place{p, tile.row + row, top.column, product + offset_in_tile(row, own_column),
                          slot(step)};
        if constexpr (queue_bytes > 0) cp_async_wait<rows_ahead - 1>();
        (parameters.before_row(place), ...);
        UNROLL for (int column = 0; column < width; ++column) point(parameters.at(column)...);
        (parameters.after_row(place), ...);
        // The last steps load for the next tile.
        const bool wraps = step + rows_ahead >= patch_steps;
        start_loads(wraps ? next.row : tile.row, wraps ? next.column : tile.column,
                    unsigned(step + rows_ahead) % patch_steps);
      }
      source.release();
    }
    (parameters.end_run(top, part), ...);
  }
  cp_async_wait_all();
}

// A warp's copy of the bias over `Columns`, which it loads before the main loop and adds after it.
template <int Columns>
class Bias {
 public:
  __device__ Bias(const Problem& p, int first) {
    UNROLL for (int i = 0; has_bias && i < 2 * count; ++i) {
      const int column = first + i / 2 * 64 + 2 * lane() + i % 2;
      pairs_[i / 2].elements[i % 2] = p.bias[min(column, p.columns - 1)];
    }
  }

  // Adds to the thread's four accumulators of the `chunk`th 8 columns.
  __device__ __forceinline__ void add(float* sums, int chunk) const {
    if constexpr (!has_bias) return;
    kiln::Pack<Element, 2> pair;
    pair.words[0] = __shfl_sync(~0U, pairs_[chunk / 8].words[0], chunk % 8 * 4 + lane() % 4);
    UNROLL for (int i = 0; i < 4; ++i) sums[i] += kiln::widen(pair.elements[i % 2]);
  }

 private:
  static constexpr int count = (Columns + 63) / 64;
  kiln::Pack<Element, 2> pairs_[count];
};
