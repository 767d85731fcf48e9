#include "io/pytorch/pickle.hpp"

#include <bit>
#include <unordered_map>
#include <utility>

#include "core/fail.hpp"
#include "io/stored_array.hpp"

namespace kiln::detail::pickle {
namespace {

using enum Object::Kind;

/// A tensor takes about 30, so this allows for over 100,000 of them.
constexpr std::size_t most_opcodes = 5'000'000;

/// The stack machine, for the binary protocols 2 to 5. The comments give the opcodes' names in `pickletools`.
class Machine {
 public:
  Machine(std::string_view& unread, std::deque<Object>& objects) : unread_(unread), objects_(objects) {}

  const Object& run() {
    for (std::size_t done = 0; done < most_opcodes; ++done) {
      const auto opcode = static_cast<unsigned char>(take(1)[0]);
      if (opcode == '.') return pop();  // STOP
      if (!push_plain(opcode) && !fill_container(opcode) && !construct(opcode) && !manage_stack(opcode))
        fail("the pickle is damaged, or of a protocol below 2: it has the opcode {:#04x}", opcode);
    }
    fail("the pickle has more than {} opcodes", most_opcodes);
  }

 private:
  bool push_plain(unsigned char opcode) {
    switch (opcode) {
      case 'N': push({}); break;  // NONE
      case 0x88:
      case 0x89: push({boolean, opcode == 0x88 ? 1 : 0}); break;               // NEWTRUE, NEWFALSE
      case 'K': push({integer, static_cast<std::int64_t>(number(1))}); break;  // BININT1
      case 'M': push({integer, static_cast<std::int64_t>(number(2))}); break;  // BININT2
      case 'J': push_signed(take(4)); break;                                   // BININT
      case 0x8a: push_signed(take(number(1))); break;                          // LONG1
      case 0x8b: push_signed(take(number(4))); break;                          // LONG4
      case 'G': push({real, 0, std::bit_cast<double>(__builtin_bswap64(number(8)))}); break;  // BINFLOAT
      case 'U':
      case 0x8c: push_string(text, 1); break;  // SHORT_BINSTRING, SHORT_BINUNICODE
      case 'T':
      case 'X': push_string(text, 4); break;   // BINSTRING, BINUNICODE
      case 0x8d: push_string(text, 8); break;  // BINUNICODE8
      case 'C': push_string(bytes, 1); break;  // SHORT_BINBYTES
      case 'B': push_string(bytes, 4); break;  // BINBYTES
      case 0x8e:
      case 0x96: push_string(bytes, 8); break;  // BINBYTES8, BYTEARRAY8
      default: return false;
    }
    return true;
  }

  bool fill_container(unsigned char opcode) {
    switch (opcode) {
      case ')':
      case ']':
      case 0x8f: push({sequence}); break;  // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
      case '}': push({dict}); break;       // EMPTY_DICT
      case 't':
      case 0x91: push({.kind = sequence, .items = pop_to_mark()}); break;  // TUPLE, FROZENSET
      case 0x85:
      case 0x86:
      case 0x87: push({.kind = sequence, .items = pop_many(opcode - 0x84U)}); break;  // TUPLE1 to TUPLE3
      case 'a': append(pop_many(1)); break;                                           // APPEND
      case 'e':
      case 0x90: append(pop_to_mark()); break;    // APPENDS, ADDITEMS
      case 's': set_items(pop_many(2)); break;    // SETITEM
      case 'u': set_items(pop_to_mark()); break;  // SETITEMS
      default: return false;
    }
    return true;
  }

