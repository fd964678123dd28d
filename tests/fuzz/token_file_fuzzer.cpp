// The first byte says what the rest is: tokens, text, JSON Lines or IDX.

#include "fuzz/fuzzer.hpp"
#include "lockstep/data/batches.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/data/idx.hpp"

namespace {

std::string token_file(const std::vector<std::int32_t>& ids) {
  lockstep::write_token_file(fuzz_folder() / "seed", lockstep::Tokens(ids));
  return file_bytes(fuzz_folder() / "seed");
}

void read_token_file(std::string_view bytes) {
  const lockstep::Tokens tokens = lockstep::read_tokens({fuzz_folder().write("data.bin", bytes)});
  const std::vector<std::int32_t> ids = tokens.to_vector();
  fuzz_require(2 * ids.size() <= bytes.size(), "a token takes at least two bytes");
  fuzz_require(lockstep::Tokens(ids).fingerprint() == tokens.fingerprint(),
               "a fingerprint does not depend on where the tokens are");
  const lockstep::BatchSampler sampler(tokens, {.context = 2, .batch = 3, .seed = bytes.size()});
  std::vector<std::int32_t> inputs(6);
  std::vector<std::int32_t> targets(6);
  sampler.fill(static_cast<std::size_t>(ids[0]), {0, 3}, inputs, targets);
  fuzz_require(inputs[1] == targets[0], "a target is the next input");
}

void read_text(const std::string& name, std::string_view bytes) {
  const std::vector<std::int32_t> ids =
      lockstep::read_tokens({fuzz_folder().write(name, bytes)}).to_vector();
  const std::string text(ids.begin(), ids.end());
  fuzz_require(lockstep::to_valid_utf8(text) == text, "text that is accepted comes out as UTF-8");
}

}  // namespace

std::vector<std::string> fuzz_seeds() {
  using namespace std::string_literals;
  return {"B" + token_file({1, 2, 50256, 4, 5}),
          "B" + token_file({1, 128000, 3, 4}),
          "B\1\0\2\0\3\1\4\0"s,
          "T\xEF\xBB\xBFna\xC3\xAFve\r\n\xF0\x9F\x99\x82\n",
          "T\xFF\xFEh\0\x3D\xD8\x42\xDE\r\0\n\0"s,
          "T\0h\0i\0\n"s,
          "L{\"text\": \"one\\u00e9\", \"id\": [1]}\r\n\n{\"text\": \"two\"}",
          "J{\"text\": \"one\"}\n{\"text\": \"two\"}\n",
          "X\0\0\x08\2\0\0\0\2\0\0\0\1ab"s};
}

void fuzz_one(std::string_view bytes) {
  const char kind = bytes.empty() ? 'B' : bytes[0];
  const std::string_view rest = bytes.substr(bytes.empty() ? 0 : 1);
  if (kind == 'X') {
    lockstep::parse_idx(std::as_bytes(std::span{rest}), "data");
  } else if (kind == 'T' || kind == 'L' || kind == 'J') {
    read_text(kind == 'T' ? "data.txt" : (kind == 'L' ? "data.jsonl" : "data.json"), rest);
  } else {
    read_token_file(rest);
  }
}
