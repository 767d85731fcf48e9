#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kiln/runtime/driver.hpp"

// Device-to-device collectives between processes, as NCCL provides.
namespace kiln::detail::runtime {

/// One exchange among all ranks.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, broadcast, all_gather, reduce_scatter };

  Kind kind = Kind::all_reduce;
  /// A reducing collective never has a half type.
  DType dtype = DType::u8;
  /// The number of elements that each rank contributes.
  std::int64_t count = 0;
  /// Whether a reduction takes the maximum rather than the sum.
  bool takes_max = false;
  int root = 0;

  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
};

class Request {
 public:
  virtual ~Request() = default;
  virtual bool is_done() = 0;
};

/// A communicator with one device per rank. Collectives match by order, and overlap other device work.
class Fabric {
 public:
  virtual ~Fabric() = default;

  virtual bool takes(const Collective& collective) const = 0;

  /// Starts the collective once the device has reached `ready`. Both arrays are dense.
  virtual std::unique_ptr<Request> start(const Collective& collective, const std::byte* source,
                                         std::byte* target, const Driver::Completion& ready) = 0;

  /// Aborts the pending collectives without waiting for the other ranks.
  virtual void abandon() noexcept = 0;
};

/// A device's interface for joining a `Fabric`.
class FabricPort {
 public:
  virtual ~FabricPort() = default;

  /// A nonzero id of the physical device, equal in two processes that share it.
  virtual std::int64_t identity() const = 0;

  /// The token that the first rank creates and all ranks pass to `join`. It has a fixed size.
  virtual std::vector<std::byte> unique_id(bool is_first) const = 0;

  /// Waits for all ranks.
  virtual std::unique_ptr<Fabric> join(std::span<const std::byte> unique_id, int rank, int size) const = 0;
};

}  // namespace kiln::detail::runtime
