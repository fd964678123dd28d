#include "trainer/hosts/file_copies.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/cores.hpp"
#include "lockstep/io/checksum.hpp"
#include "trainer/hosts/lifeline.hpp"
#include "trainer/hosts/worker.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

constexpr std::size_t transfer_bytes = std::size_t{1} << 20U;

/// One file of the tree. It has several names if the first process reaches it by several, since
/// --val is told from the training files by identity, and not by content.
struct ListedFile {
  std::vector<std::string> names;
  std::string hash;
  std::size_t size = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ListedFile, names, hash, size)

Json shared_message(Ranks& group, std::size_t from, const Json& message = {}) {
  std::string bytes = packed_message(message);
  group.group().broadcast_control(bytes, from, "the files of --hosts");
  return unpacked_message(bytes);
}

/// Calls `exchange(pair)` with the first process and each other one in turn. The second process of
/// a machine then finds the files in its cache.
template <class Exchange>
void in_turns(Ranks& processes, const Exchange& exchange) {
  for (int turn = 1; turn < processes.size(); ++turn) {
    const bool takes_part = processes.rank() == 0 || processes.rank() == turn;
    Ranks pair(processes.split(takes_part ? 0 : 1));
    if (takes_part) {
      exchange(pair);
    }
  }
}

/// A killed process leaves its tree behind, and no longer locks it.
void remove_abandoned_trees(const Path& folder) {
  for (const std::string& name : names_in_folder(folder)) {
    const int descriptor = ::open((folder / name).c_str(), O_RDONLY | O_CLOEXEC);
    if (std::error_code ignored; descriptor >= 0 && try_lock(File(descriptor, name))) {
      std::filesystem::remove_all(folder / name, ignored);
    }
  }
}

void receive_file(Ranks& pair, const ListedFile& listed, const Path& scratch, const Path& kept) {
  const File file(scratch, O_WRONLY | O_CREAT | O_EXCL);
  Checksum checksum;
  std::string piece;
  for (std::size_t done = 0; done < listed.size; done += piece.size()) {
    pair.group().broadcast_control(piece, 0, "a piece of a file");
    checksum.add(std::as_bytes(std::span(piece)));
    file.write(done, std::as_bytes(std::span(piece)));
  }
  if (checksum.text() != listed.hash) {
    fail(Path(listed.names.front()).filename().string(),
         " does not match its hash: it changed while it was sent, or was damaged on the way");
  }
  rename_file(scratch, kept);
}

void build_tree(const std::vector<ListedFile>& listing, const Path& cache, const Path& tree) {
  std::set<std::string> linked;
  for (const ListedFile& listed : listing) {
    const Path first = tree / listed.names.front();
    for (const std::string& name : listed.names) {
      std::filesystem::create_directories((tree / name).parent_path());
      if (tree / name != first) {
        std::filesystem::create_symlink(first, tree / name);
      } else if (linked.insert(listed.hash).second) {
        std::filesystem::create_symlink(cache / listed.hash, first);
      } else {
        std::filesystem::copy_file(cache / listed.hash, first);
      }
    }
  }
}

}  // namespace

Path private_cache() {
  const char* caches = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const Path folder = caches != nullptr && *caches == '/' ? Path(caches) / "lockstep"
                      : home != nullptr && *home == '/'   ? Path(home) / ".cache/lockstep"
                                                          : Path();
  if (folder.empty()) {
    fail("there is no folder for the cache, since neither XDG_CACHE_HOME nor HOME is set");
  }
  make_folder(folder);
  std::filesystem::permissions(folder, std::filesystem::perms::owner_all);
  return folder;
}

void send_files(const FileTree& files, Ranks& processes) {
  std::vector<ListedFile> listing;
  std::map<std::pair<dev_t, ino_t>, std::size_t> places;
  for (const auto& [name, source] : files) {
    const File file = open_regular(source);
    struct stat status {};
    ::fstat(file.descriptor(), &status);
    const auto [place, is_new] = places.try_emplace({status.st_dev, status.st_ino}, listing.size());
    if (is_new) {
      listing.push_back({{}, checksum_of(file), file.size()});
    }
    listing[place->second].names.push_back(name);
  }
  in_turns(processes, [&](Ranks& pair) {
    shared_message(pair, 0, listing);
    const Json request = shared_message(pair, 1);
    if (!request.at("files").empty()) {
      note("Sending ", size_text(request.at("bytes").get<std::size_t>()), " to ",
           request.at("machine").get<std::string>());
    }
    for (const Json& index : request.at("files")) {
      const ListedFile& listed = listing.at(index.get<std::size_t>());
      const File file = open_regular(files.at(listed.names.front()));
      for_each_window({0, listed.size}, transfer_bytes, [&](Range window) {
        std::string piece(window.size(), '\0');
        file.read(window.begin, std::as_writable_bytes(std::span(piece)));
        pair.group().broadcast_control(piece, 0, "a piece of a file");
      });
    }
  });
}

std::unique_ptr<Staging> receive_files(Ranks& processes) {
  const Path cache = private_cache() / "files";
  const Path trees = private_cache() / "in-use";
  std::unique_ptr<Staging> tree;
  in_turns(processes, [&](Ranks& pair) {
    const auto listing = shared_message(pair, 0).get<std::vector<ListedFile>>();
    make_folder(cache);
    make_folder(trees);
    remove_abandoned_trees(trees);
    tree = std::make_unique<Staging>(trees / std::to_string(::getpid()), Staging::Kind::folder);
    std::vector<std::size_t> missing;
    std::size_t bytes = 0;
    std::set<std::string> seen;
    for (std::size_t index = 0; index < listing.size(); ++index) {
      const std::string& hash = listing[index].hash;
      if (seen.insert(hash).second &&
          (!is_regular(cache / hash) || checksum_of(open_regular(cache / hash)) != hash)) {
        missing.push_back(index);
        bytes += listing[index].size;
      }
    }
    shared_message(pair, 1,
                   {{"files", missing}, {"bytes", bytes}, {"machine", detail::host_name()}});
    for (const std::size_t index : missing) {
      receive_file(pair, listing[index], tree->path() / "arriving", cache / listing[index].hash);
    }
    build_tree(listing, cache, tree->path());
  });
  return tree;
}

}  // namespace lockstep::trainer
