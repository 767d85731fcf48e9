#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace tokenizing {

using TakePiece = std::function<void(std::string_view)>;

/// A regular expression over UTF-8. Its Unicode categories are those of the installed PCRE2.
class Pattern {
 public:
  /// From PCRE2's syntax.
  explicit Pattern(std::string_view expression);
  /// From Oniguruma's syntax, which tokenizer.json has. Refuses what might mean something else to PCRE2.
  static Pattern from_oniguruma(std::string_view expression);

  /// The first match from `start` on, or else the empty end of the text. The text must be UTF-8.
  std::string_view find(std::string_view text, std::size_t start = 0) const;
  /// Calls `take` with each match and each stretch between matches, in order.
  void split(std::string_view text, const TakePiece& take) const;

  static void require_utf8(std::string_view text);

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace tokenizing
