#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/records/splits.hpp"

namespace lockstep::detail {

enum class SplitName : std::uint8_t { none, train, validation, test };

/// The words of a name in lower case, without fillers such as "of" and "data": "val-00-of-02" and
/// "val_data" both give {"val"}.
inline std::vector<std::string> words_in(const std::string& name) {
  std::vector<std::string> words(1);
  for (const char letter : jinja::ascii_lower(name) + '.') {
    if ((letter >= 'a' && letter <= 'z') || static_cast<unsigned char>(letter) >= 0x80) {
      words.back() += letter;
    } else if (jinja::is_one_of(words.back(),
                                {"", "of", "data", "dataset", "set", "split", "part"})) {
      words.back().clear();
    } else {
      words.emplace_back();
    }
  }
  words.pop_back();
  return words;
}

inline SplitName split_named(std::string_view word) {
  if (jinja::is_one_of(word, {"val", "valid", "validation", "validate", "dev", "eval", "evaluation",
                              "valset", "devset", "holdout", "heldout"})) {
    return SplitName::validation;
  }
  if (jinja::is_one_of(word, {"test", "testing", "testset"})) {
    return SplitName::test;
  }
  return jinja::is_one_of(word, {"train", "training", "trainset"}) ? SplitName::train
                                                                   : SplitName::none;
}

/// The split that `path`, relative to the data's folder, belongs to. These are held out: dev/1.txt,
/// tickets_val.csv and test-00000.jsonl. These are not: blood_test_results.txt and parser_test.cpp.
/// With `beside_training_files`, any word of the path counts.
inline SplitName split_of(const std::filesystem::path& path, bool beside_training_files) {
  const std::string extension = content_extension(path);
  const bool records = jinja::is_one_of(
      extension, {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".bin"});
  if (!records && !beside_training_files && !jinja::is_one_of(extension, {".txt", ""})) {
    return SplitName::none;
  }
  SplitName found = SplitName::none;
  const std::filesystem::path bare =
      (lower_extension(path) == ".gz" ? path.parent_path() / path.stem() : path);
  for (const std::filesystem::path& part :
       beside_training_files ? bare : bare.parent_path() / bare.stem()) {
    const std::vector<std::string> words = words_in(part.string());
    for (const std::string& word : words) {
      const bool telling =
          beside_training_files || words.size() == 1 ||
          (part == bare.stem() && (word == words.back() || (records && word == words.front())));
      if (const SplitName named = split_named(word); telling && named != SplitName::none) {
        found = named;
      }
    }
  }
  return found;
}

LOCKSTEP_INLINE SplitFiles list_splits(std::span<const std::filesystem::path> paths) {
  using Path = std::filesystem::path;
  const auto trains = [](const Path& name) {
    return split_of(name, false) == SplitName::train ||
           name.filename().string().find(".train.") != std::string::npos;
  };
  const auto whole = [](const Path& path) {
    return path.has_filename() ? path : path.parent_path();
  };
  std::map<Path, std::vector<Path>> siblings;
  for (const Path& path : paths) {
    siblings[whole(path).parent_path()].push_back(whole(path).filename());
  }
  std::map<Path, SplitName> given;
  for (const auto& [folder, names] : siblings) {
    const bool any_training = std::any_of(names.begin(), names.end(), trains);
    const bool any_left = std::any_of(names.begin(), names.end(), [&](const Path& name) {
      return split_of(name, any_training) <= SplitName::train;
    });
    for (const Path& name : names) {
      given[folder / name] = any_left ? split_of(name, any_training) : SplitName::none;
    }
  }

  SplitFiles splits;
  for (const Path& path : paths) {
    const std::vector<CorpusFile> files = list_corpus({&path, 1});
    const bool any_training = std::any_of(files.begin(), files.end(), [&](const CorpusFile& file) {
      return !file.named && trains(file.path.lexically_relative(path));
    });
    for (const CorpusFile& file : files) {
      SplitName name = given[whole(path)];
      if (!file.named && name <= SplitName::train) {
        name = split_of(file.path.lexically_relative(path), any_training);
      }
      (name == SplitName::validation ? splits.validation
       : name == SplitName::test     ? splits.test
                                     : splits.train)
          .push_back(file);
    }
  }
  return splits;
}

/// The files to train on, and those that a folder offers for validation.
inline SplitFiles split_by_names(const std::vector<std::filesystem::path>& paths,
                                 const DatasetOptions& options, ReadingNotes& notes) {
  if (options.whole_folders || paths.empty()) {
    return {list_corpus(paths), {}, {}};
  }
  SplitFiles files = list_splits(paths);
  if (!options.validation.empty()) {
    const auto identity = [](const CorpusFile& file) {
      struct stat status {};
      if (::stat(file.path.c_str(), &status) != 0) {
        fail("cannot open ", file.path.string(), ": ", std::generic_category().message(errno));
      }
      return std::pair(status.st_dev, status.st_ino);
    };
    std::set<std::pair<dev_t, ino_t>> held;
    for (const CorpusFile& file : list_corpus({&options.validation, 1})) {
      held.insert(identity(file));
    }
    const auto is_held = [&](const CorpusFile& file) { return held.contains(identity(file)); };
    // If the validation files are all the training files, take it as deliberate.
    if (!std::all_of(files.train.begin(), files.train.end(), is_held)) {
      std::erase_if(files.train, is_held);
    } else if (options.held_out != 0.0) {
      for (const CorpusFile& file : files.train) {
        notes.count("Validating on", "file", "of the training data, which cannot show overfitting",
                    file.path.string());
      }
    }
    std::erase_if(files.validation, is_held);
    std::erase_if(files.test, is_held);
  }
  if (files.train.empty()) {
    fail(corpus_name(paths), " has only files for validation or testing. To train on one, name it");
  }
  for (const CorpusFile& file : files.test) {
    notes.count("Skipped", "file", "for testing", file.path.string());
  }
  const bool validates = options.validation.empty() && !options.held_out;
  for (const CorpusFile& file : files.validation) {
    notes.count(validates ? "Held out" : "Skipped", "file", "for validation", file.path.string());
  }
  files.validation.resize(validates ? files.validation.size() : 0);
  return files;
}

LOCKSTEP_INLINE SplitFiles choose_files(const std::vector<std::filesystem::path>& paths,
                                        const DatasetOptions& options, ReadingNotes& notes) {
  SplitFiles files = split_by_names(paths, options, notes);
  if (options.held_out != 0.0 && !options.validation.empty()) {
    files.validation = list_corpus({&options.validation, 1});
  }
  return files;
}

}  // namespace lockstep::detail
