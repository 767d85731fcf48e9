#include "capture/pointer_watch.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <utility>
#include <vector>

#include "platform/host.hpp"

namespace kiln::detail::capture {
namespace {

using Word = PointerWatch::Word;

/// An object's size is unknown, so its first words stand for it.
constexpr std::size_t object_bytes = 512;
/// So many words of a vector's elements are followed, and so many watched ones are read at once.
constexpr std::size_t run_words = 512;
/// This many pointers lead from a `std::function`'s closure to an object, to a model, and to a layer.
constexpr int most_hops = 3;
/// Each read is a system call, so these bound a search to some milliseconds. With a share of its own, no root
/// is starved by what surrounds another.
constexpr std::size_t most_reads_for_root = 1 << 8;
constexpr std::size_t most_reads = 1 << 12;
constexpr std::size_t vector_words = 3;

bool may_be_pointer(Word word) { return word >= 1 << 16 && word >> 48 == 0 && word % sizeof(Word) == 0; }

/// The words at an address, as far as they are mapped. A copy on the heap might be found by the search
/// itself.
class Words {
 public:
  Words(Word address, std::size_t count) {
    const std::span room = std::span(words_).first(std::min(count, words_.size()));
    if (may_be_pointer(address)) size_ = read_if_mapped(address, std::as_writable_bytes(room)) / sizeof(Word);
  }

  std::size_t size() const { return size_; }
  /// Zero for a word that could not be read.
  Word operator[](std::size_t i) const { return i < size_ ? words_[i] : 0; }
  std::span<const Word> from(std::size_t i) const {
    return std::span(words_).first(size_).subspan(std::min(i, size_));
  }

 private:
  std::array<Word, run_words + vector_words> words_;
  std::size_t size_ = 0;
};

/// A vector is three pointers in ascending order, which may all be null.
bool starts_with_vector(std::span<const Word> words) {
  constexpr Word largest_vector = 1 << 20;
  return words.size() >= vector_words && words[0] <= words[1] && words[1] <= words[2] &&
         words[2] - words[0] < largest_vector &&
         (words[2] == 0 || std::ranges::all_of(words.first(vector_words), may_be_pointer));
}

/// Three pointers often ascend by chance, but seldom span one block of the heap. A large block has whole
/// pages.
bool starts_with_elements(std::span<const Word> words) {
  if (!starts_with_vector(words) || words[0] == words[1]) return false;
  const Word capacity = words[2] - words[0];
  return heap_block_bytes(words[0]).value_or(capacity) - capacity < (capacity < 1 << 16 ? 64 : 1 << 16);
}

/// An object that has a block of the heap to itself ends with that.
Word size_of_object(Word address) {
  const Word room = heap_block_bytes(address).value_or(object_bytes);
  return room >= 24 && room % 16 == 8 && address % 16 == 0 ? std::min(room, object_bytes) : object_bytes;
}

/// The table of virtual functions of what `holder` points to, 1 if that has none, and 0 if it is no pointer.
Word kind_of(Word holder) {
  const Words state(Words(holder, 1)[0], 1);
  return state.size() == 0 ? 0 : may_be_pointer(state[0]) ? state[0] : 1;
}

}  // namespace

class PointerWatch::Search {
 public:
  Search(const Targets& targets, Word caller_frame, PointerWatch& watch)
      : targets_(targets), caller_frame_(caller_frame), watch_(watch) {}

  /// Looks at what the function refers to with one of its words, which may be a pointer variable.
  void from_capture(Word address, int hops) {
    begin_root();
    const Word pointer = Words(address, 1)[0];
    if (in_object(pointer, std::max(hops - 1, 0), Reach::near).landmark) {
      watch(address, pointer).is_captured = true;
      known_.emplace_back(pointer, pointer + object_bytes);
    }
    in_object(address, hops, Reach::captured);
    if (hops == 0 && may_be_pointer(address)) known_.emplace_back(address, address + object_bytes);
  }

  /// Globals are too many to follow each pointer, so one counts only if its own object has a target.
  void from_globals() {
    constexpr Word most_bytes = 2 << 20;
    const auto [start, end] = static_data_bounds();
    for (Word run = start - start % sizeof(Word); run < std::min(end, start + most_bytes);
         run += run_words * sizeof(Word)) {
      const Words words(run, run_words + vector_words);
      for (std::size_t i = 0; i < run_words; ++i) {
        const Word address = run + i * sizeof(Word);
        begin_root();
        if ((words[i] < start || words[i] >= end) && starts_with_elements(words.from(i)) &&
            leads_on(words[i], words[i + 1], 1))
          watch(address, words[i]).is_vector = true;
        if (!target_in(words[i], words[i] + object_bytes)) continue;
        if (const auto landmark = in_object(words[i], 0, Reach::far).landmark)
          watch(address, words[i]).landmark = landmark;
      }
    }
  }

  /// The stack is full of stale copies of pointers. One is kept only if nothing else leads to its object.
  void drop_copies() {
    for (auto& [address, watched] : watch_.words_) {
      if (!watched.landmark || !is_on_stack(address)) continue;
      const auto covers = [place = watched.value + watched.landmark->offset](const auto& range) {
        return place >= range.first && place < range.second;
      };
      if (std::ranges::any_of(known_, covers)) watched.landmark.reset();
    }
    std::erase_if(watch_.words_, [](const auto& entry) {
      return !entry.second.is_captured && !entry.second.is_vector && !entry.second.landmark;
    });
  }

