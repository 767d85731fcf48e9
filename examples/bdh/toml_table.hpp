#pragma once

#include <toml++/toml.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bdh {

/// Reads the keys of a TOML table strictly. A key that is absent leaves its variable as it is. A mistake is a
/// `kiln::Error` that gives the file, the line and what is allowed.
class TomlTable {
 public:
  static toml::table parse(std::string_view text, const std::string& source);

  /// A null table has no keys.
  explicit TomlTable(const toml::table* table, std::string path = {});

  bool has(std::string_view key) const { return table_ != nullptr && table_->contains(key); }
  TomlTable table(std::string_view key);

  void read(std::string_view key, std::optional<bool>& value);
  void read(std::string_view key, bool& value);
  void read(std::string_view key, std::int64_t& value, std::int64_t least, std::int64_t most);
  void read(std::string_view key, std::int64_t& value, const std::vector<std::int64_t>& allowed);
  void read(std::string_view key, double& value, double least, double most);
  void read(std::string_view key, std::string& value, const std::vector<std::string>& allowed);

  /// Refuses a key that has not been asked for.
  void finish() const;

  /// At the line of the key, or of the table if it lacks that.
  [[noreturn]] void refuse(std::string_view key, const std::string& problem) const;

 private:
  const toml::node* find(std::string_view key);
  std::string path_of(std::string_view key) const;
  [[noreturn]] void refuse_value(std::string_view key, const std::string& expected) const;

  const toml::table* table_;
  std::string path_;
  std::vector<std::string> known_;
};

}  // namespace bdh
