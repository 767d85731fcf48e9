// Adds up the partial sums of split-K, which lie at A's address, in a fixed order. LANES threads share four
// results.

#define COLUMNS (THREADS / LANES)
shared T4 exchange[THREADS];

void main() {
  const int packets = (p.counts[B] + 3) / 4, parts = (p.depth + p.part_depth - 1) / p.part_depth;
  const int packet = WORKGROUP * COLUMNS + THREAD % COLUMNS, row = packet / packets;
  const int matrix = row / p.counts[A], m = row - matrix * p.counts[A], n = 4 * (packet - row * packets);

  T4 sum = T4(0);
  for (int part = THREAD / COLUMNS; part < parts && matrix < p.batch; part += LANES) {
    const Address address = part_address(p.operands[A].data, part * p.batch + matrix, m, n);
#if ELEMENT_BYTES == 8
    sum += load_four(address);
#else
    sum += uintBitsToFloat(load16(address));
#endif
  }
  exchange[THREAD] = sum;
  barrier();
  if (THREAD >= COLUMNS || matrix >= p.batch) return;
  for (int lane = 1; lane < LANES; ++lane) sum += exchange[THREAD + lane * COLUMNS];
  store_results(matrix, m, n, sum);
}
