#include "kiln/distributed/checkpoint.hpp"

#include <exception>

#include "core/fail.hpp"
#include "distributed/checked_link.hpp"
#include "distributed/group.hpp"
#include "io/checkpoint_parts.hpp"
#include "tensor/random_stream.hpp"

namespace kiln {
namespace detail::distributed {

void fail_together(CheckedLink& wire, std::string_view op, const std::function<void()>& work) {
  if (!wire.has_link()) return work();
  std::exception_ptr own;
  std::string message;
  try {
    work();
  } catch (const std::exception& error) {
    own = std::current_exception();
    message = fmt::format("rank {} failed: {}", wire.place().rank, error.what());
  }
  wire.agree(op, op);
  const std::vector<std::string> messages = wire.gather(op, message);
  if (own) std::rethrow_exception(own);
  for (const std::string& other : messages) {
    if (!other.empty()) fail("{}", other);
  }
}

void load_checkpoint(const World& world, const std::filesystem::path& path,
                     const std::vector<CheckpointPart>& parts) {
  constexpr std::string_view op = "load_checkpoint";
  CheckedLink& wire = wire_of(world);
  const auto seed = [] { return static_cast<std::uint64_t>(random_streams().save().integer("seed")); };
  const std::uint64_t own = seed();
  wire.agree(op, "a checkpoint to load");
  const std::uint64_t distance = own - wire.exchange_values<std::uint64_t>(
                                           op, {Collective::Kind::broadcast, DType::i64, 1}, {&own, 1})[0];

  fail_together(wire, op, [&] { detail::load_checkpoint(path, parts); });
  if (distance == 0 || !restores_random_streams(parts)) return;
  SavedState streams = random_streams().save();
  streams.note("seed", static_cast<std::int64_t>(seed() + distance));
  random_streams().prepare_load(streams)();
}

}  // namespace detail::distributed

void distributed::on_first_rank(const World& world, const std::function<void()>& work) {
  detail::distributed::fail_together(detail::distributed::wire_of(world), "on_first_rank", [&] {
    if (world.rank() == 0) work();
  });
}

}  // namespace kiln
