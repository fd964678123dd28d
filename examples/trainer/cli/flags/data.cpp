#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> data_flags(Settings& into) {
  using namespace values;
  return {
      {"data", names(into.data, "PATH"),
       "Text, JSON, CSV, token files or folders (train: the library's sources)"},
      {"val", name(into.reading.validation, "PATH"), "Held-out data"},
      {"val-fraction", real(into.reading.held_out, fraction),
       "Or hold out this share of the data; 0 turns validation off (0.1)"},
      {"eval-every", count(into.loop.eval_every, 1, most_steps),
       "Steps between validations (at most ten in a run)"},
      {"eval-batches", count(into.loop.eval_batches, 0, most_steps),
       "The most that each reads; 0 is all (16, or all with --eval-every)"},
      {"context", count(into.batching.context, 1, 16 * most_size),
       "Tokens a sequence; of a conversation, the most"},
      {"batch", count(into.batching.batch, 1, most_size),
       "Sequences or conversations a step, over all ranks"},
      {"micro-batch", count(into.batching.micro_batch, 1, most_size),
       "The most in a forward pass (a quarter of the batch, or more of a small one; of "
       "conversations, all)"},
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
      {"text-column", name(into.reading.columns.text, "NAME"),
       "Or the field that holds a document"},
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
