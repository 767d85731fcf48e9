// What the two kernels for a convolution's data gradient share. It runs as the implicit GEMMs ("products") of
// a `runtime::PhaseForm`, on channels-last tensors. Before this text come tensor_cores.cuh and these:
//
//   Element, uses_tf32           the storage type, and whether f32 is multiplied as TF32
//   rank                         the number of spatial axes
//   tile_rows, tile_columns      the size of a tile of the result
//   m_tiles                      a warp accumulates this many MMA tiles of 16 rows
//   packet                       this many columns are contiguous in dx, and are stored as one vector
//
// One step along K covers one filter tap and 128 bytes of output channels. In shared memory these are one
// swizzled line for each row and each column of the tile.

constexpr int line_elements = line_bytes / sizeof(Element), chunk_elements = chunk_bytes / sizeof(Element);
constexpr int dy_step_bytes = tile_rows * line_bytes, weight_step_bytes = tile_columns * line_bytes;
constexpr int stage_bytes = dy_step_bytes + weight_step_bytes;

using Chunk = kiln::Pack<Element, chunk_elements>;

// These mirror the structs in conv/dgrad_plan.hpp.
struct Divisor {
  int value;
  unsigned multiplier;
};
struct AxisGroup {
  int residue, taps, shift;
};
struct Axis {
  Divisor positions, width, group_count;
  int input, output, size, stride, padding, dilation;
  int origin, span, shift_step, lowest_shift;
  AxisGroup groups[8];
};
struct Plan {
  Axis axes[3];
  Divisor in_channels;
  int out_channels, lines, most_steps;
  int rows, columns, products;
  int row_tiles, column_tiles, band_tiles;
};

#define FOR_EACH_AXIS_FROM_LAST(i) UNROLL for (int i = rank - 1; i >= 0; --i)

// Divides `number` by `base` in place, and returns the remainder.
__device__ inline int take_digit(int& number, const Divisor& base) {
  const int quotient = (__umulhi(number, base.multiplier) + number) >> (32 - __clz(base.value - 1));
  const int digit = number - quotient * base.value;
  number = quotient;
  return digit;
}
__device__ inline int take_digit(int& number, unsigned base) {
  const int digit = unsigned(number) % base;
  number = unsigned(number) / base;
  return digit;
}

struct Product {
  __device__ Product(const Plan& plan, int number) : steps(plan.lines) {
    FOR_EACH_AXIS_FROM_LAST(i) {
      groups[i] = plan.axes[i].groups[take_digit(number, plan.axes[i].group_count)];
      steps *= groups[i].taps;
    }
  }

  AxisGroup groups[rank];
  int steps;
};

struct Step {
  __device__ void advance(const Plan& plan, const Product& product) {
    if (++line < plan.lines) return;
    line = 0;
    FOR_EACH_AXIS_FROM_LAST(i) {
      if (++taps[i] < product.groups[i].taps) return;
      taps[i] = 0;
    }
  }

  // Returns the coordinate in dy that the first row reads in this step.
  __device__ int shift(const Plan& plan, const Product& product, int axis) const {
    return product.groups[axis].shift - taps[axis] * plan.axes[axis].shift_step;
  }

  int line = 0;
  int taps[rank] = {};
};

struct Tile {
  // The tiles of a band of rows follow each other, so that dy is read from memory once. In a band the
  // products with most taps come first, so that the last tiles to finish are short.
  __device__ static Tile numbered(const Plan& plan, int number) {
    int within = take_digit(number, plan.band_tiles * plan.column_tiles * plan.products);
    const int first_row = number * plan.band_tiles;
    const int column = take_digit(within, plan.column_tiles);
    const int row = take_digit(within, min(plan.band_tiles, plan.row_tiles - first_row));
    return {first_row + row, column, within};
  }

  // Returns the byte offset of the tile's first step in the packed weights.
  __device__ int64 weight_offset(const Plan& plan) const {
    return int64((product * plan.column_tiles + column) * plan.most_steps) * weight_step_bytes;
  }

  int row, column, product;
};

// An MMA leaves a thread two of every eight columns. The weights' columns are permuted so that a thread's
// columns are contiguous in dx, `run` at a time.
constexpr int run = packet < 2 ? 2 : packet;
__device__ inline int unshuffled(int column) {
  const int within = column % (4 * run);
  return column - within + within / 2 % 4 * run + within / 8 * 2 + within % 2;
}

