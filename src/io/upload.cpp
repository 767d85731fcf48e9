#include "io/upload.hpp"

#include <algorithm>
#include <utility>

#include "kiln/ops/functions.hpp"

namespace kiln::detail {

AnyTensor upload(Executor& executor, const StoredArray& array) {
  std::string buffer;
  return upload(executor, array.spec(), array.type->dtype, array.decode(buffer));
}

AnyTensor upload(Executor& executor, StoredArray array,
                 const std::function<std::string_view(std::size_t)>& read) {
  const TensorSpec spec = array.spec();
  const std::int64_t count = spec.shape.numel();
  // Pieces take a kernel, which a device without f64 lacks for those.
  const bool can_compute = !is_complex(spec.dtype) && (spec.dtype != DType::f64 || executor.has_f64());
  // Each piece costs a GPU a wait, and the host only the memory that holds it.
  const std::size_t piece_bytes = executor.is_synchronous() ? 1 << 20 : 16 << 20;
  if (array.declared_bytes() <= std::max<std::size_t>(piece_bytes, 4 << 20) || !can_compute) {
    array.data = read(array.declared_bytes());
    return upload(executor, array);
  }
  const auto step = static_cast<std::int64_t>(piece_bytes / array.type->bytes);
  AnyTensor whole = full(executor, {count, spec.dtype}, 0);
  for (std::int64_t first = 0; first < count; first += step) {
    array.shape = std::min(step, count - first);
    array.data = read(array.declared_bytes());
    whole = slice_scatter(std::move(whole), upload(executor, array), 0, first, first + step, 1);
    // The device must be done with a piece before the next takes memory.
    executor.sync();
  }
  return reshape(std::move(whole), spec.shape);
}

AnyTensor upload(Executor& executor, const StoredArray& array, const MappedFile& file) {
  // Letting pages go walks the whole mapping, which smaller arrays are not worth.
  constexpr std::size_t least_released_bytes = 64 << 10;
  if (array.data.size() < least_released_bytes) return upload(executor, array);
  std::string_view unread = array.data;
  AnyTensor tensor = upload(executor, array, [&](std::size_t count) {
    if (unread.size() < array.data.size()) file.release_pages();
    return std::exchange(unread, unread.substr(count)).substr(0, count);
  });
  file.release_pages();
  return tensor;
}

}  // namespace kiln::detail
