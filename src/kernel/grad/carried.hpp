#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernel/writer.hpp"

namespace kiln::detail::kernel {

/// Maps keys, such as variables, to the nodes that hold their current values in the program being written.
using Table = std::map<Id, Id>;

/// Carries entries of a table through a loop or a branch, each in a variable of its own. Nothing else uses
/// these variables, so pruning removes exactly the entries that are not needed.
class Carried {
 public:
  Carried(Writer& writer, Table& table) : writer_(writer), table_(table) {}

  /// An entry that is absent counts as zero.
  void add(Id key, const std::string& name, DType type) {
    entries_.push_back({key, writer_.variable(name, value_of(key, type))});
  }

  /// Loads the variables into the table, as needed at the start of each block and after the loop or branch.
  void fetch() {
    for (Entry& entry : entries_) table_[entry.key] = entry.fetched = writer_.load(entry.variable);
  }

  /// Writes a block that sees the entries and may change them.
  void around(const std::function<void()>& write) {
    fetch();
    write();
    for (const Entry& entry : entries_) {
      const Id value = value_of(entry.key, writer_[entry.fetched].type);
      if (value != entry.fetched) writer_.store(entry.variable, none, value);
    }
  }

 private:
  struct Entry {
    Id key;
    Id variable;
    Id fetched = none;
  };

  Id value_of(Id key, DType type) {
    const auto known = table_.find(key);
    return known != table_.end() ? known->second : writer_.constant(0, type);
  }

  Writer& writer_;
  Table& table_;
  std::vector<Entry> entries_;
};

}  // namespace kiln::detail::kernel
