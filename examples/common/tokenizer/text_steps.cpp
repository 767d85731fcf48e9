#include "text_steps.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <span>

#ifdef KILN_WITH_UTF8PROC
#include <utf8proc.h>
#endif

namespace tokenizing {
namespace {

/// ByteLevel writes each byte as a visible character: itself, or else the next free one from U+0100 on.
const std::array<std::string, 256>& visible_characters() {
  static const auto table = [] {
    std::array<std::string, 256> characters;
    for (int byte = 0, next_free = 256; byte < 256; ++byte) {
      const int code = byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173 ? next_free++ : byte;
      if (code >= 128) characters[byte] += static_cast<char>(0xC0 | code >> 6);
      characters[byte] += static_cast<char>(code < 128 ? code : 0x80 | (code & 63));
    }
    return characters;
  }();
  return table;
}

std::string to_visible(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += visible_characters()[static_cast<unsigned char>(byte)];
  return text;
}

std::string from_visible(std::string_view token) {
  const auto& characters = visible_characters();
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto found = std::ranges::find(characters, first_character(rest));
    // Added tokens are written as they are.
    if (found == characters.end()) return std::string(token);
    bytes += static_cast<char>(found - characters.begin());
    rest.remove_prefix(found->size());
  }
  return bytes;
}

/// Turns a token such as <0x0A> into its byte.
std::string from_byte_token(std::string_view token) {
  unsigned char byte = 0;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
                       std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_byte ? std::string(1, static_cast<char>(byte)) : std::string(token);
}

std::string to_nfc(std::string_view text) {
#ifdef KILN_WITH_UTF8PROC
  utf8proc_uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.begin()), std::ssize(text),
                                 &bytes, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  if (size < 0) throw kiln::Error(utf8proc_errmsg(size));
  return {bytes, bytes + size};
#else
  // NFC changes nothing but marks, Hangul's combining letters, and characters that have a preferred spelling.
  // The marks that select an emoji's style or make a keycap are common, and alone they change nothing.
  static const Pattern unstable(
      R"((?![\x{20E3}\x{FE00}-\x{FE0F}])[\p{M}\x{1161}-\x{11C2}\x{374}\x{37E}\x{387}\x{958}-\x{95F})"
      R"(\x{9DC}-\x{9DF}\x{A33}\x{A36}\x{A59}-\x{A5E}\x{B5C}\x{B5D}\x{F43}-\x{F69}\x{1F71}-\x{1FFD})"
      R"(\x{2000}\x{2001}\x{2126}\x{212A}\x{212B}\x{2329}\x{232A}\x{2ADC}\x{F900}-\x{FB4E})"
      R"(\x{1D15E}-\x{1D1C0}\x{2F800}-\x{2FA1D}])");
  if (const std::string_view found = unstable.find(text); !found.empty())
    throw kiln::Error("a text with '" + std::string(found) + "' needs a build with utf8proc");
  return std::string(text);
#endif
}

Rewrite replacing(const std::string& from, const std::string& to) {
  if (from.empty() || to.empty()) refuse("a replacement of or by an empty text");
  return [=](std::string_view text) {
    std::string result;
    for (std::size_t place = 0; (place = text.find(from)) != text.npos;
         text.remove_prefix(place + from.size()))
      result.append(text, 0, place).append(to);
    return result.append(text);
  };
}

Rewrite read_replace(const json& step) {
  if (!step.at("pattern").contains("String")) refuse("Replace with a Regex");
  return replacing(step.at("pattern").at("String"), step.at("content"));
}

Rewrite in_turn(std::vector<Rewrite> steps) {
  return [steps = std::move(steps)](std::string_view text) {
    std::string result(text);
    for (const Rewrite& step : steps) result = step(result);
    return result;
  };
}

Split isolating(std::string_view expression) {
  return [pattern = Pattern::from_oniguruma(expression)](
             std::string_view piece, bool, const TakePiece& take) { pattern.split(piece, take); };
}

/// Starts each piece, or only the first of a text, with `prefix` unless it has that already.
Split prefixing(const std::string& prefix, bool always) {
  return [=](std::string_view piece, bool starts_text, const TakePiece& take) {
    take((always || starts_text) && !piece.starts_with(prefix) ? prefix + std::string(piece) : piece);
  };
}

