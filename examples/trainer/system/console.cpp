#include "trainer/system/console.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "lockstep/job/locked_folder.hpp"
#include "lockstep/job/run_report.hpp"
#include "trainer/cli/flags.hpp"
#include "trainer/job/outputs.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

Path run_folder;  // Set before any rank starts.

/// The library's messages name its own options, as in JobOptions::micro_batch for --micro-batch.
std::string with_flag_names(std::string line) {
  for (const std::string_view owner : {"JobOptions::", "CommOptions::"}) {
    for (std::size_t at = 0; (at = line.find(owner, at)) != std::string::npos; ++at) {
      std::string name = line.substr(at + owner.size(), 64);
      name = name.substr(0, name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_12"));
      std::replace(name.begin(), name.end(), '_', '-');
      if (find_flag(name) != nullptr) {
        line.replace(at, owner.size() + name.size(), "--" + name);
      }
    }
  }
  for (const auto& [words, flag] :
       {std::pair<std::string_view, const char*>{"the ModelSource", "--model"},
        {"JobOptions::shuffle", "shuffling, which --no-shuffle turns off,"},
        {"trained ModelSource", "trained --model"}}) {
    if (const std::size_t at = line.find(words); at != std::string::npos) {
      line.replace(at, words.size(), flag);
    }
  }
  return line;
}

/// What a message has in quotes is the user's own text, and stays as it is.
std::string with_flags(const std::string& line) {
  std::string text;
  for (std::size_t done = 0; done < line.size();) {
    const std::size_t open = std::min(line.find('"', done), line.size());
    const std::size_t close = line.find('"', open + 1);
    const std::size_t plain = close == std::string::npos ? line.size() : open;
    const std::size_t end = close == std::string::npos ? line.size() : close + 1;
    text += with_flag_names(line.substr(done, plain - done)) + line.substr(plain, end - plain);
    done = end;
  }
  return text;
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

void print_generated(std::string_view text) {
  print(::isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
}

void print_json(const Json& value) {
  print(json_text(value) + "\n");
}

void show_run(const RunSummary& summary, const Path& folder, bool json) {
  if (!folder.empty() && summary.steps > 0) {
    note_set_aside(write_report(folder, summary));
  }
  if (!folder.empty() && summary.steps >= summary.options.steps) {
    note("The model and ", run_files::report, " are in ", folder.string());
  }
  if (json) {
    print_json(summary_json(summary));
    return;
  }
  const std::string text = summary_text(summary);
  const std::size_t rest = text.find('\n');  // It has the sample, which stays as it is.
  print(with_flags(text.substr(0, rest)) + text.substr(rest));
}

void name_open_folder(const Path& out) {
  run_folder = out;
}

void write_note(const std::string& line) {
  write_verbatim(with_folder_name(with_flags(line), run_folder));
}

void write_verbatim(const std::string& line) {
  if (this_process().rank == 0) {
    print_note(line);
  }
}

}  // namespace lockstep::trainer
