#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

// A reader of Python's pickles that calls nothing. What a pickle would construct stays a description of the
// call.
namespace kiln::detail::pickle {

/// Containers nest at most this deep.
inline constexpr int most_depth = 64;

struct Object {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    real,
    text,
    bytes,
    /// A tuple, a list or a set.
    sequence,
    dict,
    /// A class or a function, by name.
    global,
    /// The result of calling `callee` with the `items`.
    call,
    /// A reference to data outside the pickle, which the `items` describe.
    persistent,
  };

  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  /// It points into the file.
  std::string_view text = {};
  std::string_view module = {};
  std::vector<Object*> items = {};
  /// The keys and values of a dict, or those that were set in a call's result.
  std::vector<std::pair<Object*, Object*>> entries = {};
  const Object* callee = nullptr;
  /// What `__setstate__` would get.
  const Object* state = nullptr;

  /// An `Error` unless this object is of the `wanted` kind.
  const Object& as(Kind wanted) const;
  /// An `Error` if there is no such item.
  const Object& operator[](std::size_t index) const;
};

/// Owns the objects of the pickles that it has read, which may refer to each other in cycles.
class Reader {
 public:
  /// Reads the pickle at the start of `unread`, and moves that past it.
  const Object& read(std::string_view& unread);

  const std::deque<Object>& objects() const { return objects_; }

 private:
  std::deque<Object> objects_;
};

}  // namespace kiln::detail::pickle
