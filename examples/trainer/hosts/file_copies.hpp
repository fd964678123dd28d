#pragma once

// Gives the other processes copies of the first one's files. Each machine keeps them in a private
// cache, named by the hash of their contents, so a file crosses the network once.

#include <map>
#include <memory>

#include "lockstep/data/staging.hpp"
#include "lockstep/train/ranks.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// For each path in the copy, the file that it is to be a copy of.
using FileTree = std::map<Path, Path>;

/// The first process calls this, while all others call `receive_files`.
void send_files(const FileTree& files, Ranks& processes);

/// A folder with the tree in it, which lasts as long as the result. Its files are links into the
/// cache, and have just been verified.
std::unique_ptr<Staging> receive_files(Ranks& processes);

/// $XDG_CACHE_HOME/lockstep, or ~/.cache/lockstep. It is made if need be, for this user alone.
Path private_cache();

}  // namespace lockstep::trainer
