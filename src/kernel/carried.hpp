#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernel/writer.hpp"

namespace kiln::detail::kernel {

/// What a transform knows at a point of the program that it writes: a value for each of some keys.
using Table = std::map<Id, Id>;

/// Takes entries of a table through a loop or a branch, in variables of their own. Since nothing else uses
/// those, pruning removes exactly the ones that nothing needs.
class Carried {
 public:
  Carried(Writer& writer, Table& table) : writer_(writer), table_(table) {}

  /// An entry that is absent counts as zero.
  void add(Id key, const std::string& name, DType type) {
    entries_.push_back({key, writer_.variable(name, value_of(key, type))});
  }

  /// From the variables into the table: at the start of each block, and after the loop or branch.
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
