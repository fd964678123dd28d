#pragma once

#include <sstream>
#include <string>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/transfer.hpp"

namespace lockstep::detail {

inline constexpr std::size_t transfer_piece_bytes = std::size_t{1}
                                                    << 18U;  // Fits in the CPU's cache.

inline void for_each_small_piece(const std::vector<FileSpan>& spans,
                                 const std::function<void(const FileSpan&)>& visit) {
  for (const FileSpan& span : spans) {
    const std::size_t width = size_of(span.start.dtype);
    for_each_window({0, span.count}, transfer_piece_bytes / width, [&](Range window) {
      visit({span.file, span.offset + window.begin * width, window.size(),
             span.start + window.begin});
    });
  }
}

inline void transfer_here(const std::vector<FileSpan>& spans, Direction direction,
                          const FileAccess& access) {
  const Scratch<std::byte> buffer(transfer_piece_bytes);
  for_each_small_piece(spans, [&](const FileSpan& piece) {
    const std::span bytes = buffer.span().first(piece.bytes());
    if (direction == Direction::from_file) {
      access(piece, bytes);
      piece.start.write(bytes.data(), piece.count);
    } else if (piece.start.disk != nullptr) {
      piece.start.read(bytes.data(), piece.count);
      access(piece, bytes);
    } else {
      access(piece, {piece.start.memory, piece.bytes()});
    }
  });
}

/// Tells every rank the spans of `holder`.
inline std::vector<FileSpan> spans_of(std::size_t holder, const CollectiveIo& io,
                                      const std::vector<FileSpan>& mine) {
  std::string text;
  if (io.rank() == holder) {
    for (const FileSpan& span : mine) {
      text += concat(span.file, ' ', span.offset, ' ', span.count, ' ',
                     static_cast<int>(span.start.dtype), ' ');
    }
  }
  std::istringstream words(io.share(text, holder));
  std::vector<FileSpan> theirs;
  FileSpan span;
  for (int dtype = 0; words >> span.file >> span.offset >> span.count >> dtype;) {
    span.start.dtype = static_cast<DType>(dtype);
    theirs.push_back(span);
  }
  return io.rank() == holder ? mine : theirs;
}

/// Moves the spans of `holder` through rank 0. All ranks meet at each window, so that the sender
/// cannot run ahead, and no rank times out while it waits for its turn.
inline void transfer_through_rank_0(std::size_t holder, const CollectiveIo& io,
                                    const std::vector<FileSpan>& spans, Direction direction,
                                    const FileAccess& access) {
  const std::size_t sender = direction == Direction::to_file ? holder : 0;
  const std::size_t receiver = direction == Direction::to_file ? 0 : holder;
  const Scratch<std::byte> buffer(file_window_bytes);
  std::vector<FileSpan> window;
  std::size_t filled = 0;
  const auto copy_on = [&](std::size_t rank) {
    if (io.rank() != rank) {
      return;
    }
    std::byte* place = buffer.data();
    for (const FileSpan& piece : window) {
      if (rank == 0) {
        access(piece, {place, piece.bytes()});
      } else if (rank == sender) {
        piece.start.read(place, piece.count);
      } else {
        piece.start.write(place, piece.count);
      }
      place += piece.bytes();
    }
  };
  const auto move_window = [&] {
    io.each([&] { copy_on(sender); });
    io.pass(buffer.span().first(filled), sender, receiver);
    io.each([&] { copy_on(receiver); });
    window.clear();
    filled = 0;
  };
  for_each_small_piece(spans, [&](const FileSpan& piece) {
    if (filled + piece.bytes() > file_window_bytes) {
      move_window();
    }
    window.push_back(piece);
    filled += piece.bytes();
  });
  if (filled > 0) {
    move_window();
  }
}

LOCKSTEP_INLINE void transfer(const CollectiveIo& io, const std::vector<FileSpan>& mine,
                              Direction direction, const FileAccess& access) {
  io.each([&] {
    if (io.sees_files()) {
      transfer_here(mine, direction, access);
    }
  });
  for (std::size_t holder = 1; !io.shared_files() && holder < io.size(); ++holder) {
    transfer_through_rank_0(holder, io, spans_of(holder, io, mine), direction, access);
  }
}

}  // namespace lockstep::detail
