// `lockstep tokenize`: text to a token file, or to ids on standard output.

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "trainer/cli/commands.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// The folder needs no model. Without a tokenizer it needs one, lest a wrong path go unnoticed.
std::optional<Tokenizer> find_tokenizer(const std::string& name) {
  const Path folder = is_preset(name) ? Path(name) : find_model_folder(name);
  if (Tokenizer::exists_in(folder)) {
    return Tokenizer(folder);
  }
  if (!is_preset(name) && !std::filesystem::exists(folder / "config.json")) {
    fail("--model ", name, " holds no tokenizer and no model");
  }
  if (!is_preset(name) && !reads_bytes(folder)) {
    fail(name, " has no tokenizer. Copy the model's tokenizer.json into it");
  }
  note(name, " has no tokenizer, so a token is a byte");
  return std::nullopt;
}

/// A piece at a time, since a corpus may be larger than memory.
void print_ids(const Tokens& tokens) {
  const char* separator = "{\"ids\": [";
  constexpr std::size_t piece = std::size_t{1} << 16U;
  for (std::size_t first = 0; first < tokens.size(); first += piece) {
    std::string text;
    for (const std::int32_t id :
         tokens.slice({first, std::min(first + piece, tokens.size())}).to_vector()) {
      text.append(std::exchange(separator, ", ")).append(std::to_string(id));
    }
    print(text);
  }
  print("]}\n");
}

}  // namespace

void tokenize_command(Settings& settings) {
  if (settings.data.empty()) {
    refuse_call("--data is missing. Give the text to tokenize");
  }
  check_output_file(settings);
  const std::optional<Tokenizer> tokenizer = find_tokenizer(settings.model);
  const CorpusOptions options{.tokenizer = tokenizer ? &*tokenizer : nullptr,
                              .encoding = settings.encoding};
  if (!settings.out.empty()) {
    // llm.c's magic numbers, for 32-bit and for 16-bit tokens.
    if (!file_starts_with(settings.out, "\xA1\xD9\x34\x01")) {
      make_way_for(settings.out, "\x88\xD8\x34\x01");
    }
    const std::size_t count = tokenize_to_file(settings.data, settings.out, options);
    note("Wrote ", count_text(count), " tokens to ", settings.out.string());
  }
  if (settings.json) {
    print_ids(settings.out.empty() ? read_tokens(settings.data, options)
                                   : map_token_file(settings.out));
  } else if (settings.out.empty()) {
    print(count_text(read_tokens(settings.data, options).size()) + " tokens\n");
  }
}

}  // namespace lockstep::trainer
