#include <sys/stat.h>

#include <thread>

#include "lockstep/core/random.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/data/run_files.hpp"

#include "data/samples.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace corpus_test {

using lockstep::read_tokens;
using namespace samples;
using namespace std::string_literals;

std::string text_at(const std::filesystem::path& path) {
  const Ids ids = read_tokens({path}).to_vector();
  return {ids.begin(), ids.end()};
}

TEST_CASE("text gives the same tokens however it was saved, but UTF-16 needs a mark or a name") {
  const std::vector<std::pair<std::string, std::u16string>> texts{
      {"Café 🙂\nnext\n", u"Café 🙂\r\nnext\r\n"},
      {"aaaa", u"aaaa"},
      {"Доброе утро, соседи", u"Доброе утро, соседи"},
      {"καλημέρα", u"καλημέρα"},
      {"नमस्ते दुनिया\n", u"नमस्ते दुनिया\n"},
      {"今天早上一直下雨，我们没有出门。\n下午天晴了，大家一起去公园散步。\n",
       u"今天早上一直下雨，我们没有出门。\n下午天晴了，大家一起去公园散步。\n"},
  };
  const TempFolder folder;
  for (const auto& [clean, wide] : texts) {
    for (const std::string& saved : {clean, "\xEF\xBB\xBF" + clean, "\xFF\xFE" + utf16(wide, true),
                                     "\xFE\xFF" + utf16(wide, false)}) {
      CHECK(text_at(folder.write("mes données/été 1.txt", saved)) == clean);
    }
    for (const bool little : {true, false}) {
      const auto unmarked = folder.write("unmarked.txt", utf16(wide, little));
      CHECK_THROWS_WITH(text_at(unmarked), contains("--encoding"));
      const Ids ids =
          read_tokens({unmarked}, {.encoding = little ? "UTF-16LE" : "UTF-16BE"}).to_vector();
      CHECK(std::string(ids.begin(), ids.end()) == clean);
    }
  }
}

TEST_CASE("UTF-8 that looks a little like UTF-16, and lone carriage returns, are kept") {
  const TempFolder folder;
  for (const std::string& text : {"a\nb\nc\nd\n"s, "1\t2\t3\t"s, "one line\n\0two lines\n"s,
                                  "\x1B[0m\x1B[1m"s, "a\rb\r"s, "x"s}) {
    CHECK(text_at(folder.write("a.txt", text)) == text);
  }
}

TEST_CASE("a character or a CRLF may straddle the blocks that a file is read in") {
  const TempFolder folder;
  const std::size_t block = lockstep::detail::TextReader::block_bytes;
  for (std::size_t shift = 0; shift < 7; ++shift) {
    const std::string lead(block - shift, 'x');
    CHECK((text_at(folder.write("a", lead + "\r\n🙂\r")) == lead + "\n🙂\r"));
    const std::u16string wide =
        u"\uFEFF" + std::u16string(block / 2 - shift - 1, u'x') + u"\r\n🙂";
    CHECK(
        (text_at(folder.write("a", utf16(wide, false))) == lead.substr(block / 2 + 1) + "\n🙂"));
  }
}

TEST_CASE("another encoding or format is refused by name, or by the offending byte") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"one\ncaf\xE9 noir", "byte 0xE9 at offset 7 (line 2)"},
      {std::string(70'000, '\n') + "\x93", "byte 0x93 at offset 70000 (line 70001)"},
      {"cut \xE2\x82", "byte 0xE2 at offset 4"},
      {"\xC4\xE3\xBA\xC3\n", "byte 0xC4 at offset 0"},
      {"caf\xE9 noir", "--encoding windows-1252"},
      {"a\xF4\x90\x80\x80", "byte 0xF4 at offset 1"},
      {little_endian({'h', 'i'}, 4), "--encoding UTF-32LE"},
      {"\xFF\xFEh\0i"s, "not UTF-16 text: byte 0x69 at offset 4"},
      {"\xFF\xFE\x3D\xD8h\0"s, "not UTF-16 text: byte 0x3D at offset 2"},
      {"\x1F\x8B\x08\0"s, "gzip"},
      {little_endian({18, 47, 1, 58, 0, 14}, 2), "end its name in .bin"},
      {"", "is empty"},
      {"\xEF\xBB\xBF", "is empty"},
  };
  const TempFolder folder;
  for (const auto& [bytes, cause] : cases) {
    CHECK_THROWS_WITH(text_at(folder.write("bad.txt", bytes)),
                      contains("bad.txt") && contains(cause));
  }
  CHECK_THROWS_WITH(text_at(folder / "absent.txt"), contains("absent.txt: No such file"));
  CHECK_THROWS_WITH(read_tokens({}), contains("no data"));
}

