#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> data_flags() {
  using namespace values;
  return {
      {"data", names(&Settings::data, "PATH"),
       "Text, JSON, CSV, token files or folders (train: the library's sources)"},
      {"val", name(&Settings::val, "PATH"), "Held-out data"},
      {"val-fraction", real(&Settings::val_fraction, fraction),
       "Or hold out this share of the data; 0 turns validation off (0.1)"},
      {"eval-every", count(&Settings::eval_every, 1, most_steps),
       "Steps between validations (at most ten in a run)"},
      {"eval-batches", count(&Settings::eval_batches, 0, most_steps),
       "The most that each reads; 0 is all (16, or all with --eval-every)"},
      {"context", count(&Settings::context, 1, 16 * most_size),
       "Tokens a sequence; of a conversation, the most"},
      {"batch", count(&Settings::batch, 1, most_size),
       "Sequences or conversations a step, over all ranks"},
      {"micro-batch", count(&Settings::micro_batch, 1, most_size),
       "The most in a forward pass (a quarter of the batch, or more of a small one; of "
       "conversations, all)"},
      {"no-shuffle", on_or_off(&Settings::shuffle, false), "Read the sequences in order"},
  };
}

std::vector<Flag> record_flags() {
  using namespace values;
  return {
      {"prompt-column", names(&Settings::prompt_column, "NAME"),
       "The field that holds a prompt; several are joined by blank lines"},
      {"answer-column", name(&Settings::answer_column, "NAME"), "The field that holds its answer"},
      {"text-column", name(&Settings::text_column, "NAME"), "Or the field that holds a document"},
      {"messages-column", name(&Settings::messages_column, "NAME"),
       "Or the field that holds a list of messages"},
      {"skip-long", on_or_off(&Settings::skip_long),
       "Go on though over a tenth of the conversations have no answer within the context"},
      {"train-on", one_of(&Settings::train_on, {"answers", "all"}),
       "The tokens of a conversation that count (answers)"},
      {"chat-template", name(&Settings::chat_template, "FILE|chatml"),
       "For a model with none, or in place of its own; saved with the result"},
      {"date", name(&Settings::date, "YYYY-MM-DD"), "For chat templates that tell it (today)"},
      {"encoding", name(&Settings::encoding, "NAME"),
       "Of the text files, as iconv names it (UTF-8)"},
      {"as-text", on_or_off(&Settings::as_text),
       "Read every file as plain text, even JSON and CSV"},
  };
}

}  // namespace lockstep::trainer
