#include "platform/host.hpp"

#include <iconv.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <fstream>
#include <limits>
#include <thread>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"

namespace kiln::detail {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t whole_pages(std::size_t bytes) { return round_up(std::max<std::size_t>(bytes, 1), page_bytes()); }

std::byte* map(std::size_t bytes) {
  void* const address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address == MAP_FAILED ? nullptr : static_cast<std::byte*>(address);
}

}  // namespace

std::string processor_name() {
  std::ifstream listing("/proc/cpuinfo");
  for (std::string line; std::getline(listing, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

#ifdef __x86_64__
// Linux 5.16 has these numbers, which older headers lack.
constexpr int supported_state = 0x1021;
constexpr int request_state = 0x1023;
constexpr int tile_data = 18;

bool has_amx() {
  constexpr unsigned amx_bf16 = 1U << 22;
  unsigned unused = 0;
  unsigned features = 0;
  std::uint64_t states = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 && (features & amx_bf16) != 0 &&
         syscall(SYS_arch_prctl, supported_state, &states) == 0 && (states >> tile_data & 1) != 0;
}

bool request_amx() {
  static const bool is_granted = syscall(SYS_arch_prctl, request_state, tile_data) == 0;
  return is_granted;
}
#else
bool has_amx() { return false; }
bool request_amx() { return false; }
#endif

std::size_t physical_memory() { return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(); }

std::byte* map_pages(std::size_t bytes) {
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) return nullptr;
  const std::size_t length = whole_pages(bytes);
  if (length < huge_page_bytes) return map(length);

  // Only aligned ranges get huge pages, so map one extra huge page and trim both ends.
  std::byte* const padded = map(length + huge_page_bytes);
  if (padded == nullptr) return nullptr;
  const auto start = reinterpret_cast<std::uintptr_t>(padded);
  const std::size_t lead = round_up<std::uintptr_t>(start, huge_page_bytes) - start;
  if (lead > 0) munmap(padded, lead);
  munmap(padded + lead + length, huge_page_bytes - lead);
  madvise(padded + lead, length, MADV_HUGEPAGE);
  return padded + lead;
}

void unmap_pages(std::byte* address, std::size_t bytes) noexcept { munmap(address, whole_pages(bytes)); }

void discard_pages(std::byte* address, std::size_t bytes) noexcept {
  const std::size_t lead = -std::bit_cast<std::uintptr_t>(address) % page_bytes();
  if (bytes > lead) madvise(address + lead, (bytes - lead) / page_bytes() * page_bytes(), MADV_DONTNEED);
}

std::size_t read_if_mapped(std::uintptr_t address, std::span<std::byte> target) {
  const iovec into{target.data(), target.size()};
  const iovec from{std::bit_cast<void*>(address), target.size()};
  return static_cast<std::size_t>(std::max<ssize_t>(process_vm_readv(getpid(), &into, 1, &from, 1, 0), 0));
}

std::optional<std::size_t> heap_block_bytes(std::uintptr_t address) {
  static constexpr auto room_at = [](std::uintptr_t start) {
    std::size_t header = 0;
    read_if_mapped(start - sizeof(header), std::as_writable_bytes(std::span(&header, 1)));
    // The lowest bits are flags, and the size counts the header.
    return header / sizeof(header) * sizeof(header) - sizeof(header);
  };
  static const bool keeps_sizes = std::ranges::all_of(std::array{40U, 1000U}, [](std::size_t size) {
    const std::vector<std::byte> block(size);
    return room_at(std::bit_cast<std::uintptr_t>(block.data())) - size < 64;
  });
  return keeps_sizes ? std::optional(room_at(address)) : std::nullopt;
}

std::pair<std::uintptr_t, std::uintptr_t> static_data_bounds() {
  using Bounds = std::pair<std::uintptr_t, std::uintptr_t>;
  Bounds bounds;
  // The program comes first, and its last writable segment has the variables.
  const auto read_first = [](dl_phdr_info* program, std::size_t /*size*/, void* result) {
    for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      const std::uintptr_t start = program->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0)
        *static_cast<Bounds*>(result) = {start, start + segment.p_memsz};
    }
    return 1;
  };
  dl_iterate_phdr(read_first, &bounds);
  return bounds;
}

std::pair<std::uintptr_t, std::uintptr_t> stack_bounds() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {std::bit_cast<std::uintptr_t>(lowest), std::bit_cast<std::uintptr_t>(lowest) + bytes};
}

std::string environment_variable(const char* name) {
  const char* const value = secure_getenv(name);
  return value != nullptr ? value : "";
}

bool can_redraw(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && environment_variable("TERM") != "dumb";
}

std::size_t terminal_columns(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string to_utf8(std::string_view& text, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) fail("this system cannot read {}", encoding);
  std::string converted(2 * text.size(), '\0');
  char* source = const_cast<char*>(text.data());
  char* target = converted.data();
  std::size_t unread = text.size();
  std::size_t room = converted.size();
  iconv(converter, &source, &unread, &target, &room);
  iconv_close(converter);
  text = {source, unread};
  converted.resize(converted.size() - room);
  return converted;
}

}  // namespace kiln::detail
