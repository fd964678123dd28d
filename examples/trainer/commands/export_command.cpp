// `lockstep export`: a model in another type, or as GGUF for llama.cpp.

#include <strings.h>

#include <string>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/export/export.hpp"
#include "lockstep/export/modelfile.hpp"
#include "lockstep/io/output.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

void renew_modelfile(const ModelSource& model, const Path& gguf) {
  try {
    detail::remove_owned_file(detail::modelfile_of(gguf));  // It has another model's template.
    if (ChatTemplate::find(model.folder)) {
      note("Wrote ", write_modelfile(model, gguf).string(), " for Ollama");
    }
  } catch (const Error& error) {  // The export itself is good.
    note("Warning: no Modelfile for Ollama was written: ", error.what());
  }
}

}  // namespace

void export_command(Settings& settings) {
  if (settings.out.path.empty()) {
    refuse_call("--out is missing. Give the folder or the GGUF file to write");
  }
  ExportOptions& options = settings.exporting;
  options.base_type = settings.build.base_type;
  if (!settings.gave("format") &&
      ::strcasecmp(settings.out.path.extension().c_str(), ".gguf") == 0) {
    options.format = ExportFormat::gguf;
  }
  const bool gguf = options.format == ExportFormat::gguf;
  if (options.type == ExportType::q8_0 && !gguf) {
    refuse_call("--type q8_0 is for --format gguf. A Hugging Face folder takes f32, f16 or bf16");
  }
  const ModelSource model = trained_model(settings);
  require_language_model(model, "export");
  note_adapter_changes(model, settings);
  // The folders, and not the name, so that a base or a model in the hub's cache is protected too.
  settings.model.name = model.folder.string();
  const std::vector<Path> more =
      model.adapter.empty() ? std::vector<Path>() : std::vector{model.adapter, model.weights};
  if (gguf) {
    check_output_file(settings, more);
  } else {
    check_output_folder(settings, more);
  }

  const ExportSummary summary = export_model(model, settings.out.path, options);
  note_set_aside(summary.set_aside);
  if (gguf) {
    renew_modelfile(model, settings.out.path);
  }
  const std::string type(name_of(summary.type));
  if (settings.out.json) {
    print_json({{"out", settings.out.path.string()},
                {"format", gguf ? "gguf" : "hf"},
                {"type", type},
                {"tensors", summary.tensors},
                {"bytes", summary.bytes}});
  } else {
    note("Wrote ", size_text(summary.bytes), " of ", type, " weights to ",
         settings.out.path.string());
  }
}

}  // namespace lockstep::trainer
