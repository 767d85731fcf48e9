// Packs a dense channels-last weight for `dgrad_direct.comp`, a thread for each packet.

PARAMETERS { Address weight, packed; };
PUSH_CONSTANTS;

void main() {
  const int packet = WORKGROUP * THREADS + THREAD;
  const int step = packet / STEP_PACKETS % MOST_STEPS,
            column_tile = packet / (STEP_PACKETS * MOST_STEPS) % COLUMN_TILES;
  const int product = packet / (STEP_PACKETS * MOST_STEPS * COLUMN_TILES);
  const ivec3 counts = TAPS(product);
  const int all_taps = counts.x * counts.y * counts.z;
  if (product >= PRODUCTS || step >= all_taps * STEPS_PER_TAP) return;

  const int tap = step % all_taps;
  const ivec3 taps = ivec3(tap / (counts.y * counts.z), tap / counts.z % counts.y, tap % counts.z);
  const int first_channel = step / all_taps * 32 + packet % 4 * 8 + packet / 32 % 2 * 4;
  uvec4 words = uvec4(0);
  FOR(row, 2) {
    const int column = column_of(column_tile, packet / 4 % 8, packet / 64 % COLUMN_FRAGMENTS * 2 + row);
    const int position = position_of(product, taps, column);
    if (position < 0 || first_channel >= OUT_CHANNELS) continue;
    FOR(k, 4) {
      const int filter_start = (first_channel + k) * (SIZES.x * SIZES.y * SIZES.z * IN_CHANNELS);
      words[k / 2 * 2 + row] |= load2(at(p.weight, filter_start + position, 2)) << 16 * (k % 2);
    }
  }
  store16(at(p.packed, packet, 16), words);
}
