// What the two kernels for a convolution's data gradient share: the products of a `runtime::PhaseForm`, the
// packing of the weights, and the storing of the results. Every tensor is channels-last. Before this text
// come the prelude and these:
//
//   Element, uses_tf32           the storage type
//   OPERAND, MMA_DEPTH           PTX's names for it as a factor, and for how many fill two chunks
//   rank, RANK                   the number of spatial axes
//   tile_rows, tile_columns      a tile of the result
//   slabs                        a warp sums this many times 16 rows of it
//   packet                       so many columns lie side by side in dx, and are stored at once
//
// A step along the sum is one tap and a line of 128 bytes of output channels. In shared memory each row and
// each column has such a line, with its eight chunks in the order that Hopper calls the 128-byte swizzle.

constexpr int line_bytes = 128, chunk_bytes = 16, line_chunks = line_bytes / chunk_bytes;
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

#define FOR_EACH_AXIS_FROM_LAST(i) _Pragma("unroll") for (int i = rank - 1; i >= 0; --i)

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

__device__ inline int chunk_offset(int line, int chunk) {
  return line * line_bytes + (chunk ^ (line % line_chunks)) * chunk_bytes;
}

// Tensor cores drop the bits that TF32 lacks, which would shrink every product a little.
__device__ inline unsigned round_to_tf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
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

  // Where position 0 reads dy.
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

  // Where the weights of its first step start.
  __device__ int64 weight_offset(const Plan& plan) const {
    return int64((product * plan.column_tiles + column) * plan.most_steps) * weight_step_bytes;
  }

  int row, column, product;
};

// Tensor cores leave a thread two of every eight columns. The weights' columns are shuffled so that these are
// packets of neighbours.
constexpr int run = packet < 2 ? 2 : packet;
__device__ inline int unshuffled(int column) {
  const int within = column % (4 * run);
  return column - within + within / 2 % 4 * run + within / 8 * 2 + within % 2;
}

// Lays out the weights of each step as shared memory holds them. There is a block for each step of each
// product's tile of columns, with a thread for each half of a column's line.
extern "C" __global__ void __launch_bounds__(2 * tile_columns)
    kiln_dgrad_pack(const __grid_constant__ Plan plan, const Element* weight, char* __restrict__ packed,
                    int* tiles_taken) {
  constexpr int own_chunks = line_chunks / 2;
  const int line = threadIdx.x % tile_columns, first_chunk = threadIdx.x / tile_columns * own_chunks;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (blockIdx.x == 0 && threadIdx.x == 0) *tiles_taken = 0;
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
#pragma unroll
  for (int i = 0; i < own_chunks * chunk_elements; ++i) {
    if (i < channels)
      chunks[i / chunk_elements].elements[i % chunk_elements] =
          weight[position + (first_channel + i) * stride];
  }
  __syncwarp();  // Otherwise the compiler waits for each chunk before it loads the next.
#pragma unroll
  for (int chunk = 0; chunk < own_chunks; ++chunk) {
    uint4 words = chunks[chunk].words[0];
    if (uses_tf32)
      words = {round_to_tf32(words.x), round_to_tf32(words.y), round_to_tf32(words.z),
               round_to_tf32(words.w)};
    *reinterpret_cast<uint4*>(packed + int64(blockIdx.x) * weight_step_bytes +
                              chunk_offset(line, first_chunk + chunk)) = words;
  }
}

// A thread's share of a tile: for each slab and each eight columns, two columns of one row and the same two
// of the row eight below.
using Sums = float[slabs][tile_columns / 2];

__device__ inline void narrow_pair(float* pair, float first, float second) {
  pair[0] = first;
  pair[1] = second;
}
__device__ inline void narrow_pair(kiln::Half* pair, float first, float second) {
  asm("{.reg .b32 both; cvt.rn.f16x2.f32 both, %3, %2; mov.b32 {%0, %1}, both;}"
      : "=h"(pair[0].bits), "=h"(pair[1].bits)
      : "f"(first), "f"(second));
}
__device__ inline void narrow_pair(kiln::BFloat16* pair, float first, float second) {
  asm("{.reg .b32 both; cvt.rn.bf16x2.f32 both, %3, %2; mov.b32 {%0, %1}, both;}"
      : "=h"(pair[0].bits), "=h"(pair[1].bits)
      : "f"(first), "f"(second));
}

// A place in dx is the sum of its row's and its column's.
struct Place {
  int at[rank];
  int offset;
};

// So far outside that no sum with it is inside.
constexpr int nowhere = 1 << 29;

