#pragma once

// Finding a model in huggingface_hub's cache. Nothing here uses the network.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Whether `name` has the form of a model's name on the Hugging Face Hub: `name` or `owner/name`.
bool is_hub_name(std::string_view name);

/// The cache's folder, from the same variables as huggingface_hub takes it.
std::filesystem::path hub_cache();

/// The file in which huggingface_hub keeps a token, whether or not it exists.
std::filesystem::path hub_token_file();

/// The cache's folder for the Hub repository `name`, whether or not it exists.
std::filesystem::path cached_repository(std::string name,
                                        const std::filesystem::path& cache = hub_cache());

/// The folder of a branch, tag or commit of the model `name`, if that is in the cache.
std::optional<std::filesystem::path> cached_revision(
    const std::string& name, const std::string& revision,
    const std::filesystem::path& cache = hub_cache());

/// The Hub name of the model if `folder` is a snapshot in the cache, or else an empty string.
std::string hub_name_of(const std::filesystem::path& folder);

/// The folder of a model's `main` revision, if that is in the cache.
std::optional<std::filesystem::path> find_in_hub_cache(
    const std::string& name, const std::filesystem::path& cache = hub_cache());

/// Advice on how to get the model `name`, which is not in the cache. If the name lacks its owner,
/// it suggests cached models of that name.
std::string hub_advice(const std::string& name, const std::filesystem::path& cache = hub_cache());

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/hub_cache.ipp"
#endif
