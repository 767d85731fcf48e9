#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

/// GPT-2's byte-pair encoding.
class Tokenizer {
 public:
  /// Each byte is a token.
  Tokenizer();
  /// From the folder's vocab.json and merges.txt, or else its tokenizer.json. With neither, each byte is a
  /// token.
  explicit Tokenizer(const std::filesystem::path& folder);

  std::int64_t size() const { return std::ssize(texts_); }
  std::vector<std::int64_t> encode(std::string_view text) const;
  /// Empty for a token that it lacks.
  std::string decode(std::int64_t token) const { return token < size() ? texts_.at(token) : ""; }

  /// Gives another model's folder the same tokenizer.
  static void copy(const std::filesystem::path& from, const std::filesystem::path& to);

 private:
  void encode_word(std::string_view word, std::vector<std::int64_t>& tokens) const;
  std::int64_t token_of(const std::string& text) const;

  std::vector<std::string> texts_;
  std::unordered_map<std::string, std::int64_t> tokens_;
  /// Each pair of tokens that merges, with its rank and its result.
  std::map<std::pair<std::int64_t, std::int64_t>, std::pair<std::size_t, std::int64_t>> merges_;
};
