#pragma once

// TensorBoard's copy of a run's log.

#include <cstddef>
#include <filesystem>
#include <string>

#include "lockstep/core/file.hpp"
#include "lockstep/io/owned_files.hpp"

namespace lockstep::trainer {

/// An event file that has each number of the log as a scalar, under the log's name for it.
class EventFile {
 public:
  /// Writes out the whole log of `folder`, in place of the earlier event file, so that nothing is
  /// left of steps that the log has dropped. It takes a new name, since a TensorBoard that is
  /// running would go on reading the old file.
  explicit EventFile(const std::filesystem::path& folder);

  /// Adds a line that the log has just gained.
  void add(const std::string& line);

 private:
  void append(const std::string& bytes);

  detail::File file_;
  std::size_t size_ = 0;
};

/// Removes the event files that a run wrote in `folder`, and sets aside any that only look so.
void discard_events(const std::filesystem::path& folder, detail::OwnedFiles& owned);

}  // namespace lockstep::trainer
