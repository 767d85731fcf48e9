// One step of an LSTM or a GRU, or of its gradient: the product with the recurrent weights, and then the cell. A
// workgroup owns TILE samples by TILE units. Each subgroup sums one slice of the depth for one of COLUMNS gates,
// straight from device memory, since it uses no operand twice. gated_recurrence.cpp defines the macros.

PARAMETERS {
  // [samples rounded up to a tile, DEPTH], in tiles: this step's left factor, and the next one's.
  Address factor, next_factor;
  // [COLUMNS * SIZE, DEPTH], in tiles.
  Address weight;
  // The rest are rows for this step, as `Parameters` on the host describes them.
  Address given, previous, activations, cells, result, extra, carry;
  int batch, is_first, is_last;
};
PUSH_CONSTANTS;

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Packets { uvec4 packets[]; };

#define GATES (IS_LSTM ? 4 : 3)
#define STEPS ((DEPTH / MMA_K + SLICES - 1) / SLICES)
shared uvec4 sums[COLUMNS * SLICES * TILE * TILE / 4];

#define ROUND 8
#define DEPTH_OF(step) ((slice * STEPS + round_ * ROUND + step) * MMA_K)
#define FOR_EACH_STEP(step) \
  FOR(step, ROUND) if (round_ * ROUND + step < STEPS && (STEPS * SLICES * MMA_K == DEPTH || DEPTH_OF(step) < DEPTH))

// Each tile of a factor is contiguous, so that a subgroup's load touches few cache lines.
int tiled(int row, int k) { return (row / TILE * DEPTH + k / TILE * TILE + row % TILE) * TILE + k % TILE; }

int sample_, unit;
bool has_element;

void fetch();

void multiply(int first_sample, int first_unit) {
  const int gate = int(gl_SubgroupID) % COLUMNS, slice = int(gl_SubgroupID) / COLUMNS;
  Packets left = Packets(at(p.factor, first_sample, 2 * DEPTH));
  Packets right = Packets(at(p.weight, gate * SIZE + first_unit, 2 * DEPTH));
  Accumulator acc[TILE / MMA_M][TILE / MMA_N];
  FOR(i, TILE / MMA_M) FOR(j, TILE / MMA_N) acc[i][j] = Accumulator(0);
  // A round's loads, and the cell's, are all under way before the first is used, so their latencies overlap.
  FOR(round_, (STEPS + ROUND - 1) / ROUND) {
    MatrixA a[ROUND][TILE / MMA_M];
    MatrixB b[ROUND][TILE / MMA_N];
    FOR_EACH_STEP(step) {
      const int k = DEPTH_OF(step);
      FOR(i, TILE / MMA_M) coopMatLoadNV(a[step][i], left.packets, tiled(i * MMA_M, k) / 8, TILE / 8, false);
      FOR(j, TILE / MMA_N) coopMatLoadNV(b[step][j], right.packets, tiled(j * MMA_N, k) / 8, TILE / 8, true);
    }
    if (round_ == 0 && has_element) fetch();
    FOR_EACH_STEP(step) {
      FOR(i, TILE / MMA_M) FOR(j, TILE / MMA_N) acc[i][j] = coopMatMulAddNV(a[step][i], b[step][j], acc[i][j]);
    }
  }
  FOR(i, TILE / MMA_M) FOR(j, TILE / MMA_N) {
    coopMatStoreNV(acc[i][j], sums, ((int(gl_SubgroupID) * TILE + i * MMA_M) * TILE + j * MMA_N) / 4, TILE / 4, false);
  }
}

float product(int gate) {
  float total = 0;
  FOR(slice, SLICES) {
    total += uintBitsToFloat(sums[((slice * COLUMNS + gate) * TILE * TILE + THREAD) / 4][THREAD % 4]);
  }
  return total;
}

