#pragma once

#include <algorithm>
#include <system_error>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/data/token_file.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string lower_extension(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return extension;
}

LOCKSTEP_INLINE std::string content_extension(const std::filesystem::path& path) {
  return lower_extension(lower_extension(path) == ".gz" ? path.stem() : path);
}

LOCKSTEP_INLINE bool is_parquet(const std::filesystem::path& path) {
  return is_regular(path) &&
         (lower_extension(path) == ".parquet" || read_head(open_regular(path), 5) == "PAR1\x15");
}

LOCKSTEP_INLINE bool holds_tokens(const std::filesystem::path& path) {
  return lower_extension(path) == ".bin" ||
         (is_regular(path) && has_token_magic(token_header(read_head(open_regular(path), 4))));
}

/// Hidden files, backups and thumbnails that systems and editors leave in folders.
inline bool is_clutter(const std::string& name) {
  return name.starts_with('.') || name.ends_with('~') || name == "Thumbs.db" ||
         name == "desktop.ini" || name == "__MACOSX";
}

LOCKSTEP_INLINE void list_folder(const std::filesystem::path& folder,
                                 std::vector<std::filesystem::path> above,
                                 std::vector<CorpusFile>& files) {
  std::error_code error;
  for (const std::filesystem::path& ancestor : above) {
    if (std::filesystem::equivalent(ancestor, folder, error)) {
      return;  // A link to an ancestor, whose files are already being listed.
    }
  }
  above.push_back(folder);
  std::vector<std::string> names = names_in_folder(folder);
  std::erase_if(names, is_clutter);
  if (is_run_folder(folder)) {
    std::erase_if(names, is_run_name);
  } else if (is_present(folder / run_files::list)) {
    std::erase_if(names, is_model_name);
  }
  std::erase_if(names, [](const std::string& name) { return lower_extension(name) == ".gguf"; });
  for (const std::string& name : names) {
    const std::filesystem::path path = folder / name;
    if (is_folder(path)) {
      list_folder(path, above, files);
    } else if (!std::filesystem::is_other(path, error) &&  // A pipe or a socket is not data.
               !file_starts_with(path, trace_signature)) {
      files.push_back({.path = path, .holds_tokens = holds_tokens(path)});
    }
  }
}

LOCKSTEP_INLINE std::vector<CorpusFile> list_corpus(std::span<const std::filesystem::path> paths) {
  if (paths.empty()) {
    fail("no data was given: name at least one file or folder");
  }
  std::vector<CorpusFile> files;
  for (const std::filesystem::path& path : paths) {
    if (!is_folder(path)) {
      std::error_code error;
      if (!std::filesystem::exists(std::filesystem::status(path, error))) {
        fail("cannot open ", path.string(), ": ", error.message());
      }
      files.push_back({.path = path, .holds_tokens = holds_tokens(path), .named = true});
      continue;
    }
    std::vector<CorpusFile> found;
    list_folder(path, {}, found);
    if (found.empty()) {
      fail(path.string(), " is empty: the folder has 0 files that are not hidden");
    }
    for (const CorpusFile& file : found) {
      // Most likely one was made from the other, and reading both would repeat the data.
      if (file.holds_tokens != found[0].holds_tokens) {
        fail(path.string(), " holds both text and token files (", found[0].path.string(), " and ",
             file.path.string(), "). Name the files to use.");
      }
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace lockstep::detail
