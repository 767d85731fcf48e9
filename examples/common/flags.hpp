#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <kiln/kiln.hpp>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

/// A command line of `--flag value`, `--flag=value` and other words. What it does not understand is an
/// `std::invalid_argument`.
class Flags {
 public:
  using Words = std::vector<std::string>;

  /// Takes each flag with its default, and the names of the words that must be given without one.
  Flags(const Words& words, std::map<std::string, std::string> defaults, const Words& required = {})
      : values_(std::move(defaults)) {
    values_["--device"];
    auto unfilled = required.begin();
    for (auto word = words.begin(); word != words.end(); ++word) {
      const std::string flag = word->substr(0, word->find('='));
      if (!word->starts_with("--") && unfilled != required.end()) {
        values_[*unfilled++] = *word;
      } else if (!word->starts_with("--") || !values_.contains(flag)) {
        throw std::invalid_argument("unexpected '" + *word + "'; see --help");
      } else if (flag != *word) {
        values_[flag] = word->substr(flag.size() + 1);
      } else if (word + 1 == words.end() || word[1].starts_with("--")) {
        throw std::invalid_argument(flag + " needs a value");
      } else {
        values_[flag] = *++word;
      }
    }
    if (unfilled != required.end()) throw std::invalid_argument(*unfilled + " is missing; see --help");
  }

  const std::string& text(const std::string& flag) const { return values_.at(flag); }
  bool has(const std::string& flag) const { return !text(flag).empty(); }

  std::int64_t count(const std::string& flag, int least = 1) const {
    return number(flag, least, "a whole number of " + std::to_string(least) + " or more");
  }
  double real(const std::string& flag) const { return number(flag, 0.0, "a number of 0 or more"); }

  bool is_on(const std::string& flag) const {
    if (text(flag) != "on" && text(flag) != "off") refuse(flag, "on or off");
    return text(flag) == "on";
  }

  /// The autocast dtype that "f32", "bf16" or "f16" stands for.
  std::optional<kiln::DType> precision(const std::string& flag) const {
    if (text(flag) == "f32") return std::nullopt;
    if (text(flag) != "bf16" && text(flag) != "f16") refuse(flag, "f32, bf16 or f16");
    return text(flag) == "f16" ? kiln::DType::f16 : kiln::DType::bf16;
  }

  /// Makes that of `--device`, if there is one, the default.
  void choose_device() const {
    if (has("--device")) kiln::set_default_device(kiln::Device(text("--device")));
  }

 private:
  template <class Number>
  Number number(const std::string& flag, Number least, const std::string& expected) const {
    const char* const end = text(flag).data() + text(flag).size();
    Number value{};
    const auto [stop, error] = std::from_chars(text(flag).data(), end, value);
    if (stop != end || error != std::errc() || !std::isfinite(value) || value < least) refuse(flag, expected);
    return value;
  }

  [[noreturn]] void refuse(const std::string& flag, const std::string& expected) const {
    throw std::invalid_argument(flag + ": expected " + expected + ", got '" + text(flag) + "'");
  }

  std::map<std::string, std::string> values_;
};

/// One of the things that a program's first word can name.
struct Command {
  std::string name;
  void (*action)(const Flags&);
  Flags::Words required;
  std::map<std::string, std::string> defaults = {};
};

inline void run_command(const Flags::Words& words, const std::vector<Command>& commands) {
  std::string names;
  for (const auto& [name, action, required, defaults] : commands) {
    if (!words.empty() && words[0] == name) {
      const Flags flags({words.begin() + 1, words.end()}, defaults, required);
      flags.choose_device();
      return action(flags);
    }
    if (!names.empty()) names += &name == &commands.back().name ? " or " : ", ";
    names += name;
  }
  throw std::invalid_argument("expected " + names + "; see --help");
}

/// The body of a `main` that answers `--help` and reports errors.
inline int run_program(int argc, char** argv, const char* usage, void (*program)(const Flags::Words&)) try {
  const Flags::Words words(argv + 1, argv + argc);
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    std::fputs(usage, stdout);
  } else {
    program(words);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