  bool construct(unsigned char opcode) {
    if (opcode == 'c') {  // GLOBAL
      const std::string_view module = line();
      push({.kind = global, .text = line(), .module = module});
    } else if (opcode == 0x93) {  // STACK_GLOBAL
      const std::vector<Object*> names = pop_many(2);
      push({.kind = global, .text = names[1]->as(text).text, .module = names[0]->as(text).text});
    } else if (opcode == 'R' || opcode == 0x81 || opcode == 0x92) {  // REDUCE, NEWOBJ, NEWOBJ_EX
      const std::vector<Object*> parts = pop_many(opcode == 0x92 ? 3 : 2);
      push({.kind = call, .items = arguments(*parts[1]), .callee = parts[0]});
    } else if (opcode == 'b') {  // BUILD
      const Object& state = pop();
      top().state = &state;
    } else if (opcode == 'Q') {  // BINPERSID
      push({.kind = persistent, .items = arguments(pop())});
    } else {
      return false;
    }
    return true;
  }

  bool manage_stack(unsigned char opcode) {
    switch (opcode) {
      case 0x80: take(1); break;                         // PROTO
      case 0x95: take(8); break;                         // FRAME
      case 0x98: break;                                  // READONLY_BUFFER
      case '(': marks_.push_back(stack_.size()); break;  // MARK
      case '0': pop(); break;                            // POP
      case '1': pop_to_mark(); break;                    // POP_MARK
      case 'q':
      case 'r': remember(number(opcode == 'q' ? 1 : 4)); break;  // BINPUT, LONG_BINPUT
      case 0x94: remember(memo_.size()); break;                  // MEMOIZE
      case 'h':
      case 'j': recall(number(opcode == 'h' ? 1 : 4)); break;  // BINGET, LONG_BINGET
      default: return false;
    }
    return true;
  }

  std::string_view take(std::uint64_t count) {
    if (count > unread_.size()) fail("the pickle is truncated");
    return std::exchange(unread_, unread_.substr(count)).substr(0, count);
  }
  std::uint64_t number(std::size_t width) { return read_number(take(width), 0, width); }
  std::string_view line() {
    const std::string_view content = take(unread_.find('\n'));
    take(1);
    return content;
  }

  void push(Object object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }
  void push_string(Object::Kind kind, std::size_t width) {
    push({.kind = kind, .text = take(number(width))});
  }

  /// An integer of over 64 bits keeps its bytes.
  void push_signed(std::string_view digits) {
    if (digits.size() > 8) return push({.kind = bytes, .text = digits});
    const std::size_t spare = digits.empty() ? 0 : 64 - 8 * digits.size();
    push({integer, digits.empty()
                       ? 0
                       : static_cast<std::int64_t>(read_number(digits, 0, digits.size()) << spare) >> spare});
  }

  Object& top() {
    if (stack_.empty()) fail("the pickle is damaged: its stack runs empty");
    return *stack_.back();
  }
  Object& pop() {
    Object& object = top();
    stack_.pop_back();
    return object;
  }
  std::vector<Object*> pop_many(std::size_t count) {
    std::vector<Object*> items(count);
    while (count-- > 0) items[count] = &pop();
    return items;
  }
  std::vector<Object*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail("the pickle is damaged: a mark is missing");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_many(count);
  }

  /// No constructor that Kiln knows takes more, and copies of long lists would multiply a file's size.
  static std::vector<Object*> arguments(const Object& tuple) {
    const std::vector<Object*>& items = tuple.as(sequence).items;
    return {items.begin(), items.begin() + std::min<std::ptrdiff_t>(std::ssize(items), 8)};
  }

  void append(const std::vector<Object*>& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  }
  void set_items(const std::vector<Object*>& items) {
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) top().entries.emplace_back(items[i], items[i + 1]);
  }

  void remember(std::uint64_t index) { memo_[index] = &top(); }
  void recall(std::uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) fail("the pickle is damaged: it refers to an object that it lacks");
    stack_.push_back(found->second);
  }

  std::string_view& unread_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Object*> memo_;
};

}  // namespace

const Object& Object::as(Kind wanted) const {
  if (kind != wanted) fail("the pickle is damaged: an object is of the wrong type");
  return *this;
}

const Object& Object::operator[](std::size_t index) const {
  if (index >= items.size()) fail("the pickle is damaged: a tuple is too short");
  return *items[index];
}

const Object& Reader::read(std::string_view& unread) { return Machine(unread, objects_).run(); }

}  // namespace kiln::detail::pickle
