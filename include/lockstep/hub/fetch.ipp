#pragma once

#include <optional>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/hub/blob.hpp"
#include "lockstep/hub/fetch.hpp"
#include "lockstep/hub/repository.hpp"
#include "lockstep/hub/snapshot.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"
#include "lockstep/train/latest_weights.hpp"
#include "lockstep/train/open_model.hpp"

namespace lockstep {

namespace detail {

/// Links the files only once all have arrived, so that a killed download leaves no model that
/// seems whole but lacks, say, its chat template.
inline void fetch_files(HubRepository& hub, const std::vector<std::string>& names,
                        const std::filesystem::path& snapshot, const FetchOptions& options) {
  std::vector<const HubFile*> fetched;
  for (const std::string& name : names) {
    const HubFile& file = hub.file(name);
    if (size_if_regular(snapshot / name) != file.size) {
      BlobDownload(hub, file, options.progress).run();
      fetched.push_back(&file);
    }
  }
  for (const HubFile* file : fetched) {
    link_blob(cached_repository(hub.name()) / "blobs" / file->checksum, snapshot / file->name);
  }
}

inline void fetch_weights(HubRepository& hub, const std::filesystem::path& snapshot,
                          const FetchOptions& options) {
  if (options.check) {
    options.check(snapshot);
  }
  if (hub.has(unsharded_weights)) {
    fetch_files(hub, {unsharded_weights}, snapshot, options);
  } else {
    fetch_files(hub, {shard_index}, snapshot, options);
    fetch_files(hub, shards_in(snapshot), snapshot, options);
  }
}

inline std::filesystem::path download_snapshot(HubRepository& hub, const std::string& revision,
                                               const FetchOptions& options) {
  const std::filesystem::path repository = cached_repository(hub.name());
  std::filesystem::path snapshot = repository / "snapshots" / hub.commit();
  const bool adapter = hub.has(adapter_config_file);
  if (!adapter && !hub.has("config.json")) {
    fail(hub.name(), " on the Hugging Face Hub has no config.json, so it is not a model in the ",
         "format of transformers");
  }
  // An adapter's repository may hold its base too.
  const bool has_model =
      hub.has("config.json") && (hub.has(unsharded_weights) || hub.has(shard_index));
  if (options.weights && !(adapter ? hub.has(adapter_weights_file) : has_model)) {
    fail(hub.name(), " on the Hugging Face Hub has no ",
         adapter ? adapter_weights_file : unsharded_weights,
         ". To convert other weights, load them in transformers and save them again");
  }
  fetch_files(hub, settings_files(hub), snapshot, options);
  if (!has_vocabulary(snapshot)) {
    write_whole(repository / ".no_exist" / hub.commit() / "tokenizer.json", "");
  }
  if (adapter) {
    fetch_files(hub, {adapter_weights_file}, snapshot, options);
  }
  if (has_model && (adapter || options.weights)) {
    fetch_weights(hub, snapshot, options);
  }
  if (revision != hub.commit()) {
    write_whole(repository / "refs" / revision, hub.commit());
  }
  return snapshot;
}

/// `subject` names the model in errors.
inline std::filesystem::path fetch_snapshot(const std::string& name, const std::string& revision,
                                            const std::string& subject,
                                            const FetchOptions& options) {
  const std::optional<std::filesystem::path> cached = cached_revision(name, revision);
  const bool usable = cached && holds_model(*cached, options.weights);
  if (usable && (knows_vocabulary(*cached) || hub_is_offline())) {
    return *cached;
  }
  const std::string lack =
      concat(subject, cached ? " is only partly" : " does not exist as a folder, and is not",
             " in the Hugging Face cache, ", hub_cache().string());
  if (hub_is_offline()) {
    fail(lack, ". To download it, unset HF_HUB_OFFLINE");
  }
  std::optional<HubRepository> hub;
  try {
    hub.emplace(name, revision);
  } catch (const Error& error) {
    if (usable) {
      return *cached;  // It still reads token files.
    }
    fail(lack, ". It cannot be downloaded: ", error.what());
  }
  return download_snapshot(*hub, revision, options);
}

inline bool has_owner(const std::string& name) {
  return is_hub_name(name) && name.find('/') != std::string::npos;
}

/// Whether OWNER/NAME is rather a path from `start`, since OWNER is a folder there. Anyone may
/// publish runs/tiny-2, so a slip in a path, or one whose folder has moved, must not reach the Hub.
inline bool is_meant_as_path(const std::string& name, const std::filesystem::path& start = ".") {
  return is_folder(start / name.substr(0, name.find('/'))) && !find_in_hub_cache(name);
}

inline void fetch_base(const std::filesystem::path& adapter, FetchOptions options) {
  const BaseRecord record = BaseRecord::read(adapter);
  if (!has_owner(record.name) || !record.path.empty() || is_meant_as_path(record.name) ||
      is_meant_as_path(record.name, adapter / "..")) {
    return;
  }
  const std::string revision = record.revision.empty() ? "main" : record.revision;
  const std::optional<std::filesystem::path> found = find_base(adapter);
  if (found && found != cached_revision(record.name, revision)) {
    return;
  }
  options.weights = true;
  fetch_snapshot(
      record.name, revision,
      concat("the base that ", (adapter / adapter_config_file).string(), " names, ", record.name,
             record.revision.empty() ? "" : " at the revision " + plain_text(revision), ","),
      options);
}

}  // namespace detail

LOCKSTEP_INLINE std::filesystem::path fetch_model(const std::string& name,
                                                  const FetchOptions& options) {
  using namespace detail;
  const bool on_hub = has_owner(name) && !is_present(name);
  if (on_hub && is_meant_as_path(name)) {
    fail(name, " does not exist. It is taken for a path, since ", name.substr(0, name.find('/')),
         " is a folder here. To download a model of that name, start in another folder");
  }
  std::filesystem::path folder =
      on_hub ? fetch_snapshot(name, "main", name, options) : find_model_folder(name);
  if (const std::filesystem::path model = current_run(folder); is_adapter_folder(model)) {
    fetch_base(model, options);
  }
  return folder;
}

}  // namespace lockstep
