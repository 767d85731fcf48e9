#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace kiln::detail {

/// The processor's model name, or "CPU" if the system gives none.
std::string processor_name();
/// The number of cores in the affinity mask, which `taskset`, containers and job schedulers narrow.
int available_cores();
std::size_t physical_memory();

/// Whether the processor has AMX's tiles and their bf16 product, and the system supports them.
bool has_amx();
/// Asks the system once for the use of the tiles, and returns its answer. Each signal's frame then grows by
/// 8 KiB, so this is left until they are needed.
bool request_amx();

/// Maps whole pages, or returns null if memory is short (even under a sanitizer, unlike `malloc`). Unmapped
/// pages return to the operating system at once.
std::byte* map_pages(std::size_t bytes);
void unmap_pages(std::byte* address, std::size_t bytes) noexcept;
/// Gives the operating system the whole pages within a range, which stays mapped but loses its contents.
void discard_pages(std::byte* address, std::size_t bytes) noexcept;

/// Copies this process's memory at any address, as far as it can be read, and returns how many bytes that
/// was.
std::size_t read_if_mapped(std::uintptr_t address, std::span<std::byte> target);

/// The bytes that the block from `new` at this address has room for, which is meaningless if there is none.
/// Nothing unless the allocator keeps a block's size before it, as glibc's does.
std::optional<std::size_t> heap_block_bytes(std::uintptr_t address);

/// The lowest address of this thread's stack, and the one past its highest.
std::pair<std::uintptr_t, std::uintptr_t> stack_bounds();

/// The lowest address of the program's writable static data, and the one past its highest. Shared libraries
/// have their own.
std::pair<std::uintptr_t, std::uintptr_t> static_data_bounds();

/// An environment variable's value. It is empty if the variable is unset, and in a set-user-ID program, whose
/// caller must not choose its libraries and files.
std::string environment_variable(const char* name);

/// Whether an environment variable is set to anything but the empty string or 0.
inline bool is_switched_on(const char* name) {
  const std::string value = environment_variable(name);
  return !value.empty() && value != "0";
}

/// Whether the stream is a terminal that can draw a line again, and its width, which is 80 if it does not
/// say.
bool can_redraw(std::FILE* stream);
std::size_t terminal_columns(std::FILE* stream);

/// Converts text to UTF-8, and leaves in `text` what is left from the first invalid byte on.
std::string to_utf8(std::string_view& text, const char* encoding);

}  // namespace kiln::detail
