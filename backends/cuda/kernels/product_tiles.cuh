// The problem of a matrix product with open ends, and the order in which a persistent kernel takes its tiles.
// Before this text come tensor_cores.cuh and:
//
//   Element                     the half type of the factors and the product
//   tile_columns                64, 128 or 256
//   stages                      the depth of the main loop's pipeline
//   a_is_k_major, b_is_k_major  whether a factor is contiguous along the sum
//   has_bias
//   operand_count               the parameters of the epilogue and the prologue together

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

// A position among this block's tiles of the product.
struct Tiles {
  __device__ explicit Tiles(const Problem& p) { start(p, blockIdx.x); }

  __device__ bool is_done() const { return left == 0; }
  __device__ bool ends_run() const { return left == 1; }
  __device__ void advance(const Problem& p) {
    row += tile_rows;
    if (--left == 0) start(p, number + gridDim.x);
  }
  __device__ static int columns_of(const Problem& p) { return p.columns; }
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

// The tiles of the first factor are one step of the sum wide, and each is a run of its own.
struct FactorTile {
  __device__ bool ends_run() const { return true; }
  __device__ static int columns_of(const Problem& p) { return p.depth; }
  __device__ int run(const Problem&) const { return 0; }

  int row, column;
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
    UNROLL for (int i = 0; i < 4; ++i) sums[i] += kiln::widen(pair, i % 2);
  }

 private:
  static constexpr int count = (Columns + 63) / 64;
  kiln::Pack<Element, 2> pairs_[count];
};
