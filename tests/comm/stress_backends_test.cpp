// Each round is one launch: a random world runs random collectives with random delays until one
// rank goes wrong. Buffers are freed as soon as a call ends, so a sanitizer sees any late reader.
// LOCKSTEP_STRESS_ROUNDS sets the number of rounds, and LOCKSTEP_STRESS_FIRST the first one's seed.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "comm/ranks.hpp"
#include "lockstep/core/random.hpp"

using namespace lockstep;

namespace stress {

enum class Fault : std::uint8_t {
  throws,
  returns,
  other_call,
  other_size,
  aborts_in_flight,
  comes_late
};
enum class Kind : std::uint8_t { barrier, broadcast, all_reduce, reduce_scatter, all_gather };

constexpr int short_timeout_microseconds = 2000;

struct Step {
  Kind kind;
  DType dtype;
  Op op;
  std::size_t count;
  int root;
};

/// Sums of these over 64 ranks are exact in every type.
inline int value_at(int rank, std::size_t index) {
  return static_cast<int>((index * 7 + index / 5 + static_cast<std::size_t>(rank) * 3) % 4);
}

inline int expected_at(const Step& step, int world, std::size_t index, int owner) {
  if (step.kind == Kind::broadcast || step.kind == Kind::all_gather) {
    return value_at(step.kind == Kind::broadcast ? step.root : owner, index);
  }
  // Values repeat every four ranks.
  int total = step.op == Op::min ? 3 : 0;
  for (int rank = 0; rank < std::min(world, 4); ++rank) {
    const int value = value_at(rank, index);
    total = step.op == Op::min   ? std::min(total, value)
            : step.op == Op::max ? std::max(total, value)
                                 : total + value * ((world - rank + 3) / 4);
  }
  return total;
}

/// Returns whether the result was right.
template <class T>
bool run_step(TestComm& comm, const Step& step, bool in_background, bool aborts) {
  std::vector<T> values(step.count);
  for (std::size_t index = 0; index < step.count; ++index) {
    values[index] = static_cast<T>(static_cast<float>(value_at(comm.rank(), index)));
  }
  const std::vector<Range> bounds = chunk_bounds(step.count, comm.size());
  const std::span whole{values};
  const std::span chunk = whole.subspan(bounds[comm.rank()].begin, bounds[comm.rank()].size());
  const auto call = [&] {
    switch (step.kind) {
      case Kind::barrier:
        return comm.barrier();
      case Kind::broadcast:
        return comm.broadcast(whole, step.root);
      case Kind::all_reduce:
        return comm.all_reduce(whole, step.op);
      case Kind::reduce_scatter:
        return comm.reduce_scatter(whole, chunk, step.op);
      case Kind::all_gather:
        return comm.all_gather(chunk, whole);
    }
  };
  if (in_background || aborts) {
    Request request = comm.group().submit(call);
    if (aborts) {
      std::this_thread::sleep_for(std::chrono::microseconds(step.count % 300));
      comm.group().abort("injected");
    }
    request.wait();
  } else {
    call();
  }
  for (int owner = 0; owner < comm.size() && step.kind != Kind::barrier; ++owner) {
    if (step.kind == Kind::reduce_scatter && owner != comm.rank()) {
      continue;
    }
    for (std::size_t index = bounds[owner].begin; index < bounds[owner].end; ++index) {
      if (static_cast<float>(values[index]) !=
          static_cast<float>(expected_at(step, comm.size(), index, owner))) {
        return false;
      }
    }
  }
  return true;
}

class Round {
 public:
  explicit Round(std::uint64_t seed)
      : random_(seed),
        // Half the worlds are small, since two or three ranks race differently from sixty.
        world_(1 + draw(draw(2) == 0 ? 4 : most_ranks)),
        victim_(draw(world_)),
        // A rank on its own has no one to differ from.
        fault_(world_ == 1 ? Fault::throws : static_cast<Fault>(draw(6))) {
    for (int count = 1 + draw(8); count > 0; --count) {
      steps_.push_back({.kind = static_cast<Kind>(draw(5)),
                        .dtype = static_cast<DType>(draw(7)),
                        .op = std::array{Op::sum, Op::min, Op::max}.at(draw(3)),
                        .count = static_cast<std::size_t>(draw(1 << draw(world_ > 4 ? 13 : 17))),
                        .root = draw(world_)});
    }
    if (fault_ == Fault::other_size && steps_.back().kind == Kind::barrier) {
      steps_.back().kind = Kind::all_reduce;
    }
  }