 private:
  /// Far from the function most pointers are Kiln's own or stale. So pointers are watched only in captured
  /// objects and in their vectors, and vectors of pointers only up to one hop from those.
  enum class Reach : std::uint8_t { captured, near, far };

  struct Found {
    /// The first target or vector that is in the memory itself.
    std::optional<Landmark> landmark;
    /// Whether one of its pointers leads right to one.
    bool owns_object = false;
  };

  Watched& watch(Word address, Word value) {
    return watch_.words_.try_emplace(address, Watched{value}).first->second;
  }

  void begin_root() { read_limit_ = std::min(visited_.size() + most_reads_for_root, most_reads); }

  bool is_on_stack(Word address) const { return address >= stack_.first && address < stack_.second; }

  std::optional<Landmark> target_in(Word begin, Word end) const {
    const auto target = targets_.lower_bound(begin);
    if (target == targets_.end() || *target >= end) return std::nullopt;
    return Landmark{*target - begin, kind_of(*target)};
  }

  Found in_object(Word object, int hops, Reach reach) {
    if (!may_be_pointer(object) || (is_on_stack(object) && object < caller_frame_)) return {};
    // Reading an object's size is a system call too.
    if (visited_.size() >= read_limit_ && !target_in(object, object + object_bytes)) return {};
    const bool is_whole = reach != Reach::captured && !is_on_stack(object);
    return in_memory(object, object + (is_whole ? size_of_object(object) : object_bytes), hops, reach);
  }

  Found in_memory(Word begin, Word end, int hops, Reach reach) {
    Found found{target_in(begin, end)};
    if (visited_.size() >= read_limit_) return found;
    const auto [entry, is_new] = visited_.try_emplace({begin, end, hops, reach}, found);
    if (!is_new) return entry->second;

    const Words words(begin, (end - begin) / sizeof(Word));
    for (std::size_t i = 0; i < words.size(); ++i) {
      const Word address = begin + i * sizeof(Word);
      if (starts_with_elements(words.from(i)) &&
          leads_on(words[i], words[i + 1], reach == Reach::far ? 0 : std::min(hops, 1))) {
        watch(address, words[i]).is_vector = true;
        if (!found.landmark) found.landmark = {address - begin, {}};
      }
      if (const auto landmark =
              hops > 0 ? in_object(words[i], hops - 1, reach == Reach::captured ? Reach::near : Reach::far)
                             .landmark
                       : std::nullopt) {
        if (reach == Reach::captured) watch(address, words[i]).landmark = landmark;
        found.owns_object = true;
      }
    }
    return entry->second = found;
  }

  /// Whether a vector's elements hold targets, or point to objects that do.
  bool leads_on(Word begin, Word end, int hops) {
    constexpr int most_nested_vectors = 8;
    if (is_on_stack(begin) || nested_vectors_ == most_nested_vectors) return false;
    ++nested_vectors_;
    const Found found = in_memory(begin, end, hops, Reach::captured);
    --nested_vectors_;
    if (found.landmark) known_.emplace_back(begin, end);
    return found.landmark || found.owns_object;
  }

  const Targets& targets_;
  Word caller_frame_;
  PointerWatch& watch_;
  std::map<std::tuple<Word, Word, int, Reach>, Found> visited_;
  /// The captured objects, and the vectors that hold targets.
  std::vector<std::pair<Word, Word>> known_;
  std::size_t read_limit_ = 0;
  int nested_vectors_ = 0;
  const std::pair<Word, Word> stack_ = stack_bounds();
};

void PointerWatch::search(const Roots& roots, const Targets& targets) {
  words_.clear();
  if (targets.empty()) return;
  Search search(targets, reinterpret_cast<Word>(roots.caller_frame), *this);
  // What is near comes first, in case the reads run out.
  for (int hops = 0; hops <= most_hops; ++hops) {
    for (std::span rest = roots.function; rest.size() >= sizeof(Word); rest = rest.subspan(sizeof(Word))) {
      Word capture = 0;
      std::memcpy(&capture, rest.data(), sizeof(Word));
      search.from_capture(capture, hops);
    }
  }
  search.from_globals();
  search.drop_copies();
}

bool PointerWatch::Watched::differs(std::span<const Word> now) const {
  if (now.empty() || now[0] == value) return false;
  // What only looked like a vector seldom looks like another one later.
  if (is_captured || (is_vector && starts_with_vector(now))) return true;
  if (!landmark) return false;
  const Word place = now[0] + landmark->offset;
  return landmark->kind ? kind_of(place) == landmark->kind
                        : starts_with_elements(Words(place, vector_words).from(0));
}

bool PointerWatch::has_changed() const {
  for (auto next = words_.begin(); next != words_.end();) {
    const Word first = next->first;
    const auto end = words_.lower_bound(first + run_words * sizeof(Word));
    const Words run(first, (std::prev(end)->first - first) / sizeof(Word) + vector_words);
    for (; next != end; ++next) {
      if (next->second.differs(run.from((next->first - first) / sizeof(Word)))) return true;
    }
  }
  return false;
}

// A vector that has only grown still matters, but searching again each time might never end.
void PointerWatch::excuse_changes(const Roots& roots, const Targets& targets) {
  bool has_vector = false;
  std::erase_if(words_, [&](const auto& entry) {
    const bool differs = entry.second.differs(Words(entry.first, vector_words).from(0));
    has_vector |= differs && entry.second.is_vector;
    return differs;
  });
  if (has_vector && spare_searches_-- > 0) search(roots, targets);
}

}  // namespace kiln::detail::capture
