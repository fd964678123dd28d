#pragma once

// A folder's tokenizer and end tokens, as llama.cpp reads them from GGUF.
//
// Some ids still differ. llama.cpp does not normalize Unicode, so give a Qwen model text that is
// already in NFC. It keeps the spaces that Phi-4-mini drops after a special token. For Llama 2, it
// always puts a space before the text and after a special token.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/chat/answers.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/export/gguf_file.hpp"

namespace lockstep::detail {

/// Tokens by id. llama.cpp needs one for each row of the embedding, and no more.
struct GgufTokens {
  enum Type : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

  explicit GgufTokens(std::size_t vocabulary) : types(vocabulary, unused) {
    for (std::size_t id = 0; id < vocabulary; ++id) {
      spellings.push_back("[PAD" + std::to_string(id) + "]");
    }
  }

  bool has(std::int32_t id) const { return static_cast<std::size_t>(id) < types.size(); }
  const std::string& at(std::int32_t id) const { return spellings[static_cast<std::size_t>(id)]; }

  void set(std::int32_t id, const std::string& spelling, Type type) {
    if (has(id)) {
      spellings[static_cast<std::size_t>(id)] = spelling;
      types[static_cast<std::size_t>(id)] = type;
    }
  }

  void add_to(GgufHeader& header) const {
    header.add_list("tokenizer.ggml.tokens", spellings);
    header.add_list("tokenizer.ggml.token_type", types);
  }

  std::vector<std::string> spellings;
  std::vector<std::int32_t> types;
};

class GgufTokenizer {
 public:
  GgufTokenizer(const std::filesystem::path& folder, std::size_t vocabulary,
                const std::filesystem::path& base = {})
      : name_(folder.string()), loader_(folder, base), tokens_(vocabulary) {
    for (const auto& [spelling, id] : loader_.ids()) {
      tokens_.set(id, spelling, type_of(spelling, id));
    }
    end_tokens_ = loader_.model().end_tokens;
    if (const std::optional<ChatTemplate> chat_template = ChatTemplate::find(folder)) {
      const std::optional<std::int32_t> end = end_of_turn(loader_.model(), *chat_template, 0);
      if (end && std::count(end_tokens_.begin(), end_tokens_.end(), *end) == 0) {
        end_tokens_.push_back(*end);
      }
    }
  }

  void add_to(GgufHeader& header) const {
    const TokenizerModel& model = loader_.model();
    if (model.word_piece) {
      refuse("it has WordPiece only for encoders");
    }
    const Normalizer& normalizer = model.normalizer;
    if ((!normalizer.form().empty() && normalizer.form() != "NFC") ||
        (model.pre_tokenizer && (normalizer.prepends() || normalizer.marks_spaces()))) {
      refuse("it has no such normalizer");
    }
    const auto has_rule = [&](PreTokenizer::Rule rule) {
      return model.pre_tokenizer && model.pre_tokenizer->rules() == std::vector{rule};
    };
    if (model.bpe.whole_words.empty() == has_rule(PreTokenizer::Rule::tekken) &&
        !has_rule(PreTokenizer::Rule::llama3)) {
      refuse(
          "it has ignore_merges always with Mistral's pattern, and otherwise only with Llama 3's");
    }
    // Phi-3's template writes a line break after each such token. Phi-4-mini's writes none.
    if (!model.stripping.empty() && !model.pre_tokenizer) {
      refuse("GGUF has no rstrip for added tokens");
    }
    tokens_.add_to(header);
    if (model.pre_tokenizer) {
      header.add_text("tokenizer.ggml.model", "gpt2");
      header.add_text("tokenizer.ggml.pre", name_of(*model.pre_tokenizer));
      header.add_list("tokenizer.ggml.merges", merges());
    } else if (model.metaspace) {
      if (std::count(model.bpe.byte_ids.begin(), model.bpe.byte_ids.end(), std::nullopt) != 0) {
        refuse("it needs byte_fallback, with a token for every byte");
      }
      header.add_text("tokenizer.ggml.model", "llama");
      header.add_list("tokenizer.ggml.scores", scores());
      header.add_flag("tokenizer.ggml.add_space_prefix",
                      normalizer.prepends() || model.metaspace->prepends());
    }
    add_special_tokens(header);
  }

 private:
  [[noreturn]] void refuse(const char* why) const {
    fail("llama.cpp cannot run the tokenizer of ", name_, ": ", why);
  }

  GgufTokens::Type type_of(const std::string& spelling, std::int32_t id) const {
    const BpeModel& bpe = loader_.model().bpe;
    if (bpe.alphabet && id == bpe.unknown) {
      return GgufTokens::unknown;
    }
    if (bpe.alphabet && spelling.starts_with("<0x") &&
        std::count(bpe.byte_ids.begin(), bpe.byte_ids.end(), id) != 0) {
      return GgufTokens::byte;
    }
    const auto added = loader_.added().find(id);
    // llama.cpp hides control tokens, but its parser of Gemma 4's answers must see these.
    constexpr std::array<std::string_view, 7> visible{
        "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
        "<|tool_response>", "<tool_response|>", "<|\"|>"};
    if (added != loader_.added().end() && added->second &&
        std::ranges::count(visible, spelling) == 0) {
      return GgufTokens::control;
    }
    // llama.cpp turns marks back into spaces only in normal tokens.
    const bool marked = bpe.alphabet && spelling.find(space_mark) != spelling.npos;
    return added == loader_.added().end() || marked ? GgufTokens::normal : GgufTokens::user_defined;
  }

