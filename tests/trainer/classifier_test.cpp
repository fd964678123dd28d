#include <array>
#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

namespace {

/// A small encoder that reads bytes, and texts whose letters give their label away.
class Labelling : public Workspace {
 public:
  Labelling() {
    std::filesystem::create_directory(path() / "bert");
    write("bert/config.json", R"({"model_type": "bert", "vocab_size": 256, "hidden_size": 16,
        "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24,
        "max_position_embeddings": 16})");
    std::string rows = "id,text,category\n";
    for (std::size_t row = 0; row < 90; ++row) {
      rows += to_string(row) + ',' + std::string(1 + row % 4, "xyz"[row % 3]) + to_string(row) +
              ',' + std::array{"<b>", "why", "zed"}.at(row % 3) + '\n';
    }
    write("texts.csv", rows);
  }

  static constexpr const char* train = "train --model bert --from-scratch --data texts.csv ";
};

}  // namespace

TEST_CASE("an encoder finds its columns, learns the labels, and is scored before and after") {
  const Labelling here;
  const Json run = here.json(words(here.train, "--lr 1e-2 --epochs 5 --out run"));
  CHECK(run["accuracy_before"] < 0.9);
  CHECK(run["best_val_loss"] == run["val_loss"]);  // Several steps get every label right.
  CHECK(run["accuracy"] == 1.0);
  CHECK(here.log("run").back()["val_macro_f1"] == 1.0);
  CHECK(Json::parse(here.read("run/config.json"))["id2label"] ==
        Json{{"0", "<b>"}, {"1", "why"}, {"2", "zed"}});

  // The last two labels are wrong on purpose.
  here.write("test.csv", "text,category\nxx1,<b>\nyy2,why\nzz3,zed\nxx4,why\nxx5,why\n");
  const Json score = here.json("eval --model run --data test.csv");
  CHECK(score["accuracy"].get<double>() == Approx(0.6));
  CHECK(score["macro_f1"].get<double>() == Approx((0.5 + 0.5 + 1) / 3));
  CHECK(score["confusions"] == Json::parse(R"([{"label":"why","prediction":"<b>","count":2}])"));
  CHECK(here.json("eval --model run/best --data texts.csv")["texts"] == 90);

  here.write("new.jsonl",
             "{\"id\": 7, \"text\": \"zz9\"}\n{\"text\": \"yy8\", \"category\": \"a\"}\n");
  const Ended predicted = here.run("predict --model run --data new.jsonl");
  INFO(predicted.err);
  const Json first = Json::parse(predicted.out.substr(0, predicted.out.find('\n')));
  CHECK(first["id"] == 7);
  CHECK(first["prediction"] == "zed");
  CHECK(first["probability"] > 0.5);
  CHECK_THAT(predicted.out, contains("why"));
  CHECK(here.run("predict --model run --data new.jsonl" + placed(2, 3)).out == predicted.out);

  here.json("train --model run --data texts.csv --val test.csv --lora 2 --steps 1 --out lora");
  CHECK_THAT(here.run(words(here.train, "--steps 1 --no-save")).err,
             contains(R"(each label: "zed" 27, "why" 27, "<b>" 27)"));
  CHECK_THAT(here.read("lora/report.html"),
             contains("<td>why</td><td>&#60;b&#62;</td><td>2 of 3</td>"));
  CHECK(here.json("eval --model lora --data test.csv")["accuracy"] == score["accuracy"]);
}

TEST_CASE("a classifier's run resumes on another layout with the same bits") {
  const Labelling here;
  const std::string model = GENERATE("bert --from-scratch", "tiny --layers 1 --width 16");
  const std::string flags =
      " --model " + model + " --data texts.csv --label-column category --micro-batch 3 --steps 5 ";
  const Json whole = here.json("train" + flags + "--out whole");
  here.json("train" + flags + "--stop-after 2 --out parts");
  const Json parts = here.json("train --resume --out parts" + placed(3, 3));
  CHECK(here.same_weights("parts", "whole"));
  CHECK(here.log("parts") == here.log("whole"));
  CHECK(parts["macro_f1_before"] == whole["macro_f1_before"]);

  CHECK(here.json("plan" + flags)["ranks"][0]["optimizer"] == whole["ranks"][0]["optimizer"]);
}

TEST_CASE("what a classifier cannot do is refused, with the way out") {
  const Labelling here;
  here.json(words(here.train, "--steps 1 --out run"));
  for (const char* command : {"chat", "sample", "export --out model.gguf"}) {
    here.refuses(words(command, "--model run"), 2, {"is a classifier", "predict"});
  }
  here.refuses(words(here.train, "--world 2 --pipeline 2"), 2, {"--pipeline", "--zero"});
  here.refuses(words(here.train, "--label-column id"), 1, {"90 different labels"});

  const std::string eval = "eval --model run --data odd.csv";
  here.write("odd.csv", "text,category\nxx,why\nyy,new\n");
  here.refuses(eval, 1, {"line 3", "\"new\" is not one of"});
  here.write("odd.csv", "text,category\nxx,0\nyy,2\n");
  here.refuses(eval, 1, {"line 2", "\"0\" is not one of"});

  here.write("odd.csv", "text\nxx\n");
  here.refuses(eval, 1, {"only the field", "predict"});
  here.refuses("predict --model run --data odd.csv --out labels.CSV", 2, {"JSON Lines"});

  const std::string train = "train --model run --no-save --data odd.csv";
  for (const char* header : {"first,second,third", "text,label,category"}) {
    here.write("odd.csv", std::string(header) + "\nxx,a,b\nyy,b,a\n");
    here.refuses(train, 1, {"not clear", "--label-column"});
  }
  here.write("odd.csv", "sentence,label,category\nxxxxxxxx,a,b\nyy,b,a\n");
  here.json(
      "train --model run --data odd.csv --label-column category --context 4 --steps 1 --out own");
  CHECK_THAT(here.run("eval --model own --data odd.csv").err, contains("--context of 4 tokens"));
  CHECK(Json::parse(here.read("own/tokenizer_config.json"))["model_max_length"] == 4);
  here.write("odd.csv", "text,label\nxx,a\nyy,a\n");
  here.refuses(train, 1, {"at least two"});
  here.refuses("train --model run --no-save --data text.txt", 1, {"has no labels"});
}
