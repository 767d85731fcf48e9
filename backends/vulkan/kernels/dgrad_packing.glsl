// What `dgrad_weights.comp` and `dgrad_direct.comp` agree on. conv/dgrad_direct.cpp defines the macros: the
// window and the `runtime::PhaseForm` as an ivec3 for each of their numbers, and functions of a product's
// number for those of its groups.
//
// A subgroup computes PIECE_COLUMNS columns of one product, in steps of 32 output channels of one tap. Thread
// `4 * g + t` multiplies the channels from `8 * t` on, and ends up with runs of RUN neighbouring columns. The
// weights lie as [product, piece, step, unit of 16 columns, half of the step, thread] packets of 16 bytes.

#define PIECE_COLUMNS (16 * COLUMN_UNITS)
#define PIECES ((COLUMNS + PIECE_COLUMNS - 1) / PIECE_COLUMNS)
#define STEPS_PER_TAP ((OUT_CHANNELS + 31) / 32)
#define MOST_STEPS (MOST_TAPS * STEPS_PER_TAP)
#define STEP_PACKETS (64 * COLUMN_UNITS)

// The column behind a thread's i-th row of sums, of which it has two in each unit.
int column_of(int piece, int g, int i) { return piece * PIECE_COLUMNS + (i / RUN * 8 + g) * RUN + i % RUN; }

// The column's pixel within its block, and in `w` its input channel.
ivec4 unfold(uint column) {
  ivec4 place = ivec4(0, 0, 0, column % IN_CHANNELS);
  column /= IN_CHANNELS;
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    place[i] = int(column % uint(WIDTHS[i]));
    column /= uint(WIDTHS[i]);
  }
  return place;
}

// Of the weight's element for the first output channel, or -1 where the product multiplies by zero.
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
