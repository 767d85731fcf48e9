#include "tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <sstream>

#include "model_folder.hpp"

namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// The files write each byte as a visible character: itself, or else the next free one from U+0100 on.
std::string bytes_of(std::string_view characters) {
  static const std::string hidden_bytes = [] {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173) bytes += static_cast<char>(byte);
    }
    return bytes;
  }();
  std::string bytes;
  for (std::size_t i = 0; i < characters.size(); ++i) {
    std::size_t code = static_cast<unsigned char>(characters[i]);
    if (code >= 128 && i + 1 < characters.size()) code = (code & 63U) << 6 | (characters[++i] & 63U);
    if (code >= 256 + hidden_bytes.size())
      throw kiln::Error("the tokenizer is not byte-level, as GPT-2's is");
    bytes += code < 256 ? static_cast<char>(code) : hidden_bytes[code - 256];
  }
  return bytes;
}

struct Tables {
  std::map<std::string, std::int64_t> vocabulary;
  /// Two tokens and a space between them.
  std::vector<std::string> merges = {};
};

Tables read_tables(const fs::path& folder) {
  if (!exists(folder / "vocab.json")) {
    return read_json(folder / "tokenizer.json", [](const json& file) {
      Tables tables{file.at("model").at("vocab")};
      for (const json& merge : file.at("model").at("merges"))
        tables.merges.push_back(merge.is_string()
                                    ? merge.get<std::string>()
                                    : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>());
      return tables;
    });
  }
  Tables tables = read_json(folder / "vocab.json", [](const json& file) { return Tables{file}; });
  std::istringstream lines(kiln::read_text(folder / "merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !line.starts_with("#version")) tables.merges.push_back(line);
  }
  return tables;
}

/// Calls `take` with each of the pieces that no token crosses.
void for_each_word(std::string_view text, const auto& take) {
  constexpr const char* pattern =
      R"('(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern), PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP,
                    &error, &place, nullptr),
      pcre2_code_free);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  for (std::size_t start = 0; start < text.size();) {
    // The first match checks the whole text's encoding.
    if (pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.begin()), text.size(), start,
                    start > 0 ? PCRE2_NO_UTF_CHECK : 0, match.get(), nullptr) < 0)
      throw kiln::Error("the text is not UTF-8, from byte " +
                        std::to_string(pcre2_get_startchar(match.get())) + " on");
    const std::size_t end = pcre2_get_ovector_pointer(match.get())[1];
    take(text.substr(start, end - start));
    start = end;
  }
}

}  // namespace

Tokenizer::Tokenizer() {
  for (int byte = 0; byte < 256; ++byte) tokens_[texts_.emplace_back(1, static_cast<char>(byte))] = byte;
}

Tokenizer::Tokenizer(const fs::path& folder) : Tokenizer() {
  if (!exists(folder / "vocab.json") && !exists(folder / "tokenizer.json")) return;
  const Tables tables = read_tables(folder);
  texts_.assign(tables.vocabulary.size(), "");
  tokens_.clear();
  for (const auto& [characters, token] : tables.vocabulary) {
    if (token < 0 || token >= size()) throw kiln::Error("the vocabulary's numbers have gaps");
    tokens_[texts_[token] = bytes_of(characters)] = token;
  }
  for (const std::string& merge : tables.merges) {
    const std::string left = bytes_of(merge.substr(0, merge.find(' ')));
    const std::string right = bytes_of(merge.substr(merge.find(' ') + 1));
    merges_.insert({{token_of(left), token_of(right)}, {merges_.size(), token_of(left + right)}});
  }
}

std::int64_t Tokenizer::token_of(const std::string& text) const {
  const auto found = tokens_.find(text);
  if (found == tokens_.end()) throw kiln::Error("the vocabulary lacks '" + text + "'");
  return found->second;
}

void Tokenizer::encode_word(std::string_view word, std::vector<std::int64_t>& tokens) const {
  const std::size_t first = tokens.size();
  for (const char byte : word) tokens.push_back(token_of({byte}));
  while (true) {
    auto best = merges_.end();
    for (std::size_t i = first; i + 1 < tokens.size(); ++i) {
      const auto found = merges_.find({tokens[i], tokens[i + 1]});
      if (found != merges_.end() && (best == merges_.end() || found->second < best->second)) best = found;
    }
    if (best == merges_.end()) return;
    std::size_t kept = first;
    for (std::size_t i = first; i < tokens.size(); ++kept) {
      const bool merges = i + 1 < tokens.size() && std::pair(tokens[i], tokens[i + 1]) == best->first;
      tokens[kept] = merges ? best->second.second : tokens[i];
      i += merges ? 2 : 1;
    }
    tokens.resize(kept);
  }
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text) const {
  constexpr std::string_view separator = "<|endoftext|>";
  std::vector<std::int64_t> tokens;
  if (merges_.empty()) {
    encode_word(text, tokens);
    return tokens;
  }
  while (true) {
    const std::size_t end = text.find(separator);
    for_each_word(text.substr(0, end), [&](std::string_view word) { encode_word(word, tokens); });
    if (end == std::string_view::npos) return tokens;
    tokens.push_back(token_of(std::string(separator)));
    text.remove_prefix(end + separator.size());
  }
}

void Tokenizer::copy(const fs::path& from, const fs::path& to) {
  create_directories(to);
  for (const char* const name : {"vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json"}) {
    if (exists(from / name)) copy_file(from / name, to / name, fs::copy_options::overwrite_existing);
  }
}
