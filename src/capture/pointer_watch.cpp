#include "capture/pointer_watch.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "platform/host.hpp"

namespace kiln::detail::capture {
namespace {

using Word = std::uintptr_t;

/// An object's size is unknown, so its first words stand for it.
constexpr std::size_t object_words = 64;
/// This many pointers lead from a `std::function` to its closure, to an object, and to a member's own memory.
constexpr int most_hops = 3;
constexpr std::size_t vector_words = 3;

/// The words at `address`, as far as they are mapped.
std::vector<Word> words_at(Word address, std::size_t count) {
  std::vector<Word> words(address != 0 && address % sizeof(Word) == 0 ? count : 0);
  words.resize(read_if_mapped(address, std::as_writable_bytes(std::span(words))) / sizeof(Word));
  return words;
}

/// A vector with elements is three pointers in ascending order.
bool starts_with_vector(std::span<const Word> words) {
  constexpr Word largest_vector = 1 << 20;
  return words.size() >= vector_words && words[0] < words[1] && words[1] <= words[2] &&
         words[2] - words[0] < largest_vector && (words[0] | words[1] | words[2]) % sizeof(Word) == 0;
}

}  // namespace

class PointerWatch::Search {
 public:
  Search(const Targets& targets, Word caller_frame, PointerWatch& watch)
      : targets_(targets), caller_frame_(caller_frame), watch_(watch) {}

  /// Looks at what the function refers to with one of its words.
  void from_capture(Word address) {
    find_vectors(address, most_hops);
    const std::vector<Word> pointer = words_at(address, 1);
    if (!pointer.empty() && (find_vectors(pointer[0], 1) || has_target(pointer[0], end_of(pointer[0]))))
      watch_.words_[address] = {pointer[0], /*is_vector=*/false};
  }

 private:
  static Word end_of(Word object) { return object + object_words * sizeof(Word); }
  bool is_on_stack(Word address) const { return address >= stack_.first && address < stack_.second; }

  bool has_target(Word begin, Word end) const {
    const auto next = targets_.lower_bound(begin);
    return next != targets_.end() && *next < end;
  }

  /// Watches each vector whose first element has a target, and returns whether the object itself has one.
  bool find_vectors(Word object, int hops) {
    if (is_on_stack(object) && object < caller_frame_) return false;
    const std::vector<Word> words = words_at(object, object_words);
    bool has_vector = false;
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (starts_with_vector(std::span(words).subspan(i)) && !is_on_stack(words[i]) &&
          has_target(words[i], std::min(words[i + 1], end_of(words[i])))) {
        watch_.words_.try_emplace(object + i * sizeof(Word), Watched{words[i], /*is_vector=*/true});
        has_vector = true;
        i += vector_words - 1;
      } else if (hops > 1 && visited_.insert({words[i], hops}).second) {
        find_vectors(words[i], hops - 1);
      }
    }
    return has_vector;
  }

  const Targets& targets_;
  Word caller_frame_;
  PointerWatch& watch_;
  std::set<std::pair<Word, int>> visited_;
  const std::pair<Word, Word> stack_ = stack_bounds();
};

PointerWatch::PointerWatch(const Roots& roots, const Targets& targets) {
  if (targets.empty()) return;
  Search search(targets, reinterpret_cast<Word>(roots.caller_frame), *this);
  for (std::span rest = roots.function; rest.size() >= sizeof(Word); rest = rest.subspan(sizeof(Word))) {
    Word capture = 0;
    std::memcpy(&capture, rest.data(), sizeof(Word));
    search.from_capture(capture);
  }
}

// What only looked like a vector seldom looks like another one later.
bool PointerWatch::differs(const std::pair<const Word, Watched>& entry) {
  const auto& [address, watched] = entry;
  const std::vector<Word> now = words_at(address, vector_words);
  return !now.empty() && now[0] != watched.value && (!watched.is_vector || starts_with_vector(now));
}

bool PointerWatch::has_changed() const { return std::ranges::any_of(words_, differs); }

void PointerWatch::forget_changed() { std::erase_if(words_, differs); }

}  // namespace kiln::detail::capture
