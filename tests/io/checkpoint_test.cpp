#include <chrono>
#include <thread>

#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/io/checksum.hpp"

#include "io/runs.hpp"

namespace checkpoint_test {

using namespace lockstep;
using namespace lockstep::testing;

TEST_CASE("a run saved on 4 ranks at stage 3 and resumed on 3 at stage 1 keeps every bit") {
  const TempFolder folder;
  const Bits halfway = live(folder / "stopped", {4, 3}, 3);
  const Bits straight = live(folder / "straight", {}, 6);
  CHECK(halfway != straight);
  CHECK(live(folder / "stopped", {3, 1}, 6) == straight);
}

template <class Opt>
void check_any_placement_resumes(const typename Opt::Options& options, std::uint64_t seed) {
  const TempFolder folder;
  const ShardOptions offloaded{.offload = folder.path(), .overlap = Overlap::on};
  std::vector<Setup> setups{{},     {3, under_ddp},    {2, 0},           {5, 1}, {2, 2},
                            {7, 3}, {3, 3, offloaded}, {2, 1, offloaded}};
  for (std::size_t index = 1; index < setups.size(); ++index) {
    std::swap(setups[index], setups[Random(seed).below(index + 1, index)]);
  }
  Bits resumed;
  for (std::size_t step = 0; step < setups.size(); ++step) {  // The first save has no state yet.
    resumed = live<Opt>(folder / "stopped", setups[step], step, options);
  }
  CHECK(resumed == live<Opt>(folder / "straight", {}, setups.size() - 1, options));
}

TEST_CASE("every optimizer resumes on any world, stage and offload setting, or with no Comm") {
  check_any_placement_resumes<AdamW>({}, 1);
  check_any_placement_resumes<AdamW8>({}, 2);
  check_any_placement_resumes<Adafactor>({}, 3);
  check_any_placement_resumes<SGD>({.momentum = 0.9, .dampening = 0.5}, 4);
  check_any_placement_resumes<SGD>({}, 5);
}

TEST_CASE("a mixed-precision run resumes with its master weights and its loss scale") {
  const TempFolder folder;
  const ShardOptions half{.precision = Precision::fp16, .half_grads = true};
  live(folder / "stopped", {3, 3, half}, 6);
  CHECK(live(folder / "stopped", {2, 1, half}, 12) == live(folder / "straight", {1, 0, half}, 12));
  const Path saved = find_checkpoint(folder / "stopped").value().path;
  CHECK(detail::read_manifest(saved).loss_scale.value().scale < 65536);
}

TEST_CASE("two 16-bit models under one optimizer each resume with their own loss scale") {
  const TempFolder folder;
  const auto scales_after = [&](bool resuming) {
    return results_of(2, [&](TestComm& comm) {
      const Sharding half{.options = {.precision = Precision::fp16, .half_grads = true}};
      Sequential both;
      Linear& calm = both.add<Linear>(1, 1);
      Linear& steep = both.add<Linear>(1, 1);
      const ShardedModel first = shard(calm, comm, half);
      const ShardedModel second = shard(steep, comm, half);
      SGD optimizer(both);
      if (resuming) {
        load_checkpoint(folder.path(), both, optimizer);
      } else {
        const Tensor one = Tensor::full({1, 1}, 1);
        (sum(calm(one)) * 0.001 + sum(steep(one)) * 100).backward();
        optimizer.step();
        save_checkpoint(folder.path(), both, optimizer);
      }
      return Numbers{SGD(calm).loss_scale(), SGD(steep).loss_scale()};
    });
  };
  for (const bool resuming : {false, true}) {
    CHECK(scales_after(resuming) == std::vector(2, Numbers{65536, 32768}));
  }
}

TEST_CASE("frozen weights are saved and restored too") {
  const TempFolder folder;
  manual_seed(1);
  const Numbers frozen = Net().fixed.weight.to_vector();
  live(folder.path(), {3, 3}, 2);
  for (const int stage : {0, 1, 2, 3}) {
    const auto loaded = results_of(2, [&](TestComm& comm) {
      manual_seed(2);
      Net net;
      const Placed<AdamW> optimizer({2, stage}, net, comm);
      optimizer->add_group({net.first.bias, net.last.bias}, {});
      load_checkpoint(folder.path(), net, *optimizer);
      return optimizer->weights(net.fixed.weight).to_vector();
    });
    CHECK(loaded == std::vector(2, frozen));
  }
}

TEST_CASE("a checkpoint is of one step, though ranks arrive late and go straight on training") {
  const TempFolder folder;
  const ShardOptions overlapping{.overlap = Overlap::on};
  const int stage = GENERATE(0, 2, 3);
  results_of(3, [&](TestComm& comm) {
    Net net;
    const Placed<AdamW> optimizer({3, stage, overlapping}, net, comm);
    net.train_steps(*optimizer, {0, 2});
    std::this_thread::sleep_for(std::chrono::milliseconds(10 * comm.rank()));
    save_checkpoint(folder.path(), net, *optimizer, {.step = 2});
    net.train_steps(*optimizer, {2, 5});
  });
  const auto values = results_of(1, [&](TestComm&) {
    Net expected;
    AdamW plain(expected);
    expected.train_steps(plain, {0, 3});
    Net loaded;
    AdamW optimizer(loaded);
    load_checkpoint(folder.path(), loaded, optimizer);
    loaded.train_steps(optimizer, {2, 3});
    return std::vector{values_of(expected, plain), values_of(loaded, optimizer)};
  });
  CHECK(values[0][0] == values[0][1]);
}

TEST_CASE("loading into an optimizer that has gone further takes it back") {
  const TempFolder folder;
  const std::size_t saved = GENERATE(0, 1, 2);
  const auto values = results_of(2, [&](TestComm& comm) {
    Net net;
    const Placed<AdamW> optimizer({2, 3}, net, comm);
    net.train_steps(*optimizer, {0, saved});
    save_checkpoint(folder.path(), net, *optimizer);
    net.train_steps(*optimizer, {saved, 4});
    const Numbers first = values_of(net, *optimizer);
    optimizer->gather();
    load_checkpoint(folder.path(), net, *optimizer);
    net.train_steps(*optimizer, {saved, 4});
    return std::vector{first, values_of(net, *optimizer)};
  });
  CHECK(values[1][0] == values[1][1]);
}

TEST_CASE("arrays longer than a window of the file come back whole") {
  const TempFolder folder;
  const auto life = [&](const Setup& setup, std::uint64_t seed) {
    return results_of(setup.world, [&](TestComm& comm) {
      manual_seed(seed);
      Linear layer(500, 401);
      const Placed<SGD> optimizer(setup, layer, comm);
      load_checkpoint(folder / "saves", layer, *optimizer);
      save_checkpoint(folder / "saves", layer, *optimizer);
      return values_of(layer, *optimizer);
    })[0];
  };
  const Numbers first = life({2, 3, {.offload = folder.path()}}, 1);
  CHECK((life({}, 2) == first));
  CHECK((life({3, 3, {.offload = folder.path()}}, 3) == first));
}

TEST_CASE("parts that are large enough to bypass the page cache come back whole") {
  for (const bool shared : {true, false}) {
    const TempFolder folder;
    const auto last_row = [&](std::uint64_t seed) {
      Numbers row;
      const auto rank = [&](auto& comm) {
        manual_seed(seed);
        Linear layer(2999, 3001, false);
        ShardedOptimizer<SGD> optimizer(0, layer, comm);
        load_checkpoint(folder.path(), layer, optimizer);
        save_checkpoint(folder.path(), layer, optimizer);
        if (const auto tail = layer.weight.values<float>().last(2999); comm.rank() == 0) {
          row.assign(tail.begin(), tail.end());
        }
      };
      launch(2, rank, {.shared_files = shared});
      return row;
    };
    CHECK((last_row(1) == last_row(2)));
  }
}

TEST_CASE("the ranks share the writing, even of what all of them hold") {
  const TempFolder folder;
  live(folder.path(), {4, GENERATE(0, 3)}, 2);
  const Path saved = folder / "000001-step-2";
  // 962 weights, 562 of them with two moments, and one 8-byte buffer.
  constexpr std::size_t bytes = (962 + 2 * 562) * 4 + 8;
  std::size_t total = 0;
  for (std::size_t part = 0; part < 4; ++part) {
    const std::size_t size = std::filesystem::file_size(detail::part_path(saved, part));
    CHECK(size < bytes / 4 + 64);
    total += size;
  }
  CHECK(total == bytes);
}

TEST_CASE("the caller's notes can be read before there is a model, whatever bytes they are") {
  const TempFolder folder;
  CHECK(!find_checkpoint(folder / "missing"));
  CHECK(!find_checkpoint(folder.path()));
  const CheckpointInfo info{
      .step = 12,
      .data_position = UINT64_MAX,
      .notes = {{"", ""}, {"caf\xe9", std::string("\0\xff\n", 3)}, {"flags", "a \"b\"\n\\ é"}}};
  Net net;
  SGD optimizer(net);
  const Path saved = save_checkpoint(folder / "a b/é", net, optimizer, info);
  CHECK(saved == folder / "a b/é/000001-step-12");
  CHECK(find_checkpoint(folder / "a b/é").value().info == info);
  CHECK(load_checkpoint(folder / "a b/é", net, optimizer).value().info == info);
  CHECK_THROWS_WITH(find_checkpoint(saved), contains("is one checkpoint"));
  CHECK_THROWS_WITH(find_checkpoint(saved / "manifest.json"), contains("Not a directory"));
}

TEST_CASE("the newest two saves are kept, whatever their steps, and other files are left alone") {
  const TempFolder folder;
  folder.write("notes.txt", "mine");
  folder.write("000001-step-1.copy/file", "mine");
  Net net;
  SGD optimizer(net);
  for (const std::size_t step : {9, 10, 10, 4}) {
    save_checkpoint(folder.path(), net, optimizer, {.step = step});
  }
  CHECK(names_in(folder.path()) == std::set<std::string>{"000001-step-1.copy", "000003-step-10",
                                                         "000004-step-4", "notes.txt"});
  CHECK(find_checkpoint(folder.path()).value().info.step == 4);
}

TEST_CASE("the checksum is XXH64, however the bytes are cut") {
  std::vector<std::byte> bytes(1000);
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    bytes[index] = static_cast<std::byte>(index * index + 7);
  }
  // From libxxhash.
  const std::map<std::size_t, std::string> expected{
      {0, "ef46db3751d8e999"},  {1, "a96c7f0ce858bbb7"},  {4, "b12beabfab15b9d0"},
      {8, "4009486317caeadc"},  {31, "029a3f95329c6a8c"}, {32, "076f6f398f1eff21"},
      {47, "e58ae4d536242414"}, {64, "ac8a812f504430f4"}, {1000, "60d24a90d3d02f0a"}};
  for (const auto& [length, digits] : expected) {
    for (const std::size_t step : {1, 5, 32, 45, 1000}) {
      detail::Checksum checksum;
      detail::for_each_window({0, length}, step, [&](Range piece) {
        checksum.add(std::span(bytes).subspan(piece.begin, piece.size()));
      });
      CHECK(checksum.text() == digits);
    }
  }
}

}  // namespace checkpoint_test
