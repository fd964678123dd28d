#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::uint64_t hash_ids(std::span<const std::int32_t> ids) {
  const auto step = [](std::uint64_t hash, std::uint64_t word) {
    return (hash ^ (hash >> 29U) ^ word) * 0xbf58476d1ce4e5b9U;
  };
  std::array<std::uint64_t, 4> lanes{1, 2, 3, 4};
  std::size_t done = 0;
  for (std::array<std::uint64_t, 4> words{}; done + 8 <= ids.size(); done += 8) {
    std::memcpy(words.data(), &ids[done], sizeof words);
    lanes = {step(lanes[0], words[0]), step(lanes[1], words[1]), step(lanes[2], words[2]),
             step(lanes[3], words[3])};
  }
  std::uint64_t hash = ids.size();
  for (const std::uint64_t lane : lanes) {
    hash = scramble(hash ^ lane);
  }
  for (const std::int32_t id : ids.subspan(done)) {
    hash = step(hash, static_cast<std::uint32_t>(id));
  }
  return scramble(hash);
}

}  // namespace detail

LOCKSTEP_INLINE Tokens::Tokens(std::span<const std::int32_t> ids, const std::string& name)
    : Tokens(only(detail::TokenBlock::holding(ids, name)), name) {
  detail::check_vocabulary(ids, detail::max_vocabulary, name, 0);
}

LOCKSTEP_INLINE Tokens Tokens::from_bytes(std::string_view bytes, const std::string& name) {
  return {only({.source = name, .count = bytes.size(), .held = {bytes.begin(), bytes.end()}}),
          name};
}

LOCKSTEP_INLINE Tokens::Tokens(std::vector<detail::TokenBlock> blocks, std::string name)
    : name_(std::move(name)) {
  auto stream = std::make_shared<Stream>();
  for (const detail::TokenBlock& block : blocks) {
    range_.end += block.count;
    stream->ends.push_back(range_.end);
  }
  stream->blocks = std::move(blocks);
  stream_ = std::move(stream);
}

LOCKSTEP_INLINE std::size_t Tokens::resident_bytes() const {
  std::size_t bytes = 0;
  for (const detail::TokenBlock& block : stream_->blocks) {
    bytes += block.held.size();
  }
  return bytes;
}

LOCKSTEP_INLINE Tokens Tokens::slice(Range range) const {
  check_bounds(range);
  Tokens part = *this;
  part.range_ = {range_.begin + range.begin, range_.begin + range.end};
  return part;
}

LOCKSTEP_INLINE Tokens Tokens::limited_to(std::size_t vocabulary) const {
  Tokens limited = *this;
  limited.vocabulary_ = std::min(vocabulary, vocabulary_);
  limited.survey([](std::span<const std::int32_t>) {});
  return limited;
}

LOCKSTEP_INLINE void Tokens::copy(std::size_t first, std::span<std::int32_t> ids) const {
  check_bounds({first, first + ids.size()});
  const std::vector<std::size_t>& ends = stream_->ends;
  for (std::size_t position = range_.begin + first; !ids.empty();) {
    const auto end = std::upper_bound(ends.begin(), ends.end(), position);
    const detail::TokenBlock& block = stream_->blocks[static_cast<std::size_t>(end - ends.begin())];
    const std::size_t offset = position - (*end - block.count);
    const std::span<std::int32_t> piece = ids.first(std::min(ids.size(), *end - position));
    block.copy(offset, piece);
    detail::check_vocabulary(piece, vocabulary_, block.source, block.source_start + offset);
    position += piece.size();
    ids = ids.subspan(piece.size());
  }
}

LOCKSTEP_INLINE std::vector<std::int32_t> Tokens::to_vector() const {
  std::vector<std::int32_t> ids(size());
  copy(0, ids);
  return ids;
}

LOCKSTEP_INLINE std::uint64_t Tokens::fingerprint() const {
  if (size() > whole_limit) {
    return fingerprint_in_pieces();
  }
  std::uint64_t hash = detail::scramble(size());
  survey([&](std::span<const std::int32_t> ids) {
    for (const std::int32_t id : ids) {
      hash = (hash ^ (hash >> 29U) ^ static_cast<std::uint32_t>(id)) * 0xbf58476d1ce4e5b9U;
    }
  });
  return detail::scramble(hash);
}

LOCKSTEP_INLINE std::vector<detail::TokenBlock> Tokens::only(detail::TokenBlock block) {
  std::vector<detail::TokenBlock> blocks;
  blocks.push_back(std::move(block));
  return blocks;
}

LOCKSTEP_INLINE void Tokens::check_bounds(Range range) const {
  if (range.begin > range.end || range.end > size()) {
    detail::fail("cannot take tokens ", range.begin, " to ", range.end, " of ", name_,
                 ", which has ", size());
  }
}

LOCKSTEP_INLINE std::uint64_t Tokens::fingerprint_in_pieces() const {
  constexpr std::size_t piece = std::size_t{1} << 18U;
  std::vector<std::uint64_t> hashes(detail::ceil_div(size(), piece));
  detail::parallel_for(
      {.name = "fingerprint", .tasks = hashes.size(), .cost = size()}, [&](detail::PoolTask task) {
        std::vector<std::int32_t> ids(std::min(piece, size() - task.index * piece));
        copy(task.index * piece, ids);
        hashes[task.index] = detail::hash_ids(ids);
      });
  std::uint64_t hash = size();
  for (const std::uint64_t part : hashes) {
    hash = detail::scramble(hash ^ part);
  }
  return hash;
}

namespace detail {

LOCKSTEP_INLINE std::size_t held_out_count(std::size_t count, double fraction) {
  if (!(fraction >= 0 && fraction < 1)) {
    fail("the held-out fraction is ", fraction, ", but must be at least 0 and below 1");
  }
  // The last factor absorbs rounding: in doubles 0.07 * 100 is just over 7, and would become 8.
  return static_cast<std::size_t>(std::ceil(static_cast<double>(count) * fraction * (1 - 0x1p-50)));
}

LOCKSTEP_INLINE std::size_t TokenCollector::resident_bytes() const {
  return packed_bytes_ + sizeof(std::int32_t) * pending_.size();
}

LOCKSTEP_INLINE void TokenCollector::append(std::span<const std::int32_t> ids) {
  pending_.insert(pending_.end(), ids.begin(), ids.end());
  if (pending_.size() >= block_tokens) {
    pack();
  }
}

LOCKSTEP_INLINE void TokenCollector::append(TokenBlock block) {
  pack();
  blocks_.push_back(std::move(block));
}

LOCKSTEP_INLINE Tokens TokenCollector::finish() && {
  pack();
  return {std::move(blocks_), name_};
}

LOCKSTEP_INLINE void TokenCollector::pack() {
  blocks_.push_back(TokenBlock::holding(pending_, name_, packed_));
  packed_ += pending_.size();
  packed_bytes_ += blocks_.back().held.size();
  pending_.clear();
}

}  // namespace detail

LOCKSTEP_INLINE Tokens::Split Tokens::split(double fraction) const {
  return split_at(size() - detail::held_out_count(size(), fraction));
}

LOCKSTEP_INLINE Tokens::Split Tokens::split_at(std::size_t kept) const {
  Split parts{slice({0, kept}), slice({kept, size()})};
  parts.train.name_ = kept == size() ? name_ : "the training part of " + name_;
  parts.held_out.name_ = "the held-out part of " + name_;
  return parts;
}

}  // namespace lockstep
