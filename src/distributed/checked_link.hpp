#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/link.hpp"

namespace kiln::detail::distributed {

using Bytes = std::vector<std::byte>;

/// A `Link` with a timeout, on which the ranks check that they are making the same call. Each `op` argument
/// names the caller in errors. Without a link, the world has one rank.
class CheckedLink {
 public:
  /// A collective in flight. Destroying it before `finish` abandons the wire.
  class Transfer {
   public:
    Transfer(CheckedLink& wire, Link::Lane lane, const Collective& collective, Bytes elements);
    /// Wraps a collective that a fabric (NCCL) has started. Its result stays on the device.
    Transfer(CheckedLink& wire, std::unique_ptr<Request> request);
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;
    ~Transfer();

    Bytes finish(std::string_view op);

   private:
    CheckedLink& wire_;
    Bytes elements_;
    std::size_t result_bytes_ = 0;
    std::unique_ptr<Request> request_;
  };

  CheckedLink() = default;
  CheckedLink(std::unique_ptr<Link> link, double timeout);
  CheckedLink(const CheckedLink&) = delete;
  CheckedLink& operator=(const CheckedLink&) = delete;
  /// Notifies the other ranks, so that a rank that expects another collective throws instead of hanging.
  ~CheckedLink();

  const Link::Place& place() const { return place_; }
  bool has_link() const { return link_ != nullptr; }
  double seconds_waited() const { return seconds_waited_; }

  /// Throws on all ranks unless all give the same text, and names the first line that differs. Every
  /// collective is preceded by this check, since MPI hangs or corrupts memory where sizes differ.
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

  /// The interconnect (NCCL) of the ranks' devices, or null on all ranks unless each passes a distinct
  /// device's port. It is also null while a rank has a transfer in flight, as the order could then differ.
  runtime::Fabric* fabric_among(std::string_view op, const runtime::FabricPort* port);

  /// Makes the wire unusable. Any later use throws an error with the first `reason`.
  void abandon(std::string_view reason) noexcept;

 private:
  /// Returns the hash and the length of each rank's text.
  std::vector<std::int64_t> gather_digests(std::string_view op, std::string_view text);
  std::vector<std::string> gather(std::string_view op, std::string_view text,
                                  const std::vector<std::int64_t>& digests);
  void wait(std::string_view op, Request& request);

  std::unique_ptr<Link> link_;
  /// The key lists the identities of the ranks' devices.
  std::map<std::vector<std::int64_t>, std::unique_ptr<runtime::Fabric>> fabrics_;
  int transfers_under_way_ = 0;
  Link::Place place_;
  double timeout_ = 0;
  double seconds_waited_ = 0;
  /// Why the wire was abandoned. Empty while it is usable.
  std::string failure_;
};

/// Runs `work` on each rank. A failing rank rethrows its exception, and the others quote the first failure.
void fail_together(CheckedLink& wire, std::string_view op, const std::function<void()>& work);

}  // namespace kiln::detail::distributed
