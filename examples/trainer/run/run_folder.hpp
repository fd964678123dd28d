#pragma once

// The folder of --out, which only the first process opens.

#include "lockstep/core/file.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

inline constexpr const char* log_name = "log.jsonl";
inline constexpr const char* report_name = "report.html";
inline constexpr const char* checkpoints_name = "checkpoints";

class RunFolder {
 public:
  /// Makes the folder, and locks it until the process ends, however it ends. Refuses one that holds
  /// an earlier run, unless --resume or --overwrite says what to do about that.
  explicit RunFolder(const Settings& settings);
  /// A run that was refused leaves no folder of its own making.
  ~RunFolder();

  /// Removes the files of an earlier run, and no others.
  void clear() const;

 private:
  Path path_;
  bool existed_;
  detail::File lock_;
};

}  // namespace lockstep::trainer