// Each of these takes this thread's element of a gate, in rows of `gates` gates.
int place_of(int gate, int gates) { return (sample_ * gates + gate) * SIZE + unit; }
float read(Address rows, int gate, int gates) { return half_from(load2(at(rows, place_of(gate, gates), 2))); }
void write(Address rows, int gate, int gates, float value) { store2(at(rows, place_of(gate, gates), 2), half_bits(value)); }
void pass_on(int gate, float value) { store2(at(p.next_factor, tiled(sample_, gate * SIZE + unit), 2), half_bits(value)); }
float read_wide(Address rows) { return f32_from(load4(at(rows, place_of(0, 1), 4))); }
void write_wide(Address rows, float value) { store4(at(rows, place_of(0, 1), 4), f32_bits(value)); }

float sigmoid(float x) { return divide(1.0, 1.0 + exp(-x)); }

vec4 gates;
float previous;

#if IS_BACKWARD
float gradient, carry, cell;

void fetch() {
  carry = p.is_first == 0 ? read_wide(p.carry) : IS_LSTM ? read(p.extra, 0, 1) : 0;
  if (p.is_last != 0) return;
  gradient = read(p.given, 0, 1);
  FOR(gate, 4) gates[gate] = read(p.activations, gate, 4);
  previous = IS_LSTM ? read_wide(p.previous) : read(p.previous, 0, 1);
  if (IS_LSTM) cell = read_wide(p.cells);
}

void finish() {
  const float passed = (p.is_first == 0 ? product(0) : 0) + (IS_LSTM ? 0 : carry);
  if (p.is_last != 0) {
    write(p.result, 0, 1, passed);
    if (IS_LSTM) write(p.extra, 0, 1, carry);
    return;
  }
  const float dh = passed + gradient;
  vec4 slopes = gates * (1 - gates);
  slopes[2] = 1 - gates[2] * gates[2];
  if (IS_LSTM) {
    const float squashed = tanh(cell);
    const float dc = carry + dh * gates[3] * (1 - squashed * squashed);
    slopes *= vec4(dc * gates[2], dc * previous, dc * gates[0], dh * squashed);
    write_wide(p.carry, dc * gates[1]);
  } else {
    slopes[2] *= dh * (1 - gates[1]);
    slopes.xy *= vec2(slopes[2] * gates[3], dh * (previous - gates[2]));
    FOR(gate, 3) write(p.extra, gate, 3, slopes[gate]);
    slopes[2] *= gates[0];
    write_wide(p.carry, dh * gates[1]);
  }
  FOR(gate, GATES) {
    write(p.result, gate, GATES, slopes[gate]);
    pass_on(gate, slopes[gate]);
  }
}
#else
vec3 bias;

void fetch() {
  FOR(gate, GATES) gates[gate] = read(p.given, gate, GATES);
  previous = IS_LSTM ? read_wide(p.previous) : half_from(load2(at(p.factor, tiled(sample_, unit), 2)));
  if (!IS_LSTM) FOR(gate, 3) bias[gate] = half_from(load2(at(p.extra, gate * SIZE + unit, 2)));
}

void finish() {
  float h;
  FOR(gate, 2) gates[gate] = sigmoid(gates[gate] + product(gate) + (IS_LSTM ? 0 : bias[gate]));
  if (IS_LSTM) {
    gates.zw = vec2(tanh(gates[2] + product(2)), sigmoid(gates[3] + product(GATES - 1)));
    const float c = gates[1] * previous + gates[0] * gates[2];
    write_wide(p.cells, c);
    if (p.is_last != 0) write(p.extra, 0, 1, c);
    h = gates[3] * tanh(c);
  } else {
    gates[3] = product(2) + bias[2];
    gates[2] = tanh(gates[2] + gates[0] * gates[3]);
    h = gates[2] + gates[1] * (previous - gates[2]);
  }
  FOR(gate, 4) write(p.activations, gate, 4, gates[gate]);
  write(p.result, 0, 1, h);
  pass_on(0, h);
}
#endif

void main() {
  const int first_sample = WORKGROUP / (SIZE / TILE) * TILE, first_unit = WORKGROUP % (SIZE / TILE) * TILE;
  sample_ = first_sample + THREAD / TILE;
  unit = first_unit + THREAD % TILE;
  has_element = THREAD < TILE * TILE && sample_ < p.batch;
  multiply(first_sample, first_unit);
  barrier();
  if (has_element) finish();
}
