#pragma once

#include <array>
#include <map>
#include <set>

#include "parts.hpp"
#include "pattern.hpp"

namespace tokenizing {

/// Tokens that are found by their text before the rest is split into words.
class AddedTokens {
 public:
  struct Token {
    std::int64_t id;
    /// Whether it takes the whitespace on that side along.
    bool strips_left, strips_right;
  };

  void add(const std::string& text, Token token);
  /// Appends the tokens that it finds, and calls `take` with each stretch between them, in order.
  void split(std::string_view text, Tokens& tokens, const TakePiece& take) const;

 private:
  using ByText = std::map<std::string, Token, std::less<>>;

  ByText::const_iterator longest_at_start(std::string_view text) const;

  ByText tokens_;
  /// The sizes of the texts by their first byte, so that most places need no search.
  std::array<std::set<std::size_t, std::greater<>>, 256> sizes_;
};

}  // namespace tokenizing
