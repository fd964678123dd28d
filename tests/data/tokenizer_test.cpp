#include <algorithm>

#include "lockstep/core/random.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"

#include "data/samples.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace tokenizer_test {

using lockstep::Random;
using lockstep::Tokenizer;
using namespace samples;

Tokenizer load(const TokenizerJson& json, const std::string& config = "{}") {
  const TempFolder folder;
  folder.write("tokenizer.json", json.text());
  folder.write("tokenizer_config.json", config);
  return Tokenizer(folder.path());
}

std::string sequence(const std::string& first, const std::string& last = byte_level) {
  return R"({"type":"Sequence","pretokenizers":[)" + first + "," + last + "]}";
}

std::string llama3_steps() {
  return sequence(
      R"({"type":"Split","behavior":"Isolated","pattern":{"Regex":"(?i:'s|'t|'re|'ve|'m|'ll|'d)|)"
      R"([^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|)"
      R"(\\s+(?!\\S)|\\s+"}})",
      R"({"type":"ByteLevel","add_prefix_space":false,"use_regex":false})");
}

constexpr const char* digits = R"({"type":"Digits","individual_digits":true})";
constexpr const char* overlapping = R"("added_tokens":[{"id":21,"content":"<a>"},)"
                                    R"({"id":22,"content":"<a>b"},)"
                                    R"({"id":23,"content":"c <","normalized":true}])";

// ▁ spells a space. The bytes of é have tokens, and those of ß have none.
constexpr const char* pieces =
    R"("model":{"type":"BPE","byte_fallback":true,"fuse_unk":true,"unk_token":"<unk>","vocab":)"
    R"({"<unk>":0,"<s>":1,"<0xC3>":2,"<0xA9>":3,"▁":4,"a":5,"b":6,"c":7,"▁a":8,"ab":9,"b▁":10},)"
    R"("merges":["b ▁","▁ a","a b"]},"added_tokens":[{"id":1,"content":"<s>"}]})";
constexpr const char* marks_spaces = R"({"type":"Replace","pattern":{"String":" "},"content":"▁"})";

std::string metaspace(const std::string& scheme, const std::string& split = "false") {
  return R"({"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":")" + scheme +
         R"(","split":)" + split + "}," + pieces;
}

std::string llama2_json() {
  return std::string(R"({"normalizer":{"type":"Sequence","normalizers":[)") +
         R"({"type":"Prepend","prepend":"▁"},)" + marks_spaces + "]}," + pieces;
}

std::string gemma_json() {
  return std::string(R"({"pre_tokenizer":{"type":"Split","pattern":{"String":" "}},)") +
         R"("normalizer":)" + marks_spaces + "," + pieces;
}

Tokenizer load_text(const std::string& json, const std::string& config = "{}") {
  const TempFolder folder;
  folder.write("tokenizer.json", json);
  folder.write("tokenizer_config.json", config);
  return Tokenizer(folder.path());
}

TEST_CASE("a SentencePiece vocabulary marks spaces as its file or its class says") {
  CHECK(load_text(metaspace("first")).encode("a<s>a") == Ids{8, 1, 5});
  CHECK(load_text(metaspace("always")).encode(" a<s>a") == Ids{8, 1, 8});
  CHECK(load_text(metaspace("never")).encode("ab a") == Ids{5, 10, 5});
  CHECK(load_text(metaspace("never", "true")).encode("ab a") == Ids{9, 8});
  CHECK(load_text(gemma_json()).encode("a a") == Ids{5, 8});
  CHECK(load_text(llama2_json()).encode(" a<s>a") == Ids{4, 8, 1, 8});
  CHECK(load_text(llama2_json(), R"({"tokenizer_class":"LlamaTokenizer"})").encode(" a<s>a") ==
        Ids{8, 1, 5});
}

TEST_CASE("a character with no token falls back on its bytes, or else is unknown") {
  const Tokenizer tokenizer = load_text(gemma_json());
  CHECK(tokenizer.encode("aéßßc") == Ids{5, 2, 3, 0, 7});
  CHECK(tokenizer.decode(Ids{8, 2, 3, 10}) == " aéb ");
}

