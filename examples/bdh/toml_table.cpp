#include "toml_table.hpp"

#include <algorithm>
#include <kiln/core/error.hpp>
#include <sstream>
#include <utility>

namespace bdh {
namespace {

std::string text_of(const auto&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// As in "a, b or c".
std::string list_of(const auto& items, std::string_view quote = "") {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 == items.size() ? " or " : ", ";
    text += text_of(quote, items[i], quote);
  }
  return text;
}

[[noreturn]] void refuse_at(const toml::source_region& place, std::string_view problem) {
  throw kiln::Error(text_of(place.path ? *place.path : "", ", line ", place.begin.line, ": ", problem));
}

}  // namespace

toml::table TomlTable::parse(std::string_view text, const std::string& source) {
  try {
    return toml::parse(text, source);
  } catch (const toml::parse_error& error) {
    refuse_at(error.source(), error.description());
  }
}

TomlTable::TomlTable(const toml::table* table, std::string path) : table_(table), path_(std::move(path)) {}

const toml::node* TomlTable::find(std::string_view key) {
  known_.emplace_back(key);
  return table_ != nullptr ? table_->get(key) : nullptr;
}

std::string TomlTable::path_of(std::string_view key) const {
  return text_of(path_, path_.empty() ? "" : ".", key);
}

void TomlTable::refuse(std::string_view key, const std::string& problem) const {
  refuse_at(has(key) ? table_->get(key)->source() : table_->source(), path_of(key) + ": " + problem);
}

void TomlTable::refuse_value(std::string_view key, const std::string& expected) const {
  const toml::node& node = *table_->get(key);
  refuse(key, text_of("expected ", expected, ", got ",
                      node.is_table() ? "a table" : text_of(toml::node_view(node))));
}

TomlTable TomlTable::table(std::string_view key) {
  const toml::node* const node = find(key);
  if (node != nullptr && !node->is_table()) refuse_value(key, "a table");
  return TomlTable(node != nullptr ? node->as_table() : nullptr, path_of(key));
}

void TomlTable::read(std::string_view key, std::optional<bool>& value) {
  const toml::node* const node = find(key);
  if (node == nullptr) return;
  value = node->value_exact<bool>();
  if (!value) refuse_value(key, "true or false");
}

void TomlTable::read(std::string_view key, bool& value) {
  std::optional<bool> given;
  read(key, given);
  value = given.value_or(value);
}

void TomlTable::read(std::string_view key, std::int64_t& value, std::int64_t least, std::int64_t most) {
  const toml::node* const node = find(key);
  if (node == nullptr) return;
  const std::optional given = node->value_exact<std::int64_t>();
  if (!given || *given < least || *given > most)
    refuse_value(key, text_of("a whole number from ", least, " to ", most));
  value = *given;
}

void TomlTable::read(std::string_view key, std::int64_t& value, const std::vector<std::int64_t>& allowed) {
  const toml::node* const node = find(key);
  if (node == nullptr) return;
  const std::optional given = node->value_exact<std::int64_t>();
  if (!given || std::ranges::count(allowed, *given) == 0) refuse_value(key, list_of(allowed));
  value = *given;
}

void TomlTable::read(std::string_view key, double& value, double least, double most) {
  const toml::node* const node = find(key);
  if (node == nullptr) return;
  const std::optional given = node->value<double>();
  if (!given || !(*given >= least && *given <= most))
    refuse_value(key, text_of("a number from ", least, " to ", most));
  value = *given;
}

void TomlTable::read(std::string_view key, std::string& value, const std::vector<std::string>& allowed) {
  const toml::node* const node = find(key);
  if (node == nullptr) return;
  const std::optional given = node->value_exact<std::string>();
  if (!given || std::ranges::count(allowed, *given) == 0) refuse_value(key, list_of(allowed, "\""));
  value = *given;
}

void TomlTable::finish() const {
  if (table_ == nullptr) return;
  for (const auto& [key, node] : *table_) {
    if (std::ranges::count(known_, key.str()) == 0)
      refuse_at(key.source(), path_of(key.str()) + ": unknown key; expected " + list_of(known_));
  }
}

}  // namespace bdh
