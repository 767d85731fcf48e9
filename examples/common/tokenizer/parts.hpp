// What the readers of tokenizer.json's parts share.
#pragma once

#include <cstdint>
#include <kiln/core/error.hpp>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tokenizing {

using nlohmann::json;
using Tokens = std::vector<std::int64_t>;

/// Returns what `work` does, and puts the name of a file or a part before the message of its errors.
auto within(const std::string& name, const auto& work) {
  try {
    return work();
  } catch (const json::exception& error) {
    throw kiln::Error(name + ": " + error.what());
  } catch (const kiln::Error& error) {
    throw kiln::Error(name + ": " + error.what());
  }
}

[[noreturn]] inline void refuse(const std::string& what) { throw kiln::Error(what + " is not supported"); }

/// Refuses an option that is set to anything but the value that is implemented.
inline void require(const json& part, const std::string& option, const json& implemented) {
  const json value = part.value(option, json());
  if (!value.is_null() && value != implemented) refuse(option + " = " + value.dump());
}

/// Calls `take` with the type and the options of a step, or of each step that a Sequence has under `list`.
void for_each_step(const json& step, const char* list, const auto& take) {
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type != "Sequence") return take(type, step);
  for (const json& inner : step.at(list)) for_each_step(inner, list, take);
}

}  // namespace tokenizing
