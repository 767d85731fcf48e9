// The PTX that Kiln's hand-written kernels are made of, from one warp's `mma.sync` to Hopper's TMA and
// `wgmma`. Functions are named after their instructions, and this text needs only the prelude before it.
//
// `T` is the operands' type: kiln::Half, kiln::BFloat16, or float for TF32. Accumulators are f32. Of every 8
// columns of a warp's 16 rows, a thread holds columns `lane % 4 * 2` and the next, first in row `lane / 4`
// and then in the row 8 below.

#define UNROLL _Pragma("unroll")

// A chunk is the unit of `cp.async`, of `ldmatrix` and of descriptors. The 128-byte swizzle stores chunk `c`
// of line `l` at `c ^ l % 8` to avoid bank conflicts. It goes by the address, so tiles align to its period.
constexpr int chunk_bytes = 16, line_bytes = 128, line_chunks = 8, swizzle_bytes = 1024;
__device__ inline int swizzled_offset(unsigned line, unsigned chunk) {
  return line * line_bytes + (chunk ^ (line % line_chunks)) * chunk_bytes;
}

// ---- Warps

__device__ inline int lane() { return threadIdx.x % 32; }
// The shuffle tells the compiler that the result is uniform across the warp.
__device__ inline unsigned warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }
__device__ __forceinline__ float warp_sum(float x) {
  UNROLL for (int mask = 16; mask > 0; mask /= 2) x += __shfl_xor_sync(~0U, x, mask);
  return x;
}

// ---- Operand types

template <class T>
constexpr bool is_f16 = false;
template <>
constexpr bool is_f16<kiln::Half> = true;

// Assembly must be a string literal, so this picks `EMIT(type, k, ...)` with PTX's names for T and for the
// K extent of one instruction, which is always two chunks.
#define FOR_TYPE(T, EMIT, ...)   \
  if constexpr (sizeof(T) == 4)  \
    EMIT(tf32, k8, __VA_ARGS__); \
  else if constexpr (is_f16<T>)  \
    EMIT(f16, k16, __VA_ARGS__); \
  else                           \
    EMIT(bf16, k16, __VA_ARGS__)

// Tensor cores truncate to TF32, which would bias every product towards zero, so operands are rounded first.
__device__ __forceinline__ unsigned round_to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// Rounds two neighbours to a half type, in one instruction where there is one.
template <class T>
__device__ __forceinline__ unsigned pack_pair(const float* pair) {
  unsigned word;
#if __CUDA_ARCH__ >= 800
  if constexpr (is_f16<T>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
  if constexpr (!is_f16<T>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
#else
  const kiln::Pack<T, 2> pack = {{kiln::Narrow<T>::from(pair[0]), kiln::Narrow<T>::from(pair[1])}};
  word = *reinterpret_cast<const unsigned*>(&pack);
#endif
  return word;
}

// ---- Asynchronous copies to shared memory, from sm_80 on

// Copies zeros unless `is_present`. Earlier GPUs, and copies of under 4 bytes, use a plain load and store.
template <int Bytes>
__device__ __forceinline__ void cp_async(void* target, const void* source, bool is_present) {
#if __CUDA_ARCH__ >= 800
  const int count = is_present ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
                 "r"(count)
                 : "memory");
  } else if constexpr (Bytes >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(target)), "l"(source),
                 "n"(Bytes), "r"(count)
                 : "memory");
  } else
#endif
  {
    using Word = typename kiln::WordOf<Bytes>::Type;
    *static_cast<Word*>(target) = is_present ? *static_cast<const Word*>(source) : Word{};
  }
}

__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PendingGroups>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PendingGroups) : "memory");
}
__device__ inline void cp_async_wait_all() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// ---- One warp's MMA, from sm_75 on for f16 and from sm_80 on for the other types

// Loads four matrices of 8 rows by one chunk. Each lane gives the address of one of those 32 rows.
template <bool Transposes = false>
__device__ __forceinline__ void ldmatrix(unsigned (&words)[4], const void* row) {
#define LDMATRIX(form)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(shared_address(row))                                                 \
               : "memory")
  if constexpr (Transposes) LDMATRIX(".trans");
  if constexpr (!Transposes) LDMATRIX("");
}

