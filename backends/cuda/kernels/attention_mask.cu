// Marks each tile of 64 queries by 64 keys of a mask, so that attention skips the tiles that the mask hides,
// and does not read it for those that it leaves alone. Before this text comes `Mask`, which is bool or a real
// type.

struct Problem {
  const Mask* mask;
  unsigned char* marks;
  // An axis along which the mask repeats has the size 1.
  int64 strides[4];
  int heads, queries, keys;
};

constexpr int shows_any = 1, changes_any = 2;

extern "C" __global__ void __launch_bounds__(128) kiln_rows(const __grid_constant__ Problem p) {
  kiln::wait_for_kernel_ahead();
  const int across = (p.keys + 63) / 64, down = (p.queries + 63) / 64;
  const int first_query = blockIdx.x / across % down * 64, head = blockIdx.x / across / down;
  const int key = min(int(blockIdx.x % across * 64 + threadIdx.x % 64), p.keys - 1);
  const Mask* const column =
      p.mask + head / p.heads * p.strides[0] + head % p.heads * p.strides[1] + key * p.strides[3];
  int mark = 0;
  for (int query = first_query + threadIdx.x / 64; query < min(first_query + 64, p.queries); query += 2) {
    const Mask entry = column[query * p.strides[2]];
    const bool hides = sizeof(Mask) == 1 ? !entry : entry == Mask(__int_as_float(0xFF800000));
    const bool changes = sizeof(Mask) == 1 ? !entry : entry != 0;
    mark |= (hides ? 0 : shows_any) | (changes ? changes_any : 0);
    if (mark == (shows_any | changes_any)) break;
  }
  mark = (__syncthreads_or(mark & shows_any) ? shows_any : 0) |
         (__syncthreads_or(mark & changes_any) ? changes_any : 0);
  if (threadIdx.x == 0) p.marks[blockIdx.x] = mark;
}
