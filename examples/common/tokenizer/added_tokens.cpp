#include "added_tokens.hpp"

namespace tokenizing {
namespace {

std::string_view without_spaces_at_start(std::string_view text) {
  static const Pattern other = Pattern::from_oniguruma(R"(\S)");
  return {other.find(text).begin(), text.end()};
}

std::string_view without_spaces_at_end(std::string_view text) {
  static const Pattern spaces = Pattern::from_oniguruma(R"(\s+)");
  for (std::size_t start = 0;;) {
    const std::string_view found = spaces.find(text, start);
    if (found.end() == text.end()) return {text.begin(), found.begin()};
    start = found.end() - text.begin();
  }
}

}  // namespace

void AddedTokens::add(const std::string& text, Token token) {
  if (!tokens_.emplace(text, token).second) refuse("a second token with this text");
  sizes_[static_cast<unsigned char>(text.front())].insert(text.size());
}

AddedTokens::ByText::const_iterator AddedTokens::longest_at_start(std::string_view text) const {
  for (const std::size_t size : sizes_[static_cast<unsigned char>(text.front())]) {
    if (const auto found = tokens_.find(text.substr(0, size)); found != tokens_.end()) return found;
  }
  return tokens_.end();
}

void AddedTokens::split(std::string_view text, Tokens& tokens, const TakePiece& take) const {
  std::size_t taken = 0;
  for (std::size_t place = 0; place < text.size();) {
    const auto found = longest_at_start(text.substr(place));
    if (found == tokens_.end()) {
      ++place;
      continue;
    }
    const auto& [content, token] = *found;
    // A token of whitespace counts even where the one before it has stripped that.
    std::string_view before = text.substr(taken, std::max(place, taken) - taken);
    if (token.strips_left) before = without_spaces_at_end(before);
    if (!before.empty()) take(before);
    tokens.push_back(token.id);
    place += content.size();
    taken = token.strips_right ? text.size() - without_spaces_at_start(text.substr(place)).size() : place;
  }
  if (taken < text.size()) take(text.substr(taken));
}

}  // namespace tokenizing
