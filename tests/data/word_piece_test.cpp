#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"

#include "data/samples.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

#ifdef LOCKSTEP_WITH_UTF8PROC
namespace word_piece_test {

using lockstep::Tokenizer;
using samples::Ids;

// "un" is 4, "a" is 8, and "##b" is 13.
const std::string vocabulary =
    "[PAD]\n[UNK]\n[CLS]\n[SEP]\nun\nuna\n##ble\n##a\na\nÉ\ne\n$\n中\n##b\n";

Tokenizer load(const std::string& config = "{}", const std::string& tokens = vocabulary) {
  const TempFolder folder;
  folder.write("vocab.txt", tokens);
  folder.write("tokenizer_config.json", config);
  return Tokenizer(folder.path());
}

TEST_CASE("WordPiece takes the longest prefix, and gives up on a whole word") {
  const Tokenizer tokenizer = load();
  CHECK(tokenizer.encode("unable unab") == Ids{5, 6, 5, 13});
  CHECK(tokenizer.encode("unablex a") == Ids{1, 8});
  CHECK(tokenizer.encode(std::string(100, 'a')).size() == 100);
  CHECK(tokenizer.encode(std::string(101, 'a')) == Ids{1});
  CHECK(tokenizer.encode(" \n").empty());
  CHECK(tokenizer.decode(Ids{5, 6, 8}) == " unable a");
}

TEST_CASE("BERT's words end at spaces, punctuation and ideographs, and not at controls") {
  CHECK(load().encode("a$a中a\u00A0a\u200Ba\x01") == Ids{8, 11, 8, 12, 8, 8, 7});
  CHECK(load(R"({"tokenize_chinese_chars":false})").encode("a中") == Ids{1});
}

TEST_CASE("an uncased vocabulary loses case and accents, unless its config says otherwise") {
  CHECK(load().encode("É A") == Ids{10, 8});
  CHECK(load(R"({"do_lower_case":false})").encode("É A") == Ids{9, 1});
  CHECK(load(R"({"strip_accents":false})").encode("É A") == Ids{1, 8});
}

TEST_CASE("BERT's special tokens are found in text, and encode adds none") {
  const Tokenizer tokenizer = load();
  CHECK(tokenizer.first_token() == 2);
  CHECK(tokenizer.end_of_text() == 3);
  CHECK(tokenizer.encode("a[SEP]a[sep]") == Ids{8, 3, 8, 1, 1, 1});
  CHECK(tokenizer.is_added(3));
  CHECK(tokenizer.files().size() == 2);
}

TEST_CASE("WordPiece gives the same ids wherever a stream is cut") {
  const TempFolder folder;
  folder.write("vocab.txt", vocabulary);
  const auto model = lockstep::detail::TokenizerLoader::load(folder.path());
  const std::string text =
      "UNable a\x01"
      "a$[SEP]unab unablex\na [CLS] unable";
  for (std::size_t cut = 0; cut <= text.size(); ++cut) {
    lockstep::detail::TextEncoder encoder(model);
    Ids ids;
    const std::size_t used = encoder.encode(text.substr(0, cut), true, ids);
    encoder.encode(text.substr(used), false, ids);
    CHECK(ids == Ids{5, 6, 8, 7, 11, 3, 5, 13, 1, 8, 2, 5, 6});
  }
}

TEST_CASE("vocab.txt is read as Windows saves it, and refused if it is not BERT's") {
  const Tokenizer tokenizer = load("{}", "\xEF\xBB\xBF[UNK]\r\n\r\na \r\n\r\n");
  CHECK(tokenizer.encode("a b") == Ids{2, 0});
  CHECK(tokenizer.vocabulary() == 3);
  CHECK_THROWS_WITH(load("{}", ""), contains("vocab.txt"));
  CHECK_THROWS_WITH(load("{}", "a\n"), contains("vocab.txt") && contains("[UNK]"));
  CHECK_THROWS_WITH(load(R"({"tokenizer_class":"BertJapaneseTokenizer"})"), contains("Japanese"));
}

}  // namespace word_piece_test
#endif
