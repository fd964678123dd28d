#include "trainer/job/download.hpp"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "lockstep/hub/fetch.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/progress.hpp"
#include "trainer/report/text.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

/// A line that names each file. One that takes a while also gets a bar on a terminal, and
/// otherwise a line every ten seconds.
class DownloadProgress {
 public:
  bool began() const { return !file_.empty(); }

  void show(const std::string& file, std::size_t done, std::size_t total) {
    const Clock::time_point now = Clock::now();
    if (file != file_) {
      file_ = file;
      first_ = done;
      start_ = shown_ = now;
      note("Downloading ", file, " (", size_text(total),
           done == 0 ? ")" : ", of which " + size_text(done) + " is here)");
    }
    if (done == total && on_terminal() && this_process().rank == 0) {
      std::fputs(clear_line, stderr);
    } else if (now - shown_ > std::chrono::milliseconds(on_terminal() ? 100 : 10'000) &&
               done > first_ && this_process().rank == 0) {
      shown_ = now;
      const double pace =
          static_cast<double>(done - first_) / std::chrono::duration<double>(now - start_).count();
      const std::string line =
          concat(size_text(done), " of ", size_text(total), "  ",
                 size_text(static_cast<std::size_t>(pace)), "/s  ",
                 duration_text(static_cast<double>(total - done) / pace), " left");
      if (on_terminal()) {
        draw_bar(done, total, line, 56);
      } else {
        note(line);
      }
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string file_;
  std::size_t first_ = 0;
  Clock::time_point start_;
  Clock::time_point shown_;
};

}  // namespace

Path fetched_folder(const std::string& name, bool weights) {
  DownloadProgress progress;
  const FetchOptions options{
      .weights = weights,
      .check = [](const Path& folder) { read_config_file(folder, {}); },
      .progress = [&](const std::string& file, std::size_t done,
                      std::size_t total) { progress.show(file, done, total); }};
  Path folder = fetch_model(name, options);
#ifdef __GLIBC__
  if (progress.began()) {
    ::malloc_trim(0);  // No plan counts the certificates and buffers that libcurl has freed.
  }
#endif
  return folder;
}

}  // namespace lockstep::trainer
