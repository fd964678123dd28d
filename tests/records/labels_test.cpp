#include <random>
#include <set>

#include "records/desk.hpp"

namespace labels_test {

using Names = std::vector<std::string>;

lockstep::Dataset labelled(const std::string& rows, lockstep::DatasetOptions options = {}) {
  const TempFolder folder;
  folder.write("a.csv", "text,label\n" + rows);
  options.columns.labelled = true;
  return lockstep::read_dataset({folder / "a.csv"}, options);
}

std::vector<int> label_counts(const lockstep::Examples& examples, std::size_t labels) {
  std::vector<int> counts(labels);
  for (std::size_t index = 0; index < examples.size(); ++index) {
    ++counts.at(static_cast<std::size_t>(examples[index].ids.back()));
  }
  return counts;
}

TEST_CASE("a label with one text leaves its share of the held-out texts to the others") {
  std::string rows;
  for (int text = 0; text < 9; ++text) {
    rows += "text " + std::to_string(text) + ",m\n";
  }
  CHECK(labelled(rows + "lone,a\n").held_out.examples.size() == 1);
  CHECK(labelled(rows + "lone,z\n").held_out.examples.size() == 1);
}

TEST_CASE("the held-out rows depend on neither the texts' tokens nor the labels' numbers") {
  // A text's length tells its row.
  const auto held_lengths = [](char letter, const Names& labels) {
    std::string rows;
    for (std::size_t row = 0; row < 45; ++row) {
      rows += std::string(row + 1, letter) + ',' + labels[row % 3] + '\n';
    }
    const lockstep::Examples held = labelled(rows).held_out.examples;
    std::set<std::size_t> lengths;
    for (std::size_t index = 0; index < held.size(); ++index) {
      lengths.insert(held[index].ids.size());
    }
    return lengths;
  };
  const std::set<std::size_t> lengths = held_lengths('x', {"a", "b", "c"});
  CHECK(lengths.size() == 5);
  CHECK(held_lengths('y', {"c", "a", "b"}) == lengths);
}

TEST_CASE("each label gives its share of the held-out texts, and keeps one to train on") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 20; ++trial) {
    const std::vector<int> sizes{1, 10 + static_cast<int>(random() % 60), 30,
                                 10 + static_cast<int>(random() % 20)};
    std::string rows;
    int total = 0;
    for (std::size_t label = 0; label < sizes.size(); ++label) {
      for (int text = 0; text < sizes[label]; ++text) {
        rows += "text " + std::to_string(total++) + ',' + std::to_string(label) + '\n';
      }
    }
    const lockstep::Dataset data = labelled(rows);
    const std::vector<int> held = label_counts(data.held_out.examples, sizes.size());
    const std::vector<int> trained = label_counts(data.train.examples, sizes.size());
    const int wanted = (total + 9) / 10;
    CHECK(std::ssize(data.held_out.examples) == wanted);
    CHECK(trained[0] == 1);
    for (std::size_t label = 0; label < sizes.size(); ++label) {
      CHECK(held[label] + trained[label] == sizes[label]);
      CHECK(std::abs(held[label] * total - wanted * sizes[label]) < total);
    }
  }
}

TEST_CASE("a small label does not make up for those that have no text to spare") {
  std::string rows;
  for (int text = 0; text < 500; ++text) {
    rows += "text " + std::to_string(text) + ',' +
            std::to_string(text < 50   ? text
                           : text < 55 ? 50
                                       : 51) +
            '\n';
  }
  const std::vector<int> held = label_counts(labelled(rows).held_out.examples, 52);
  CHECK(held[50] == 1);
  CHECK(held[51] == 45);
}

TEST_CASE("the copies of a labelled text stay on one side") {
  const lockstep::Dataset data =
      labelled("a,x\nb,x\na,x\nc,y\nb,x\nd,y\nc,y\nd,y\n", {.held_out = 0.5});
  REQUIRE(data.held_out.examples.size() == 4);
  std::set<std::vector<std::int32_t>> held;
  for (std::size_t index = 0; index < 4; ++index) {
    held.insert(data.held_out.examples[index].ids);
  }
  CHECK(held.size() == 2);
  CHECK(labelled("a,x\nb,y\n").held_out.empty());
}

TEST_CASE("other spellings of a label are that label, or are refused if that is in doubt") {
  CHECK(labelled("a,1.0\nb,1\nc,-1.0\nd,1.5\ne,v1.0\n").labels == Names{"-1", "1", "1.5", "v1.0"});
  CHECK_THROWS_WITH(labelled("a,Yes\nb,no\nc,YES\n"),
                    contains("line 4") && contains(R"("Yes" and "YES" differ only in case)"));
  const lockstep::Dataset known =
      labelled("a,yes\nb,No\nc,YES\n", {.held_out = 0, .labels = {"YES", "NO"}});
  CHECK(known.labels == Names{"YES", "NO"});
  CHECK(label_counts(known.train.examples, 2) == std::vector{2, 1});
  CHECK(labelled("a,yes\nb,maybe\n", {.labels = {"YES", "NO"}}).labels == Names{"yes", "maybe"});
  CHECK(labelled("a,A\nb,a\n", {.labels = {"a", "A"}}).labels == Names{"a", "A"});
}

}  // namespace labels_test
