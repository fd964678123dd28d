// What the library really hands to MPI, seen through the standard's profiling interface.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "comm/ranks.hpp"

using namespace lockstep;

namespace {

/// The bytes of each message of data that this thread sends, while it is set.
thread_local std::vector<int>* sent_messages = nullptr;
/// The same for their tags.
thread_local std::vector<int>* sent_tags = nullptr;
/// Where the contents of the last such message are.
thread_local const void* last_sent = nullptr;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int MPI_Isend(const void* data, int count, MPI_Datatype type, int peer, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  if (sent_messages != nullptr && tag != detail::Mailbox::letter_tag) {
    int size = 0;
    MPI_Type_size(type, &size);
    sent_messages->push_back(count * size);
  }
  if (sent_tags != nullptr && tag != detail::Mailbox::letter_tag) {
    sent_tags->push_back(tag);
    last_sent = data;
  }
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

TEST_CASE("an all_reduce sends what a ring would, and bytes_sent says so") {
  const auto counts = results_of(4, [](TestComm& comm) {
    std::vector<int> messages;
    const detail::Override recording(sent_messages, &messages);
    std::vector<float> values(1'000'000);
    comm.all_reduce(std::span{values});
    return std::vector{std::reduce(messages.begin(), messages.end()),
                       static_cast<int>(comm.bytes_sent())};
  });
  CHECK(counts == std::vector(4, std::vector(2, 2 * 4'000'000 * 3 / 4)));
}

// Tags that counted messages would come round again, and a message would then be given the contents
// of one that it had overtaken.
TEST_CASE("each group's messages keep one tag, which no other group has") {
  const auto tags = results_of(2, [](TestComm& comm) {
    TestComm reversed = comm.split(0, -comm.rank());
    std::vector<int> seen;
    const detail::Override recording(sent_tags, &seen);
    std::array value{0};
    for (TestComm* group : {&comm, &reversed, &reversed, &comm}) {
      group->send(std::span{value}, 1 - group->rank());
      group->receive(std::span{value}, 1 - group->rank());
    }
    return seen;
  })[0];
  CHECK(tags == std::vector{tags.at(0), tags.at(1), tags.at(1), tags.at(0)});
  CHECK(tags[0] != tags[1]);
}

TEST_CASE("a send that is never received keeps its buffer, which MPI may still read") {
  std::vector<int> tags;
  std::shared_ptr<detail::Ledger> ledger;
  const std::vector<int> values(1 << 20, 7);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    if (comm.rank() == 0) {
      const detail::Override recording(sent_tags, &tags);
      ledger = detail::context().ledger;
      comm.send(std::span{values}, 1);
    }
  });
  check_all_failed(outcome, {"returned without receiving it"});
  if (ledger) {
    const detail::Override senders(detail::context().ledger, ledger);
    REQUIRE(memory_usage().live.buffers >= values.size() * sizeof(int));
    CHECK(*static_cast<const int*>(last_sent) == 7);
  }
}

TEST_CASE("a buffer past the message limit goes in parcels") {
  const FirstProcesses all(most_ranks);
  std::vector<int> messages;
  std::vector<double> values(1001);
  detail::launch_processes(
      all.comm(),
      [&](detail::Group& group) {
        const detail::Override recording(sent_messages, &messages);
        std::iota(values.begin(), values.end(), 0);
        group.all_reduce(values.data(), values.size(), lockstep::detail::reducible<double>, Op::sum,
                         "");
        std::fill_n(values.begin(), group.rank() == 1 ? 0 : values.size(), 0);
        group.broadcast(values.data(), values.size(), DType::float64, 1, "");
      },
      {}, 100);
  CHECK(*std::max_element(messages.begin(), messages.end()) == 96);
  for (std::size_t index = 0; index < values.size(); ++index) {
    CHECK(values[index] == static_cast<double>(4 * index));
  }
}

TEST_CASE("no message of a buffer past 2^31 elements is too long for MPI") {
  const std::size_t count = (std::size_t{3} << 31U) + 5;
  const std::vector<Range> bounds{{0, count}, {count, count + 1}};
  const std::array parts{detail::Group::ScatterInput{nullptr, bounds}};
  const auto rounds =
      detail::plan_rounds<detail::Group::ScatterInput>(parts, detail::mpi_message_bytes);
  std::size_t covered = 0;
  for (const detail::Parcels& round : rounds) {
    for (const detail::Parcel& parcel : round) {
      covered += parcel.in(bounds[0]).begin == covered ? parcel.in(bounds[0]).size() : 0;
    }
  }
  CHECK(covered == count);
  CHECK(detail::largest_round(rounds) < std::size_t{1} << 31U);
}
