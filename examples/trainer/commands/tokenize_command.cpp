// `lockstep tokenize`: text to a token file, or to ids on standard output.

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/io/output.hpp"
#include "lockstep/records/dataset.hpp"
#include "lockstep/train/open_model.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/job/data.hpp"
#include "trainer/job/download.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// The folder needs no model. Without a tokenizer it needs one, lest a wrong path go unnoticed.
std::optional<Tokenizer> find_tokenizer(const Settings& settings, const Path& folder) {
  const std::string& name = settings.model.name;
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

void print_examples(const DatasetPart& data) {
  for (const auto& [start, examples] :
       {std::pair{"{\"examples\": [", &data.examples}, {"], \"rejected\": [", &data.rejected}}) {
    for (std::size_t index = 0; index < examples->size(); ++index) {
      const Example example = (*examples)[index];
      print((index == 0 ? start : ", ") +
            json_text({{"ids", example.ids}, {"trained", example.trained}}));
    }
  }
  print("]}\n");
}

void print_data(const DatasetPart& data, const Settings& settings) {
  const Examples& examples = data.examples;
  if (settings.out.json) {
    examples.empty() ? print_ids(data.tokens) : print_examples(data);
  } else if (examples.empty()) {
    print(count_text(data.tokens.size()) + " tokens\n");
  } else {
    print(concat(count_text(examples.size()),
                 examples.size() == 1 ? " conversation, " : " conversations, ",
                 count_text(examples.trained_on_all().total().inputs + examples.size()),
                 " tokens, of which ", count_text(examples.total().targets), " count",
                 data.rejected.empty() ? "\n" : ", without the rejected answers\n"));
  }
}

}  // namespace

void tokenize_command(Settings& settings) {
  if (settings.data.empty()) {
    refuse_call("--data is missing. Give the text to tokenize");
  }
  if (settings.gave("label-column")) {
    refuse_call("--label-column is for train and eval, since tokens cannot hold labels");
  }
  check_output_file(settings);
  const Path folder = is_preset(settings.model.name) ? Path(settings.model.name)
                                                     : fetched_folder(settings.model.name, false);
  const std::optional<Tokenizer> tokenizer = find_tokenizer(settings, folder);
  DatasetOptions options = reading_options(settings);
  options.model = folder;
  options.corpus.tokenizer = tokenizer ? &*tokenizer : nullptr;

  if (!settings.out.path.empty()) {
    WrittenTokens written;
    write_owned_file(settings.out.path, [&](const Path& staged) {
      written = write_dataset(settings.data, staged, options);
    });
    std::for_each(written.notes.begin(), written.notes.end(), quote);
    note("Wrote ", count_text(written.count), " tokens to ", settings.out.path.string());
    if (settings.out.json) {
      print_ids(map_token_file(settings.out.path));
    }
    return;
  }
  const Dataset data = read_dataset(settings.data, options);
  std::for_each(data.notes.begin(), data.notes.end(), quote);
  print_data(data.train, settings);
}

}  // namespace lockstep::trainer
