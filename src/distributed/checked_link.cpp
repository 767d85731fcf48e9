#include "distributed/checked_link.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/fork.hpp"
#include "core/hash.hpp"
#include "kiln/core/host_data.hpp"
#include "kiln/core/immortal.hpp"

namespace kiln::detail::distributed {
namespace {

using Kind = Collective::Kind;

constexpr std::string_view farewell = "the end of its world";

/// Leaks the buffer: MPI cannot cancel a collective, so an abandoned one may still write to it.
void leak(Bytes elements) {
  struct Kept {
    Mutex mutex;
    std::vector<Bytes> all;
  };
  static Immortal<Kept> kept;
  const std::scoped_lock lock(kept->mutex);
  kept->all.push_back(std::move(elements));
}

/// The line of `text` that holds the first character in which it differs from `other`.
std::string_view differing_line(std::string_view text, std::string_view other) {
  const auto at = static_cast<std::size_t>(std::ranges::mismatch(text, other).in1 - text.begin());
  const std::size_t newline = text.substr(0, at).rfind('\n');
  text.remove_prefix(newline == std::string_view::npos ? 0 : newline + 1);
  return text.empty() ? "nothing more" : text.substr(0, text.find('\n'));
}

}  // namespace

CheckedLink::Transfer::Transfer(CheckedLink& wire, Link::Lane lane, const Collective& collective,
                                Bytes elements)
    : wire_(wire), elements_(std::move(elements)), result_bytes_(elements_.size()) {
  if (!wire.failure_.empty()) fail("the world can no longer be used: {}", wire.failure_);
  if (collective.kind == Kind::reduce_scatter) result_bytes_ /= wire.place_.size;
  if (collective.kind == Kind::all_gather) {
    result_bytes_ *= wire.place_.size;
    Bytes all = host_vector<std::byte>(result_bytes_);
    std::ranges::copy(elements_, all.begin() + wire.place_.rank * std::ssize(elements_));
    elements_ = std::move(all);
  }
  if (wire.link_ && !elements_.empty()) request_ = wire.link_->start(lane, collective, elements_.data());
  if (request_) ++wire.transfers_under_way_;
}

CheckedLink::Transfer::Transfer(CheckedLink& wire, std::unique_ptr<Request> request)
    : wire_(wire), request_(std::move(request)) {
  ++wire.transfers_under_way_;
}

CheckedLink::Transfer::~Transfer() {
  if (!request_) return;
  wire_.abandon("an error interrupted an exchange");
  leak(std::move(elements_));
}

Bytes CheckedLink::Transfer::finish(std::string_view op) {
  if (request_) {
    wire_.wait(op, *request_);
    --wire_.transfers_under_way_;
  }
  request_.reset();
  elements_.resize(result_bytes_);
  return std::move(elements_);
}

CheckedLink::CheckedLink(std::unique_ptr<Link> link, double timeout)
    : link_(std::move(link)), place_(link_->place()), timeout_(timeout) {}

// A rank that is failing leaves at once, so that its own error is printed before the launcher ends the job.
CheckedLink::~CheckedLink() {
  if (std::uncaught_exceptions() > 0) abandon("an exception");
  try {
    if (failure_.empty()) agree("World", farewell);
  } catch (const std::exception& error) {
    abandon(error.what());
  }
}

void CheckedLink::abandon(std::string_view reason) noexcept {
  if (!link_ || !failure_.empty()) return;
  failure_ = reason;
  link_->abandon();
  for (const auto& [identities, fabric] : fabrics_) fabric->abandon();
}

runtime::Fabric* CheckedLink::fabric_among(std::string_view op, const runtime::FabricPort* port) {
  const std::int64_t own = port != nullptr && transfers_under_way_ == 0 ? port->identity() : 0;
  const auto identities = exchange_values<std::int64_t>(op, {Kind::all_gather, DType::i64, 1}, {&own, 1});
  if (const auto known = fabrics_.find(identities); known != fabrics_.end()) return known->second.get();
  const std::set distinct(identities.begin(), identities.end());
  if (port == nullptr || distinct.contains(0) || distinct.size() < identities.size()) return nullptr;
  try {
    const Bytes blank = port->unique_id(place_.rank == 0);
    const Bytes unique_id = exchange(op, {Kind::broadcast, DType::u8, std::ssize(blank)}, blank);
    return fabrics_.emplace(identities, port->join(unique_id, place_.rank, place_.size)).first->second.get();
  } catch (const Error& error) {
    abandon(error.what());
    throw;
  }
}

void CheckedLink::wait(std::string_view op, Request& request) {
  // MPI makes progress only while it is polled, so a rank sleeps only once the others are clearly late.
  constexpr double eager_seconds = 0.25;
  const auto start = std::chrono::steady_clock::now();
  const double before = seconds_waited_;
  const auto is_done = [&] {
    try {
      return request.is_done();
    } catch (const Error& error) {
      abandon(error.what());
      throw;
    }
  };
  while (!is_done()) {
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    seconds_waited_ = before + seconds;
    if (seconds > timeout_) {
      abandon(fmt::format("rank {} waited {} s for the others, of which one has died or stalled", place_.rank,
                          timeout_));
      fail("{}: {}", op, failure_);
    }
    if (seconds < eager_seconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

Bytes CheckedLink::exchange(std::string_view op, const Collective& collective, Bytes elements) {
  return Transfer(*this, Link::Lane::calls, collective, std::move(elements)).finish(op);
}

std::vector<std::int64_t> CheckedLink::gather_digests(std::string_view op, std::string_view text) {
  const std::int64_t digest[] = {static_cast<std::int64_t>(stable_hash(text)), std::ssize(text)};
  return exchange_values<std::int64_t>(op, {Kind::all_gather, DType::i64, 2}, digest);
}

std::vector<std::string> CheckedLink::gather(std::string_view op, std::string_view text,
                                             const std::vector<std::int64_t>& digests) {
  std::int64_t longest = 0;
  for (int rank = 0; rank < place_.size; ++rank) longest = std::max(longest, digests[2 * rank + 1]);
  std::string padded(text);
  padded.resize(longest);
  const std::vector<char> all = exchange_values<char>(op, {Kind::all_gather, DType::u8, longest}, padded);
  std::vector<std::string> texts(place_.size);
  for (int rank = 0; rank < place_.size; ++rank)
    texts[rank].assign(all.begin() + rank * longest, all.begin() + rank * longest + digests[2 * rank + 1]);
  return texts;
}

std::vector<std::string> CheckedLink::gather(std::string_view op, std::string_view text) {
  return gather(op, text, gather_digests(op, text));
}

void CheckedLink::agree(std::string_view op, std::string_view text) {
  if (!link_) return;
  const std::vector<std::int64_t> digests = gather_digests(op, text);
  if (std::equal(digests.begin() + 2, digests.end(), digests.begin())) return;

  const std::vector<std::string> texts = gather(op, text, digests);
  if (const auto gone = std::ranges::find(texts, farewell); gone != texts.end()) {
    abandon(fmt::format("rank {} has ended its world", gone - texts.begin()));
    fail("{}: {}", op, failure_);
  }
  const auto other = std::ranges::find_if(texts, [&](const std::string& each) { return each != texts[0]; });
  fail("{}: the ranks disagree: rank 0 has {}, but rank {} has {}", op, differing_line(texts[0], *other),
       other - texts.begin(), differing_line(*other, texts[0]));
}

}  // namespace kiln::detail::distributed
