// A nest on tiles in shared memory. An epilogue reads each tile of the product there, rounded as the
// product's own result would be, and a prologue writes those of the first factor. Either is then an
// element-wise kernel like any other, with coalesced vector accesses. This text is in a namespace for each,
// after product_tiles.cuh and:
//
//   warps, tile_columns
//   width                    the adjacent columns of a thread, which divides the matrix's
//   rows_ahead, queue_bytes  the rows with loads in flight, and the shared memory for those
//   point                    the nest's body for one element
//   OPERANDS                 its parameters, as the classes below

// Each warp has a patch of the tile. It is one line wide, so a column's sum needs only shuffles.
constexpr int patch_columns = width == 1 ? 32 : block_size;
constexpr int lanes_across = patch_columns / width, lanes_down = 32 / lanes_across;
constexpr int warps_across = tile_columns / patch_columns, warps_down = warps / warps_across;
constexpr int patch_rows = tile_rows / warps_down;
constexpr int patch_steps = patch_rows / lanes_down;
static_assert(patch_steps % rows_ahead == 0);

// A thread's elements in one row.
struct Place {
  int rows, columns;
  int row, column;
  // These are in shared memory: the tile's elements, and the slot of the operands' queue.
  char* elements;
  char* slot;

  __device__ bool is_inside() const { return row < rows && column < columns; }
};

// The parameters of `point`. `at` gives one for each of the thread's columns, and the other members are
// called as their names say.
struct Parameter {
  const Operand& operand;

  __device__ void begin_run(const Place&) {}
  __device__ void start_load(const Place&) {}
  __device__ void before_row(const Place&) {}
  __device__ void after_row(const Place&) {}
  __device__ void end_run(const Place&, int) {}
};

struct Product : Parameter {
  __device__ void before_row(const Place& place) { copy_pack<Element, width>(&pack, place.elements); }
  __device__ float at(int column) const { return kiln::widen(pack, column); }

  kiln::Pack<Element, width> pack;
};

// A place outside the matrix reads the nearest one inside. An input that has rows comes through the queue,
// at `Offset` in a slot. Loads into registers would share scoreboards, and so wait for the newest of them.
template <class T, bool HasRows, bool HasColumns, int Offset = 0>
struct Input : Parameter {
  static constexpr int count = HasColumns ? width : 1, bytes = count * sizeof(T);

  __device__ const T* address(const Place& place) const {
    return reinterpret_cast<const T*>(operand.data) +
           (HasRows ? min(place.row, place.rows - 1) * operand.row_stride : 0) +
           (HasColumns ? min(place.column, place.columns - width) : 0);
  }
  __device__ static char* queued(const Place& place) {
    return place.slot + Offset + threadIdx.x % (32 * warps) * bytes;
  }

  __device__ void begin_run(const Place& place) {
    if constexpr (!HasRows) copy_pack<T, count>(&pack, address(place));
  }
  __device__ void start_load(const Place& place) {
    if constexpr (HasRows) cp_async<bytes>(queued(place), address(place), true);
  }
  __device__ void before_row(const Place& place) {
    if constexpr (HasRows) copy_pack<T, count>(&pack, queued(place));
  }
  __device__ auto at(int column) const { return kiln::widen(pack, column % count); }

  kiln::Pack<T, count> pack;
};

template <class T>
struct Scalar : Parameter {
  __device__ T at(int) const { return from_word<T>(operand.word); }
};

template <bool HasColumns>
struct Index : Parameter {
  __device__ void before_row(const Place& place) {
    first = operand.word + place.row * operand.row_stride + (HasColumns ? place.column : 0);
  }
  // The mask changes nothing, but shows the compiler which elements share one Philox block.
  __device__ int64 at(int column) const { return HasColumns ? first & -width | column : first; }

  int64 first;
};

template <class Value>
struct Result : Parameter {
  __device__ Value* at(int column) { return &values[column]; }

  Value values[width];
};

template <class T, class Value>
struct Store : Result<Value> {
  __device__ void after_row(const Place& place) {
    kiln::Pack<T, width> pack;
    UNROLL for (int i = 0; i < width; ++i) pack.elements[i] = kiln::Narrow<T>::from(this->values[i]);
    T* const row = reinterpret_cast<T*>(this->operand.data) + place.row * this->operand.row_stride;
    if (place.is_inside()) copy_pack<T, width>(row + place.column, &pack);
  }
};

