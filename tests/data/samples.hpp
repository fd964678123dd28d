#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/tokens.hpp"

namespace samples {

using Ids = std::vector<std::int32_t>;

/// 0, 1, 2 and so on, so that a token tells its own position.
inline lockstep::Tokens counting(std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return lockstep::Tokens(ids, "counting");
}

inline std::string little_endian(std::initializer_list<std::uint64_t> values, std::size_t width) {
  std::string bytes;
  for (const std::uint64_t value : values) {
    for (std::size_t byte = 0; byte < width; ++byte) {
      bytes += static_cast<char>(value >> (8 * byte));
    }
  }
  return bytes;
}

inline std::string llmc_header(std::uint64_t magic, std::uint64_t version, std::uint64_t count) {
  return little_endian({magic, version, count}, 4) + std::string(1012, '\0');
}

inline std::string utf16(std::u16string_view text, bool little) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(little ? unit % 256 : unit / 256);
    bytes += static_cast<char>(little ? unit / 256 : unit % 256);
  }
  return bytes;
}

template <class Text>
Text repeated(const Text& text, std::size_t times) {
  Text all;
  for (std::size_t time = 0; time < times; ++time) {
    all += text;
  }
  return all;
}

// Ġ spells a space, Ċ a line feed, and Ã© the two bytes of é.
inline constexpr const char* vocabulary =
    R"({"a":0,"b":1,"c":2,"Ġ":3,"Ċ":4,"1":5,"'":6,"s":7,"Ã":8,"©":9,"bc":10,"ab":11,"aa":12,)"
    R"("Ġa":13,"ĠĠ":14,"11":15,"'s":16,"Ã©":17,"Ġ1":18,"abc":19,"<|endoftext|>":20})";
inline constexpr const char* merges =
    R"(["b c","a b","a a","Ġ a","Ġ Ġ",["1","1"],"' s","Ã ©","Ġ 1","ab c"])";
inline constexpr const char* byte_level = R"({"type":"ByteLevel","add_prefix_space":false})";

struct TokenizerJson {
  std::string pre_tokenizer = byte_level;
  std::string model = R"("type":"BPE")";
  std::string outer = R"("normalizer":null)";

  std::string text() const {
    return "{" + outer + R"(,"pre_tokenizer":)" + pre_tokenizer + R"(,"model":{"vocab":)" +
           vocabulary + R"(,"merges":)" + merges + "," + model + "}}";
  }
};

}  // namespace samples
