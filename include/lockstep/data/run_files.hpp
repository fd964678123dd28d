#pragma once

// The names of what a model folder and a training run's folder hold.

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

namespace run_files {

inline constexpr const char* record = "lockstep-run.json";
/// Stages the run that will replace this one.
inline constexpr const char* next = ".lockstep-next";
/// Written by releases that had no `record`.
inline constexpr const char* marker = ".lockstep-run";
/// The owned files, in a folder that is not a run's.
inline constexpr const char* list = ".lockstep-files";
inline constexpr const char* lock = ".lock";
inline constexpr const char* log = "log.jsonl";
/// TensorBoard's copy of the log is named with the time between these two.
inline constexpr std::string_view events_prefix = "events.out.tfevents.";
inline constexpr std::string_view events_suffix = ".lockstep";
inline constexpr const char* report = "report.html";
inline constexpr const char* checkpoints = "checkpoints";
inline constexpr const char* best = "best";

}  // namespace run_files

/// How each of Lockstep's traces begins.
inline constexpr std::string_view trace_signature = R"({"displayTimeUnit":"ms","traceEvents":[
{"name":"process_name","ph":"M","pid":)";

/// Whether `path` is a file, and not a link to one, whose first bytes are `signature`.
bool file_starts_with(const std::filesystem::path& path, std::string_view signature);

/// Whole or sharded weights, their index, or an adapter's weights.
bool is_weights_name(std::string_view name);

inline constexpr std::string_view templates_folder = "additional_chat_templates";
inline constexpr std::string_view set_aside_prefix = "set-aside-";

/// The tokenizer, chat template and generation files, which training copies unchanged.
inline constexpr std::array<const char*, 14> companion_files{"tokenizer.json",
                                                             "preprocessor_config.json",
                                                             "processor_config.json",
                                                             "video_preprocessor_config.json",
                                                             "vocab.json",
                                                             "merges.txt",
                                                             "vocab.txt",
                                                             "tokenizer.model",
                                                             "tokenizer_config.json",
                                                             "special_tokens_map.json",
                                                             "added_tokens.json",
                                                             "chat_template.jinja",
                                                             "chat_template.json",
                                                             "generation_config.json"};

bool is_companion_name(std::string_view name);

/// A safetensors file in which a run keeps a wrapped model's other tensors, such as its vision
/// model's, until it has saved a model. It is a companion that is never copied.
inline constexpr const char* carried_file = "carried.tensors";

/// The file without which no tool loads the weights beside it.
bool is_config_name(std::string_view name);

bool is_model_name(std::string_view name);

bool is_events_name(std::string_view name);

/// Earlier releases wrote no record. Their runs have the marker, or else both a lock and a log.
bool is_run_folder(const std::filesystem::path& folder);

/// The folder that holds the newest run's files: `folder`, or `run_files::next` inside it.
std::filesystem::path last_run_in(const std::filesystem::path& folder);

/// Whether a run may write something of this name in its folder.
bool is_run_name(std::string_view name);

/// Throws if `folder` is the best/ or checkpoints/ of a run, which would later replace what another
/// command wrote there.
void refuse_part_of_run(const std::filesystem::path& folder);

/// The files in `folder` that a loader would take for part of a model, relative to it and sorted.
std::vector<std::string> model_files(const std::filesystem::path& folder);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/run_files.ipp"
#endif
