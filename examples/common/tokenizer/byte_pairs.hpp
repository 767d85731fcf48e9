#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "parts.hpp"

namespace tokenizing {

/// A vocabulary and its merges as a file has them, in a fraction of the memory that JSON values would take.
struct Tables {
  /// Parses tokenizer.json, and returns all but the entries of the tables.
  json take_from(std::string_view file);
  /// From two tokens and a space between them.
  void add_merge(std::string_view line);

  std::vector<std::pair<std::string, std::int64_t>> vocabulary;
  /// Each merge's left and right token, one after the other.
  std::string merge_texts;
  std::vector<std::uint32_t> merge_sizes;
  /// Set for vocab.json, which does not say what becomes of a character that it lacks.
  bool refuses_unknown = false;
};

/// The BPE model, which turns a word into tokens.
class BytePairs {
 public:
  BytePairs(const json& options, Tables tables);

  std::int64_t size() const { return std::ssize(by_text_); }
  std::string_view text_of(std::int64_t token) const;
  std::optional<std::int32_t> find(std::string_view text) const;
  /// Throws for a text that is no token.
  std::int32_t token_of(std::string_view text) const;

  /// Appends the tokens of a word.
  void encode(std::string_view word, Tokens& tokens) const;

 private:
  struct Merge {
    std::int64_t pair;
    std::int32_t rank;
    std::int32_t result;
  };

  void read_vocabulary(std::vector<std::pair<std::string, std::int64_t>> vocabulary);
  void read_merges(const Tables& tables);
  const Merge* merge_of(std::int64_t left, std::int64_t right) const;

  Tokens characters_of(std::string_view word) const;
  bool spell_in_bytes(std::string_view character, Tokens& tokens) const;
  void merge(Tokens& tokens) const;

  // Sorted arrays take a quarter of the memory of hash tables.
  std::string texts_;
  std::vector<std::uint32_t> text_starts_{0};
  std::vector<std::int32_t> by_text_;
  std::vector<Merge> merges_;
  std::optional<std::int32_t> unknown_;
  bool refuses_unknown_;
  bool fuses_unknown_;
  bool falls_back_to_bytes_;
  bool prefers_whole_words_;
};

}  // namespace tokenizing
