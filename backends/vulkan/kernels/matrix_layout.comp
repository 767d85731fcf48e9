// Finds out whether the threads of a subgroup hold the elements of cooperative matrices where
// `dgrad_direct.comp` expects them. It stores, for each thread, how many are elsewhere.

PARAMETERS { Address misplaced; };
PUSH_CONSTANTS;

shared uint halves[128];
shared float singles[256];

void main() {
  for (int i = THREAD; i < 256; i += THREADS) singles[i] = i;
  for (int i = THREAD; i < 128; i += THREADS) halves[i] = pack_halves(2 * i, 2 * i + 1);
  barrier();
  MatrixA left;
  MatrixB right;
  Accumulator sum;
  coopMatLoadNV(left, halves, 0, 8, false);
  coopMatLoadNV(right, halves, 0, 8, true);
  coopMatLoadNV(sum, singles, 0, 16, false);

  uint misplaced = 0;
  for (int i = 0; i < 8; ++i) {
    const float place = (THREAD / 4 + i / 4 * 8) * 16 + THREAD % 4 * 2 + i % 2 + i / 2 % 2 * 8;
    misplaced += uint(float(left[i]) != place) + uint(float(right[i]) != place) + uint(sum[i] != place);
  }
  store4(at(p.misplaced, THREAD, 4), misplaced);
}
