#include "vulkan/transfer.hpp"

#include <algorithm>
#include <cstring>

namespace kiln::detail::vulkan {
namespace {

constexpr std::size_t piece_bytes = Commands::upload_bytes;

}  // namespace

void Transfers::upload(std::span<const std::byte> source, std::byte* target) {
  for (std::size_t start = 0; start < source.size(); start += piece_bytes) {
    const std::size_t bytes = std::min(piece_bytes, source.size() - start);
    stream_.upload(source.subspan(start, bytes), memory_.find(target + start, bytes),
                   device_address(target + start));
  }
}

void Transfers::download(const std::byte* source, std::span<std::byte> target) {
  if (target.empty()) return stream_.wait(stream_.flush());
  const std::scoped_lock lock(download_mutex_);
  if (!downloads_) downloads_.emplace(context_, 2 * piece_bytes, MemoryPurpose::downloads);

  const auto room_for = [](std::size_t start) { return start % (2 * piece_bytes); };
  const auto bytes_at = [&](std::size_t start) { return std::min(piece_bytes, target.size() - start); };
  const auto request = [&](std::size_t start) {
    stream_.download(memory_.find(source + start, bytes_at(start)), device_address(source + start),
                     {downloads_->buffer(), room_for(start)}, bytes_at(start));
    return stream_.flush();
  };
  Ticket next = request(0);
  for (std::size_t start = 0; start < target.size(); start += piece_bytes) {
    const Ticket ticket = next;
    if (start + piece_bytes < target.size()) next = request(start + piece_bytes);
    stream_.wait(ticket);
    std::memcpy(target.data() + start, downloads_->mapped() + room_for(start), bytes_at(start));
  }
}

void Transfers::download_together(std::span<const Driver::Download> downloads) {
  const std::scoped_lock lock(download_mutex_);
  if (!downloads_) downloads_.emplace(context_, 2 * piece_bytes, MemoryPurpose::downloads);
  std::size_t room = 0;
  for (const auto& [source, target] : downloads) {
    stream_.download(memory_.find(source, target.size()), device_address(source),
                     {downloads_->buffer(), room}, target.size());
    room += target.size();
  }
  stream_.wait(stream_.flush());
  room = 0;
  for (const auto& [source, target] : downloads) {
    std::memcpy(target.data(), downloads_->mapped() + room, target.size());
    room += target.size();
  }
}

}  // namespace kiln::detail::vulkan