__device__ inline Place row_place(const Plan& plan, const Product& product, int row) {
  const bool is_present = row < plan.rows;
  Place place = {};
  unsigned stride = plan.in_channels.value;
  FOR_EACH_AXIS_FROM_LAST(i) {
    const Axis& axis = plan.axes[i];
    place.at[i] =
        take_digit(row, axis.positions) * axis.span * axis.stride + axis.origin + product.groups[i].residue;
    place.offset += place.at[i] * stride;
    stride *= axis.input;
  }
  place.offset += row * stride;
  if (!is_present) place.at[0] = nowhere;
  return place;
}

__device__ inline Place column_place(const Plan& plan, int column) {
  const bool is_present = column < plan.columns;
  Place place = {{}, take_digit(column, plan.in_channels)};
  unsigned stride = plan.in_channels.value;
  FOR_EACH_AXIS_FROM_LAST(i) {
    place.at[i] = take_digit(column, plan.axes[i].width);
    place.offset += place.at[i] * stride;
    stride *= plan.axes[i].input;
  }
  if (!is_present) place.at[0] = nowhere;
  return place;
}

__device__ inline bool lies_in_dx(const Plan& plan, const Place& row, const Place& column) {
  bool is_inside = true;
  FOR_EACH_AXIS_FROM_LAST(i) is_inside &= unsigned(row.at[i] + column.at[i]) < plan.axes[i].input;
  return is_inside;
}

// The op's own inputs.
struct Factors {
  const Element* dy;
  const Element* weight;
};

// The element of dx at `offset`, from only the taps that reach it.
__device__ __forceinline__ float exact_sum(const Plan& plan, const Factors& factors, int offset) {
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
      sum = fmaf(kiln::widen(factors.dy[(image * pixels + pixel) * plan.out_channels + filter]),
                 kiln::widen(factors.weight[(filter * taps + tap) * plan.in_channels.value + channel]), sum);
    }
  }
  return sum;
}

// The warp's slabs start at `first_row` of the tile, and lie `slab_distance` rows apart.
__device__ __forceinline__ void store_sums(const Plan& plan, const Factors& factors, const Tile& tile,
                                           int first_row, int slab_distance, const Sums& sums,
                                           Element* __restrict__ dx) {
  const Product product(plan, tile.product);
  const int lane = threadIdx.x % 32;
  const auto own_row = [&](int row) {
    const int within = first_row + row / 2 * slab_distance + row % 2 * 8 + lane / 4;
    return row_place(plan, product, tile.row * tile_rows + within);
  };
  const auto own_column = [&](int own) {
    return column_place(plan, tile.column * tile_columns + own / run * 4 * run + lane % 4 * run + own % run);
  };
  // An element of dy that is not finite meets every column, so one sum tells for its whole row.
  unsigned spoiled_rows = 0;
  Place rows[2 * slabs];
#pragma unroll
  for (int row = 0; row < 2 * slabs; ++row) {
    rows[row] = own_row(row);
    if (!isfinite(sums[row / 2][row % 2 * 2])) spoiled_rows |= 1U << row;
  }

#pragma unroll
  for (int own = 0; own < tile_columns / 4; own += packet) {
    const Place column = own_column(own);
#pragma unroll
    for (int row = 0; row < 2 * slabs; ++row) {
      const bool is_inside = lies_in_dx(plan, rows[row], column);
      const float* const values = &sums[row / 2][own / 2 * 4 + row % 2 * 2 + own % 2];
      Element* const target = dx + (unsigned(rows[row].offset) + column.offset);
      if constexpr (packet == 1) {
        if (is_inside) kiln::store(target, values[0]);
      } else {
        using Packet = kiln::Pack<Element, run>;
        Packet narrow;
#pragma unroll
        for (int i = 0; i < run; i += 2) narrow_pair(narrow.elements + i, values[2 * i], values[2 * i + 1]);
        if (is_inside) *reinterpret_cast<Packet::Word*>(target) = narrow.words[0];
      }
    }
  }

  // Folded phases multiply by zeros at their neighbours' taps, which makes NaN of an infinity there.
  if (spoiled_rows == 0 || plan.columns == plan.in_channels.value) return;
#pragma unroll 1
  for (int own = 0; own < 2 * slabs * (tile_columns / 4); ++own) {
    if ((spoiled_rows >> own % (2 * slabs) & 1) == 0) continue;
    const Place row = own_row(own % (2 * slabs));
    const Place column = own_column(own / (2 * slabs));
    const int offset = unsigned(row.offset) + column.offset;
    if (lies_in_dx(plan, row, column)) kiln::store(dx + offset, exact_sum(plan, factors, offset));
  }
}