// The product's first factor. Past the end of the sum it must be zero.
template <bool IsKept>
struct FactorStore : Store<Element, float> {
  __device__ void after_row(const Place& place) {
    if constexpr (IsKept) Store::after_row(place);
    kiln::Pack<Element, width> pack;
    UNROLL for (int i = 0; i < width; ++i) pack.elements[i] = kiln::Narrow<Element>::from(values[i]);
    if (place.column >= place.columns) pack = {};
    copy_pack<Element, width>(place.elements, &pack);
  }
};

// The reductions write partial results [parts, kept], which the next launch combines.

template <class T, Fn Function>
struct ColumnReduction : Result<T> {
  __device__ void begin_run(const Place&) {
    UNROLL for (T& total : totals) total = from_word<T>(this->operand.word);
  }
  __device__ void after_row(const Place& place) {
    if (place.row >= place.rows) return;
    UNROLL for (int i = 0; i < width; ++i) totals[i] = combine<Function>(totals[i], this->values[i]);
  }
  __device__ void end_run(const Place& place, int part) {
    kiln::Pack<T, width> pack;
    UNROLL for (int i = 0; i < width; ++i) pack.elements[i] =
        combine_lanes<Function, lanes_across, 32>(totals[i]);
    T* const partials = reinterpret_cast<T*>(this->operand.data) + int64(part) * place.columns;
    if (lane() < lanes_across && place.column < place.columns)
      copy_pack<T, width>(partials + place.column, &pack);
  }

  T totals[width];
};

template <class T, Fn Function>
struct RowReduction : Result<T> {
  __device__ void after_row(const Place& place) {
    T total = this->values[0];
    UNROLL for (int i = 1; i < width; ++i) total = combine<Function>(total, this->values[i]);
    total = combine_lanes<Function, 1, lanes_across>(place.is_inside() ? total
                                                                       : from_word<T>(this->operand.word));
    T* const partials =
        reinterpret_cast<T*>(this->operand.data) + int64(place.column / patch_columns) * place.rows;
    if (lane() % lanes_across == 0 && place.is_inside()) partials[place.row] = total;
  }
};

template <class Position, class Source, class... Parameters>
__device__ __forceinline__ void run_with(const Problem& p, Position next, int warp, Source& source,
                                         char* queue, Parameters... parameters) {
  const int columns = Position::columns_of(p);
  const int patch_row = warp / warps_across * patch_rows, patch_column = warp % warps_across * patch_columns;
  const int first_row = patch_row + lane() / lanes_across,
            own_column = patch_column + lane() % lanes_across * width;
  const auto slot = [&](unsigned step) { return queue + step % rows_ahead * (queue_bytes / rows_ahead); };
  const auto start_loads = [&](int row, int column, int step) {
    (parameters.start_load(
         {p.rows, columns, row + first_row + step * lanes_down, column + own_column, nullptr, slot(step)}),
     ...);
    if constexpr (queue_bytes > 0) cp_async_commit();
  };

  for (int step = 0; step < rows_ahead; ++step) start_loads(next.row, next.column, step);
  while (!next.is_done()) {
    const Place top{p.rows, columns, 0, next.column + own_column};
    const int part = next.run(p) * warps_down + warp / warps_across;
    (parameters.begin_run(top), ...);
    for (bool is_last = false; !is_last;) {
      const Position tile = next;
      is_last = tile.ends_run();
      next.advance(p);
      char* const elements = source.acquire(tile);
#pragma unroll 2
      for (int step = 0; step < patch_steps; ++step) {
        const int row = first_row + step * lanes_down;
        const Place place{
            p.rows,    columns, tile.row + row, top.column, elements + offset_in_tile(row, own_column),
            slot(step)};
        if constexpr (queue_bytes > 0) cp_async_wait<rows_ahead - 1>();
        (parameters.before_row(place), ...);
        UNROLL for (int column = 0; column < width; ++column) point(parameters.at(column)...);
        (parameters.after_row(place), ...);
        // The last steps load for the next tile.
        const bool wraps = step + rows_ahead >= patch_steps;
        start_loads(wraps ? next.row : tile.row, wraps ? next.column : tile.column,
                    unsigned(step + rows_ahead) % patch_steps);
      }
      source.release();
    }
    (parameters.end_run(top, part), ...);
  }
  cp_async_wait_all();
}

// One warp's share of the tiles from `first` on. `source.acquire(tile)` gives a tile's memory, until
// `source.release()`.
template <class Position, class Source>
__device__ __forceinline__ void run(const Problem& p, Position first, int warp, Source& source, char* queue) {
  run_with(p, first, warp, source, queue, OPERANDS);
}
#undef OPERANDS
