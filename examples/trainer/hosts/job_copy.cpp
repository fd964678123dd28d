#include "trainer/hosts/job_copy.hpp"

#include <exception>
#include <filesystem>
#include <map>
#include <string>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/kernels/cpu.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/hosts/fewer_ranks.hpp"
#include "trainer/hosts/file_copies.hpp"
#include "trainer/hosts/lifeline.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

/// The files that a job reads, and the flags that name their copies.
class JobFiles {
 public:
  explicit JobFiles(const Job& job) {
    const DatasetOptions& reading = job.settings.reading;
    for (const Path& path : job.settings.data) {
      add_data("data", path);
    }
    if (!reading.validation.empty()) {
      add_data("val", reading.validation);
    }
    if (!reading.chat_template.empty() && reading.chat_template != "chatml") {
      add_template(reading.chat_template);
    }
    if (!job.model.folder.empty()) {
      add_model("model", job.model);
    }
    if (job.teacher) {
      add_model("teacher", *job.teacher);
    }
  }

  FileTree tree;
  Flags flags;

 private:
  /// Names decide what is held out, as of val.txt beside train.txt. So the copies keep their
  /// names, and those from one folder stay in one.
  void add_data(const std::string& flag, const Path& path) {
    const Path whole = path.has_filename() ? path : path.parent_path();
    const std::size_t parent =
        parents_.try_emplace(whole.parent_path(), parents_.size()).first->second;
    const std::string name = whole.filename();
    const bool is_dots = name.find_first_not_of('.') == std::string::npos;
    const Path copy = Path(concat("data-", parent)) / (is_dots ? name + '_' : name);
    flags[flag].push_back(copy);
    if (is_present(path)) {  // A --val that is turned off need not be.
      for (const CorpusFile& file : list_corpus({&path, 1})) {
        tree[file.named ? copy : copy / file.path.lexically_relative(path)] = file.path;
      }
    }
  }

  /// A folder's default template brings its named ones.
  void add_template(const Path& file) {
    add_data("chat-template", file);
    const Path others = file.parent_path() / templates_folder;
    const Path copies = Path(flags["chat-template"].back()).parent_path() / templates_folder;
    if (file.filename() == "chat_template.jinja") {
      for (const std::string& name : names_in_folder(others)) {
        tree[copies / name] = others / name;
      }
    }
  }

  /// One folder, wherever the parts were found. An adapter takes a model beside it for its base.
  void add_model(const std::string& flag, const ModelSource& model) {
    const Path copy = flag;
    const auto add = [&](const Path& folder, const Path& to, const auto& wanted) {
      for (const std::string& name : names_in_folder(folder)) {
        if (wanted(name)) {
          tree[to / name] = folder / name;
        }
      }
    };
    const auto any = [](const std::string&) { return true; };
    const auto base_weights = [&](const std::string& name) {
      return is_present(model.weights / "model.safetensors")
                 ? name == "model.safetensors"
                 : name.ends_with(".safetensors") || name == "model.safetensors.index.json";
    };
    flags[flag] = {copy};
    add(model.folder, copy, [](const std::string& name) {
      return is_companion_name(name) && name != templates_folder;
    });
    add(model.folder / templates_folder, copy / templates_folder, any);
    tree[copy / "config.json"] =
        (model.adapter.empty() ? base_folder(model.folder) : model.weights) / "config.json";
    if (!model.weights.empty() && (!model.checkpoint || !model.adapter.empty())) {
      add(model.weights, copy, base_weights);
    }
    if (model.checkpoint) {  // Of a run that has not ended.
      const Path& latest = model.adapter.empty() ? model.weights : model.adapter_weights;
      add(latest, copy / run_files::checkpoints / latest.filename(), any);
    } else if (!model.adapter.empty()) {
      tree[copy / adapter_weights_file] = model.adapter_weights / adapter_weights_file;
    }
    if (!model.adapter.empty()) {
      tree[copy / adapter_config_file] = model.adapter / adapter_config_file;
    }
  }

  std::map<Path, std::size_t> parents_;
};

/// The job's flags without the run's folder, and with all that was settled by looking at that
/// folder, at the clock or at the memory.
Flags portable_flags(const Settings& settings) {
  Flags flags = settings.given;
  for (const char* flag : {"out", "resume", "overwrite", "config"}) {
    flags.erase(flag);
  }
  if (const std::optional<BaseType> type = settings.objective.teacher_type) {
    flags["teacher-type"] = {std::string(name_of(*type))};
  }
  flags["date"] = {settings.reading.date};
  flags["base-type"] = {std::string(name_of(settings.build.base_type.value()))};
  flags["zero"] = {std::to_string(settings.layout.zero)};
  flags["recompute"] = {settings.build.recompute ? "true" : "false"};
  if (!settings.sharding.offload.empty()) {
    flags["offload"] = {std::filesystem::absolute(settings.sharding.offload)};
  }
  return flags;
}

Settings settings_of_copy(const Json& brief, const Path& tree) {
  Flags flags = brief.at("flags");
  for (const auto& [flag, copies] : brief.at("copies").get<Flags>()) {
    flags[flag].clear();
    for (const std::string& copy : copies) {
      flags[flag].push_back(tree / copy);
    }
  }
  Settings settings = read_settings(flags);
  choose_backend(settings);
  settings.model.is_copy = true;
  settings.model.is_own_run = brief.at("is_own_run");
  settings.objective.began_with_base = brief.at("began_with_base");
  settings.sharding.spare_memory = brief.at("spare_memory");
  brief.at("adapter_tokens").get_to(settings.adapters.tokens);
  settings.has_adapter_tokens = true;
  if (const Path offload = settings.sharding.offload;
      !offload.empty() && !is_folder(offload.parent_path())) {
    settings.sharding.offload = tree / "offload";  // This machine has no such place.
  }
  return settings;
}

}  // namespace

void send_job(const Job& job, const RunFolder& folder, Ranks& processes) {
  if (processes.size() == 1) {
    return;
  }
  const JobFiles files(job);
  const RunFolder::Outline outline = folder.outline();
  std::string brief = packed_message({{"flags", portable_flags(job.settings)},
                                      {"copies", files.flags},
                                      {"is_own_run", job.settings.model.is_own_run},
                                      {"began_with_base", job.settings.objective.began_with_base},
                                      {"adapter_tokens", job.settings.adapters.tokens},
                                      {"spare_memory", job.settings.sharding.spare_memory},
                                      {"saves", outline.saves},
                                      {"replaces", outline.replaces},
                                      {"resumes", outline.resumes},
                                      {"has_checkpoint", outline.has_checkpoint}});
  processes.group().broadcast_control(brief, 0, "the job");
  send_files(files.tree, processes);
}

JobCopy receive_job(Ranks& processes) {
  std::string bytes;
  processes.group().broadcast_control(bytes, 0, "the job");
  const Json brief = unpacked_message(bytes);
  try {
    kernels_in_use();
    std::unique_ptr<Staging> files = receive_files(processes);
    const Settings settings = settings_of_copy(brief, files->path());
    set_num_threads(settings.machine.threads);
    return {
        training_job(suited_to_remaining_hosts(settings)),
        {brief.at("saves"), brief.at("replaces"), brief.at("resumes"), brief.at("has_checkpoint")},
        std::move(files)};
  } catch (const std::exception&) {
    fail("on ", detail::host_name(), ", ", current_cause());
  }
}

}  // namespace lockstep::trainer
