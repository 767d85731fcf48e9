#include "../tokenizer.hpp"

#include <kiln/data/text.hpp>
#include <sstream>

#include "added_tokens.hpp"
#include "byte_pairs.hpp"
#include "text_steps.hpp"

namespace fs = std::filesystem;
using namespace tokenizing;

namespace {

/// Reads GPT-2's older files, and returns the rest of the tokenizer.json that they stand for.
json read_gpt2(const fs::path& folder, Tables& tables) {
  json file = json::parse(R"({"model": {"vocab": {}, "merges": []}, "decoder": {"type": "ByteLevel"},
                              "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}})");
  const std::string vocabulary = kiln::read_text(folder / "vocab.json");
  within((folder / "vocab.json").string(), [&] {
    for (const auto& [text, token] : json::parse(vocabulary).get<std::map<std::string, std::int64_t>>()) {
      tables.vocabulary.emplace_back(text, token);
      if (text == "<|endoftext|>") file["added_tokens"].push_back({{"content", text}, {"id", token}});
    }
  });
  std::istringstream lines(kiln::read_text(folder / "merges.txt"));
  within((folder / "merges.txt").string(), [&] {
    for (std::string line; std::getline(lines, line);) tables.add_merge(line);
  });
  tables.refuses_unknown = true;
  return file;
}

}  // namespace

/// The parts of tokenizer.json. Its padding and truncation are for batches, and transformers ignores them
/// too.
class Tokenizer::Pipeline {
 public:
  Pipeline(const json& file, const std::string& name, Tables tables)
      : model_(within("model", [&] { return BytePairs(file.at("model"), std::move(tables)); })) {
    const auto read = [&](const char* part, const auto& use) {
      within(part, [&] { use(file.value(part, json())); });
    };
    read("normalizer", [&](const json& part) { normalize_ = read_normalizer(part, name); });
    read("pre_tokenizer", [&](const json& part) { split_ = read_pre_tokenizer(part); });
    read("decoder", [&](const json& part) { decode_ = read_decoder(part); });
    read("added_tokens", [&](const json& part) {
      for (const json& token : part) within(token.at("content").dump(), [&] { add_token(token); });
    });
    read("post_processor", [&](const json& part) { read_post_processor(part); });
  }

  std::int64_t size() const { return model_.size() + extra_tokens_; }

  Tokens encode(std::string_view text, bool adds_special_tokens) const {
    Pattern::require_utf8(text);
    Tokens tokens = adds_special_tokens ? leading_ : Tokens();
    const TakePiece take_word = [&](std::string_view word) { model_.encode(word, tokens); };
    raw_tokens_.split(text, tokens, [&](std::string_view raw) {
      const std::string normalized = normalize_(raw);
      normalized_tokens_.split(normalized, tokens, [&](std::string_view piece) {
        split_(piece, raw.data() == text.data() && piece.data() == normalized.data(), take_word);
      });
    });
    if (adds_special_tokens) tokens.insert(tokens.end(), trailing_.begin(), trailing_.end());
    return tokens;
  }

  std::string decode(std::int64_t token) const {
    const auto added = added_texts_.find(token);
    return decode_(added != added_texts_.end() ? added->second : model_.text_of(token));
  }

 private:
  void add_token(const json& token) {
    require(token, "single_word", false);
    const std::string content = token.at("content");
    if (content.empty()) refuse("an empty token");
    // Hugging Face's library numbers them so, whatever the file says.
    const std::int64_t id = model_.find(content).value_or(size());
    require(token, "id", id);
    const bool is_normalized = token.value("normalized", false);
    const std::string text = is_normalized ? normalize_(content) : content;
    (is_normalized ? normalized_tokens_ : raw_tokens_)
        .add(text, {id, token.value("lstrip", false), token.value("rstrip", false)});
    added_texts_[id] = text;
    if (id == size()) ++extra_tokens_;
  }

  void read_post_processor(const json& part) {
    int texts = 0;
    for_each_step(part, "processors", [&](const std::string& type, const json& step) {
      // ByteLevel only adjusts the tokens' offsets.
      if (type == "ByteLevel") return;
      if (type != "TemplateProcessing") refuse(type);
      for (const json& item : step.at("single")) {
        if (item.contains("Sequence")) {
          require(item.at("Sequence"), "id", "A");
          ++texts;
          continue;
        }
        const std::string name = item.at("SpecialToken").at("id");
        for (const std::int64_t id : step.at("special_tokens").at(name).at("ids").get<Tokens>()) {
          if (id < 0 || id >= size()) throw kiln::Error("the vocabulary lacks token " + std::to_string(id));
          (texts == 0 ? leading_ : trailing_).push_back(id);
        }
      }
      if (texts != 1) refuse("anything but one template with the text once");
    });
  }

  BytePairs model_;
  Rewrite normalize_, decode_;
  Split split_;
  AddedTokens raw_tokens_, normalized_tokens_;
  std::unordered_map<std::int64_t, std::string> added_texts_;
  /// How many of the added tokens the model lacks.
  std::int64_t extra_tokens_ = 0;
  Tokens leading_, trailing_;
};

Tokenizer::Tokenizer(const fs::path& folder) {
  Tables tables;
  json file;
  std::string name = (folder / "tokenizer.json").string();
  // SmolLM2 and Qwen 2 have GPT-2's files too, but those do not say how to split a text.
  if (fs::exists(name)) {
    const std::string text = kiln::read_text(name);
    file = within(name, [&] { return tables.take_from(text); });
  } else if (name = (folder / "vocab.json").string(); fs::exists(name)) {
    file = read_gpt2(folder, tables);
  } else {
    return;
  }
  pipeline_ = within(name, [&] { return std::make_shared<Pipeline>(file, name, std::move(tables)); });
}

std::int64_t Tokenizer::size() const { return pipeline_ ? pipeline_->size() : 256; }

std::vector<std::int64_t> Tokenizer::encode(std::string_view text, bool adds_special_tokens) const {
  if (pipeline_) return pipeline_->encode(text, adds_special_tokens);
  const auto* const bytes = reinterpret_cast<const unsigned char*>(text.data());
  return {bytes, bytes + text.size()};
}

std::string Tokenizer::decode(std::int64_t token) const {
  if (token < 0 || token >= size()) return "";
  return pipeline_ ? pipeline_->decode(token) : std::string(1, static_cast<char>(token));
}

void Tokenizer::copy(const fs::path& from, const fs::path& to) {
  create_directories(to);
  for (const char* const name : {"vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json"}) {
    if (exists(from / name)) copy_file(from / name, to / name, fs::copy_options::overwrite_existing);
  }
}
