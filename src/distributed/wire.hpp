#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/link.hpp"

namespace kiln::detail::distributed {

using Bytes = std::vector<std::byte>;

/// A link that waits only so long, and on which the ranks check that they are doing the same. Each `op` is
/// the name that an error starts with. Without a link it is a world of one.
class Wire {
 public:
  /// A collective from its start to its result. Dropping one that is under way ends the wire.
  class Transfer {
   public:
    Transfer(Wire& wire, Link::Lane lane, const Collective& collective, Bytes elements);
    /// One that a fabric has started. Its result stays on the device.
    Transfer(Wire& wire, std::unique_ptr<Request> request);
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;
    ~Transfer();

    Bytes finish(std::string_view op);

   private:
    Wire& wire_;
    Bytes elements_;
    std::size_t result_bytes_ = 0;
    std::unique_ptr<Request> request_;
  };

  Wire() = default;
  Wire(std::unique_ptr<Link> link, double timeout);
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  /// Tells ranks that expect more.
  ~Wire();

  const Link::Place& place() const { return place_; }
  bool has_link() const { return link_ != nullptr; }
  double seconds_waited() const { return seconds_waited_; }

  /// Throws on all ranks unless all give the same text, and names the first line that differs. Whatever the
  /// ranks exchange starts with this, since MPI hangs or corrupts memory where sizes differ.
  void agree(std::string_view op, std::string_view text);

  Bytes exchange(std::string_view op, const Collective& collective, Bytes elements);

  template <class T>
  std::vector<T> exchange_values(std::string_view op, const Collective& collective,
                                 std::span<const T> values) {
    const std::span given = std::as_bytes(values);
    const Bytes bytes = exchange(op, collective, {given.begin(), given.end()});
    std::vector<T> result(bytes.size() / sizeof(T));
    if (!result.empty()) std::memcpy(result.data(), bytes.data(), bytes.size());
    return result;
  }

  /// Each rank's text.
  std::vector<std::string> gather(std::string_view op, std::string_view text);

  /// The fabric of the ranks' devices, or null on all ranks unless each gives the port of a different one.
  /// It is also null while a rank has a transfer under way, since their order there would then be open.
  runtime::Fabric* fabric_among(std::string_view op, const runtime::FabricPort* port);

  /// Any later use is an error that gives the first reason.
  void abandon(std::string_view reason) noexcept;

 private:
  /// A hash and a length for each rank.
  std::vector<std::int64_t> gather_digests(std::string_view op, std::string_view text);
  std::vector<std::string> gather(std::string_view op, std::string_view text,
                                  const std::vector<std::int64_t>& digests);
  void wait(std::string_view op, Request& request);

  std::unique_ptr<Link> link_;
  /// By the identities of their devices.
  std::map<std::vector<std::int64_t>, std::unique_ptr<runtime::Fabric>> fabrics_;
  int transfers_under_way_ = 0;
  Link::Place place_;
  double timeout_ = 0;
  double seconds_waited_ = 0;
  /// Why it can no longer be used.
  std::string failure_;
};

}  // namespace kiln::detail::distributed
