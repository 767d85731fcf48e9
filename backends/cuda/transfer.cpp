#include "cuda/transfer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/arithmetic.hpp"

namespace kiln::detail::cuda {
namespace {

Owned<void*> allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(api().cuMemHostAlloc(&memory, bytes, 0), "allocate pinned host memory");
  return {memory, api().cuMemFreeHost};
}

}  // namespace

Transfers::Stage::Stage() : memory(allocate_pinned(stage_bytes)) {}

// Small uploads share a stage and its one event.
std::byte* Transfers::reserve(std::size_t bytes) {
  if (bytes_used_ + bytes > stage_bytes) {
    const std::size_t next = (current_stage_ + 1) % upload_ring_.size();
    get(upload_ring_[current_stage_]).done.record(context_.main_stream());
    get(upload_ring_[next]).done.wait();
    current_stage_ = next;
    bytes_used_ = 0;
  }
  std::byte* const room = get(upload_ring_[current_stage_]).data() + bytes_used_;
  bytes_used_ += round_up<std::size_t>(bytes, 256);
  return room;
}

void Transfers::upload(std::span<const std::byte> source, std::byte* target) {
  context_.refuse_while_recording("copy from the host");
  const PrimaryContext::Scope scope(context_);
  const std::lock_guard lock(upload_mutex_);
  for (std::size_t start = 0; start < source.size(); start += stage_bytes) {
    const std::size_t bytes = std::min(stage_bytes, source.size() - start);
    std::byte* const staged = reserve(bytes);
    std::memcpy(staged, source.data() + start, bytes);
    check(api().cuMemcpyHtoDAsync(device_pointer(target + start), staged, bytes, context_.main_stream()),
          "copy to the GPU");
  }
}

void Transfers::download(const std::byte* source, std::span<std::byte> target) {
  context_.refuse_while_recording("copy to the host");
  if (target.empty()) return context_.wait();
  const PrimaryContext::Scope scope(context_);
  const std::lock_guard lock(download_mutex_);
  const auto stage_at = [&](std::size_t start) -> Stage& {
    return get(download_ring_[start / stage_bytes % download_ring_.size()]);
  };
  const auto bytes_at = [&](std::size_t start) { return std::min(stage_bytes, target.size() - start); };
  const auto request = [&](std::size_t start) {
    check(api().cuMemcpyDtoHAsync(stage_at(start).data(), device_pointer(source + start), bytes_at(start),
                                  context_.main_stream()),
          "copy from the GPU");
    stage_at(start).done.record(context_.main_stream());
  };

  request(0);
  for (std::size_t start = 0; start < target.size(); start += stage_bytes) {
    if (start + stage_bytes < target.size()) request(start + stage_bytes);
    stage_at(start).done.wait();
    std::memcpy(target.data() + start, stage_at(start).data(), bytes_at(start));
  }
}

void Transfers::download_together(std::span<const Driver::Download> downloads) {
  context_.refuse_while_recording("copy to the host");
  const PrimaryContext::Scope scope(context_);
  const std::lock_guard lock(download_mutex_);
  Stage& stage = get(download_ring_[0]);
  std::byte* room = stage.data();
  for (const auto& [source, target] : downloads) {
    check(api().cuMemcpyDtoHAsync(room, device_pointer(source), target.size(), context_.main_stream()),
          "copy from the GPU");
    room += target.size();
  }
  stage.done.record(context_.main_stream());
  stage.done.wait();
  room = stage.data();
  for (const auto& [source, target] : downloads)
    std::memcpy(target.data(), std::exchange(room, room + target.size()), target.size());
}

}  // namespace kiln::detail::cuda
