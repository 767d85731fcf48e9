#include "byte_pairs.hpp"

#include <algorithm>
#include <array>
#include <queue>

#include "text_steps.hpp"

namespace tokenizing {
namespace {

std::int64_t pair_of(std::int64_t left, std::int64_t right) { return left << 32 | right; }

void add_half_merge(Tables& tables, std::string_view text) {
  tables.merge_texts += text;
  tables.merge_sizes.push_back(static_cast<std::uint32_t>(text.size()));
}

}  // namespace

json Tables::take_from(std::string_view file) {
  using Event = json::parse_event_t;
  // These are the latest keys of the file, of its part, and of that part's table.
  std::array<std::string, 3> keys;
  return json::parse(file, [&](int depth, Event event, const json& value) {
    if (event == Event::key && depth <= 3) keys[depth - 1] = value;
    if (depth < 3 || keys[0] != "model") return true;
    if (keys[1] == "vocab") {
      if (event == Event::value && value.is_number_integer()) {
        vocabulary.emplace_back(keys[2], value);
      } else if (event != Event::key) {
        refuse("model: a vocab other than BPE's");
      }
      // Dropping the key drops its value too.
      return event != Event::key;
    }
    if (keys[1] != "merges" || depth > 3 || event == Event::array_start) return true;
    if (value.is_string()) {
      add_merge(value.get<std::string>());
    } else if (value.is_array() && value.size() == 2) {
      for (const json& half : value) add_half_merge(*this, half.get<std::string>());
    } else {
      throw kiln::Error("model: a merge is not two tokens");
    }
    return false;
  });
}

void Tables::add_merge(std::string_view line) {
  if (line.empty() || line.starts_with("#version")) return;
  if (std::ranges::count(line, ' ') != 1)
    throw kiln::Error("the merge '" + std::string(line) + "' is not two tokens");
  add_half_merge(*this, line.substr(0, line.find(' ')));
  add_half_merge(*this, line.substr(line.find(' ') + 1));
}

BytePairs::BytePairs(const json& options, Tables tables)
    : refuses_unknown_(tables.refuses_unknown),
      fuses_unknown_(options.value("fuse_unk", json()) == true),
      falls_back_to_bytes_(options.value("byte_fallback", json()) == true),
      prefers_whole_words_(options.value("ignore_merges", json()) == true) {
  require(options, "type", "BPE");
  require(options, "dropout", 0);
  require(options, "continuing_subword_prefix", "");
  require(options, "end_of_word_suffix", "");
  if (!options.at("vocab").is_object() || !options.at("merges").is_array()) refuse("a model other than BPE");

  read_vocabulary(std::move(tables.vocabulary));
  if (const json name = options.value("unk_token", json()); !name.is_null())
    unknown_ = token_of(name.get<std::string>());
  read_merges(tables);
}

void BytePairs::read_vocabulary(std::vector<std::pair<std::string, std::int64_t>> vocabulary) {
  std::ranges::sort(vocabulary, {}, [](const auto& entry) { return entry.second; });
  for (const auto& [text, token] : vocabulary) {
    if (token != size()) throw kiln::Error("the vocabulary's numbers have gaps");
    texts_ += text;
    text_starts_.push_back(static_cast<std::uint32_t>(texts_.size()));
    by_text_.push_back(static_cast<std::int32_t>(token));
  }
  std::ranges::sort(by_text_, {}, [&](std::int32_t token) { return std::pair(text_of(token), -token); });
}

void BytePairs::read_merges(const Tables& tables) {
  merges_.reserve(tables.merge_sizes.size() / 2);
  std::string_view rest = tables.merge_texts;
  for (std::size_t i = 0; i < tables.merge_sizes.size(); i += 2) {
    const std::size_t cut = tables.merge_sizes[i];
    const std::string_view both = rest.substr(0, cut + tables.merge_sizes[i + 1]);
    merges_.push_back({pair_of(token_of(both.substr(0, cut)), token_of(both.substr(cut))),
                       static_cast<std::int32_t>(i / 2), token_of(both)});
    rest.remove_prefix(both.size());
  }
  // As in Hugging Face's library, the last mention of a pair counts.
  std::ranges::sort(merges_, {}, [](const Merge& merge) { return std::pair(merge.pair, -merge.rank); });
}

const BytePairs::Merge* BytePairs::merge_of(std::int64_t left, std::int64_t right) const {
  const auto found = std::ranges::lower_bound(merges_, pair_of(left, right), {}, &Merge::pair);
  return found != merges_.end() && found->pair == pair_of(left, right) ? &*found : nullptr;
}

std::string_view BytePairs::text_of(std::int64_t token) const {
  const std::uint32_t start = text_starts_.at(token);
  return std::string_view(texts_).substr(start, text_starts_.at(token + 1) - start);
}

std::optional<std::int32_t> BytePairs::find(std::string_view text) const {
  const auto found =
      std::ranges::lower_bound(by_text_, text, {}, [&](std::int32_t token) { return text_of(token); });
  return found != by_text_.end() && text_of(*found) == text ? std::optional(*found) : std::nullopt;
}

std::int32_t BytePairs::token_of(std::string_view text) const {
  if (const auto token = find(text)) return *token;
  throw kiln::Error("the vocabulary lacks '" + std::string(text) + "'");
}

void BytePairs::encode(std::string_view word, Tokens& tokens) const {
  if (const auto whole = prefers_whole_words_ ? find(word) : std::nullopt) return tokens.push_back(*whole);
  Tokens parts = characters_of(word);
  merge(parts);
  tokens.insert(tokens.end(), parts.begin(), parts.end());
}

/// As in Hugging Face's library, a character that nothing stands for is left out, and the unknown token waits
/// for the next character of the vocabulary.
Tokens BytePairs::characters_of(std::string_view word) const {
  Tokens tokens;
  tokens.reserve(word.size());
  bool owes_unknown = false;
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const auto token = refuses_unknown_ ? token_of(character) : find(character)) {
      if (std::exchange(owes_unknown, false)) tokens.push_back(*unknown_);
      tokens.push_back(*token);
    } else if (!(falls_back_to_bytes_ && spell_in_bytes(character, tokens)) && unknown_) {
      if (std::exchange(owes_unknown, true) && !fuses_unknown_) tokens.push_back(*unknown_);
    }
  }
  if (owes_unknown) tokens.push_back(*unknown_);
  return tokens;
}

