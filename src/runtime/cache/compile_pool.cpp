#include "runtime/cache/compile_pool.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "platform/host.hpp"

namespace kiln::detail::runtime {
namespace {

/// Each compiler takes memory of its own.
constexpr int most_threads = 15;

}  // namespace

CompilePool::CompilePool(std::vector<Compilation> compilations) : compilations_(std::move(compilations)) {
  // One core is left to the thread that launches the kernels, and times them.
  const auto count =
      std::min<std::size_t>(compilations_.size(), std::clamp(available_cores() - 1, 1, most_threads));
  // A lone thread would only ever be compiling the kernel that its owner is waiting for.
  if (count == 1) std::ranges::reverse(compilations_);
  while (threads_.size() < count) {
    ++working_;
    threads_.emplace_back([this] { work(); });
  }
}

void CompilePool::work() {
  try {
    for (std::size_t i = next_++; i < compilations_.size(); i = next_++) compilations_[i]();
  } catch (const std::exception&) {
    next_ = compilations_.size();
  }
  --working_;
}

}  // namespace kiln::detail::runtime