TEST_CASE("NFC composes characters, or is refused where utf8proc is not linked") {
  const TokenizerJson json{.outer = R"("normalizer":{"type":"NFC"})"};
  if (lockstep::detail::has_normal_forms) {
    CHECK(load(json).encode("e\u0301") == Ids{17});
    CHECK_THROWS_WITH(load(json).encode(repeated(std::string("\u0301"), 2000)), contains("marks"));
  } else {
    CHECK_THROWS_WITH(load(json), contains("NFC") && contains("lockstep::unicode"));
  }
}

TEST_CASE("the first token is the post-processor's, and encode does not add it") {
  const Tokenizer tokenizer = load(
      {.outer = R"("post_processor":{"type":"Sequence","processors":[{"type":"ByteLevel"},)"
                R"({"type":"TemplateProcessing","special_tokens":{"x":{"ids":[20]}},"single":)"
                R"([{"SpecialToken":{"id":"x"}},{"Sequence":{}},{"SpecialToken":{"id":"x"}}]}]})"});
  CHECK(tokenizer.first_token() == 20);
  CHECK(tokenizer.encode("a") == Ids{0});
  CHECK_FALSE(load({}).first_token().has_value());
}

TEST_CASE("end tokens come from the model's configs too") {
  const TempFolder folder;
  folder.write("tokenizer.json", gemma_json());
  folder.write("config.json", R"({"eos_token_id":7})");
  folder.write("generation_config.json", R"({"eos_token_id":[1,7,50256]})");
  CHECK(Tokenizer(folder.path()).end_of_text() == 7);
  CHECK(Tokenizer(folder.path()).end_tokens() == Ids{7, 1});
  folder.write("tokenizer_config.json", R"({"eos_token":"a"})");
  folder.write("special_tokens_map.json", R"({"eos_token":"b"})");
  CHECK(Tokenizer(folder.path()).end_tokens() == Ids{6, 7, 1});
  folder.write("generation_config.json", R"({"eos_token_id":"</s>"})");
  CHECK_THROWS_WITH(Tokenizer(folder.path()), contains("generation_config.json: eos_token_id"));
}

TEST_CASE("GPT-2's class takes no prefix space from tokenizer.json") {
  const TempFolder folder;
  folder.write("tokenizer.json", TokenizerJson{.pre_tokenizer = R"({"type":"ByteLevel"})"}.text());
  folder.write("config.json", R"({"model_type":"gpt2"})");
  CHECK(Tokenizer(folder.path()).encode("a") == Ids{0});
}

TEST_CASE("merges apply in their listed order, leftmost first, within words") {
  const Tokenizer tokenizer = load({});
  CHECK(tokenizer.encode("abc") == Ids{0, 10});
  CHECK(tokenizer.encode("aaa") == Ids{12, 0});
  CHECK(tokenizer.encode("b's   a\n") == Ids{1, 16, 14, 13, 4});
  CHECK(tokenizer.encode("é 1 1111") == Ids{17, 18, 3, 15, 15});
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.vocabulary() == 21);
  CHECK_THROWS_WITH(tokenizer.encode("a\xFF"), contains("byte 0xFF at offset 1"));
}

TEST_CASE("decoding undoes encoding") {
  const Tokenizer tokenizer = load({});
  const std::string text = "abc's  é\n11<|endoftext|> a";
  CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
  CHECK(tokenizer.decode(Ids{8, 99}) == "\xC3");
  CHECK_THROWS_WITH(tokenizer.decode(Ids{-1}), contains("token -1"));
}

TEST_CASE("each supported setting changes the ids as it should") {
  CHECK(load({.pre_tokenizer = sequence(digits)}).encode("a  11") == Ids{0, 14, 5, 5});
  CHECK(load({.pre_tokenizer = llama3_steps()}).encode(" 1111") == Ids{3, 15, 5, 5});
  CHECK(load({.pre_tokenizer = R"({"type":"ByteLevel"})"}).encode("a") == Ids{13});
  CHECK(load({}, R"({"add_prefix_space":true})").encode("a") == Ids{13});
  CHECK(load({.model = R"("ignore_merges":true)"}).encode("abc") == Ids{19});
  CHECK(load({}).encode("axb") == Ids{11});
  CHECK(load({.model = R"("unk_token":"s")"}).encode("axb") == Ids{0, 7, 1});
  CHECK(load({}).encode("a  \xE1\xA0\x8E") == Ids{0, 3, 3});  // U+180E is not a space.
}

