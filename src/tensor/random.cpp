#include "kiln/tensor/random.hpp"

#include <map>
#include <mutex>

#include "core/arithmetic.hpp"
#include "ops/operators.hpp"
#include "tensor/cell_state.hpp"

namespace kiln {
namespace detail {
namespace {

/// Philox's key, and the number of blocks of four words that have been used. Both stay on the device, so
/// drawing needs nothing from the host. They are tensors of whichever backend drew last, so that they fuse.
struct Stream {
  AnyCell seed;
  AnyCell offset;
  Executor* last_user;
};

struct Streams {
  std::mutex mutex;
  std::int64_t seed = 0;
  /// By `bottom_of`.
  std::map<Executor*, Stream> by_device;
};

Streams& streams() {
  static Immortal<Streams> instance;
  return *instance;
}

AnyTensor upload_number(Executor& executor, std::int64_t number) {
  return upload(executor, {{}, DType::i64}, DType::i64, std::as_bytes(std::span(&number, 1)));
}

/// The move is no change of value, so no observer hears of it.
AnyTensor value_on(Executor& executor, const AnyCell& cell) {
  {
    LockedCell locked(cell);
    locked.make_portable();
    if (&locked.value().executor() != &executor) locked.set(transfer(locked.value(), executor));
  }
  // An observer may answer with what it saw earlier.
  return transfer(cell.value(), executor);
}

}  // namespace

AnyTensor random(Executor& executor, const ops::Random& op) {
  Streams& all = streams();
  const std::scoped_lock lock(all.mutex);
  Executor* const device = &bottom_of(executor);
  if (!all.by_device.contains(device)) {
    all.by_device.emplace(device, Stream{AnyCell(upload_number(executor, all.seed)),
                                         AnyCell(upload_number(executor, 0)), &executor});
  }
  Stream& stream = all.by_device.at(device);
  stream.last_user = &executor;
  const AnyTensor offset = value_on(executor, stream.offset);
  AnyTensor numbers = run(op, value_on(executor, stream.seed), offset);
  stream.offset.set(offset + ceil_div<std::int64_t>(op.spec.shape.numel() * op.words_per_element(), 4));
  return numbers;
}

}  // namespace detail

void manual_seed(std::uint64_t seed) {
  detail::Streams& all = detail::streams();
  const std::scoped_lock lock(all.mutex);
  all.seed = static_cast<std::int64_t>(seed);
  for (const auto& [device, stream] : all.by_device) {
    stream.seed.set(detail::upload_number(*stream.last_user, all.seed));
    stream.offset.set(detail::upload_number(*stream.last_user, 0));
  }
}

}  // namespace kiln
