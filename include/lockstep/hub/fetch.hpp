#pragma once

// Downloading a model from the Hugging Face Hub into its cache. Needs the target lockstep::hub.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>

namespace lockstep {

struct FetchOptions {
  /// Without them, only the config and the tokenizer are fetched. An adapter always brings the
  /// weights, by which its base is recognised.
  bool weights = true;
  /// Called with the model's folder before its weights are downloaded. It may throw to refuse it.
  std::function<void(const std::filesystem::path& folder)> check{};
  /// Called as a file's bytes arrive, in this process or in another that fetches the same file.
  std::function<void(const std::string& file, std::size_t done, std::size_t total)> progress{};
};

/// Downloads whatever `open_model(name)` would miss, and returns the model's folder. That is the
/// Hub's OWNER/NAME if it is neither a folder nor cached, and the base of an adapter. It reads
/// huggingface_hub's environment variables, and any number of processes may call it at once.
std::filesystem::path fetch_model(const std::string& name, const FetchOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/hub/fetch.ipp"
#endif