  /// llama.cpp knows each way of cutting words by the name of a model that has it.
  const char* name_of(const PreTokenizer& words) const {
    using Rule = PreTokenizer::Rule;
    const auto is = [&](const std::vector<Rule>& rules) { return words.rules() == rules; };
    if (words.prepends()) {
      refuse("it has no add_prefix_space for byte-level tokens");
    }
    if (is({Rule::llama3})) {
      return loader_.model().bpe.whole_words.empty() ? "smaug-bpe" : "llama-bpe";
    }
    for (const auto& [rule, name] : {std::pair{Rule::qwen2, "qwen2"},
                                     {Rule::qwen3_5, "qwen35"},
                                     {Rule::o200k, "gpt-4o"},
                                     {Rule::tekken, "tekken"}}) {
      if (is({rule})) {
        return name;
      }
    }
    if (is({Rule::each_digit, Rule::gpt2})) {
      return "smollm";
    }
    if (!is({Rule::gpt2})) {
      refuse("it has no such pre_tokenizer");
    }
    return "gpt-2";
  }

  std::vector<std::string> merges() const {
    std::map<std::uint32_t, std::string> by_rank;
    for (const auto& [key, merge] : loader_.model().bpe.merges) {
      const auto left = static_cast<std::int32_t>(key >> 32U);
      const auto right = static_cast<std::int32_t>(key & 0xFFFFFFFFU);
      if (tokens_.has(left) && tokens_.has(right) && tokens_.has(merge.result)) {
        by_rank[merge.rank] = tokens_.at(left) + " " + tokens_.at(right);
      }
    }
    std::vector<std::string> list;
    list.reserve(by_rank.size());
    for (auto& entry : by_rank) {
      list.push_back(std::move(entry.second));
    }
    return list;
  }

  /// SentencePiece has no list of merges. It first makes the token with the highest score.
  std::vector<float> scores() const {
    std::vector<float> list(tokens_.types.size(), -1e9F);
    for (const auto& [key, merge] : loader_.model().bpe.merges) {
      if (tokens_.has(merge.result)) {
        float& score = list[static_cast<std::size_t>(merge.result)];
        score = std::max(score, -static_cast<float>(merge.rank));
      }
    }
    return list;
  }

  void add_special_tokens(GgufHeader& header) const {
    const TokenizerModel& model = loader_.model();
    std::map<std::string, std::int32_t> ids;
    for (const auto& [role, key] :
         {std::pair{"bos_token", "bos"}, {"unk_token", "unknown"}, {"pad_token", "padding"}}) {
      if (const auto found = model.roles.find(role); found != model.roles.end()) {
        ids[key] = found->second;
      }
    }
    if (model.first_token) {
      ids["bos"] = *model.first_token;
    }
    constexpr std::array end_keys{"eos", "eot", "eom"};
    if (end_tokens_.size() > end_keys.size()) {
      refuse("it takes three end tokens at most. Shorten eos_token_id in generation_config.json");
    }
    for (std::size_t index = 0; index < end_tokens_.size(); ++index) {
      ids[end_keys.at(index)] = end_tokens_[index];
      ids.try_emplace("bos", end_tokens_[index]);  // Its default is an ordinary token.
    }
    for (const auto& [key, id] : ids) {
      if (tokens_.has(id)) {
        header.add_size("tokenizer.ggml." + key + "_token_id", static_cast<std::size_t>(id));
      }
    }
    header.add_flag("tokenizer.ggml.add_bos_token", model.first_token.has_value());
    header.add_flag("tokenizer.ggml.add_eos_token", false);
  }

  std::string name_;
  TokenizerLoader loader_;
  GgufTokens tokens_;
  std::vector<std::int32_t> end_tokens_;  // With that of a turn, which a base model may not list.
};

/// The tokenizer whose ids are bytes.
inline void add_byte_tokenizer(GgufHeader& header, std::size_t vocabulary) {
  GgufTokens tokens(vocabulary);
  for (std::int32_t byte = 0; byte < 256; ++byte) {
    tokens.set(byte, spell_byte(byte), GgufTokens::normal);
  }
  tokens.add_to(header);
  header.add_text("tokenizer.ggml.model", "gpt2");
  header.add_text("tokenizer.ggml.pre", "gpt-2");
  header.add_list("tokenizer.ggml.merges", std::vector<std::string>());
  header.add_flag("tokenizer.ggml.add_bos_token", false);
}

}  // namespace lockstep::detail
