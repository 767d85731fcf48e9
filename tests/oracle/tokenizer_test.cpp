// The tokens that are expected of a tokenizer.json are those of Hugging Face's `tokenizers` 0.23.
#include "common/tokenizer.hpp"

#include <nlohmann/json.hpp>

#include "runtime/scratch_folder.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

namespace kiln::test {
namespace {

using nlohmann::json;
using Tokens = std::vector<std::int64_t>;

constexpr const char* byte_level = R"({
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
  "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
  "model": {"type": "BPE",
    "vocab": {"a": 0, "b": 1, "Ġ": 2, "1": 3, "Ã": 4, "©": 5, "ab": 6, "Ġab": 7, "11": 8, "Ġ1": 9, "Ã©": 10,
              "ba": 11, "<|endoftext|>": 12},
    "merges": ["a b", "Ġ ab", "Ġ 1", "1 1", "Ã ©"]}})";

constexpr const char* sentence_piece = R"({
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing", "pair": [],
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false, "single_word": false,
                    "lstrip": false, "rstrip": false}],
  "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
    "merges": [["a", "a"], ["▁", "a"], ["aa", "aa"]],
    "vocab": {"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "▁": 4, "a": 5, "aa": 6, "▁a": 7, "aaaa": 8}}})";

Tokenizer load(const char* file, const json& changes = json::object()) {
  json content = json::parse(file);
  content.merge_patch(changes);
  const ScratchFolder folder;
  write_file(folder.path() / "tokenizer.json", content.dump());
  return Tokenizer(folder.path());
}

json added(int id, const std::string& content, const std::string& option = "special") {
  json token{{"id", id}, {"content", content}};
  for (const char* name : {"special", "normalized", "single_word", "lstrip", "rstrip"})
    token[name] = name == option;
  return token;
}

/// A pre-tokenizer of `step` and ByteLevel.
json before_bytes(const json& step, bool uses_regex) {
  json bytes = json::parse(byte_level)["pre_tokenizer"];
  bytes["use_regex"] = uses_regex;
  return {{"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {step, bytes}}}}};
}

json split_by(const std::string& regex, const std::string& behavior = "Isolated") {
  return before_bytes(
      {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", behavior}, {"invert", false}}, false);
}

TEST(Tokenizer, TakesBytesWithoutFiles) {
  const ScratchFolder folder;
  for (const Tokenizer& tokenizer : {Tokenizer(), Tokenizer(folder.path())}) {
    EXPECT_EQ(tokenizer.size(), 256);
    EXPECT_EQ(tokenizer.encode("a\xFF"), (Tokens{97, 255}));
    EXPECT_EQ(tokenizer.decode(255), "\xFF");
    EXPECT_EQ(tokenizer.decode(256), "");
  }
}

TEST(Tokenizer, ReadsTheFilesOfGpt2UnlessThereIsATokenizerJson) {
  const ScratchFolder folder;
  write_file(folder.path() / "a/vocab.json", json::parse(byte_level)["model"]["vocab"].dump());
  write_file(folder.path() / "a/merges.txt", "#version: 0.2\na b\nĠ ab\n");
  Tokenizer::copy(folder.path() / "a", folder.path() / "b");
  EXPECT_EQ(Tokenizer(folder.path() / "b").encode("ab ab<|endoftext|>11"), (Tokens{6, 7, 12, 3, 3}));
  EXPECT_ERROR("the vocabulary lacks 'c'", Tokenizer(folder.path() / "b").encode("c"));
  write_file(folder.path() / "b/tokenizer.json", byte_level);
  EXPECT_EQ(Tokenizer(folder.path() / "b").encode("11"), Tokens{8});
}

TEST(Tokenizer, MergesBytesWithinWords) {
  const Tokenizer tokenizer = load(byte_level);
  EXPECT_EQ(tokenizer.encode("ba  ab 111é"), (Tokens{1, 0, 2, 7, 9, 8, 10}));
  EXPECT_EQ(tokenizer.encode(""), Tokens{});
  EXPECT_EQ(tokenizer.decode(7) + tokenizer.decode(4), " ab\xC3");
  EXPECT_ERROR("not UTF-8, from byte 2 on", tokenizer.encode("ab\xC3"));
}

TEST(Tokenizer, LeavesOutBytesThatTheVocabularyLacks) {
  EXPECT_EQ(load(byte_level).encode("acb"), Tokens{6});
}

TEST(Tokenizer, SplitsDigits) {
  const auto digits = [](bool each) {
    return load(byte_level, before_bytes({{"type", "Digits"}, {"individual_digits", each}}, true));
  };
  EXPECT_EQ(digits(true).encode("a 11"), (Tokens{0, 2, 3, 3}));
  EXPECT_EQ(digits(false).encode("a 11"), (Tokens{0, 2, 8}));
}

TEST(Tokenizer, SplitsByARegexAndTakesWholeWords) {
  json llama3 = split_by(R"((?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s+(?!\S)|\s+)");
  EXPECT_EQ(load(byte_level, llama3).encode("ba 11111"), (Tokens{1, 0, 2, 8, 3, 8}));
  llama3["model"]["ignore_merges"] = true;
  EXPECT_EQ(load(byte_level, llama3).encode("ba 11111"), (Tokens{11, 2, 8, 3, 8}));
}

TEST(Tokenizer, ComposesCharacters) {
  const Tokenizer tokenizer = load(byte_level, R"({"normalizer": {"type": "NFC"}})"_json);
  EXPECT_EQ(tokenizer.encode("é"), Tokens{10});
#ifdef KILN_WITH_UTF8PROC
  EXPECT_EQ(tokenizer.encode("e\u0301"), Tokens{10});
#else
  EXPECT_ERROR("tokenizer.json: normalizer: NFC", tokenizer.encode("e\u0301"));
#endif
}

TEST(Tokenizer, FallsBackToBytesAndThenToTheUnknownToken) {
  const Tokenizer tokenizer = load(sentence_piece);
  EXPECT_EQ(tokenizer.encode("a é日本 aaa"), (Tokens{1, 7, 4, 2, 3, 0, 4, 6, 5}));
  EXPECT_EQ(tokenizer.decode(7) + tokenizer.decode(2) + tokenizer.decode(3), " aé");
  EXPECT_EQ(load(sentence_piece, R"({"model": {"fuse_unk": false}})"_json).encode("日本"),
            (Tokens{1, 4, 0, 0}));
}

TEST(Tokenizer, PrependsASpaceWhereTheFileSays) {
  const auto metaspace = [](const char* scheme) {
    const json step{
        {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
    return load(sentence_piece, {{"normalizer", nullptr}, {"pre_tokenizer", step}});
  };
  EXPECT_EQ(load(sentence_piece).encode(" a<s>a"), (Tokens{1, 4, 7, 1, 7}));
  EXPECT_EQ(metaspace("always").encode(" a<s>a"), (Tokens{1, 7, 1, 7}));
  EXPECT_EQ(metaspace("first").encode("a<s>a"), (Tokens{1, 7, 1, 5}));
  EXPECT_EQ(metaspace("never").encode("a<s>a"), (Tokens{1, 5, 1, 5}));
}

TEST(Tokenizer, PutsSpecialTokensAroundTheText) {
  json file = json::parse(sentence_piece);
  json& single = file["post_processor"]["single"];
  single.push_back(single.front());
  const Tokenizer tokenizer = load(sentence_piece, file);
  EXPECT_EQ(tokenizer.encode("a"), (Tokens{1, 7, 1}));
  EXPECT_EQ(tokenizer.encode(""), (Tokens{1, 1}));
  EXPECT_EQ(tokenizer.encode("<s>a", /*adds_special_tokens=*/false), (Tokens{1, 7}));
}

TEST(Tokenizer, FindsAddedTokens) {
  const json tokens{added(13, "<x>"), added(14, "<x> b"), added(15, "<l>", "lstrip"),
                    added(16, "<r>", "rstrip")};
  const Tokenizer tokenizer = load(byte_level, {{"added_tokens", tokens}});
  EXPECT_EQ(tokenizer.size(), 17);
  EXPECT_EQ(tokenizer.encode("a<x> b<x> a"), (Tokens{0, 14, 13, 2, 0}));
  EXPECT_EQ(tokenizer.encode("a  <l> <r>  b"), (Tokens{0, 15, 2, 16, 1}));
  EXPECT_EQ(tokenizer.decode(14), "<x> b");
  EXPECT_EQ(load(sentence_piece, {{"added_tokens", {added(9, "x", "normalized")}}}).encode("a x ax"),
            (Tokens{1, 7, 9, 7, 0}));
}

TEST(Tokenizer, MergesALongWord) {
  EXPECT_EQ(load(sentence_piece).encode(std::string(400'000, 'a')).size(), 100'002);
}

TEST(Tokenizer, RefusesWhatItDoesNotImplement) {
  const std::pair<const char*, json> cases[] = {
      {"normalizer: Lowercase", R"({"normalizer": {"type": "Lowercase"}})"_json},
      {"pre_tokenizer: Whitespace", R"({"pre_tokenizer": {"type": "Whitespace"}})"_json},
      {"pre_tokenizer: behavior", split_by("a", "Removed")},
      {"pre_tokenizer: the pattern is not supported from '$'", split_by("a$")},
      {"pre_tokenizer: the pattern is not supported from '{1,3}+'", split_by("a{1,3}+")},
      {"pre_tokenizer: the pattern is not valid", split_by("(a")},
      {"pre_tokenizer: a pattern that matches an empty text", split_by("a*")},
      {"post_processor: BertProcessing", R"({"post_processor": {"type": "BertProcessing"}})"_json},
      {"decoder: WordPiece", R"({"decoder": {"type": "WordPiece"}})"_json},
      {"model: type", R"({"model": {"type": "WordPiece"}})"_json},
      {"model: a vocab other than BPE's", R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})"_json},
      {"model: dropout", R"({"model": {"dropout": 0.1}})"_json},
      {"model: the vocabulary lacks 'bb'", R"({"model": {"merges": ["b b"]}})"_json},
      {"model: the vocabulary's numbers have gaps", R"({"model": {"vocab": {"c": 1}}})"_json},
      {"added_tokens: \"x\": single_word", {{"added_tokens", {added(13, "x", "single_word")}}}},
      {"added_tokens: \"x\": id = 20", {{"added_tokens", {added(20, "x")}}}}};
  for (const auto& refusal : cases)
    EXPECT_ERROR("tokenizer.json: " + std::string(refusal.first), load(byte_level, refusal.second));
}

}  // namespace
}  // namespace kiln::test
