#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

/// The byte-pair encodings of GPT-2 and the Llama family. Several threads may use one at once.
class Tokenizer {
 public:
  /// Each byte is a token.
  Tokenizer() = default;
  /// From the folder's tokenizer.json, or else GPT-2's vocab.json and merges.txt. With neither, each byte is
  /// a token. Throws for a part of the file that it does not implement.
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Counts the added tokens too.
  std::int64_t size() const;
  /// Special tokens in the text are always recognized; the flag is for those that the file puts around it.
  std::vector<std::int64_t> encode(std::string_view text, bool adds_special_tokens = true) const;
  /// The token's bytes, which may be part of a character, or none for a token that it lacks. A leading space
  /// stays, since only the caller knows whether the token starts a text.
  std::string decode(std::int64_t token) const;

  /// Gives another model's folder the same tokenizer.
  static void copy(const std::filesystem::path& from, const std::filesystem::path& to);

 private:
  class Pipeline;

  /// Null if each byte is a token.
  std::shared_ptr<const Pipeline> pipeline_;
};
