#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> data_flags(Settings& into) {
  using namespace values;
  return {
      {"data", names(into.data, "PATH"),
       "Text, JSON, CSV, Parquet, token files or folders (train: the library's sources)"},
      {"val", name(into.reading.validation, "PATH"), "Held-out data"},
      {"val-fraction", real(into.reading.held_out, fraction),
       "Or hold out this share of the data; 0 turns validation off (0.1)"},
      {"eval-every", count(into.loop.eval_every, 1, most_steps),
       "Steps between validations (at most ten in a run)"},
      {"eval-batches", count(into.loop.eval_batches, 0, most_steps),
       "The most that each reads; 0 is all (16, or all with --eval-every)"},
      {"context", count(into.batching.context, 1, 16 * most_size),
       "Tokens in a sequence (256; 64 for a preset other than small; 1024 in eval). A conversation "
       "is truncated to this (2048). No default exceeds the model's positions"},
      {"batch", count(into.batching.batch, 1, most_size),
       "Sequences or conversations in a step, over all ranks (4; 12 for tiny; 8 for small, or for "
       "500 conversations or more; 8 to 32 for a classifier; 8 prompts for GRPO; 16 in eval). Or "
       "the answers that a "
       "rank generates at once (128)"},
      {"micro-batch", count(into.batching.micro_batch, 1, most_size),
       "Sequences or conversations in one forward pass. Lower it to save memory (for text, usually "
       "a quarter of --batch; for conversations, all of --batch)"},
      {"no-shuffle", on_or_off(into.batching.shuffle, false, true), "Read the sequences in order"},
  };
}

std::vector<Flag> record_flags(Settings& into) {
  using namespace values;
  return {
      {"prompt-column", names(into.reading.columns.prompt, "NAME"),
       "The field that holds a prompt; several are joined by blank lines"},
      {"answer-column", name(into.reading.columns.answer, "NAME"),
       "The field that holds its answer"},
      {"chosen-column", name(into.reading.columns.chosen, "NAME"),
       "Or the field that holds the better of two answers, for DPO"},
      {"rejected-column", name(into.reading.columns.rejected, "NAME"),
       "The field that holds the worse"},
      {"text-column", name(into.reading.columns.text, "NAME"),
       "Or the field that holds a document, or a text to classify"},
      {"label-column", name(into.reading.columns.label, "NAME"),
       "The field that holds that text's label, for a classifier"},
      {"messages-column", name(into.reading.columns.messages, "NAME"),
       "Or the field that holds a list of messages"},
      {"skip-long", on_or_off(into.reading.skip_long),
       "Go on though over a tenth of the conversations have no answer within the context"},
      {"train-on", choice(into.reading.train_on_all, {"answers", "all"}, std::vector{false, true}),
       "The tokens of a conversation that count (answers)"},
      {"chat-template", name(into.reading.chat_template, "FILE|chatml"),
       "For a model with none, or in place of its own; saved with the result"},
      {"date", name(into.reading.date, "YYYY-MM-DD"), "For chat templates that tell it (today)"},
      {"encoding", name(into.reading.corpus.encoding, "NAME"),
       "Of the text files, as iconv names it (UTF-8)"},
      {"as-text", on_or_off(into.reading.as_text),
       "Read every file as plain text, even JSON and CSV"},
  };
}

}  // namespace lockstep::trainer
