// An input is some text, then tokenizer.json or vocab.json, merges.txt (empty for the former) and
// tokenizer_config.json, with a form feed between them.

#include "fuzz/fuzzer.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"

namespace {

/// Encodes `text` as if it came a few bytes at a time.
std::vector<std::int32_t> encode_in_pieces(const lockstep::detail::TokenizerModel& model,
                                           std::string_view text) {
  lockstep::detail::TextEncoder encoder(model);
  lockstep::Utf8Stream characters;
  std::vector<std::int32_t> ids;
  std::string pending;
  for (std::size_t begin = 0; begin < text.size(); begin += 7) {
    pending += characters.push(text.substr(begin, 7));
    pending.erase(0, encoder.encode(pending, true, ids));
  }
  encoder.encode(pending, false, ids);
  return ids;
}

}  // namespace

std::vector<std::string> fuzz_seeds() {
  const std::string text = "ab abab<e>a's  12 1234\n\n b\xC3\xA9 aaa <e> a b ab 1 2 ba<f> ab!\f";
  const std::string vocabulary = R"({"a":0,"b":1,"Ġ":2,"ab":3,"Ġab":4,"1":5,"2":6,"12":7,"aa":8})";
  const auto tokenizer_json = [&](const std::string& steps, const std::string& settings) {
    return R"({"added_tokens":[{"id":9,"content":"<e>"},{"id":10,"content":"b<","normalized":true}],)"
           R"("pre_tokenizer":{"type":"Sequence","pretokenizers":[)" +
           steps + R"(]},"model":{"type":"BPE","vocab":)" + vocabulary + "," + settings + "}}";
  };
  const std::string split =
      R"({"type":"Split","behavior":"Isolated","pattern":{"Regex":"(?i:'s|'t|'re|'ve|'m|'ll|'d)|)"
      R"([^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|)"
      R"(\\s+(?!\\S)|\\s+"}},{"type":"ByteLevel","add_prefix_space":false,"use_regex":false})";
  return {
      text + vocabulary + "\f#version: 0.2\na b\nĠ ab\n1 2\na a\n\f" + R"({"eos_token":"<e>"})",
      text + tokenizer_json(R"({"type":"Digits","individual_digits":true},{"type":"ByteLevel"})",
                            R"("unk_token":"1","merges":["a b","Ġ ab"])"),
      text + tokenizer_json(split, R"("ignore_merges":true,"merges":[["a","a"],["1","2"]])") +
          "\f\f" +
          R"({"added_tokens_decoder":{"11":{"content":"<f>"}},"extra_special_tokens":["!"]})"};
}

void fuzz_one(std::string_view bytes) {
  const std::vector<std::string_view> parts = fuzz_parts(bytes, "\f", 4);
  const std::string name = parts[2].empty() ? "whole" : "pair";
  const TempFolder& folder = fuzz_folder();
  folder.write(name + (parts[2].empty() ? "/tokenizer.json" : "/vocab.json"), parts[1]);
  folder.write(name + "/merges.txt", parts[2]);
  folder.write(name + "/tokenizer_config.json", parts[3].empty() ? "{}" : parts[3]);

  const lockstep::Tokenizer tokenizer(folder / name);
  const std::string text = lockstep::to_valid_utf8(parts[0]);
  const std::vector<std::int32_t> ids = tokenizer.encode(text);
  for (const std::int32_t id : ids) {
    fuzz_require(static_cast<std::size_t>(id) < tokenizer.vocabulary(),
                 "ids are in the vocabulary");
  }
  tokenizer.decode(ids);
  fuzz_require(
      encode_in_pieces(lockstep::detail::TokenizerLoader::load(folder / name), text) == ids,
      "ids do not depend on where the blocks of a file end");
}
