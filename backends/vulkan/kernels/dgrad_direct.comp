// All products of a data gradient in a half type, without workgroup memory or barriers. Threads load their own
// elements of the cooperative matrices from device memory, and store their own results. That takes knowing which
// thread holds which element, which `matrix_layout.comp` checks.
//
// The weights are matrix A, so that the 16 bytes that a thread loads from one pixel are its share of two B matrices
// as they are. Index arithmetic costs as much as the products, so one thread does each row's, and bounds checks are
// bits in a mask: ten bits for each axis.

struct Axis {
  Divisor positions;
  int outputs, inputs, gradient_stride, result_stride;
};

PARAMETERS {
  Address gradient, packed, result, weight;
  int rows, gradient_stride, result_stride, unused;
  Axis axes[3];
};
PUSH_CONSTANTS;

// A subgroup's rows are GROUPS groups of eight.
#define GROUPS (2 * ROW_FRAGMENTS)
// No row's mask has this bit, so a tap or a column that has it is always out of bounds.
#define NEVER (1u << 31)

int product, column_tile, first_row, g, t;
Accumulator acc[ROW_FRAGMENTS][COLUMN_FRAGMENTS];

// A coordinate is an offset in memory, and a mask of the taps or pixels that are in bounds.
#define Coord ivec2

// Returns the bits from `low` up to `high` among an axis's ten.
int bits_between(int axis, int low, int high) {
  return (((1 << clamp(high, 0, 10)) - 1) & -(1 << clamp(low, 0, 10))) << 10 * axis;
}

// Locates a row's first tap in the gradient, or with `in_result` its block of pixels in the result.
Coord coord_of(int row, bool in_result) {
  Coord coord = Coord(0);
  const bool exists = row < p.rows;
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    const int block = take_digit(row, p.axes[i].positions) * SPANS[i];
    const int x = block * STRIDES[i] + FIRSTS(product)[i], y = block + SHIFTS(product)[i];
    coord += in_result ? Coord(x * p.axes[i].result_stride, bits_between(i, -x, p.axes[i].inputs - x))
                      : Coord(y * p.axes[i].gradient_stride, bits_between(i, y + 1 - p.axes[i].outputs, y + 1));
  }
  return Coord(coord.x + row * (in_result ? p.result_stride : p.gradient_stride), exists ? coord.y : 0);
}

// Where a column lies within its row's block in the result.
Coord column_coord(int column) {
  const ivec4 place = unfold(column);
  Coord coord = Coord(place.w, column < COLUMNS ? 0 : NEVER);
  FOR(i, RANK) coord += Coord(place[i] * p.axes[i].result_stride, 1 << (10 * i + place[i]));
  return coord;
}

// These describe the step along K that is being loaded.
ivec3 taps = ivec3(0);
int channel = 0;
Address packets;
Coord step_coord;

Coord sources[GROUPS];
uvec4 pixels[GROUPS], weights[COLUMN_FRAGMENTS][2];

void locate_step(bool exists) {
  step_coord = Coord(channel, 0);
  FOR(i, RANK) step_coord += Coord(-taps[i] * p.axes[i].gradient_stride, 1 << (10 * i + taps[i]));
  if (!exists || (OUT_CHANNELS % 32 != 0 && channel + 8 * t >= OUT_CHANNELS)) step_coord.y = int(NEVER);
}

// Taps change faster than channels, so that neighbouring taps find their pixels in the nearest cache.
void advance(bool exists) {
  bool carries = true;
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    taps[i] += int(carries);
    carries = taps[i] == TAPS(product)[i];
    if (carries) taps[i] = 0;
  }
  if (carries) channel += 32;
  if (exists) packets += 16 * STEP_PACKETS;
  locate_step(exists);
}

void load_pixels(int group) {
  pixels[group] = uvec4(0);
  if ((sources[group].y & step_coord.y) == step_coord.y) {
    pixels[group] = load16(at(p.gradient, sources[group].x + step_coord.x, 2));
  }
}

void load_weights(int side) { FOR(j, COLUMN_FRAGMENTS) weights[j][side] = load16(packets + (2 * j + side) * 512); }

// A matrix that is indexed by anything but a literal ends up in memory.
#define SET_PAIR(matrix, i, word) (matrix[2 * i] = unpackFloat2x16(word).x, matrix[2 * i + 1] = unpackFloat2x16(word).y)
#define SET(matrix, a, b, c, d) \
  (SET_PAIR(matrix, 0, a), SET_PAIR(matrix, 1, b), SET_PAIR(matrix, 2, c), SET_PAIR(matrix, 3, d))

void multiply(int i, int side) {
  const uvec4 first = pixels[2 * i], second = pixels[2 * i + 1];
  MatrixB right;
  SET(right, first[2 * side], first[2 * side + 1], second[2 * side], second[2 * side + 1]);
  FOR(j, COLUMN_FRAGMENTS) {
    const uvec4 words = weights[j][side];
    MatrixA left;
    SET(left, words.x, words.z, words.y, words.w);
    acc[i][j] = coopMatMulAddNV(left, right, acc[i][j]);
  }
}

