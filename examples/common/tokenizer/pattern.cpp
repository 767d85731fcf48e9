#include "pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <kiln/core/error.hpp>
#include <string>

namespace tokenizing {
namespace {

std::string message_of(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

std::string_view match(const pcre2_code* code, std::string_view text, std::size_t start,
                       std::uint32_t options) {
  if (start == text.size()) return text.substr(start);
  thread_local const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.begin()), text.size(), start,
                                 options, data.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return text.substr(text.size());
  if (result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21)
    throw kiln::Error("the text is not UTF-8, from byte " + std::to_string(pcre2_get_startchar(data.get())) +
                      " on");
  if (result < 0) throw kiln::Error("cannot split the text: " + message_of(result));
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(data.get());
  return text.substr(bounds[0], bounds[1] - bounds[0]);
}

/// The start of an expression, as far as it keeps to syntax that both libraries share.
constexpr std::string_view shared_syntax = R"((?x) ^(?:
    (?<escape> \\ (?: [sdfnrt[:punct:]] | [pP]\{[CLMNPSZ][a-z]?\} ) ) | \\S
  | \[ \^?+ (?: (?&escape) | (?!&&) [^][\\] )+ \]
  | \(\?i: ['a-z|]+ \) | \(\?[:=!] | \( (?![?*])
  | \{ \d+ (?:,\d*)? \} (?![+?])
  | [^][\\({^$] )+)";

}  // namespace

Pattern::Pattern(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE place = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.begin()), expression.size(),
                            PCRE2_UTF | PCRE2_UCP, &error, &place, nullptr),
              pcre2_code_free);
  if (!code_) throw kiln::Error("the pattern is not valid: " + message_of(error));
  // Where this fails, PCRE2 interprets the pattern.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Pattern Pattern::from_oniguruma(std::string_view expression) {
  const std::string_view rest = expression.substr(Pattern(shared_syntax).find(expression).size());
  if (!rest.empty()) throw kiln::Error("the pattern is not supported from '" + std::string(rest) + "' on");
  // PCRE2's own \s takes U+180E too, which is no longer a space.
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  std::string translated;
  bool is_in_class = false;
  Pattern(R"(\\.|[][])").split(expression, [&](std::string_view piece) {
    if (piece == "[" || piece == "]") is_in_class = piece == "[";
    if (piece == "\\s") {
      translated += is_in_class ? spaces : '[' + spaces + ']';
    } else {
      translated += piece == "\\S" ? "[^" + spaces + ']' : piece;
    }
  });
  Pattern pattern(translated);
  std::uint32_t may_match_nothing = 0;
  pcre2_pattern_info(pattern.code_.get(), PCRE2_INFO_MATCHEMPTY, &may_match_nothing);
  if (may_match_nothing != 0) throw kiln::Error("a pattern that matches an empty text is not supported");
  return pattern;
}

std::string_view Pattern::find(std::string_view text, std::size_t start) const {
  // Checking the rest of the text for each match would take quadratic time.
  return match(code_.get(), text, start, PCRE2_NO_UTF_CHECK);
}

void Pattern::split(std::string_view text, const TakePiece& take) const {
  for (std::size_t start = 0; start < text.size();) {
    const std::string_view found = find(text, start);
    const std::size_t place = found.begin() - text.begin();
    if (place > start) take(text.substr(start, place - start));
    if (!found.empty()) take(found);
    start = place + found.size();
  }
}

void Pattern::require_utf8(std::string_view text) {
  static const Pattern anything("^");
  match(anything.code_.get(), text, 0, 0);
}

}  // namespace tokenizing
