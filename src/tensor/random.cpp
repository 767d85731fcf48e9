#include "kiln/tensor/random.hpp"

#include <map>
#include <mutex>

#include "core/arithmetic.hpp"
#include "kiln/tensor/cell.hpp"
#include "ops/operators.hpp"

namespace kiln {
namespace detail {
namespace {

/// Philox's key, and the number of blocks of four words that have been used. Both stay on the device, so
/// drawing needs nothing from the host.
struct Stream {
  AnyCell seed;
  AnyCell offset;
};

struct Streams {
  std::mutex mutex;
  std::int64_t seed = 0;
  std::map<Executor*, Stream> by_device;
};

Streams& streams() {
  static Immortal<Streams> instance;
  return *instance;
}

AnyTensor upload_number(Executor& executor, std::int64_t number) {
  return upload(executor, {{}, DType::i64}, DType::i64, std::as_bytes(std::span(&number, 1)));
}

}  // namespace

AnyTensor random(Executor& executor, const ops::Random& op) {
  Streams& all = streams();
  const std::scoped_lock lock(all.mutex);
  if (!all.by_device.contains(&executor)) {
    all.by_device.emplace(
        &executor, Stream{AnyCell(upload_number(executor, all.seed)), AnyCell(upload_number(executor, 0))});
  }
  const Stream& stream = all.by_device.at(&executor);
  const AnyTensor offset = stream.offset.value();
  AnyTensor numbers = run(op, stream.seed.value(), offset);
  stream.offset.set(offset + ceil_div<std::int64_t>(op.spec.shape.numel() * op.words_per_element(), 4));
  return numbers;
}

}  // namespace detail

void manual_seed(std::uint64_t seed) {
  detail::Streams& all = detail::streams();
  const std::scoped_lock lock(all.mutex);
  all.seed = static_cast<std::int64_t>(seed);
  for (const auto& [executor, stream] : all.by_device) {
    stream.seed.set(detail::upload_number(*executor, all.seed));
    stream.offset.set(detail::upload_number(*executor, 0));
  }
}

}  // namespace kiln