  void check() const {
    const double timeout = fault_ == Fault::comes_late ? short_timeout_microseconds * 1e-6 : 120;
    const auto outcome =
        outcome_of(world_, [&](TestComm& comm) { return run(comm); }, {.timeout = timeout});
    CAPTURE(world_, victim_, fault_);
    for (int rank = 0; rank < world_; ++rank) {
      const std::string& report = outcome.results[rank];
      CAPTURE(rank, report, outcome.errors[rank]);
      REQUIRE(explains(outcome.errors[rank]));
      REQUIRE((rank == victim_ || explains(report)));
      REQUIRE_THAT(report, !contains("wrong result"));
    }
  }

 private:
  int draw(int bound) {
    return static_cast<int>(random_.below(static_cast<std::size_t>(bound), draws_++));
  }

  bool explains(const std::string& error) const {
    const auto has = [&](const auto&... words) {
      return error.find(detail::concat(words...)) != std::string::npos;
    };
    switch (fault_) {
      case Fault::returns:
        return has("collective ", steps_.size(), " differs") &&
               has("rank ", victim_, " returned early");
      case Fault::other_call:
      case Fault::other_size:
        return has("collective ", steps_.size(), " differs") && has("rank ", victim_, " called");
      default:
        return error == "injected" || has("rank ", victim_, " failed: injected") ||
               (fault_ == Fault::comes_late && has("never arrived"));
    }
  }

  /// The error that the rank met, unless it is the one that throws or returns.
  std::string run(TestComm& comm) const {
    const Random mine = random_.fork(static_cast<std::uint64_t>(comm.rank()));
    try {
      for (std::size_t index = 0; index < steps_.size(); ++index) {
        const bool faulty = comm.rank() == victim_ && index + 1 == steps_.size();
        Step step = steps_[index];
        std::size_t delay = mine.below(4, 3 * index) == 0 ? mine.below(200, 3 * index + 1) : 0;
        if (faulty && fault_ == Fault::throws) {
          throw std::runtime_error("injected");
        }
        if (faulty && fault_ == Fault::returns) {
          return {};
        }
        if (faulty && fault_ == Fault::other_call) {
          step.kind = static_cast<Kind>((static_cast<int>(step.kind) + 1) % 5);
        }
        if (faulty && fault_ == Fault::comes_late) {
          delay = short_timeout_microseconds - 200 + mine.below(600, 3 * index + 1);
        }
        step.count += faulty && fault_ == Fault::other_size ? 1 : 0;
        std::this_thread::sleep_for(std::chrono::microseconds(delay));
        const bool right = detail::dispatch_any(step.dtype, [&]<class T>(T) {
          return run_step<T>(comm, step, mine.below(4, 3 * index + 2) == 0,
                             faulty && fault_ == Fault::aborts_in_flight);
        });
        if (!right) {
          return detail::concat("wrong result at step ", index);
        }
      }
      if (comm.rank() == victim_ && fault_ == Fault::comes_late) {
        throw std::runtime_error("injected");  // In case it came just in time.
      }
      comm.barrier();
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }

  Random random_;
  std::uint64_t draws_ = 0;
  int world_;
  int victim_;
  Fault fault_;
  std::vector<Step> steps_;
};

inline std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

}  // namespace stress

TEST_CASE("random collectives are right until an injected failure, which every rank then names",
          "[stress]") {
  const std::uint64_t first = stress::setting("LOCKSTEP_STRESS_FIRST", 0);
  const std::uint64_t rounds = stress::setting("LOCKSTEP_STRESS_ROUNDS", 100);
  for (std::uint64_t seed = first; seed < first + rounds; ++seed) {
    CAPTURE(seed);
    stress::Round(seed).check();
  }
}