// Lays out the weights of each step as shared memory holds them. There is a block for each step of each
// product's tile of columns, with a thread for each half of a column's line.
extern "C" __global__ void __launch_bounds__(2 * tile_columns)
    kiln_dgrad_pack(const __grid_constant__ Plan plan, const Element* weight, char* __restrict__ packed,
                    int* tile_counter) {
  constexpr int own_chunks = line_chunks / 2;
  const int line = threadIdx.x % tile_columns, first_chunk = threadIdx.x / tile_columns * own_chunks;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (blockIdx.x == 0 && threadIdx.x == 0) *tile_counter = 0;
  int number = blockIdx.x;
  int step = take_digit(number, plan.most_steps);
  int column = take_digit(number, plan.column_tiles) * tile_columns + unshuffled(line);
  const Product product(plan, number);
  if (step >= product.steps) return;

  bool is_present = column < plan.columns;
  const int first_channel = take_digit(step, plan.lines) * line_elements + first_chunk * chunk_elements;
  int position = take_digit(column, plan.in_channels);
  int stride = plan.in_channels.value;
  FOR_EACH_AXIS_FROM_LAST(i) {
    const Axis& axis = plan.axes[i];
    const AxisGroup& group = product.groups[i];
    const int y = group.shift - take_digit(step, group.taps) * axis.shift_step;
    int tap = axis.origin + group.residue + take_digit(column, axis.width) + axis.padding - y * axis.stride;
    is_present = is_present && tap >= 0 && take_digit(tap, axis.dilation) == 0 && tap < axis.size;
    position += is_present ? tap * stride : 0;
    stride *= axis.size;
  }

  Chunk chunks[own_chunks] = {};
  const int channels = is_present ? plan.out_channels - first_channel : 0;
  UNROLL for (int i = 0; i < own_chunks * chunk_elements; ++i) {
    if (i < channels)
      chunks[i / chunk_elements].elements[i % chunk_elements] =
          weight[position + (first_channel + i) * stride];
  }
  __syncwarp();  // Otherwise the compiler waits for each chunk before it loads the next.
  UNROLL for (int chunk = 0; chunk < own_chunks; ++chunk) {
    uint4 words = chunks[chunk].words[0];
    const auto rounded = [](unsigned word) { return round_to_tf32(__uint_as_float(word)); };
    if (uses_tf32) words = {rounded(words.x), rounded(words.y), rounded(words.z), rounded(words.w)};
    *reinterpret_cast<uint4*>(packed + int64(blockIdx.x) * weight_step_bytes +
                              swizzled_offset(line, first_chunk + chunk)) = words;
  }
}

// For each MMA tile and each eight columns, a thread has four accumulators, as tensor_cores.cuh describes.
using Accumulators = float[m_tiles][tile_columns / 2];

template <class T>
__device__ void narrow_pair(T* target, const float* pair) {
  if constexpr (sizeof(T) == 2)
    asm("mov.b32 {%0, %1}, %2;" : "=h"(target[0].bits), "=h"(target[1].bits) : "r"(pack_pair<T>(pair)));
  if constexpr (sizeof(T) == 4) target[0] = pair[0], target[1] = pair[1];
}

// An element's coordinates and offset in dx are the sums of those of its row and of its column.
struct Coord {
  int at[rank];
  int offset;
};

// This coordinate stays out of bounds whatever valid one is added to it.
constexpr int out_of_bounds = 1 << 29;

__device__ inline Coord row_coord(const Plan& plan, const Product& product, int row) {
  const bool is_present = row < plan.rows;
  Coord coord = {};
  unsigned stride = plan.in_channels.value;
  FOR_EACH_AXIS_FROM_LAST(i) {
    const Axis& axis = plan.axes[i];
    coord.at[i] =
        take_digit(row, axis.positions) * axis.span * axis.stride + axis.origin + product.groups[i].residue;
    coord.offset += coord.at[i] * stride;
    stride *= axis.input;
  }
  coord.offset += row * stride;
  if (!is_present) coord.at[0] = out_of_bounds;
  return coord;
}

__device__ inline Coord column_coord(const Plan& plan, int column) {
  const bool is_present = column < plan.columns;
  Coord coord = {{}, take_digit(column, plan.in_channels)};
  unsigned stride = plan.in_channels.value;
  FOR_EACH_AXIS_FROM_LAST(i) {
    coord.at[i] = take_digit(column, plan.axes[i].width);
    coord.offset += coord.at[i] * stride;
    stride *= plan.axes[i].input;
  }
  if (!is_present) coord.at[0] = out_of_bounds;
  return coord;
}

