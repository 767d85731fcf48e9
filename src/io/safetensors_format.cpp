#include "io/safetensors_format.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>

#include "core/arithmetic.hpp"
#include "core/error_context.hpp"
#include "data/guess_format.hpp"

namespace kiln::detail::safetensors {
namespace {

using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";

/// The exception's message, without the JSON library's error id.
std::string_view reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2, 200);
}

/// Counts the colons outside strings. It also refuses deep nesting: the formats nest three deep, and a file
/// of nothing but brackets would take a hundred times its size in memory.
std::size_t count_colons(std::string_view what, std::string_view text) {
  constexpr int deepest = 32;
  int depth = 0;
  std::size_t colons = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      is_in_string = !is_in_string;
    } else if (!is_in_string) {
      depth += text[i] == '[' || text[i] == '{' ? 1 : text[i] == ']' || text[i] == '}' ? -1 : 0;
      if (depth > deepest) fail("the {} nests more than {} deep", what, deepest);
      if (text[i] == ':') ++colons;
    }
  }
  return colons;
}

/// Finds duplicates by comparing the counts of keys and colons, since the parser's callback is quadratic.
void refuse_repeated_keys(std::string_view what, std::size_t colons, const Json& parsed) {
  const auto count_keys = [](const auto& self, const Json& json) -> std::size_t {
    std::size_t count = json.is_object() ? json.size() : 0;
    if (json.is_structured()) {
      for (const Json& item : json) count += self(self, item);
    }
    return count;
  };
  if (count_keys(count_keys, parsed) != colons) fail("a key occurs twice in an object of the {}", what);
}

Json parse_object(std::string_view what, std::string_view text) {
  const std::size_t colons = count_colons(what, text);
  // The parser would stop at a zero byte, and keep the last of two equal keys.
  if (text.find('\0') != std::string_view::npos) fail("the {} is not valid JSON: it holds a zero byte", what);
  try {
    Json object = Json::parse(text);
    refuse_repeated_keys(what, colons, object);
    if (!object.is_object()) fail("the {} is not a JSON object", what);
    return object;
  } catch (const Json::exception& error) {
    fail("the {} is not valid JSON: {}", what, reason_of(error));
  }
}

std::string dump(const Json& json, int indent) {
  try {
    return json.dump(indent);
  } catch (const Json::exception& error) {
    fail("names and metadata must be UTF-8: {}", reason_of(error));
  }
}

const Json& member(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) fail("it has no \"{}\"", key);
  return *found;
}

Shape sizes_in(const Json& entry, const char* key) {
  const Json& list = member(entry, key);
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
  };
  if (!list.is_array() || list.size() > max_rank || !std::all_of(list.begin(), list.end(), is_size))
    fail("expected at most {} whole numbers from 0 to 2^63 - 1 as \"{}\"", max_rank, key);
  return list.get<std::vector<std::int64_t>>();
}

Strings strings_in(const Json& object, std::string_view what) {
  if (!object.is_object() || !std::all_of(object.begin(), object.end(), std::mem_fn(&Json::is_string)))
    fail("expected an object of strings as \"{}\"", what);
  return object.get<Strings>();
}

Entry parse_entry(const Json& json, std::string_view data) {
  if (!member(json, "dtype").is_string()) fail("expected a string as \"dtype\"");
  Entry entry{{.shape = sizes_in(json, "shape")}, json["dtype"]};
  const Shape range = sizes_in(json, "data_offsets");
  if (range.rank() != 2 || range[0] > range[1])
    fail("expected a start and an end as \"data_offsets\", got {}", range);
  StoredArray& array = entry.array;
  array.type = StoredType::named(&StoredType::safetensors, entry.type_name);
  if (array.type != nullptr && std::cmp_not_equal(array.declared_bytes(), range[1] - range[0])) {
    fail("{} {} takes {} bytes, but its offsets span {}", entry.type_name, array.shape,
         array.declared_bytes(), range[1] - range[0]);
  }
  if (std::cmp_greater(range[1], data.size()))
    fail("the file is truncated, or the offsets {} are out of range: it has {} bytes of data", range,
         data.size());
  array.data = data.substr(range[0], range[1] - range[0]);
  return entry;
}

