// The GEMM that the product shaders solve: C(m, n) = sum over k of A(m, k) B(k, n), for each of a batch. `depth` is
// the extent of k. Convolutions are implicit GEMMs, whose operands are never stored as matrices. product.hpp has
// the same structs, and product_shader.cpp defines the macros.

#define MATMUL 0
#define CONV 1
#define DATA_GRAD 2
#define WEIGHT_GRAD 3
#define FOLDED_DATA_GRAD 4

#define LOWER 1
#define UPPER 2

#define A 0
#define B 1

#if ELEMENT_BYTES == 8
#define T double
#define T4 dvec4
#else
#define T float
#define T4 vec4
#endif

struct Matrix {
  Address data;
  // `stride` is along m for A and C, and along n for B. `depth_stride` is along the other axis.
  int stride, depth_stride;
  int batch_stride, unused;
};

struct Axis {
  Divisor pixels, taps;
  int size, stride, dilation, origin;
  int image_stride, step, result_stride;
  Divisor width;
  int first, extent;
};

PARAMETERS {
  Matrix operands[2];
  Matrix result, addend;
  int counts[2];
  int depth, part_depth, batch;
#if PASS != MATMUL
  Divisor channels;
  Axis axes[RANK];
#endif
#if HAS_NEST
  PROGRAM_PARAMETERS
#endif
};
PUSH_CONSTANTS;

// A coord holds an element's coordinates in the image, if the operand is one, and in `w` its offset in memory. It
// is the sum of one coord for each of the element's two indices.

#define IMAGE (PASS == MATMUL ? -1 : PASS == WEIGHT_GRAD ? B : A)

#if PASS != MATMUL
// Where the window of a pixel starts.
ivec4 pixel_coord(int pixel) {
  ivec4 coord = ivec4(0);
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    coord[i] = take_digit(pixel, p.axes[i].pixels) * p.axes[i].stride + p.axes[i].origin;
    coord.w += coord[i] * p.axes[i].image_stride;
  }
  coord.w += pixel * p.operands[IMAGE].stride;
  return coord;
}

// Where a channel of a tap lies within the window, or in the data gradient's weights.
ivec4 feature_coord(int feature, bool in_weights) {
  ivec4 coord = ivec4(0);
  coord.w = take_digit(feature, p.channels) * (in_weights ? p.operands[B].depth_stride : 1);
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    const int tap = i == 0 ? feature : take_digit(feature, p.axes[i].taps);
    coord[i] = tap * p.axes[i].dilation;
    coord.w += in_weights ? tap * p.axes[i].step : coord[i] * p.axes[i].image_stride;
  }
  return coord;
}
#endif

// These tell whether an operand is contiguous along k, and whether it can be loaded as aligned vectors.
#define RUNS_ALONG_K(operand) (operand == A ? A_RUNS_ALONG_K : B_RUNS_ALONG_K)
#define IS_PACKED(operand) (operand == A ? A_IS_PACKED : B_IS_PACKED)

// Whether the element of an operand at k and at `index`, its m or n, is in memory. If not, it is zero.
bool locate(int operand, int index, int k, out int position) {
#if PASS != MATMUL
  if (operand == IMAGE) {
    const ivec4 coord = pixel_coord(operand == A ? index : k) + feature_coord(operand == A ? k : index, false);
    position = coord.w;
    bool inside = true;
    [[unroll]] for (int i = 0; i < RANK; ++i) inside = inside && uint(coord[i]) < uint(p.axes[i].size);
    return inside;
  }
  if (PASS == DATA_GRAD) {
    position = index + feature_coord(k, true).w;
    return true;
  }
#endif
  const int stride = IS_PACKED(operand) && !RUNS_ALONG_K(operand) ? 1 : p.operands[operand].stride;
  const int depth_stride = IS_PACKED(operand) && RUNS_ALONG_K(operand) ? 1 : p.operands[operand].depth_stride;
  position = index * stride + k * depth_stride;
  return true;
}

#if ELEMENT_BYTES == 8
#define load_element load8
#define store_element store8
#elif ELEMENT_BYTES == 4
#define load_element load4
#define store_element store4
#else
#define load_element load2
#define store_element store2
#endif

