// The layout of the packed weights, which `dgrad_weights.comp` writes and `dgrad_direct.comp` reads.
// conv/dgrad_direct.cpp defines the macros: an ivec3 for each field of the window and of the `runtime::PhaseForm`,
// and a function of the product's number for each field of its groups.
//
// A subgroup computes TILE_COLUMNS columns of one product, in steps of 32 output channels of one tap. Thread
// `4 * g + t` multiplies the channels from `8 * t` on, and ends up with runs of RUN neighbouring columns. The
// weights lie as [product, column tile, step, fragment of 16 columns, half of the step, thread] packets of 16 bytes.

#define TILE_COLUMNS (16 * COLUMN_FRAGMENTS)
#define COLUMN_TILES ((COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS)
#define STEPS_PER_TAP ((OUT_CHANNELS + 31) / 32)
#define MOST_STEPS (MOST_TAPS * STEPS_PER_TAP)
#define STEP_PACKETS (64 * COLUMN_FRAGMENTS)

// Returns the result's column for a thread's i-th row of accumulators, of which it has two in each fragment.
int column_of(int column_tile, int g, int i) { return column_tile * TILE_COLUMNS + (i / RUN * 8 + g) * RUN + i % RUN; }

// Returns the column's pixel within its block, and in `w` its input channel.
ivec4 unfold(uint column) {
  ivec4 place = ivec4(0, 0, 0, column % IN_CHANNELS);
  column /= IN_CHANNELS;
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    place[i] = int(column % uint(WIDTHS[i]));
    column /= uint(WIDTHS[i]);
  }
  return place;
}

// Returns the weight's offset for the first output channel, or -1 where the product multiplies by zero.
int position_of(int product, ivec3 taps, int column) {
  const ivec4 place = unfold(column);
  const ivec3 spread = FIRSTS(product) + place.xyz + PADDINGS - (SHIFTS(product) - taps) * STRIDES;
  bool is_present = column < COLUMNS;
  int position = 0;
  FOR(i, RANK) {
    const uint tap = uint(spread[i]) / uint(DILATIONS[i]);
    is_present = is_present && spread[i] >= 0 && tap * DILATIONS[i] == spread[i] && tap < SIZES[i];
    position = position * SIZES[i] + int(tap);
  }
  return is_present ? position * IN_CHANNELS + place.w : -1;
}