// Each register is loaded for the next step as soon as this one has used it.
void sum_over_taps() {
  FOR(own, GROUPS / 4) {
    const Coord coord = coord_of(first_row + 32 * own + 4 * g + t, false);
    FOR(i, 4) sources[4 * own + i] = subgroupShuffle(coord, 8 * i + g) + Coord(8 * t, 0);
  }
  packets = at(p.packed, (product * COLUMN_TILES + column_tile) * (MOST_STEPS * STEP_PACKETS) + 4 * g + t, 16);
  const int steps = TAPS(product).x * TAPS(product).y * TAPS(product).z * STEPS_PER_TAP;
  locate_step(true);
  FOR(group, GROUPS) load_pixels(group);
  FOR(side, 2) load_weights(side);

  // With one product the steps are constants, and unrolling a few dozen removes the arithmetic on their taps.
#if PRODUCTS == 1 && MOST_TAPS * ((OUT_CHANNELS + 31) / 32) <= 64
  [[unroll]]
#else
  [[dont_unroll]]
#endif
  for (int next = 1; next <= steps; ++next) {
    advance(next < steps);
    FOR(i, ROW_FRAGMENTS) multiply(i, 0);
    load_weights(0);
    FOR(i, ROW_FRAGMENTS) {
      multiply(i, 1);
      FOR(group, 2) load_pixels(2 * i + group);
    }
    load_weights(1);
  }
}

// The indices are the group of rows, the thread's two rows in a group, and `column_of`'s `i`.
float results[GROUPS][2][2 * COLUMN_FRAGMENTS];

#define TAKE(i, j, sum, e) results[2 * i + e / 2 % 2][e % 2][2 * j + e / 4] = sum[e]

void store_run(Address address, int group, int row, int first) {
  uvec4 words;
  FOR(i, (RUN + 1) / 2) {
    const int column = first + 2 * i;
    words[i] = pack_halves(results[group][row][column], results[group][row][column + min(RUN - 1, 1)]);
  }
  if (RUN == 1) store2(address, words.x);
  if (RUN == 2) store4(address, words.x);
  if (RUN == 4) store8(address, words.xy);
  if (RUN == 8) store16(address, words);
}

// Recomputes a result from only the taps that reach it, with no padding zeros.
float exact_sum(int row, int column) {
  const Coord source = coord_of(row, false);
  const ivec3 counts = TAPS(product);
  float sum = 0;
  [[dont_unroll]] for (int tap = 0; tap < counts.x * counts.y * counts.z && !isnan(sum); ++tap) {
    const ivec3 digits = ivec3(tap / (counts.y * counts.z), tap / counts.z % counts.y, tap % counts.z);
    Coord coord = Coord(0);
    FOR(i, RANK) coord += Coord(-digits[i] * p.axes[i].gradient_stride, 1 << (10 * i + digits[i]));
    const int position = position_of(product, digits, column);
    if (position < 0 || (source.y & coord.y) != coord.y) continue;
    [[dont_unroll]] for (int k = 0; k < OUT_CHANNELS && !isnan(sum); ++k) {
      const int filter_start = k * (SIZES.x * SIZES.y * SIZES.z * IN_CHANNELS);
      sum += half_from(load2(at(p.gradient, source.x + coord.x + k, 2))) *
             half_from(load2(at(p.weight, filter_start + position, 2)));
    }
  }
  return sum;
}

// Folded phases multiply by zeros at their neighbours' taps, which turns an infinity there into NaN. An element of
// the gradient reaches every column, so one result tells for its whole row.
void redo_non_finite_rows() {
  uint non_finite = 0;
  FOR(own, 2 * GROUPS) non_finite |= uint(!(abs(results[own / 2][own % 2][0]) < f32_from(0x7F800000))) << own;
  [[dont_unroll]] for (; non_finite != 0; non_finite &= non_finite - 1) {
    const int own = findLSB(non_finite), row = first_row + own / 2 * 8 + 2 * t + own % 2;
    const Coord coord = coord_of(row, true);
    [[dont_unroll]] for (int i = 0; i < 2 * COLUMN_FRAGMENTS; ++i) {
      const int column = column_of(column_tile, g, i);
      const Coord offset = column_coord(column);
      if ((coord.y & offset.y) == offset.y)
        store2(at(p.result, coord.x + offset.x, 2), half_bits(exact_sum(row, column)));
    }
  }
}

void store_acc() {
  FOR(i, ROW_FRAGMENTS) FOR(j, COLUMN_FRAGMENTS) {
    const Accumulator sum = acc[i][j];
    TAKE(i, j, sum, 0), TAKE(i, j, sum, 1), TAKE(i, j, sum, 2), TAKE(i, j, sum, 3);
    TAKE(i, j, sum, 4), TAKE(i, j, sum, 5), TAKE(i, j, sum, 6), TAKE(i, j, sum, 7);
  }
  Coord runs[2 * COLUMN_FRAGMENTS / RUN];
  FOR(run, runs.length()) runs[run] = column_coord(column_of(column_tile, g, run * RUN));
  FOR(own, GROUPS / 4) {
    const Coord own_coord = coord_of(first_row + 32 * own + 4 * g + t, true);
    FOR(i, 4) FOR(row, 2) {
      const Coord coord = subgroupShuffle(own_coord, 8 * i + 2 * t + row);
      FOR(run, runs.length()) {
        if ((coord.y & runs[run].y) != runs[run].y) continue;
        store_run(at(p.result, coord.x + runs[run].x, 2), 4 * own + i, row, run * RUN);
      }
    }
  }
}

// All products of some rows run side by side, so that they find the gradient in the cache.
void main() {
  const uint workgroup = WORKGROUP;
  column_tile = int(workgroup % COLUMN_TILES);
  product = int(workgroup / COLUMN_TILES % PRODUCTS);
  first_row = int(workgroup / (COLUMN_TILES * PRODUCTS) * (THREADS / 32) + gl_SubgroupID) * 8 * GROUPS;
  g = int(gl_SubgroupInvocationID >> 2);
  t = int(gl_SubgroupInvocationID & 3);
  if (first_row >= p.rows) return;

  FOR(i, ROW_FRAGMENTS) FOR(j, COLUMN_FRAGMENTS) acc[i][j] = Accumulator(0);
  sum_over_taps();
  store_acc();
  if (COLUMNS > IN_CHANNELS) redo_non_finite_rows();
}
