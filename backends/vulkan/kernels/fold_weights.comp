// Lays out the weights of one product of a `runtime::PhaseForm` as [taps..., output channel, width..., input
// channel], a thread for each element. conv/fold_weights.cpp has the same structs, and defines LOAD and
// STORE. Negative zero stands for a tap that is absent, so a weight of -0 is stored as +0.

struct Axis {
  Divisor width, taps, dilation;
  // Tap `m` of column `i` is `first + i + m * distance` into the dilated window.
  int first, distance, size;
};

PARAMETERS {
  Address weight, folded;
  Divisor in_channels, out_channels;
  Axis axes[3];
  int count;
};
PUSH_CONSTANTS;

void main() {
  const int element = WORKGROUP * THREADS + THREAD;
  if (element >= p.count) return;
  int rest = element;
  int position = take_digit(rest, p.in_channels), stride = p.in_channels.value;
  ivec3 taps;
  [[unroll]] for (int i = 2; i >= 0; --i) taps[i] = p.axes[i].first + take_digit(rest, p.axes[i].width);
  const int filter_number = take_digit(rest, p.out_channels);

  bool is_present = true;
  [[unroll]] for (int i = 2; i >= 0; --i) {
    int tap = taps[i] + take_digit(rest, p.axes[i].taps) * p.axes[i].distance;
    is_present = is_present && tap >= 0 && take_digit(tap, p.axes[i].dilation) == 0 && tap < p.axes[i].size;
    position += tap * stride;
    stride *= p.axes[i].size;
  }
  Bits bits = ABSENT_TAP;
  if (is_present) {
    bits = LOAD(at(p.weight, position + filter_number * stride, ELEMENT_BYTES));
    if (bits == ABSENT_TAP) bits = Bits(0);
  }
  STORE(at(p.folded, element, ELEMENT_BYTES), bits);
}