/// Appends a token such as <0x0A> for each byte, if the vocabulary has them all.
bool BytePairs::spell_in_bytes(std::string_view character, Tokens& tokens) const {
  constexpr std::string_view digits = "0123456789ABCDEF";
  const std::size_t first = tokens.size();
  for (const unsigned char byte : character) {
    const auto token = find(std::string("<0x") + digits[byte / 16] + digits[byte % 16] + '>');
    if (!token) {
      tokens.resize(first);
      return false;
    }
    tokens.push_back(*token);
  }
  return true;
}

/// A word can be a whole text, so the tokens form a linked list and their pairs wait in a heap.
void BytePairs::merge(Tokens& tokens) const {
  constexpr std::int64_t absorbed = -1;
  const std::ptrdiff_t end = std::ssize(tokens);
  struct Link {
    std::ptrdiff_t previous, next;
  };
  std::vector<Link> links(end);
  const auto merge_at = [&](std::ptrdiff_t place) -> const Merge* {
    if (place < 0 || tokens[place] == absorbed || links[place].next == end) return nullptr;
    return merge_of(tokens[place], tokens[links[place].next]);
  };
  using Candidate = std::pair<std::int32_t, std::ptrdiff_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](std::ptrdiff_t place) {
    if (const Merge* const found = merge_at(place)) candidates.emplace(found->rank, place);
  };

  for (std::ptrdiff_t place = 0; place < end; ++place) {
    links[place] = {place - 1, place + 1};
    offer(place);
  }
  while (!candidates.empty()) {
    const auto [rank, place] = candidates.top();
    candidates.pop();
    const Merge* const found = merge_at(place);
    // An earlier merge may have taken either token.
    if (found == nullptr || found->rank != rank) continue;
    auto& [previous, next] = links[place];
    tokens[place] = found->result;
    tokens[next] = absorbed;
    next = links[next].next;
    if (next != end) links[next].previous = place;
    offer(previous);
    offer(place);
  }
  std::erase(tokens, absorbed);
}

}  // namespace tokenizing
