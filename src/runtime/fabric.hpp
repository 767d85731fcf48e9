#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kiln/runtime/driver.hpp"

// How the devices of several processes exchange their memory directly.
namespace kiln::detail::runtime {

/// One exchange among all ranks.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, broadcast, all_gather, reduce_scatter };

  Kind kind = Kind::all_reduce;
  /// One that is reduced is no half type.
  DType dtype = DType::u8;
  /// The elements that each rank gives.
  std::int64_t count = 0;
  /// Else a reduction is a sum.
  bool takes_max = false;
  int root = 0;

  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
};

/// A collective that is under way.
class Request {
 public:
  virtual ~Request() = default;
  virtual bool is_done() = 0;
};

/// One device of each rank. Collectives are matched by their order, and run beside the device's other work.
class Fabric {
 public:
  virtual ~Fabric() = default;

  virtual bool takes(const Collective& collective) const = 0;

  /// It begins once the device has reached `ready`. Both arrays are dense.
  virtual std::unique_ptr<Request> start(const Collective& collective, const std::byte* source,
                                         std::byte* target, const kiln::Driver::Completion& ready) = 0;

  /// Ends what is under way without waiting for the other ranks.
  virtual void abandon() noexcept = 0;
};

/// A device's way into a fabric.
class FabricPort {
 public:
  virtual ~FabricPort() = default;

  /// Equal for two processes that share the device, and never 0.
  virtual std::int64_t identity() const = 0;

  /// What the first rank makes and all pass to `join`. Its size is always the same.
  virtual std::vector<std::byte> invitation(bool is_first) const = 0;

  /// Waits for all ranks.
  virtual std::unique_ptr<Fabric> join(std::span<const std::byte> invitation, int rank, int size) const = 0;
};

}  // namespace kiln::detail::runtime
