#include "kiln/tensor/saved_state.hpp"

#include <charconv>

#include "core/fail.hpp"
#include "kiln/tensor/tensor.hpp"
#include "runtime/stack.hpp"

namespace kiln::detail {
namespace {

const auto& entry_of(const auto& entries, const std::string& key) {
  const auto found = entries.find(key);
  if (found == entries.end()) fail("'{}' is missing", key);
  return found->second;
}

template <class Number>
Number parse(const std::string& key, const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    fail("expected a number as '{}', got '{:.40}'", key, text);
  return number;
}

}  // namespace

// fmt prints the shortest digits that read back exactly.
void SavedState::note(const std::string& key, double value) { notes[key] = fmt::format("{}", value); }
void SavedState::note(const std::string& key, std::int64_t value) { notes[key] = fmt::format("{}", value); }

const AnyTensor& SavedState::tensor(const std::string& key) const { return entry_of(tensors, key); }
const std::string& SavedState::text(const std::string& key) const { return entry_of(notes, key); }
double SavedState::real(const std::string& key) const { return parse<double>(key, text(key)); }
std::int64_t SavedState::integer(const std::string& key) const { return parse<std::int64_t>(key, text(key)); }

std::int64_t SavedState::count(const std::string& key) const {
  const std::int64_t number = integer(key);
  if (number < 0 || number > std::int64_t{1} << 62) fail("expected a count as '{}', got {}", key, number);
  return number;
}

AnyTensor conformed(const AnyTensor& value, Executor& executor, DType dtype) {
  AnyTensor result = cast(transfer(value, executor), dtype);
  if (!result.is_encoded()) runtime::throw_if_failed(result);
  return result;
}

}  // namespace kiln::detail
