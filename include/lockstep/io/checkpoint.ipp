#pragma once

#include <exception>
#include <functional>
#include <iterator>
#include <sstream>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/checkpoint/state.hpp"

namespace lockstep {

namespace detail {

/// The elements of each array that this rank writes. Replicated arrays are concatenated and divided
/// evenly, so that the ranks share that work too.
inline std::vector<Held> share_of(const std::vector<TrainingState::Array>& arrays,
                                  const CollectiveIo& io) {
  using Spread = TrainingState::Distribution;
  std::size_t replicated = 0;
  for (const TrainingState::Array& array : arrays) {
    const bool shared = array.counted && array.distribution == Spread::replicated;
    replicated += shared ? array.held.range.size() : 0;
  }
  const Range mine = io.share_of(replicated);
  std::vector<Held> share;
  Range place;
  for (const TrainingState::Array& array : arrays) {
    if (!array.counted) {
      share.emplace_back();
    } else if (array.distribution == Spread::replicated) {
      place = {place.end, place.end + array.held.range.size()};
      share.push_back(array.held.only(within(mine, place)));
    } else {
      const bool writes = array.distribution == Spread::sharded || io.rank() == 0;
      share.push_back(writes ? array.held : Held{});
    }
  }
  return share;
}

/// The first undamaged checkpoint of `names`. `damage` fills in a candidate's `info`, and returns
/// what is wrong with it, if anything.
inline std::optional<Checkpoint> newest_sound(
    const std::filesystem::path& folder, const std::vector<std::string>& names,
    const std::function<std::optional<std::string>(Checkpoint&)>& damage) {
  Checkpoint found;
  std::string causes;
  for (const std::string& name : names) {
    found.path = folder / name;
    const std::optional<std::string> cause = damage(found);
    if (!cause) {
      return found;
    }
    found.skipped.push_back("checkpoint " + name + " is damaged: " + *cause);
    causes += (causes.empty() ? "" : "; ") + *cause;
  }
  if (!names.empty()) {
    fail("every checkpoint in ", folder.string(), " is damaged: ", causes);
  }
  return std::nullopt;
}

/// Reads a manifest and verifies its parts, divided among the ranks that see them. Returns what is
/// wrong, if anything.
inline std::optional<std::string> inspect(const std::filesystem::path& checkpoint,
                                          const CollectiveIo& io, Manifest& manifest) {
  std::exception_ptr newer;
  std::optional<std::string> damage = io.attempt([&] {
    if (!io.sees_files()) {
      return;
    }
    try {
      manifest = read_manifest(checkpoint);
    } catch (const NewerFormat&) {
      newer = std::current_exception();
      return;
    }
    const std::size_t readers = io.shared_files() ? io.size() : 1;
    for (std::size_t part = io.rank(); part < manifest.parts.size(); part += readers) {
      verify_part(part_path(checkpoint, part), manifest.parts[part]);
    }
  });
  io.each([&] {
    if (newer) {
      std::rethrow_exception(newer);
    }
    if (io.rank() == 0) {
      mark_checkpoint(checkpoint, damage.has_value());
    }
  });
  if (!damage && !io.shared_files()) {
    const std::string text = io.share(io.rank() == 0 ? manifest_text(manifest) : "");
    manifest = ManifestParser((checkpoint / "manifest.json").string()).parse(text);
  }
  return damage;
}

LOCKSTEP_INLINE StagedCheckpoint::StagedCheckpoint(const std::filesystem::path& folder,
                                                   const Module& model, Optimizer& optimizer,
                                                   const CheckpointInfo& info,
                                                   const CollectiveIo& io) {
  const Timed timed(Activity::disk, "save a checkpoint");
  const TrainingState state(model, optimizer);
  const std::vector<TrainingState::Array> arrays = state.arrays(!io.shared_files());
  manifest_ = state.manifest(info);
  std::string lines = concat("step ", info.step, "\n");
  for (const TrainingState::Array& array : arrays) {
    manifest_.arrays.push_back(array.saved);
    lines += array.saved.name + ": " + TrainingState::summary(array.saved) + "\n";
  }
  io.agree_on("what the checkpoint holds", lines);

  std::string name;
  io.first([&] {
    draft_ = std::make_unique<CheckpointDraft>(folder);
    name = draft_->staging().filename();
  });
  write_parts(folder / io.share(name), share_of(arrays, io), io, manifest_);
}

LOCKSTEP_INLINE std::string StagedCheckpoint::publish(std::size_t keep) {
  const Timed timed(Activity::disk, "publish a checkpoint");
  const std::unique_ptr<CheckpointDraft> draft = std::move(draft_);  // Unlocks even on failure.
  const std::filesystem::path staging = draft->staging();
  write_file(staging / "manifest.json", manifest_text(manifest_));
  // An older checkpoint is about to go, so first see that this one can be opened.
  const std::vector<SavedPart> parts = read_manifest(staging).parts;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    open_part(part_path(staging, part), parts[part]).sync();
  }
  return draft->publish(manifest_.info.step, keep);
}

}  // namespace detail

