#include "ops/along_axis.hpp"

#include "core/fail.hpp"

namespace kiln::detail {

AnyTensor as_index(std::string_view op, AnyTensor index) {
  if (index.dtype() != DType::i64 && index.dtype() != DType::i32) {
    fail("{}: expected an i64 or i32 index, got {}", op, index.dtype());
  }
  return cast(std::move(index), DType::i64);
}

AnyTensor zero_if_all(AnyTensor condition, std::string_view op, std::string_view complaint) {
  AnyTensor zero = full(condition.executor(), {{1}, DType::i64}, 0);
  AnyTensor index = where(reshape(all(std::move(condition), {}, false), {1}), 0, 1);
  return reshape(run(ops::Gather{.caller = op, .complaint = complaint}, std::move(zero), std::move(index)),
                 {});
}

std::int64_t read_size(const AnyTensor& x) {
  std::int64_t size = 0;
  download(x, DType::i64, std::as_writable_bytes(std::span(&size, 1)));
  return size;
}

}  // namespace kiln::detail
