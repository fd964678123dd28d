#include "trainer/job/from_flags.hpp"

#include "trainer/job/model_source.hpp"

namespace lockstep::trainer {

std::string library_sources();  // embed.cmake writes it.

Job training_job(Settings& settings) {
  Job job = make_job(model_to_train(settings), settings);
  settings.date = settings.date.empty() ? todays_date() : settings.date;
  if (settings.data.empty()) {
    const Tokens tokens = job.model.encode(library_sources(), "the library's own sources");
    use_training_tokens(job, tokens, reading_options(settings));
  } else {
    DatasetOptions reading = reading_options(settings);
    reading.documents_only = !settings.gave("model");
    try {
      read_training_data(job, reading);
    } catch (const UnwantedConversations& error) {
      refuse_call(error.what(), ", but --model is missing. Give the model to fine-tune, such as ",
                  "HuggingFaceTB/SmolLM2-135M-Instruct; or, to train from scratch, name a preset ",
                  "such as --model tiny");
    }
  }
  return job;
}

Job inference_job(const Settings& settings) {
  Job job = make_inference_job(trained_model(settings), settings);
  if (!settings.data.empty()) {
    read_evaluation_data(job, reading_options(settings));
  }
  return job;
}

DatasetOptions reading_options(const Settings& settings) {
  const Columns columns{settings.text_column, settings.prompt_column, settings.answer_column,
                        settings.messages_column, settings.columns_from_run};
  try {
    columns.check(settings.as_text);
  } catch (const Error& error) {
    refuse_call(error.what());
  }
  DatasetOptions options{.date = settings.date,
                         .columns = columns,
                         .as_text = settings.as_text,
                         .train_on_all = settings.train_on == "all",
                         .held_out = 0,
                         .chat_template = settings.chat_template,
                         .system = settings.system,
                         .skip_long = settings.skip_long};
  options.corpus.encoding = settings.encoding;
  return options;
}

SamplingOptions sampling_options(const Settings& settings) {
  return {.tokens = settings.tokens,
          .temperature = settings.temperature,
          .top_k = settings.top_k,
          .seed = settings.seed,
          .top_p = settings.top_p};
}

}  // namespace lockstep::trainer
