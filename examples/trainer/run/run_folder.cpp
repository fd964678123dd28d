#include "trainer/run/run_folder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/io.hpp"

namespace lockstep::trainer {
namespace {

/// The checkpoints come first: once they are gone, no resume can mix two runs.
std::vector<Path> files_of_a_run(const Path& folder) {
  std::vector<Path> files{checkpoints_name,    log_name,
                          report_name,         "config.json",
                          "model.safetensors", "model.safetensors.index.json"};
  files.insert(files.end(), detail::companion_files.begin(), detail::companion_files.end());
  std::erase_if(files, [&](const Path& name) { return !detail::is_present(folder / name); });
  return files;
}

detail::File lock_folder(const Path& folder) {
  std::error_code cause;
  std::filesystem::create_directories(folder, cause);
  if (cause) {
    fail("cannot make the folder ", folder.string(), " for --out: ", cause.message());
  }
  detail::File lock((folder / ".lock").string(), O_RDWR | O_CREAT);
  // A file system that has no locks fails in some other way, and is let through.
  if (::flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail("another run is writing to ", folder.string(),
         ". Wait for it to end, or give another --out");
  }
  return lock;
}

}  // namespace

RunFolder::RunFolder(const Settings& settings)
    : path_(settings.out), existed_(detail::is_present(path_)), lock_(lock_folder(path_)) {
  const std::vector<Path> files = files_of_a_run(path_);
  if (files.empty() || settings.overwrite) {
    return;
  }
  if (!settings.resume) {
    fail(path_.string(), " already holds a run or a model (", files.front().string(),
         "). Continue it with --resume, replace it with --overwrite, or give another --out");
  }
  if (files.front() != checkpoints_name && files.front() != log_name) {
    fail(path_.string(), " holds ", files.front().string(), ", but no run to resume. ",
         "To train the model in it, give it as --model, with another --out");
  }
}

RunFolder::~RunFolder() {
  if (!existed_ && !detail::is_present(path_ / log_name)) {
    ::unlink(lock_.name().c_str());
    ::rmdir(path_.c_str());
  }
}

void RunFolder::clear() const {
  for (const Path& name : files_of_a_run(path_)) {
    std::error_code cause;
    if (name == log_name) {
      continue;  // The journal empties it. While it is there, --resume knows the folder as a run's.
    }
    std::filesystem::remove_all(path_ / name, cause);
    if (cause) {
      fail("cannot remove ", (path_ / name).string(), ": ", cause.message());
    }
  }
}

}  // namespace lockstep::trainer