Split rewriting(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](std::string_view piece, bool, const TakePiece& take) {
    take(rewrite(piece));
  };
}

void add_metaspace(const json& step, std::vector<Split>& steps) {
  const std::string scheme =
      step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse("prepend_scheme = " + scheme);
  if (scheme == "first" && !steps.empty()) refuse("prepend_scheme = first after another step");
  require(step, "replacement", "▁");
  steps.push_back(rewriting(replacing(" ", "▁")));
  if (scheme != "never") steps.push_back(prefixing("▁", scheme == "always"));
  if (step.value("split", true)) steps.push_back(isolating("▁[^▁]*"));
}

void add_byte_level(const json& step, std::vector<Split>& steps) {
  if (step.at("add_prefix_space")) steps.push_back(prefixing(" ", true));
  if (step.value("use_regex", true))
    steps.push_back(isolating(R"('(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"));
  steps.push_back(rewriting(to_visible));
}

void apply(std::span<const Split> steps, std::string_view piece, bool starts_text, const TakePiece& take) {
  if (steps.empty()) return take(piece);
  const auto go_on = [&](std::string_view part) { apply(steps.subspan(1), part, starts_text, take); };
  // A reference fits into the function, where a copy would be allocated for every word.
  steps.front()(piece, starts_text, std::cref(go_on));
}

}  // namespace

Rewrite read_normalizer(const json& part, const std::string& file) {
  std::vector<Rewrite> steps;
  for_each_step(part, "normalizers", [&](const std::string& type, const json& step) {
    if (type == "NFC") {
      steps.emplace_back([name = file + ": normalizer: NFC"](std::string_view text) {
        return within(name, [&] { return to_nfc(text); });
      });
    } else if (type == "Prepend") {
      steps.emplace_back([prefix = step.at("prepend").get<std::string>()](std::string_view text) {
        return prefix + std::string(text);
      });
    } else if (type == "Replace") {
      steps.push_back(read_replace(step));
    } else {
      refuse(type);
    }
  });
  return in_turn(std::move(steps));
}

Split read_pre_tokenizer(const json& part) {
  std::vector<Split> steps;
  for_each_step(part, "pretokenizers", [&](const std::string& type, const json& step) {
    if (type == "ByteLevel") {
      add_byte_level(step, steps);
    } else if (type == "Metaspace") {
      add_metaspace(step, steps);
    } else if (type == "Digits") {
      steps.push_back(isolating(step.at("individual_digits") ? R"(\p{N})" : R"(\p{N}+)"));
    } else if (type == "Split") {
      require(step, "behavior", "Isolated");
      require(step, "invert", false);
      if (!step.at("pattern").contains("Regex")) refuse("Split with a String");
      steps.push_back(isolating(step.at("pattern").at("Regex").get<std::string>()));
    } else {
      refuse(type);
    }
  });
  return [steps = std::move(steps)](std::string_view piece, bool starts_text, const TakePiece& take) {
    apply(steps, piece, starts_text, take);
  };
}

Rewrite read_decoder(const json& part) {
  if (part.is_null()) refuse("a file without one");
  std::vector<Rewrite> steps;
  bool is_fused = false;
  for_each_step(part, "decoders", [&](const std::string& type, const json& step) {
    if (is_fused) {
      // Later steps see the whole text. Only the removal of its first space can be left to the caller.
      if (type != "Strip") refuse(type + " after the tokens are joined");
      require(step, "content", " ");
      require(step, "start", 1);
      require(step, "stop", 0);
    } else if (type == "ByteLevel") {
      steps.emplace_back(from_visible);
    } else if (type == "ByteFallback") {
      steps.emplace_back(from_byte_token);
    } else if (type == "Metaspace") {
      steps.push_back(replacing(step.at("replacement"), " "));
    } else if (type == "Replace") {
      steps.push_back(read_replace(step));
    } else if (type != "Fuse") {
      refuse(type);
    }
    is_fused = is_fused || type == "Fuse" || type == "ByteLevel";
  });
  return in_turn(std::move(steps));
}

}  // namespace tokenizing
