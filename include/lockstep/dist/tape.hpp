#pragma once

// Forward writes down where each layer's call begins and ends among the nodes of the history, and
// backward reads that from the end. So backward gathers exactly what forward did, in the opposite
// order, on every rank, whichever parameters each rank happened to use inside a layer.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "lockstep/core/range.hpp"

namespace lockstep::detail {

struct Mark {
  std::size_t unit;
  bool begins_call;    ///< Otherwise it ends one.
  std::size_t number;  ///< That of the next node to be made.
};

class Tape {
 public:
  void add(Mark mark) {
    if (depth_ == 0) {
      calls_.emplace_back();
    }
    calls_.back().push_back(mark);
    depth_ = mark.begins_call ? depth_ + 1 : depth_ - 1;
  }

  /// Removes and returns the marks of the outermost calls that made any of the nodes `numbers`, or
  /// that made none and lie among them. The rest belong to other backward passes.
  std::vector<Mark> take(Range numbers) {
    std::vector<Mark> marks;
    const auto finished = calls_.end() - (depth_ > 0 ? 1 : 0);
    const auto kept = std::remove_if(calls_.begin(), finished, [&](const std::vector<Mark>& call) {
      const Range made{call.front().number, call.back().number};
      const bool taken = made.empty() ? numbers.begin <= made.begin && made.end <= numbers.end
                                      : !within(made, numbers).empty();
      if (taken) {
        marks.insert(marks.end(), call.begin(), call.end());
      }
      return taken;
    });
    calls_.erase(kept, finished);
    return marks;
  }

 private:
  std::vector<std::vector<Mark>> calls_;
  std::size_t depth_ = 0;
};

}  // namespace lockstep::detail