// Adds `A B` to the thread's four accumulators of a 16 by 8 tile.
template <class T>
__device__ __forceinline__ void mma_sync(float* d, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
#define MMA_SYNC(type, k, ...)                                               \
  asm("mma.sync.aligned.m16n8" #k ".row.col.f32." #type "." #type            \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : __VA_ARGS__)
  FOR_TYPE(T, MMA_SYNC, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  // Turing's instruction has the same layout and half the K extent.
  UNROLL for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

// The host encodes this for Hopper's TMA as a CUtensorMap, and passes it as a `__grid_constant__` parameter.
struct alignas(64) TensorMap {
  __device__ void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  unsigned long long words[16];
};

#if __CUDA_ARCH__ == 900

// ---- Hopper: pipelines between producer and consumer warps

// Picks one lane. Unlike `lane() == 0`, this lets the compiler know that only one runs the branch.
__device__ inline bool elect_one() {
  int elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

// The reverse of `ldmatrix`.
__device__ __forceinline__ void stmatrix(void* row, const unsigned (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and `wgmma`.
__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A phase of this barrier in shared memory ends once all arrivals and all expected bytes of TMA are in.
class Mbarrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  __device__ void expect_tx(int bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  __device__ void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }
  __device__ void wait(int parity) {
    for (int is_over = 0; !is_over;) {
      asm volatile(
          "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
          : "=r"(is_over)
          : "r"(address()), "r"(parity)
          : "memory");
    }
  }
  __device__ unsigned address() const { return shared_address(&state_); }

 private:
  unsigned long long state_;
};

// A position in a ring of stages, with the parity of the phase that their barriers are in.
template <int Stages>
struct PipelineState {
  __device__ void advance() {
    if (++index < Stages) return;
    index = 0;
    parity ^= 1;
  }

  int index = 0;
  int parity = 0;
};

// ---- Hopper: TMA. One thread starts a copy to the shared address `target`, and `full` counts its bytes.

template <int Bytes>
__device__ void tma_load_bytes(unsigned target, const void* source, const Mbarrier& full) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "n"(Bytes), "r"(full.address())
      : "memory");
}

// These load the map's box at the coordinates, which go from the innermost out, with zeros outside the
// tensor.
__device__ inline void tma_load(unsigned target, const TensorMap& map, const int (&at)[2],
                                const Mbarrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(target),
      "l"(&map), "r"(full.address()), "r"(at[0]), "r"(at[1])
      : "memory");
}
__device__ inline void tma_load(unsigned target, const TensorMap& map, const int (&at)[4],
                                const Mbarrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, "
      "%6}], [%2];" ::"r"(target),
      "l"(&map), "r"(full.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
      : "memory");
}

// Loads the map's number of pixels of a channels-last tensor from `start` on, each moved by the filter tap's
// `offsets`. The walk wraps from row to row and from image to image, and reads zeros outside the tensor.
template <int Rank>
__device__ void tma_load_im2col(unsigned target, const TensorMap& map, int channel, const int (&start)[Rank],
                                int image, const unsigned short (&offsets)[Rank], const Mbarrier& full) {
  constexpr int last = Rank - 1, middle = Rank > 1 ? Rank - 2 : 0;
#define IM2COL(axes, pixel, tap)                                                                            \
  asm volatile("cp.async.bulk.tensor." axes                                                                 \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes "                               \
               "[%0], [%1, {%3, " pixel ", %4}], [%2], {" tap "};" ::"r"(target),                           \
               "l"(&map), "r"(full.address()), "r"(channel), "r"(image), "r"(start[last]),                  \
               "r"(start[middle]), "r"(start[0]), "h"(offsets[last]), "h"(offsets[middle]), "h"(offsets[0]) \
               : "memory")
  if constexpr (Rank == 1) IM2COL("3d", "%5", "%8");
  if constexpr (Rank == 2) IM2COL("4d", "%5, %6", "%8, %9");
  if constexpr (Rank == 3) IM2COL("5d", "%5, %6, %7", "%8, %9, %10");
}

// ---- Hopper: a warpgroup's asynchronous MMA of 64 rows. The order is fence, MMAs, commit, wait.

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PendingGroups>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PendingGroups) : "memory");
}

// The compiler does not know that `wgmma` is asynchronous. This keeps its own uses of a register, or of an
// array of them, from moving across a fence or a wait.
__device__ __forceinline__ void fence_registers(float& x) { asm volatile("" : "+f"(x)::"memory"); }
__device__ __forceinline__ void fence_registers(unsigned& x) { asm volatile("" : "+r"(x)::"memory"); }
template <class Item, int Count>
__device__ __forceinline__ void fence_registers(Item (&items)[Count]) {
  UNROLL for (Item& item : items) fence_registers(item);
}

// Tells the compiler that accumulators which are about to be overwritten need no values.
__device__ __forceinline__ void discard_registers(float& x) { asm volatile("" : "=f"(x)); }
template <class Item, int Count>
__device__ __forceinline__ void discard_registers(Item (&items)[Count]) {
  UNROLL for (Item& item : items) discard_registers(item);
}