/// Refuses overlaps and gaps. The format forbids gaps so that a file cannot hide anything.
void check_coverage(const Contents& contents, std::string_view data) {
  std::vector<std::tuple<std::size_t, std::size_t, std::string_view>> ranges;
  for (const auto& [name, entry] : contents.entries) {
    if (!entry.array.data.empty())
      ranges.emplace_back(&entry.array.data[0] - &data[0], entry.array.data.size(), name);
  }
  std::ranges::sort(ranges);
  std::size_t end = 0;
  std::string_view previous;
  for (const auto& [start, size, name] : ranges) {
    if (start < end) fail("the tensors '{}' and '{}' overlap", previous, name);
    if (start > end) fail("the {} bytes before the tensor '{}' belong to none", start - end, name);
    end = start + size;
    previous = name;
  }
  if (end < data.size()) fail("the last {} bytes belong to no tensor", data.size() - end);
}

}  // namespace

Contents parse(std::string_view file) {
  // A valid header length may resemble another format's signature, so check for the JSON header first.
  const bool seems_right = file.size() > 8 && read_number(file, 0, 8) <= most_header_bytes && file[8] == '{';
  if (!seems_right) refuse_other_format("a safetensors file", file);
  const std::uint64_t length = read_number(file, 0, 8);
  if (length > most_header_bytes)
    fail("not a safetensors file, or its header of {} bytes is above the limit of {}", length,
         most_header_bytes);
  if (length > file.size() - 8)
    fail("the file is truncated: its header takes {} bytes, got {}", length, file.size() - 8);

  const std::string_view data = file.substr(8 + length);
  const Json header = parse_object("header", file.substr(8, length));
  Contents contents;
  for (const auto& [name, json] : header.get_ref<const Json::object_t&>()) {
    if (name != metadata_key) {
      const Json& entry = json;
      contents.entries[name] =
          in_context(fmt::format("tensor '{}'", name), [&] { return parse_entry(entry, data); });
    } else if (!json.is_null()) {
      contents.metadata = strings_in(json, metadata_key);
    }
  }
  check_coverage(contents, data);
  return contents;
}

std::string header_for(const std::vector<std::pair<std::string, TensorSpec>>& tensors,
                       const Strings& metadata) {
  Json header{{metadata_key, metadata}};
  std::uint64_t end = 0;
  for (const auto& [name, spec] : tensors) {
    if (name == metadata_key) fail("a tensor cannot be named '{}'", name);
    header[name] = {{"dtype", StoredType::of(spec.dtype).safetensors},
                    {"shape", std::vector(spec.shape.begin(), spec.shape.end())},
                    {"data_offsets", {end, end + spec.bytes()}}};
    end += spec.bytes();
  }
  std::string text = dump(header, -1);
  text.resize(round_up<std::size_t>(text.size(), 8), ' ');
  if (text.size() > most_header_bytes)
    fail("the header of {} bytes would be above the limit of {}", text.size(), most_header_bytes);
  std::string bytes;
  append_number(bytes, text.size(), 8);
  return bytes + text;
}

Strings parse_index(std::string_view file) {
  if (guess_format(file) != "JSON") refuse_other_format("an index of shards", file);
  if (file.size() > most_header_bytes)
    fail("the index of {} bytes is above the limit of {}", file.size(), most_header_bytes);
  const Json index = parse_object("index", file);
  Strings files = strings_in(member(index, "weight_map"), "weight_map");
  for (const auto& [tensor, name] : files) {
    if (name.empty() || name == ".." || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      fail("expected the name of a file beside the index for '{}', got '{}'", tensor, name);
  }
  return files;
}

std::string index_for(const Strings& files, std::uint64_t total_bytes) {
  return dump({{"metadata", {{"total_size", total_bytes}}}, {"weight_map", files}}, 2) + '\n';
}

}  // namespace kiln::detail::safetensors
