#include "vulkan/api/memory.hpp"

#include "core/arithmetic.hpp"
#include "core/fail.hpp"

namespace kiln::detail::vulkan {
namespace {

/// The engine expects every allocation to be aligned to this.
constexpr std::size_t alignment = 256;

VkDeviceAddress address_of(const DeviceApi& api, VkBuffer buffer) {
  const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = buffer};
  return api.vkGetBufferDeviceAddress(api.device, &info);
}

}  // namespace

Allocation::Allocation(LogicalDevice& context, std::size_t bytes, MemoryPurpose purpose) : context_(context) {
  const DeviceApi& api = context.api();
  if (context.allocations >= context.capabilities().most_allocations) {
    throw OutOfMemory(fmt::format("{}: out of memory: the driver allows {} allocations",
                                  context.capabilities().name, context.capabilities().most_allocations));
  }
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = bytes,
                                .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                         VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                         VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  buffer_ = context.create(info, api.vkCreateBuffer, api.vkDestroyBuffer, "create a buffer");
  VkMemoryRequirements requirements{};
  api.vkGetBufferMemoryRequirements(api.device, buffer(), &requirements);
  allocate(requirements, purpose);
  check(api.vkBindBufferMemory(api.device, buffer(), memory_.get(), 0), "bind memory");
  address_ = address_of(api, buffer());
  if (purpose != MemoryPurpose::tensors) {
    check(api.vkMapMemory(api.device, memory_.get(), 0, VK_WHOLE_SIZE, 0, &mapped_), "map memory");
  }
  ++context.allocations;
}

void Allocation::allocate(const VkMemoryRequirements& requirements, MemoryPurpose purpose) {
  const DeviceApi& api = context_.api();
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const std::uint32_t type : memory_types_for(context_.gpu(), purpose, requirements)) {
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, requirements.size, type};
    VkDeviceMemory memory = nullptr;
    result = api.vkAllocateMemory(api.device, &info, nullptr, &memory);
    if (result != VK_SUCCESS) continue;
    memory_ = context_.own(memory, api.vkFreeMemory);
    return;
  }
  fail_call(result, "allocate memory");
}

std::byte* TensorMemory::allocate(std::size_t bytes) {
  const Capabilities& device = context_.capabilities();
  // Shaders may read the whole word around a narrow element.
  bytes = round_up<std::size_t>(bytes, 4);
  if (bytes > device.most_allocation_bytes - alignment) {
    throw OutOfMemory(fmt::format("{}: out of memory: the driver allocates at most {} bytes at once, not {}",
                                  device.name, device.most_allocation_bytes - alignment, bytes));
  }

  std::unique_ptr<Allocation> allocation;
  try {
    allocation = std::make_unique<Allocation>(context_, bytes, MemoryPurpose::tensors);
    // Only a software driver's memory needs the room to align, which would cost a GPU a whole page.
    if (allocation->address() % alignment != 0) {
      allocation.reset();
      allocation = std::make_unique<Allocation>(context_, bytes + alignment, MemoryPurpose::tensors);
    }
  } catch (const OutOfMemory&) {
    return nullptr;
  }
  const auto address = round_up<VkDeviceAddress>(allocation->address(), alignment);
  const std::scoped_lock lock(mutex_);
  pages_.emplace(address, Page{std::move(allocation), bytes});
  return engine_address(address);
}

void TensorMemory::release(std::byte* address) {
  const std::scoped_lock lock(mutex_);
  pages_.erase(device_address(address));
}

TensorMemory::Import TensorMemory::import_buffer(Place place, std::size_t bytes) {
  const VkDeviceAddress address = address_of(context_.api(), place.buffer) + place.offset;
  const std::scoped_lock lock(mutex_);
  return borrowed_.insert(borrowed_.begin(), {place, address, bytes});
}

void TensorMemory::end_import(Import imported) {
  const std::scoped_lock lock(mutex_);
  borrowed_.erase(imported);
}

Place TensorMemory::find(const std::byte* address, std::size_t bytes) const {
  const VkDeviceAddress wanted = device_address(address);
  const std::scoped_lock lock(mutex_);
  if (const auto next = pages_.upper_bound(wanted); next != pages_.begin()) {
    const auto& [start, page] = *std::prev(next);
    if (wanted + bytes <= start + page.bytes) {
      return {page.allocation->buffer(), wanted - page.allocation->address()};
    }
  }
  for (const Borrowed& imported : borrowed_) {
    if (wanted >= imported.address && wanted + bytes <= imported.address + imported.bytes) {
      return {imported.place.buffer, imported.place.offset + (wanted - imported.address)};
    }
  }
  fail("{}: no buffer holds {} bytes at {:#x}", context_.capabilities().name, bytes, wanted);
}

}  // namespace kiln::detail::vulkan
