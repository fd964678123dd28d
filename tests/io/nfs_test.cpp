// An NFS client remembers for up to a minute which folder a name led to, even after another machine
// has renamed that folder. This file stands in for open(2), to give a thread such a memory.

#include <fcntl.h>

#include <cstdarg>
#include <map>

#include "io/runs.hpp"

namespace nfs_test {

using namespace lockstep;
using namespace lockstep::testing;

using NameCache = std::map<Path, detail::File>;

/// While this is set, the thread looks up the name of each folder only once.
thread_local NameCache* name_cache = nullptr;

extern "C" int open_through_name_cache(const char* name, int flags, ...) __asm__("open");

extern "C" int open_through_name_cache(const char* name, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (name_cache == nullptr) {
    return ::openat(AT_FDCWD, name, flags, mode);
  }
  const Path folder = Path(name).parent_path();
  if (!name_cache->contains(folder)) {
    name_cache->try_emplace(folder, ::openat(AT_FDCWD, folder.c_str(), O_PATH), folder.string());
  }
  return ::openat(name_cache->at(folder).descriptor(), Path(name).filename().c_str(), flags, mode);
}

TEST_CASE("under a stale name cache, a folder's name that is used twice leads to the old folder") {
  const TempFolder folder;
  NameCache cache;
  const detail::Override remembering(name_cache, &cache);
  const auto stage = [&] {
    std::filesystem::create_directory(folder / "staging");
    return detail::File((folder / "staging/part").string(), O_WRONLY | O_CREAT | O_EXCL);
  };
  stage();
  std::filesystem::rename(folder / "staging", folder / "published");
  CHECK_THROWS_WITH(stage(), contains("File exists"));
}

TEST_CASE("saves in quick succession are whole, though ranks have stale name caches") {
  const TempFolder folder;
  constexpr std::size_t saves = 3;
  Numbers saved;
  launch(3, [&](auto& comm) {
    NameCache cache;  // Rank 0 does the renaming, so its own machine knows of it.
    const detail::Override remembering(name_cache, comm.rank() == 0 ? nullptr : &cache);
    Linear model(4, 4);
    ZeroOptimizer<SGD, 1> optimizer(model, comm);
    if (comm.rank() == 0) {
      saved = model.parameters().front().to_vector();
    }
    for (std::size_t step = 1; step <= saves; ++step) {
      save_checkpoint(folder.path(), model, optimizer, {.step = step});
    }
    if (comm.rank() != 0 && cache.size() != saves) {
      throw Error("the part of each save should have gone through the cache");
    }
  });
  Linear model(4, 4);
  model.parameters().front().assign(Tensor::zeros({4, 4}));
  SGD optimizer(model);
  const Checkpoint found = load_checkpoint(folder.path(), model, optimizer).value();
  CHECK(found.info.step == saves);
  CHECK(found.skipped.empty());
  CHECK(model.parameters().front().to_vector() == saved);
}

}  // namespace nfs_test