TEST_CASE("a named encoding is read, unless a byte-order mark says otherwise") {
  const TempFolder folder;
  const auto read_as = [&](const std::string& encoding, const std::string& bytes) {
    const Ids ids = read_tokens({folder.write("a.txt", bytes)}, {.encoding = encoding}).to_vector();
    return std::string(ids.begin(), ids.end());
  };
  CHECK(read_as("windows-1252",
                "\x93"
                "caf\xE9\x94 \x80\r\n") == "“café” €\n");
  CHECK(read_as("windows-1252",
                "\xEF\xBB\xBF"
                "café") == "café");
  CHECK(read_as("windows-1258", "Viet") == "Viet");  // Its decoder holds the last letter back.
  CHECK(read_as("UTF-32LE", little_endian({'h', 0x1F642}, 4)) == "h🙂");
  CHECK(read_as("", little_endian({0xFEFF, 'h', 'i'}, 4)) == "hi");
  CHECK(
      (read_as("SHIFT_JIS", "x" + repeated("\x93\xFA"s, 40'000)) == "x" + repeated("日"s, 40'000)));
  CHECK_THROWS_WITH(read_as("windows-1252", "a\n\x81"), contains("0x81 at offset 2 (line 2)"));
  CHECK_THROWS_WITH(read_as("klingon", "a"), contains("no encoding named klingon"));
  CHECK_THROWS_WITH(read_as("UTF-8//IGNORE", "a"), contains("no encoding named"));
}

TEST_CASE("what a run wrote in a folder of data is not data") {
  const TempFolder folder;
  for (const char* name : {"run/.lockstep-run", "run/config.json", "run/checkpoints/x",
                           "run/best/x", "old/.lock", "old/log.jsonl", "old/report.html"}) {
    folder.write(name, "\xFF");
  }
  folder.write("trace.json", std::string(lockstep::detail::trace_signature) + "]}");
  folder.write("best/report.html", "1");
  folder.write("run/notes.txt", "2");
  CHECK(text_at(folder.path()) == "12");
}

TEST_CASE("a folder is read in sorted order, without its clutter") {
  const TempFolder folder;
  for (const char* clutter : {".DS_Store", ".git/index", "Thumbs.db", "b.txt~", "__MACOSX/x"}) {
    folder.write("data/"s + clutter, "\xFF");
  }
  CHECK_THROWS_WITH(text_at(folder / "data"), contains("data is empty"));
  folder.write("data/empty.txt", "");
  CHECK_THROWS_WITH(text_at(folder / "data"), contains("data is empty: it has 0 tokens"));
  folder.write("data/c.txt", "4");
  folder.write("data/a/z.txt", "2");
  folder.write("data/B.txt", "1");
  std::filesystem::create_symlink(folder.write("outside", "3"), folder / "data/b.txt");
  std::filesystem::create_directory_symlink(folder / "data", folder / "data/a/loop");
  CHECK(text_at(folder / "data") == "1234");
  folder.write("data/train.bin", "ab");
  CHECK_THROWS_WITH(text_at(folder / "data"), contains("both text and token files"));
}

TEST_CASE("JSON Lines give their text fields, beside bookkeeping") {
  const TempFolder folder;
  const std::string lines =
      "\xEF\xBB\xBF\r\n{\"text\": \"caf\\u00e9 NaN\\n\", \"score\": NaN, \"low\": -Infinity}\r\n"
      " \t\r\n{\"text\": \"\"}\n{\"meta\": {\"text\": 1}, \"text\": \"two\"}";
  for (const char* name : {"a.jsonl", "a.JSONL", "a.ndjson", "a.json"}) {
    CHECK(text_at(folder.write(name, lines)) == "café NaN\ntwo");
  }
  const std::string lengthy(200'000, 'x');
  CHECK((text_at(folder.write("a.json", "{\"text\": \"" + lengthy + "\"}\n")) == lengthy));
  CHECK(text_at(folder.write("code/a.json", "{\n\"n\": 1}").parent_path()) == "{\n\"n\": 1}");
  CHECK(text_at(folder.write("a.json", R"([{"text": "a"}])")) == "a");
  CHECK(text_at(folder.write("a.txt", R"({"text": "a"})")) == R"({"text": "a"})");

  CHECK_THROWS_WITH(text_at(folder.write("b.jsonl", "\n{\"text\": \"a")),
                    contains("b.jsonl line 2 is not valid JSON") && !contains("line 1"));
}

TEST_CASE("what only read_dataset can read is refused, and never read as text") {
  const TempFolder folder;
  for (const auto& [name, bytes] : {std::pair{"a.csv", "text\nb"},
                                    {"a.jsonl.gz", "\x1F\x8B\x08"},
                                    {"a.jsonl", R"({"question": "b", "answer": "c"})"},
                                    {"a.jsonl", R"({"text": "b", "label": "c"})"}}) {
    CHECK_THROWS_WITH(text_at(folder.write(name, bytes)), contains("read_dataset"));
  }
}

TEST_CASE("text is read from a pipe") {
  const TempFolder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  std::thread writer([&] { folder.write("pipe", "{\"text\": \"piped\"}\n"); });
  CHECK(text_at(folder / "pipe") == "piped");
  writer.join();
}

TEST_CASE("end-of-text goes between documents, and nowhere else") {
  const TempFolder folder;
  const lockstep::Tokenizer tokenizer(
      folder.write("model/tokenizer.json", TokenizerJson{}.text()).parent_path());
  folder.write("data/1.txt", "ab");
  folder.write("data/2.txt", "");
  folder.write("data/3.jsonl", "{\"text\": \"c\"}\n{\"text\": \"\"}\n{\"text\": \"aa\"}\n");
  const Ids expected{11, 20, 2, 20, 12};
  CHECK(read_tokens({folder / "data"}, {.tokenizer = &tokenizer}).to_vector() == expected);
  CHECK(lockstep::tokenize_to_file({folder / "data"}, folder / "out", {.tokenizer = &tokenizer}) ==
        5);
  CHECK(read_tokens({folder / "out"}).to_vector() == expected);
  CHECK_THROWS_WITH(lockstep::tokenize_to_file({folder / "data"}, folder / "data/1.txt"),
                    contains("it is part of the data"));
}

TEST_CASE("a long file gives the ids of its text encoded whole") {
  const TempFolder folder;
  const lockstep::Tokenizer tokenizer(
      folder.write("model/tokenizer.json", TokenizerJson{}.text()).parent_path());
  const std::string text = repeated("ab  11's é<|endoftext|> \n"s, 3000) + std::string(70'001, 'a');
  const lockstep::Tokens tokens = read_tokens({folder.write("a", text)}, {.tokenizer = &tokenizer});
  CHECK((tokens.to_vector() == tokenizer.encode(text)));
}

TEST_CASE("threads give the tokens that one does, for a long text and for many short ones") {
  const TempFolder folder;
  const std::string prefixed = R"({"type":"ByteLevel","add_prefix_space":true})";
  const lockstep::Tokenizer tokenizer(
      folder
          .write("model/tokenizer.json",
                 TokenizerJson{GENERATE_COPY(std::string(byte_level), prefixed)}.text())
          .parent_path());
  const std::vector<std::string> parts{"a", "b", "c", " ", "  ", "1", "'s", "é", "abc"};
  std::string text;
  std::string lines;
  for (std::size_t index = 0; index < 25'000; ++index) {
    text += parts[lockstep::Random(1).below(parts.size(), index)];
    lines += index % 100 == 0 ? R"({"text": ")" + text.substr(text.rfind(' ') + 1) + "\"}\n" : "";
  }
  folder.write("data/long.txt", text + std::string(9000, ' ') + text);
  folder.write("data/short.jsonl", lines);
  const auto tokens_with = [&](std::size_t threads) {
    const lockstep::detail::Override chosen(lockstep::detail::context().threads, threads);
    return read_tokens({folder / "data"}, {.tokenizer = &tokenizer}).to_vector();
  };
  CHECK((tokens_with(3) == tokens_with(1)));
}

TEST_CASE("token files are joined, and a token past the vocabulary is traced to its file") {
  const TempFolder folder;
  folder.write("shards/0.bin", little_endian({1, 2}, 2));
  folder.write("shards/1", llmc_header(20240801, 7, 2) + little_endian({3, 70'000}, 4));
  CHECK(read_tokens({folder / "shards"}).slice({1, 4}).to_vector() == Ids{2, 3, 70'000});
  lockstep::tokenize_to_file({folder / "shards"}, folder / "joined");
  CHECK(read_tokens({folder / "joined"}).to_vector() == Ids{1, 2, 3, 70'000});
  CHECK_THROWS_WITH(read_tokens({folder / "shards"}, {.vocabulary = 70'000}),
                    contains("shards/1 has token 70000 at position 1"));
  CHECK_THROWS_WITH(
      read_tokens({folder.write("a", "ok"), folder.write("b", "né")}, {.vocabulary = 128}),
      contains("/b has token 195 at position 1, outside the vocabulary of 128"));
}

TEST_CASE("text of several blocks is held once, at a byte a token") {
  const TempFolder folder;
  const std::string text = repeated("0123456789\n"s, 60'000);
  const lockstep::Tokens tokens = read_tokens({folder.write("a", text)});
  CHECK(tokens.resident_bytes() == text.size());
  CHECK(tokens.fingerprint() == lockstep::Tokens::from_bytes(text).fingerprint());
}

}  // namespace corpus_test