TEST_CASE("added tokens are found first, the longest and the literal ones before others") {
  const Tokenizer tokenizer = load({.outer = overlapping});
  CHECK(tokenizer.encode("a<a>bb<a>") == Ids{0, 22, 1, 21});
  CHECK(tokenizer.encode("c <b") == Ids{23, 1});
  CHECK(tokenizer.encode("c <a>") == Ids{2, 3, 21});
  CHECK(tokenizer.vocabulary() == 24);
}

TEST_CASE("the end of text is the folder's eos_token, or else the usual one") {
  CHECK(load({}).end_of_text() == 20);
  CHECK(load({.outer = overlapping}, R"({"eos_token":{"content":"<a>"}})").end_of_text() == 21);
  const TempFolder folder;
  folder.write("vocab.json", R"({"a":0})");
  folder.write("merges.txt", "#version: 0.2\n");
  CHECK_FALSE(Tokenizer(folder.path()).end_of_text().has_value());
}

TEST_CASE("vocab.json and merges.txt are read as Windows saves them") {
  const TempFolder folder;
  CHECK_FALSE(Tokenizer::exists_in(folder.path()));
  CHECK_THROWS_WITH(Tokenizer(folder.path()), contains("has no tokenizer.json"));
  const auto vocab = folder.write("vocab.json", vocabulary);
  CHECK(Tokenizer::exists_in(folder.path()));
  CHECK_THROWS_WITH(Tokenizer(folder.path()), contains("merges.txt: No such file"));
  const auto list = folder.write("merges.txt", "\xEF\xBB\xBF#version: 0.2\r\na b\r\nab c \r\n\r\n");
  const auto added = folder.write("added_tokens.json", R"({"<pad>":21})");
  const Tokenizer tokenizer(folder.path());
  CHECK(tokenizer.encode("abc<|endoftext|><pad>") == Ids{19, 20, 21});
  CHECK(tokenizer.files() == std::vector{vocab, list, added});
}

TEST_CASE("a damaged merges.txt is refused") {
  const TempFolder folder;
  std::string many = R"({"a":0,"aa":1)";
  for (int id = 2; id < 300; ++id) {
    many += lockstep::detail::concat(",\"a", id, "\":", id);
  }
  folder.write("vocab.json", many + "}");
  for (const auto& [text, cause] : {std::pair{"", "merges.txt has 0 bytes"},
                                    {"a a\n", "merges.txt is truncated"},
                                    {"a a\na", "line 2 must be two tokens"},
                                    {"aa a", "line 1 needs the token \"aaa\""}}) {
    folder.write("merges.txt", text);
    CHECK_THROWS_WITH(Tokenizer(folder.path()), contains(cause));
  }
}

TEST_CASE("what a tokenizer.json asks for and is not supported is refused by name") {
  const auto added = [](const std::string& token) {
    return TokenizerJson{.outer = R"("added_tokens":[{)" + token + "}]"};
  };
  const std::string split = R"({"type":"Split","pattern":{"Regex":"(a+)+b"},"behavior":)";
  const std::vector<std::pair<TokenizerJson, std::string>> cases{
      {{.model = R"("type":"Unigram")"}, "Unigram"},
      {{.model = R"("dropout":0.1)"}, "dropout 0.1"},
      {{.model = R"("byte_fallback":true)"}, "byte_fallback"},
      {{.model = R"("end_of_word_suffix":"</w>")"}, "end_of_word_suffix"},
      {{.model = R"("ignore_merges":"yes")"}, "true or false"},
      {{.outer = R"("normalizer":{"type":"Lowercase"})"}, "normalizer \"Lowercase\""},
      {{.outer = R"("normalizer":{"type":"Replace","pattern":{"Regex":" +"}})"}, "Replace"},
      {{.pre_tokenizer = R"({"type":"Metaspace","replacement":"_"})"}, "replacement"},
      {{.outer = R"("decoder":{"type":"Metaspace"})"}, "decoder \"Metaspace\""},
      {{.pre_tokenizer = "null"}, "pre_tokenizer null"},
      {{.pre_tokenizer = R"({"type":"ByteLevel","use_regex":false})"}, "use_regex"},
      {{.pre_tokenizer = sequence(R"({"type":"Punctuation"})")}, "Punctuation"},
      {{.pre_tokenizer = sequence(split + R"("Isolated"})")}, "(a+)+b"},
      {{.pre_tokenizer = sequence(split + R"("Removed"})")}, "Removed"},
      {added(R"("id":21,"content":"<m>","lstrip":true)"), "lstrip"},
      {added(R"("id":21,"content":"")"), "0 bytes"},
      {added(R"("id":3,"content":"<m>")"), "so has another"},
      {added(R"("id":21,"content":"a")"), "it also has another"},
      {added(R"("id":16777216,"content":"<m>")"), "below the limit"},
  };
  for (const auto& [json, cause] : cases) {
    CHECK_THROWS_WITH(load(json), contains("tokenizer.json") && contains(cause));
  }
}