// Describes an operand in shared memory with the 128-byte swizzle. All three count chunks: its address, the
// stride from 8 lines to the next 8, and that from 64 rows or columns to the next, which a K-major operand
// ignores.
using Descriptor = unsigned long long;
__device__ __forceinline__ Descriptor wgmma_descriptor(unsigned start, Descriptor stride,
                                                       Descriptor leading = 0) {
  return 1ULL << 62 | stride << 32 | leading << 16 | start % (1 << 14);
}

// An instruction of N columns must spell out its N / 2 accumulators. ACC_N(X) lists all but the first four.
// clang-format off
#define ACC_16(X) X(4,5,6,7)
#define ACC_32(X) ACC_16(X) X(8,9,10,11) X(12,13,14,15)
#define ACC_48(X) ACC_32(X) X(16,17,18,19) X(20,21,22,23)
#define ACC_64(X) ACC_48(X) X(24,25,26,27) X(28,29,30,31)
#define ACC_96(X) ACC_64(X) X(32,33,34,35) X(36,37,38,39) X(40,41,42,43) X(44,45,46,47)
#define ACC_128(X) ACC_96(X) X(48,49,50,51) X(52,53,54,55) X(56,57,58,59) X(60,61,62,63)
#define ACC_160(X) ACC_128(X) X(64,65,66,67) X(68,69,70,71) X(72,73,74,75) X(76,77,78,79)
#define ACC_192(X) ACC_160(X) X(80,81,82,83) X(84,85,86,87) X(88,89,90,91) X(92,93,94,95)
#define ACC_224(X) ACC_192(X) X(96,97,98,99) X(100,101,102,103) X(104,105,106,107) X(108,109,110,111)
#define ACC_256(X) ACC_224(X) X(112,113,114,115) X(116,117,118,119) X(120,121,122,123) X(124,125,126,127)
#define ACC_NAMES(i, j, k, l) ", %" #i ", %" #j ", %" #k ", %" #l
#define ACC_OPERANDS(i, j, k, l) , "+f"(d[i]), "+f"(d[j]), "+f"(d[k]), "+f"(d[l])
#define WGMMA(type, k, n, factors, adds, options, ...)                                              \
  asm volatile("{.reg .pred adds; setp.ne.b32 adds, " adds ", 0; "                                  \
               "wgmma.mma_async.sync.aligned.m64n" #n #k ".f32." #type "." #type                    \
               " {%0, %1, %2, %3" ACC_##n(ACC_NAMES) "}, " factors ", adds, 1, 1" options ";}"      \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) ACC_##n(ACC_OPERANDS) : __VA_ARGS__)

// Adds `A B^T` to the accumulators `d`, or overwrites them. Both operands are in shared memory, and K-major unless
// they are transposed, which TF32 cannot be.
template <class T, int N, bool TransposesA = false, bool TransposesB = false>
__device__ __forceinline__ void wgmma_ss(float* d, Descriptor a, Descriptor b, bool adds = true) {
  static_assert(N <= 256 && N % (N <= 64 ? 16 : 32) == 0);
#define OPTIONS_k8(i, j) ""
#define OPTIONS_k16(i, j) ", %" #i ", %" #j
#define WGMMA_SS(type, k, n, i0, i1, i2, i3, i4)                                                      \
  WGMMA(type, k, n, "%" #i0 ", %" #i1, "%" #i2, OPTIONS_##k(i3, i4), "l"(a), "l"(b), "r"(int(adds)), \
        "n"(int(TransposesA)), "n"(int(TransposesB)))
#define FOR_N(n, ...) if constexpr (N == n) { FOR_TYPE(T, WGMMA_SS, n, __VA_ARGS__); }
  FOR_N(16, 8,9,10,11,12) FOR_N(32, 16,17,18,19,20) FOR_N(48, 24,25,26,27,28) FOR_N(64, 32,33,34,35,36)
  FOR_N(96, 48,49,50,51,52) FOR_N(128, 64,65,66,67,68) FOR_N(160, 80,81,82,83,84) FOR_N(192, 96,97,98,99,100)
  FOR_N(224, 112,113,114,115,116) FOR_N(256, 128,129,130,131,132)
}

// Adds `A B` for a half type. A is in registers, laid out as for `mma_sync`, and B is N-major in shared memory.
template <class T, int N>
__device__ __forceinline__ void wgmma_rs(float* d, const unsigned* a, Descriptor b) {
  static_assert(sizeof(T) == 2 && (N == 64 || N == 128));
#define WGMMA_RS(n, factors) FOR_TYPE(T, WGMMA, n, factors, "1", ", 1", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
  if constexpr (N == 64) { WGMMA_RS(64, "{%32, %33, %34, %35}, %36"); }
  if constexpr (N == 128) { WGMMA_RS(128, "{%64, %65, %66, %67}, %68"); }
}
// clang-format on

#endif
