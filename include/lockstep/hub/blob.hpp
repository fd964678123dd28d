#pragma once

// Downloading one file into the cache's blobs. It grows as CHECKSUM.incomplete, under the lock that
// huggingface_hub takes, and gets its name only once its bytes on the disk have that checksum.

#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <thread>

#include "lockstep/data/files.hpp"
#include "lockstep/hub/on_demand.hpp"
#include "lockstep/hub/repository.hpp"

namespace lockstep::detail {

inline std::optional<std::size_t> size_if_regular(const std::filesystem::path& path) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

inline bool has_checksum(const File& bytes, const HubFile& file) {
  if (bytes.size() != file.size) {
    return false;
  }
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(
      LOCKSTEP_DETAIL_CRYPTO(EVP_MD_CTX_new)(), LOCKSTEP_DETAIL_CRYPTO(EVP_MD_CTX_free));
  const auto require = [](bool succeeded) {
    if (!succeeded) {
      fail("OpenSSL cannot compute a checksum");
    }
  };
  const EVP_MD* kind = file.checksum.size() == 40 ? LOCKSTEP_DETAIL_CRYPTO(EVP_sha1)()
                                                  : LOCKSTEP_DETAIL_CRYPTO(EVP_sha256)();
  require(hash && LOCKSTEP_DETAIL_CRYPTO(EVP_DigestInit_ex)(hash.get(), kind, nullptr) == 1);
  const auto add = [&](std::span<const std::byte> block) {
    require(LOCKSTEP_DETAIL_CRYPTO(EVP_DigestUpdate)(hash.get(), block.data(), block.size()) == 1);
  };
  const std::string prefix = file.in_git ? concat("blob ", file.size) + '\0' : "";
  add(std::as_bytes(std::span(prefix)));
  for_each_block(bytes, add);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  require(LOCKSTEP_DETAIL_CRYPTO(EVP_DigestFinal_ex)(hash.get(), digest.data(), &size) == 1);
  std::string digits;
  for (const unsigned char byte : std::span(digest).first(size)) {
    digits += hex_digits(byte).substr(14);
  }
  return digits == file.checksum;
}

class BlobDownload {
 public:
  using Progress =
      std::function<void(const std::string& file, std::size_t done, std::size_t total)>;

  BlobDownload(HubRepository& hub, const HubFile& file, const Progress& progress)
      : hub_(hub),
        file_(file),
        progress_(progress),
        repository_(cached_repository(hub.name())),
        blob_(repository_ / "blobs" / file.checksum),
        partial_(blob_.string() + ".incomplete") {}

  void run() {
    try {
      if (file_.checksum.empty()) {
        // The Hub hides a gated file's checksum, and says why only when asked for the file.
        const auto refuse = [](auto&&...) { fail("the server lists no checksum for it"); };
        hub_.download(file_, 0, refuse);
        refuse();
      }
      make_folder(blob_.parent_path());
      const File held = lock();
      if (!is_regular(blob_) || !has_checksum(open_regular(blob_), file_)) {
        download();
      }
    } catch (const Error& error) {
      fail("cannot download ", file_.name, " of ", hub_.name(), ": ", error.what(),
           size_if_regular(partial_) > 0U ? ". The same command will resume it" : "");
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  void report(std::size_t done) const {
    if (progress_) {
      progress_(hub_.name() + '/' + file_.name, done, file_.size);
    }
  }

  /// What other processes have of the file. huggingface_hub puts a random word in its name.
  std::size_t bytes_of_others() const {
    std::size_t most = 0;
    for (const std::string& name : names_in_folder(blob_.parent_path())) {
      if (name.starts_with(file_.checksum)) {
        most = std::max(most, size_if_regular(blob_.parent_path() / name).value_or(0));
      }
    }
    return std::min(most, file_.size);
  }

  /// Waits while the holder makes progress. On a file system with no locks it goes ahead, which is
  /// safe because all write the same bytes at the same offsets, and none truncates.
  File lock() const {
    const std::filesystem::path path =
        repository_.parent_path() / ".locks" / repository_.filename() / (file_.checksum + ".lock");
    make_folder(path.parent_path());
    // Enough for the holder's retries, and for it to read the file back from a slow disk.
    const std::chrono::duration<double> patience(12 * hub_.timeout() +
                                                 static_cast<double>(file_.size) / 2e7);
    std::size_t seen = 0;
    for (Clock::time_point moved = Clock::now(); Clock::now() - moved < patience;) {
      File held(path.string(), O_RDWR | O_CREAT | O_NOFOLLOW);
      const bool busy = ::flock(held.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      // The last holder may have removed the file, whose lock would then exclude nobody.
      if (struct stat status{};
          !busy && (::fstat(held.descriptor(), &status) != 0 || status.st_nlink > 0)) {
        return held;
      }
      if (const std::size_t bytes = bytes_of_others(); bytes != seen) {
        seen = bytes;
        moved = Clock::now();
        report(seen);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    fail("another process holds ", path.string(), ", but its download has stalled");
  }

  /// The fault may be in what an earlier process left, so a wrong checksum gets a second chance.
  void download() {
    for (int attempt = 0; attempt < 2; ++attempt) {
      const File out(partial_.string(), O_RDWR | O_CREAT | O_NOFOLLOW);
      require_room(file_.size - std::min(out.size(), file_.size));
      with_retries([&] { receive_rest(out); }, [&] { return out.size(); });
      if (has_checksum(out, file_)) {
        out.sync();
        if (::rename(partial_.c_str(), blob_.c_str()) != 0 && errno != ENOENT) {
          out.refuse("rename", errno);
        }
        if (is_regular(blob_)) {
          return;
        }
      }
      remove_file(partial_);
    }
    fail("it arrived damaged twice, with another checksum than the Hub lists");
  }

  void require_room(std::size_t bytes) const {
    std::error_code unknown;
    const std::filesystem::space_info disk = std::filesystem::space(repository_, unknown);
    if (!unknown && disk.capacity > 0 && disk.available < bytes) {
      fail("it needs ", bytes >> 20U, " MiB, but ", repository_.string(), " has ",
           disk.available >> 20U, " MiB free. HF_HOME moves the cache");
    }
  }

  void receive_rest(const File& out) {
    const std::size_t offset = out.size();
    if (offset >= file_.size) {
      return;
    }
    report(offset);
    std::optional<std::size_t> at;
    const auto write = [&](const HttpResponse& response, std::string_view bytes) {
      at = at.value_or(response.status == 206 ? offset : 0);  // A server may ignore the range.
      if (bytes.size() > file_.size - *at) {
        remove_file(partial_);
        fail(response.server, " sent more than the ", file_.size, " bytes that it listed");
      }
      out.write(*at, std::as_bytes(std::span(bytes)));
      report(*at += bytes.size());
    };
    if (!hub_.download(file_, offset, write)) {
      hub_.download(file_, 0, write);
    }
    if (out.size() < file_.size) {
      throw TransientError(concat("it ended after ", out.size(), " of ", file_.size, " bytes"));
    }
  }

  HubRepository& hub_;
  const HubFile& file_;
  const Progress& progress_;
  std::filesystem::path repository_;
  std::filesystem::path blob_;
  std::filesystem::path partial_;
};

}  // namespace lockstep::detail