T4 load_four(Address address) {
#if ELEMENT_BYTES == 8
  const uvec4 low = load16(address), high = load16(at(address, 1, 16));
  return T4(widen(low.xy), widen(low.zw), widen(high.xy), widen(high.zw));
#elif ELEMENT_BYTES == 4
  return uintBitsToFloat(load16(address));
#else
  const uvec2 words = load8(address);
  return T4(widen(words.x), widen(words.x >> 16), widen(words.y), widen(words.y >> 16));
#endif
}

void store_four(Address address, T4 values) {
#if ELEMENT_BYTES == 8
  store16(address, uvec4(narrow(values.x), narrow(values.y)));
  store16(at(address, 1, 16), uvec4(narrow(values.z), narrow(values.w)));
#elif ELEMENT_BYTES == 4
  store16(address, floatBitsToUint(values));
#elif defined(MMA_M)
  store8(address, uvec2(pack_halves(values.x, values.y), pack_halves(values.z, values.w)));
#else
  const uvec4 bits = uvec4(narrow(values.x), narrow(values.y), narrow(values.z), narrow(values.w));
  store8(address, bits.xz | bits.yw << 16);
#endif
}

#if PASS == FOLDED_DATA_GRAD
// Whether a result lies in the image. The blocks of pixels that rows stand for may hang over its edges.
bool unfold(int m, int n, out int position) {
  bool inside = m < p.counts[A] && n < p.counts[B];
  position = 0;
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    const int pixel = take_digit(m, p.axes[i].pixels);
    const int place = p.axes[i].first + pixel * p.axes[i].step + take_digit(n, p.axes[i].width);
    inside = all(bvec2(inside, uint(place) < uint(p.axes[i].extent)));
    position += place * p.axes[i].result_stride;
  }
  position += m * p.result.stride;
  return inside;
}

void store_results(int matrix, int m, int n, T4 values) {
  int position;
  if (RESULT_IS_PACKED) {
    if (unfold(m, n, position)) store_four(at(p.result.data, position, ELEMENT_BYTES), values);
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (unfold(m, n + i, position)) {
      store_element(at(p.result.data, position, ELEMENT_BYTES), narrow(values[i]));
    }
  }
}
#else
// Finishes and stores the four results from (m, n) on, as far as they exist.
void store_results(int matrix, int m, int n, T4 values) {
  // An early return would keep the compiler from sharing the arithmetic between a thread's calls.
  const bool inside = m < p.counts[A] && n < p.counts[B];
#if HAS_ADDEND
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const ivec2 place = min(ivec2(m, n + i), ivec2(p.counts[A], p.counts[B]) - 1);
    const int offset = place.x * p.addend.stride + place.y * p.addend.depth_stride;
    values[i] +=
        widen(load_element(at(p.addend.data, matrix * p.addend.batch_stride + offset, ELEMENT_BYTES)));
  }
#endif
#if HAS_RELU
  values = mix(values, T4(0), lessThan(values, T4(0)));
#endif

  int position = matrix * p.result.batch_stride + n;
#if PASS == DATA_GRAD
  [[unroll]] for (int i = RANK - 1; i >= 0; --i) {
    position += take_digit(m, p.axes[i].pixels) * p.axes[i].result_stride;
  }
#endif
  position += m * p.result.stride;
  if (RESULT_IS_PACKED) {
    if (inside) store_four(at(p.result.data, position, ELEMENT_BYTES), values);
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const Address address = at(p.result.data, position + i, ELEMENT_BYTES);
    if (inside && n + i < p.counts[B]) store_element(address, narrow(values[i]));
  }
}
#endif

// With split-K, `product_parts.comp` adds up the partial sums. They are stored as T in rows that are padded to a
// multiple of four, and this returns the address of four of them.
Address part_address(Address parts, int matrix, int m, int n) {
  return at(parts, (matrix * p.counts[A] + m) * ((p.counts[B] + 3) / 4) + n / 4,
      ELEMENT_BYTES == 8 ? 32 : 16);
}