__device__ inline bool lies_in_dx(const Plan& plan, const Coord& row, const Coord& column) {
  bool is_inside = true;
  FOR_EACH_AXIS_FROM_LAST(i) is_inside &= unsigned(row.at[i] + column.at[i]) < plan.axes[i].input;
  return is_inside;
}

// These are the op's inputs before packing, which `exact_sum` reads.
struct Inputs {
  const Element* dy;
  const Element* weight;
};

// Recomputes the element of dx at `offset` from only the taps that reach it, with no padding zeros.
__device__ __forceinline__ float exact_sum(const Plan& plan, const Inputs& inputs, int offset) {
  const int channel = take_digit(offset, plan.in_channels);
  int at[rank];
  int taps = 1;
  FOR_EACH_AXIS_FROM_LAST(i) {
    at[i] = take_digit(offset, plan.axes[i].input);
    taps *= plan.axes[i].size;
  }
  const int image = offset;
  float sum = 0;
#pragma unroll 1
  for (int tap = 0; tap < taps && !isnan(sum); ++tap) {
    bool reaches = true;
    unsigned pixel = 0, pixels = 1;
    int digits = tap;
    FOR_EACH_AXIS_FROM_LAST(i) {
      const Axis& axis = plan.axes[i];
      int y = at[i] + axis.padding - take_digit(digits, axis.size) * axis.dilation;
      reaches = reaches && y >= 0 && take_digit(y, axis.stride) == 0 && y < axis.output;
      pixel += y * pixels;
      pixels *= axis.output;
    }
#pragma unroll 1
    for (int filter = 0; reaches && filter < plan.out_channels && !isnan(sum); ++filter) {
      sum = fmaf(kiln::widen(inputs.dy[(image * pixels + pixel) * plan.out_channels + filter]),
                 kiln::widen(inputs.weight[(filter * taps + tap) * plan.in_channels.value + channel]), sum);
    }
  }
  return sum;
}

// The epilogue. The warp's MMA tiles start at `first_row` of the tile, and lie `m_stride` rows apart.
__device__ __forceinline__ void store_tile(const Plan& plan, const Inputs& inputs, const Tile& tile,
                                           int first_row, int m_stride, const Accumulators& acc,
                                           Element* __restrict__ dx) {
  const Product product(plan, tile.product);
  const int lane = threadIdx.x % 32;
  const auto own_row = [&](int row) {
    const int within = first_row + row / 2 * m_stride + row % 2 * 8 + lane / 4;
    return row_coord(plan, product, tile.row * tile_rows + within);
  };
  const auto own_column = [&](int own) {
    return column_coord(plan, tile.column * tile_columns + own / run * 4 * run + lane % 4 * run + own % run);
  };
  // A non-finite element of dy reaches every column, so one accumulator tells for its whole row.
  unsigned non_finite_rows = 0;
  Coord rows[2 * m_tiles];
  UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
    rows[row] = own_row(row);
    if (!isfinite(acc[row / 2][row % 2 * 2])) non_finite_rows |= 1U << row;
  }

  UNROLL for (int own = 0; own < tile_columns / 4; own += packet) {
    const Coord column = own_column(own);
    UNROLL for (int row = 0; row < 2 * m_tiles; ++row) {
      const bool is_inside = lies_in_dx(plan, rows[row], column);
      const float* const values = &acc[row / 2][own / 2 * 4 + row % 2 * 2 + own % 2];
      Element* const target = dx + (unsigned(rows[row].offset) + column.offset);
      if constexpr (packet == 1) {
        if (is_inside) kiln::store(target, values[0]);
      } else {
        using Packet = kiln::Pack<Element, run>;
        Packet narrow;
        UNROLL for (int i = 0; i < run; i += 2) narrow_pair(narrow.elements + i, values + 2 * i);
        if (is_inside) *reinterpret_cast<Packet::Word*>(target) = narrow.words[0];
      }
    }
  }

  // Folded phases multiply by zeros at their neighbours' taps, which turns an infinity there into NaN.
  if (non_finite_rows == 0 || plan.columns == plan.in_channels.value) return;
#pragma unroll 1
  for (int own = 0; own < 2 * m_tiles * (tile_columns / 4); ++own) {
    if ((non_finite_rows >> own % (2 * m_tiles) & 1) == 0) continue;
    const Coord row = own_row(own % (2 * m_tiles));
    const Coord column = own_column(own / (2 * m_tiles));
    const int offset = unsigned(row.offset) + column.offset;
    if (lies_in_dx(plan, row, column)) kiln::store(dx + offset, exact_sum(plan, inputs, offset));
  }
}
