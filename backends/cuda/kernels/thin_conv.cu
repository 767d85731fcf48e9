// Convolutions whose window holds few values over all input channels, as in a network's first layer. They do
// too little arithmetic for tensor cores, so these kernels aim to move the output once at the speed of
// memory.
//
// A thread keeps the weights of four output channels, or their gradients, in registers and visits many
// pixels. Every tensor is channels-last. Before this text come tensor_cores.cuh and these constants:
//
//   Element                    the storage type
//   in_channels, out_channels  the latter a multiple of four
//   threads                    in a block; a multiple of out_channels / 4
//   Depth, Height, Width       the window's axes: size, stride, padding, dilation and whether it is present
//
// The sizes of the images are arguments, so that a new one compiles nothing.

constexpr int patch_size = Depth::size * Height::size * Width::size * in_channels;
constexpr int threads_per_pixel = out_channels / 4;
constexpr int pixels_per_block = threads / threads_per_pixel;

// These two mirror the structs in conv/thin.cpp.
struct Extent {
  unsigned input, output;
  // A division by `output` is a multiplication by 2^32 + multiplier, then a shift by 32 + shift.
  unsigned multiplier, shift;
};
struct Sizes {
  Extent depth, height, width;
  unsigned pixels;
};

// Where the window of an output pixel lies along one axis.
template <class Axis>
struct Span {
  // Takes this axis's coordinate off the flat index `pixel`, and leaves the index over the outer axes.
  __device__ Span(const Extent& extent, unsigned& pixel) {
    if constexpr (Axis::present) {
      const unsigned rest = (__umulhi(pixel, extent.multiplier) + pixel) >> extent.shift;
      start = int(pixel - rest * extent.output) * Axis::stride - Axis::padding;
      input = extent.input;
      pixel = rest;
    }
  }

  __device__ bool holds(int offset) const { return unsigned(start + offset) < unsigned(input); }

  int start = 0;
  int input = 1;
};

// Loads the inputs under the window of an output pixel, in the order of a filter's weights.
__device__ __forceinline__ void load_patch(const Element* __restrict__ x, const Sizes& sizes, unsigned pixel,
                                           float (&patch)[patch_size]) {
  const Span<Width> width(sizes.width, pixel);
  const Span<Height> height(sizes.height, pixel);
  const Span<Depth> depth(sizes.depth, pixel);
  const int64 corner =
      ((int64(pixel) * depth.input + depth.start) * height.input + height.start) * width.input + width.start;
  UNROLL for (int i = 0; i < patch_size; ++i) {
    const int tap = i / in_channels;
    const int across = tap % Width::size * Width::dilation;
    const int down = tap / Width::size % Height::size * Height::dilation;
    const int back = tap / Width::size / Height::size * Depth::dilation;
    const bool inside = width.holds(across) && height.holds(down) && depth.holds(back);
    const int64 offset = (int64(back) * height.input + down) * width.input + across;
    patch[i] = inside ? kiln::widen(x[(corner + offset) * in_channels + i % in_channels]) : 0.0F;
  }
}

__device__ int first_channel() { return threadIdx.x % threads_per_pixel * 4; }
__device__ unsigned first_pixel() { return blockIdx.x * pixels_per_block + threadIdx.x / threads_per_pixel; }

extern "C" __global__ void __launch_bounds__(threads)
    kiln_thin_conv(const Element* __restrict__ x, const Element* __restrict__ weight, Element* __restrict__ y,
                   Sizes sizes) {
  // Read straight from memory, the weights of neighbouring threads would lie four filters apart.
  __shared__ alignas(16) float staged[patch_size][out_channels];
  for (int i = threadIdx.x; i < patch_size * out_channels; i += threads) {
    staged[i % patch_size][i / patch_size] = kiln::widen(weight[i]);
  }
  __syncthreads();
  float filters[patch_size][4];
  UNROLL for (int i = 0; i < patch_size; ++i) {
    kiln::load(&staged[i][first_channel()], filters[i][0], filters[i][1], filters[i][2], filters[i][3]);
  }

#pragma unroll 2
  for (unsigned pixel = first_pixel(); pixel < sizes.pixels; pixel += gridDim.x * pixels_per_block) {
    float patch[patch_size];
    load_patch(x, sizes, pixel, patch);
    float sums[4] = {};
    UNROLL for (int i = 0; i < patch_size * 4; ++i) sums[i % 4] =
        fmaf(patch[i / 4], filters[i / 4][i % 4], sums[i % 4]);
    kiln::store(y + int64(pixel) * out_channels + first_channel(), sums[0], sums[1], sums[2], sums[3]);
  }
}

// Adds up the sums of a block's threads, as many window positions at a time as fit in shared memory.
__device__ __forceinline__ void store_block_sums(const float (&sums)[patch_size][4], float* parts) {
  constexpr int batch = patch_size < 10 ? patch_size : 10;
  __shared__ alignas(16) float staged[batch][pixels_per_block * out_channels];
  UNROLL for (int first = 0; first < patch_size; first += batch) {
    const int count = min(batch, patch_size - first);
    __syncthreads();
    UNROLL for (int i = 0; i < count; ++i) {
      const float(&sum)[4] = sums[first + i];
      kiln::store(&staged[i][threadIdx.x * 4], sum[0], sum[1], sum[2], sum[3]);
    }
    __syncthreads();
    for (int item = threadIdx.x; item < count * out_channels; item += threads) {
      const int i = item / out_channels;
      const int channel = item % out_channels;
      float total = 0;
      for (int slot = 0; slot < pixels_per_block; ++slot) total += staged[i][slot * out_channels + channel];
      parts[(channel * patch_size + first + i) * gridDim.x + blockIdx.x] = total;
    }
  }
}

// Writes each block's partial sum of the weight's gradient, as parts[weight][block].
extern "C" __global__ void __launch_bounds__(threads)
    kiln_thin_conv_weight_grad(const Element* __restrict__ x, const Element* __restrict__ y_grad,
                               float* __restrict__ parts, Sizes sizes) {
  float sums[patch_size][4] = {};
#pragma unroll 4
  for (unsigned pixel = first_pixel(); pixel < sizes.pixels; pixel += gridDim.x * pixels_per_block) {
    float grad[4];
    kiln::load(y_grad + int64(pixel) * out_channels + first_channel(), grad[0], grad[1], grad[2], grad[3]);
    float patch[patch_size];
    load_patch(x, sizes, pixel, patch);
    UNROLL for (int i = 0; i < patch_size * 4; ++i) sums[i / 4][i % 4] =
        fmaf(patch[i / 4], grad[i % 4], sums[i / 4][i % 4]);
  }
  store_block_sums(sums, parts);
}

// A block of one warp adds the parts of one weight. The order is fixed, so the result repeats bit for bit.
extern "C" __global__ void __launch_bounds__(32)
    kiln_thin_conv_add_parts(const float* __restrict__ parts, Element* __restrict__ weight_grad, int count) {
  float total = 0;
#pragma unroll 8
  for (int part = threadIdx.x; part < count; part += 32) total += parts[blockIdx.x * count + part];
  total = warp_sum(total);
  if (threadIdx.x == 0) kiln::store(weight_grad + blockIdx.x, total);
}
