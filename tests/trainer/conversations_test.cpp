#include <nlohmann/json.hpp>

#include "chat/chat_model.hpp"
#include "trainer/program.hpp"

namespace conversations_test {

/// Has a small Llama with no weights in `model`, and 12 pairs of unequal length in pairs.csv.
struct Desk : Workspace {
  explicit Desk(const std::string& chat_template = chat_model::usual_template) {
    chat_model::write(*this, chat_template, chat_model::adds_first_token);
    write(
        "model/config.json",
        R"({"model_type": "llama", "vocab_size": 260, "hidden_size": 16, "intermediate_size": 16,)"
        R"("num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 48,)"
        R"("eos_token_id": 257, "attention_dropout": 0.1})");
    std::string rows = "id,Body,Label\n";
    for (std::size_t number = 0; number < 12; ++number) {
      rows += to_string(number) + "," + std::string(1 + number / 2, 'x') +
              (number % 2 == 0 ? "b,B\n" : "c,Cé\n");
    }
    write("pairs.csv", rows);
  }
};

const std::string pairs = " --data pairs.csv --prompt-column body --answer-column label ";
const std::string run = "train --model model --from-scratch" + pairs;

TEST_CASE("a model trained on a table says what it read, and answers in a chat") {
  const Desk here;
  here.refuses("train --model model --from-scratch --data pairs.csv", 1,
               {"\"Body\" and \"Label\"", "--prompt-column"});
  here.refuses(run + "--steps 1 --epochs 1", 2, {"Give one"});
  const Ended trained = here.run(run + "--epochs 30 --batch 5 --lr 0.03 --dropout 0 --out tuned");
  CHECK_THAT(trained.err, contains("Read 12 pairs of \"body\" and \"label\"") &&
                              contains("Fields not used: \"id\"") &&
                              contains("10 to train on, and 2 held out") &&
                              contains("<end>|a:[[") &&
                              contains("60 steps of 5 conversations (30.0 epochs)"));
  CHECK_THAT(trained.out, contains("b<end>|a:B\n") || contains("c<end>|a:Cé\n"));
  CHECK(here.log("tuned").front()["step"] == 0);

  CHECK(here.json("chat --model tuned --prompt xxc") ==
        Json::parse(R"({"completion": "Cé", "ids": [67, 195, 169]})"));
  CHECK(here.json("chat --model tuned --prompt xb --temperature 3 --top-p 0.01")["completion"] ==
        "B");
  here.write("typed", "xb\r\n\n/new\nxc\n/exit\nxb\n");
  CHECK(here.run("chat --model tuned <typed").out == "B\nCé\n");
  here.write("typed", "xb\\\n");
  CHECK(here.run("chat --model tuned --json <typed").out ==
        here.run("chat --model tuned --json --prompt 'xb\\'").out);
  here.write("typed", "xxxxxxxxxxb\nxxxxxxxxxxb\nxxxxxxxxxxb\n");
  CHECK_THAT(here.run("chat --model tuned <typed").err, contains("exchanges were dropped"));
  here.refuses("chat --model tuned --prompt " + std::string(50, 'x'), 1, {"has 48 positions"});

  const Json first = here.json("tokenize --model tuned" + pairs)["examples"][0];
  CHECK(first["ids"] == std::vector<int>{'u', ':', 'x', 'b', 258, '|', 'a', ':', 'B', 258, '|'});
  CHECK(first["trained"] == std::vector<int>{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0});
  const Json packed = here.json("eval --model tuned" + pairs);
  CHECK(packed["tokens"] == 6 * 2 + 6 * 4);
  CHECK(here.json("eval --model tuned --batch 1" + pairs)["loss"].get<double>() ==
        Approx(packed["loss"].get<double>()).epsilon(1e-4).margin(1e-6));
}

TEST_CASE("conversations give the same bits on any ranks and threads, and after a resume") {
  const Desk here("{{ strftime_now('%d') }}" + std::string(chat_model::usual_template));
  const std::string dated = run + "--micro-batch 3 --date 2001-02-03 ";
  CHECK(here.json(dated + "--threads 1 --out alone")["steps"] == 3 * 3);
  here.json(dated + "--threads 2 --out sharded" + placed(3, 3));
  here.json(dated + "--stop-after 4 --out resumed" + placed(2, 1));
  here.json("train --resume --out resumed" + placed(2, 2));
  here.json(dated + "--world 3 --pipeline 3 --recompute --out piped");
  CHECK(here.same_weights("sharded", "alone"));
  CHECK(here.same_weights("piped", "alone"));
  CHECK(here.same_weights("resumed", "alone"));
  CHECK(here.log("resumed") == here.log("alone"));
  here.refuses("train --resume --out resumed --train-on all", 1, {"the data is different"});
  CHECK(here.json("train --resume --out resumed --epochs 4")["steps"] == 12);
}

TEST_CASE("conversations give the same bits whether one rank or two run the slices") {
  const Desk here;
  here.json(run + "--steps 3 --slices 2 --out alone");
  here.json(run + "--steps 3 --world 2 --tensor 2 --out split");
  CHECK(here.same_weights("split", "alone"));
}

TEST_CASE("conversations need a model that was named, and answers within the context") {
  const Desk here;
  here.refuses("train" + pairs, 2, {"holds conversations", "--model"});
  CHECK(here.json("train --model tiny --layers 1 --width 8 --steps 1" + pairs)["steps"] == 1);
  here.refuses(run + "--steps 1 --context 10", 1, {"6 of the 12", "--skip-long"});
  CHECK(here.json(run + "--steps 1 --context 10 --skip-long")["steps"] == 1);
}

TEST_CASE("several columns make one prompt, and a resumed run reads them again") {
  const Desk here;
  const std::string columns = " --data pairs.csv --prompt-column id body --answer-column label ";
  CHECK(here.json("tokenize --model model" + columns)["examples"][0]["ids"] ==
        std::vector<int>{'u', ':', '0', '\n', '\n', 'x', 'b', 258, '|', 'a', ':', 'B', 258, '|'});
  here.json("train --model model --from-scratch --steps 2 --stop-after 1 --out run" + columns);
  CHECK(here.json("train --resume --out run")["steps"] == 2);
}

TEST_CASE("a run that reads a table as text resumes that way") {
  const Desk here;
  const std::string as_text =
      "train --model model --from-scratch --data pairs.csv --as-text --context 8 ";
  here.json(as_text + "--steps 2 --stop-after 1 --out run");
  CHECK(here.json("train --resume --out run")["steps"] == 2);
  CHECK(here.json("tokenize --model run --data pairs.csv --as-text")["ids"][1] == 'i');
  CHECK(here.json("tokenize --model run --data pairs.csv --text-column id")["ids"][0] == 256);
}

}  // namespace conversations_test
