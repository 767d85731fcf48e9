// The parts of tokenizer.json that turn text into text.
#pragma once

#include "parts.hpp"
#include "pattern.hpp"

namespace tokenizing {

/// A normalizer, or a decoder of single tokens.
using Rewrite = std::function<std::string(std::string_view)>;
/// A pre-tokenizer, which calls `take` with each of the words that no token crosses.
using Split = std::function<void(std::string_view piece, bool starts_text, const TakePiece& take)>;

/// The name of the file is for errors that only a later text causes.
Rewrite read_normalizer(const json& part, const std::string& file);
Split read_pre_tokenizer(const json& part);
Rewrite read_decoder(const json& part);

/// The bytes of the character that starts a text in UTF-8.
inline std::string_view first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  return text.substr(0, lead < 0xC0 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4);
}

}  // namespace tokenizing
