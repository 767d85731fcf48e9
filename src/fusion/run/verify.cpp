#include "fusion/run/verify.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "kiln/fusion/debug.hpp"
#include "platform/host.hpp"
#include "runtime/log.hpp"
#include "runtime/modes.hpp"

namespace kiln {
namespace detail::fusion {
namespace {

std::atomic<bool>& verify_switch() {
  static std::atomic<bool> enabled{is_switched_on("KILN_FUSION_VERIFY")};
  return enabled;
}

/// The difference that rounding explains, relative to a result's largest element. It follows the group's
/// least precise type, since a sum in another order may round to a neighbouring number of that type.
double tolerance_of(const Group& group) {
  double tolerance = 1e-12;
  for (const Group::Value& value : group.values) {
    if (value.spec.dtype == DType::f32) tolerance = std::max(tolerance, 1e-4);
    if (is_half(value.spec.dtype)) tolerance = 5e-2;
  }
  return tolerance;
}

template <class T>
std::vector<T> elements_of(const AnyTensor& tensor) {
  std::vector<T> elements = host_vector<T>(static_cast<std::size_t>(tensor.shape().numel()));
  download(tensor, dtype_of<T>, std::as_writable_bytes(std::span(elements)));
  return elements;
}

/// Describes the first element in which the tensors differ, if any.
template <class T>
std::optional<std::string> first_difference(const AnyTensor& fused, const AnyTensor& unfused,
                                            double tolerance) {
  const std::vector<T> got = elements_of<T>(fused);
  const std::vector<T> want = elements_of<T>(unfused);
  double largest = 1;
  for (const T element : want) {
    if (std::isfinite(element)) largest = std::max(largest, std::fabs(static_cast<double>(element)));
  }
  const auto agree = [&](T a, T b) {
    if constexpr (std::is_integral_v<T>) return a == b;
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           std::fabs(static_cast<double>(a - b)) <= tolerance * largest;
  };
  const auto [mine, theirs] = std::ranges::mismatch(got, want, agree);
  if (mine == got.end()) return std::nullopt;
  return fmt::format("element {} is {} fused and {} unfused", mine - got.begin(), *mine, *theirs);
}

}  // namespace

bool is_verifying() { return verify_switch().load(std::memory_order_relaxed); }

// Both members run outside any capture: the comparison is not part of the step.

Reference::Reference(GroupRun& run) : outputs_(run.group().values.size()) {
  const runtime::ScopedModes plain({});
  for (std::size_t node = 0; node < run.group().nodes.size(); ++node) run.run_unfused(node);
  run.forget_head();
  for (std::size_t value = 0; value < outputs_.size(); ++value) {
    if (!run.group().values[value].producer) continue;
    ops::Handle result = std::exchange(run.handle(value), {});
    if (run.group().values[value].is_output()) outputs_[value] = std::move(result);
  }
}

void Reference::compare(const GroupRun& run) const {
  const runtime::ScopedModes plain({});
  const Group& group = run.group();
  for (std::size_t value = 0; value < outputs_.size(); ++value) {
    if (!outputs_[value]) continue;
    const AnyTensor fused(run.present(value), run.below());
    const AnyTensor unfused(outputs_[value], run.below());
    const std::optional<std::string> difference =
        is_floating(fused.dtype()) ? first_difference<double>(fused, unfused, tolerance_of(group))
                                   : first_difference<std::int64_t>(fused, unfused, 0);
    if (!difference) continue;
    const std::size_t node = *group.values[value].producer;
    fail("fusion: \"{}\" changes the {} {} result of {}, op {} of [{}]: {}", run.provider().name(),
         fused.dtype(), fused.shape(), ops::name(group.nodes[node].call.op), node, names_of(group),
         *difference);
  }
}

}  // namespace detail::fusion

void fusion::set_verify(bool enabled) {
  detail::fusion::verify_switch().store(enabled, std::memory_order_relaxed);
}

void fusion::set_log(std::ostream* stream) { detail::runtime::set_log(stream); }

}  // namespace kiln
