// Tensors over the application's buffers, and the reverse.
#include <utility>

#include "core/fail.hpp"
#include "kiln/vulkan.hpp"
#include "runtime/memory/borrow.hpp"
#include "runtime/stack.hpp"
#include "vulkan/devices.hpp"

namespace kiln {
namespace detail::vulkan {
namespace {

VulkanDriver& driver_of(std::string_view op, runtime::Engine& engine) {
  auto* const driver = dynamic_cast<VulkanDriver*>(&engine.driver());
  if (driver == nullptr) fail("{}: expected a Vulkan device, got {}", op, engine.name());
  return *driver;
}

std::size_t span_in_bytes(const Layout& layout, DType dtype) {
  return layout.shape.numel() == 0 ? 0 : (layout.reach() + 1) * size_of(dtype);
}

}  // namespace

VulkanDevice device_of(VkDevice handle) { return Devices::all().running_on(handle); }

AnyTensor from_buffer(Executor& executor, const Vulkan::Buffer& buffer, const TensorSpec& spec,
                      const std::optional<Shape>& strides, std::function<void()> release) {
  constexpr std::string_view op = "from_blob";
  VulkanDriver& driver = driver_of(op, runtime::engine_below(op, executor));
  if (buffer.device != driver.context().device())
    fail("{}: the buffer's VkDevice is not that of {}", op, executor.name());
  if (buffer.buffer == nullptr) fail("{}: expected a VkBuffer, got null", op);
  const Layout layout = runtime::checked_layout(op, spec, strides);
  const std::size_t bytes = span_in_bytes(layout, spec.dtype);
  if (bytes > buffer.bytes) {
    fail("{}: {} {} with the strides {} needs {} bytes, got {}", op, spec.dtype, spec.shape, layout.strides,
         bytes, buffer.bytes);
  }
  if (buffer.offset % size_of(spec.dtype) != 0) {
    fail("{}: expected an offset that is a multiple of {} for {}, got {}", op, size_of(spec.dtype),
         spec.dtype, buffer.offset);
  }

  driver.stream().follow_application(buffer.semaphore, buffer.value);
  TensorMemory& memory = driver.memory();
  const auto imported = memory.import_buffer({buffer.buffer, buffer.offset}, bytes);
  std::function<void()> end_import;
  if (release) {
    end_import = [&memory, imported, release = std::move(release)] {
      memory.end_import(imported);
      release();
    };
  }
  const bool is_copied = !end_import;
  try {
    AnyTensor tensor = runtime::borrow_memory(op, executor, engine_address(imported->address), layout,
                                              spec.dtype, std::move(end_import));
    if (is_copied) memory.end_import(imported);
    return tensor;
  } catch (...) {
    memory.end_import(imported);
    throw;
  }
}

}  // namespace detail::vulkan

Vulkan::Buffer Vulkan::buffer(const Blob& blob) {
  using namespace detail::vulkan;
  const detail::runtime::SharedArray& shared = detail::runtime::SharedArray::of(blob);
  VulkanDriver& driver = driver_of("Vulkan::buffer", shared.engine);
  const std::size_t bytes = span_in_bytes(shared.array->layout(), shared.array->dtype());
  const Place place =
      driver.memory().find(bytes > 0 ? shared.array->data() : shared.array->address_of(0), bytes);
  return {.device = driver.context().api().device,
          .buffer = place.buffer,
          .offset = place.offset,
          .bytes = bytes,
          .semaphore = driver.stream().timeline().handle(),
          .value = static_cast<const TicketCompletion&>(*shared.completion).ticket()};
}

}  // namespace kiln