TEST_CASE("the merge queue agrees with the definition of BPE, in any order of merges") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Random random(seed);
    std::uint64_t draws = 0;
    const auto any_id = [&] { return static_cast<std::int32_t>(random.below(5, draws++)); };
    lockstep::detail::BpeModel model{.byte_ids = {0, 1, 2, 3, 4}};
    for (; model.ranks < 12; ++model.ranks) {
      const std::int32_t left = any_id();
      const std::uint64_t key = model.pair_key(left, any_id());
      model.merges[key] = {model.ranks, any_id()};
    }
    Ids expected(60);
    std::generate(expected.begin(), expected.end(), any_id);
    Ids ids;
    lockstep::detail::WordEncoder(model).encode(std::string(expected.begin(), expected.end()), ids);

    for (bool merged = true; merged;) {
      lockstep::detail::BpeModel::Merge best{.rank = model.ranks};
      auto where = expected.end();
      for (auto left = expected.begin(); left + 1 != expected.end(); ++left) {
        const auto found = model.merges.find(model.pair_key(left[0], left[1]));
        if (found != model.merges.end() && found->second.rank < best.rank) {
          best = found->second;
          where = left;
        }
      }
      merged = where != expected.end();
      if (merged) {
        *expected.erase(where) = best.result;
      }
    }
    REQUIRE(ids == expected);
  }
}

TEST_CASE("ids do not depend on where a stream of text is cut") {
  const std::vector<std::string> fragments{"a",   "b", "c",  " ",     "  ", "\n",
                                           "1",   "é", "'s", "<a>",   "<",  "<|endoftext|>",
                                           "<s>", "ß", "e",  "\u0301"};
  std::vector<std::string> files{metaspace("first"), metaspace("always", "true"), llama2_json(),
                                 gemma_json()};
  for (const std::string& steps : {std::string(byte_level), sequence(digits), llama3_steps(),
                                   sequence(digits, R"({"type":"ByteLevel"})")}) {
    files.push_back(TokenizerJson{.pre_tokenizer = steps, .outer = overlapping}.text());
  }
  if (lockstep::detail::has_normal_forms) {
    files.push_back(
        TokenizerJson{.outer = std::string(overlapping) + R"(,"normalizer":{"type":"NFC"})"}
            .text());
  }
  for (const std::string& file : files) {
    const TempFolder folder;
    folder.write("tokenizer.json", file);
    const auto model = lockstep::detail::TokenizerLoader::load(folder.path());
    lockstep::detail::TextEncoder encoder(model);
    std::string text;
    std::string pending;
    Ids ids;
    for (std::uint64_t draw = 0; draw < 2000; ++draw) {
      const std::string& next = fragments[Random(5).below(fragments.size(), draw)];
      text += next;
      pending += next;
      pending.erase(0, encoder.encode(pending, true, ids));
    }
    const std::size_t streamed = ids.size();
    encoder.encode(pending, false, ids);
    CHECK(ids.size() - streamed < 200);
    CHECK((ids == Tokenizer(folder.path()).encode(text)));
  }
}

TEST_CASE("a long run with no spaces, or of nothing else, is encoded") {
  const Tokenizer tokenizer = load({});
  CHECK((tokenizer.encode(std::string(200'000, 'a')) == Ids(100'000, 12)));
  CHECK((tokenizer.encode(std::string(200'000, ' ')) == Ids(100'000, 14)));
}

}  // namespace tokenizer_test