LOCKSTEP_INLINE std::filesystem::path save_checkpoint(const std::filesystem::path& folder,
                                                      const Module& model, Optimizer& optimizer,
                                                      const CheckpointInfo& info,
                                                      const CheckpointOptions& options,
                                                      detail::Where where) {
  using namespace detail;
  const Caller caller(where);
  const CollectiveIo io(model, "save_checkpoint");
  StagedCheckpoint staged(folder, model, optimizer, info, io);
  std::string name;
  io.first([&] { name = staged.publish(options.keep); });
  return folder / io.share(name);
}

LOCKSTEP_INLINE std::optional<Checkpoint> load_checkpoint(const std::filesystem::path& folder,
                                                          Module& model, Optimizer& optimizer,
                                                          detail::Where where) {
  using namespace detail;
  const Caller caller(where);
  const CollectiveIo io(model, "load_checkpoint");
  const Timed timed(Activity::disk, "load a checkpoint");
  const TrainingState state(model, optimizer);
  std::string listing;  // Rank 0's, so that all ranks try the same ones.
  io.first([&] {
    for (const std::string& name : checkpoint_names(folder)) {
      listing += name + "\n";
    }
  });
  std::istringstream words(io.share(listing));
  const std::vector<std::string> names{std::istream_iterator<std::string>(words), {}};

  Manifest manifest;
  std::optional<Checkpoint> found = newest_sound(folder, names, [&](Checkpoint& candidate) {
    std::optional<std::string> damage = inspect(candidate.path, io, manifest);
    candidate.info = manifest.info;
    return damage;
  });
  if (found) {
    const std::filesystem::path& path = found->path;
    std::string contents = concat("step ", manifest.info.step, '\n');
    for (const SavedPart& part : manifest.parts) {
      contents += "a part with checksum " + part.checksum + "\n";
    }
    io.agree_on("the checkpoint that they have found", contents);
    io.each([&] { state.check(manifest, (path / "manifest.json").string()); });
    io.set_weights([&] {
      PartTargets targets;
      io.each([&] { targets = state.prepare(path, manifest); });
      read_parts(path, manifest, targets, io);
      io.each([&] { state.restore(manifest); });
    });
  }
  return found;
}

LOCKSTEP_INLINE std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder) {
  using namespace detail;
  return newest_sound(folder, checkpoint_names(folder),
                      [](Checkpoint& candidate) -> std::optional<std::string> {
                        try {
                          candidate.info = read_manifest(candidate.path).info;
                          return std::nullopt;
                        } catch (const NewerFormat&) {
                          throw;
                        } catch (const Error& error) {
                          return error.what();
                        }
                      });
}

}  // namespace lockstep
