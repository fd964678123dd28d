#include <nlohmann/json.hpp>

#include "chat/chat_model.hpp"
#include "trainer/program.hpp"

namespace chat_test {

/// Has a small Llama with no weights in `model`, whose EOS is </s>, and 12 pairs in pairs.jsonl.
struct Desk : Workspace {
  explicit Desk(const std::string& chat_template) {
    chat_model::write(*this, chat_template);
    write("model/config.json",
          R"({"model_type": "llama", "vocab_size": 260, "hidden_size": 16, "eos_token_id": 257,)"
          R"("intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2,)"
          R"("max_position_embeddings": 128})");
    std::string lines;
    for (std::size_t number = 0; number < 12; ++number) {
      lines += R"({"prompt": ")" + std::string(1 + number / 2, 'x') +
               (number % 2 == 0 ? R"(b", "completion": "aB"})" : R"(c", "completion": "aC"})") +
               '\n';
    }
    write("pairs.jsonl", lines);
  }
};

const std::string train = "train --model model --from-scratch --data pairs.jsonl --out tuned ";
const std::string to_the_end = "--epochs 30 --batch 5 --lr 0.03 ";

TEST_CASE("a model learns the empty thought that its template puts before an answer") {
  const Desk here(
      "{% for m in messages %}{{ m.role[0] }}:{{ '()' if loop.last and m.role == 'assistant' }}"
      "{{ m.content }}<end>{% endfor %}{{ 'a:' if add_generation_prompt }}");
  here.run(train + to_the_end);
  CHECK(here.json("chat --model tuned --prompt xxb")["completion"] == "()aB");
  CHECK(here.json("chat --model tuned --prompt xxc")["completion"] == "()aC");
}

TEST_CASE("a run on documents keeps its EOS, whatever template it is given, and so resumes") {
  const Desk here("");
  here.write("mine.jinja", chat_model::usual_template);
  here.write("notes.jsonl", "{\"text\": \"bcbcbc\"}\n{\"text\": \"cbcbcb\"}\n");
  here.json(
      "train --model model --from-scratch --data notes.jsonl --context 4 --val-fraction 0 "
      "--chat-template mine.jinja --steps 2 --stop-after 1 --out tuned");
  CHECK(here.read("tuned/tokenizer_config.json") == here.read("model/tokenizer_config.json"));
  CHECK(here.json("train --resume --out tuned")["resumed_from"] == 1);
}

TEST_CASE("a run saves its template, its system message and the end of a turn") {
  const Desk here("");
  here.write("mine.jinja", chat_model::usual_template);
  here.run(train + to_the_end + "--chat-template mine.jinja --system '{{ 1 }}'");
  std::filesystem::remove(here / "mine.jinja");
  const std::vector<int> given =
      here.json("tokenize --model tuned --data pairs.jsonl")["examples"][0]["ids"];
  CHECK(std::vector<int>(given.begin(), given.begin() + 10) ==
        std::vector<int>{'s', ':', '{', '{', ' ', '1', ' ', '}', '}', 258});
  for (const std::string folder : {"tuned", "tuned/best"}) {
    CHECK(Json::parse(file_bytes(here / folder / "generation_config.json"))["eos_token_id"] ==
          std::vector{258, 257});
  }
  CHECK(here.json("chat --model tuned --prompt xxc")["completion"] == "aC");
  CHECK(here.json("sample --model tuned --temperature 0 --prompt "
                  "'s:{{ 1 }}<end>|u:xxc<end>|a:'")["completion"] == "aC");

  here.write("endless.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
  here.refuses("chat --model tuned --prompt x --chat-template endless.jinja", 2, {"never end"});
  here.refuses("tokenize --model model --data pairs.jsonl --system s --json", 1,
               {"--chat-template"});
}

TEST_CASE("the closing sample has the whole generation prompt, as a chat does") {
  // The prompt's last space and the answer's first letter make one token.
  const Desk here(
      "{% for m in messages %}{{ m.role[0] }}: {{ m.content }}<end>{% endfor %}"
      "{{ 'a: ' if add_generation_prompt }}");
  CHECK_THAT(here.run(train + "--steps 1 --val-fraction 0").out, contains("u: xb<end>a: "));
}

TEST_CASE("a chat whose context is full drops several exchanges at once") {
  const Desk here(chat_model::usual_template);
  here.run(train + to_the_end);
  std::string typed;
  for (int turn = 0; turn < 40; ++turn) {
    typed += "xb\n";
  }
  here.write("typed", typed);
  // An exchange has 10 to 12 tokens, so 11 or 12 fit, and dropping one at a time would take 28.
  const std::string notes = here.run("chat --model tuned --tokens 2 <typed").err;
  std::size_t drops = 0;
  for (std::size_t at = 0; (at = notes.find("were dropped", at + 1)) != std::string::npos;) {
    ++drops;
  }
  CHECK(drops >= 3);
  CHECK(drops <= 7);
}

std::vector<Json> lines_of(const std::string& text) {
  std::vector<Json> records;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    records.push_back(Json::parse(line));
  }
  return records;
}

TEST_CASE("predict gives each record the answer of chat, on any ranks") {
  const Desk here(chat_model::usual_template);
  here.run(train + "--steps 1");
  here.write("asked.txt", "xb\n\nxxc\nxc\n");
  for (const std::string flags : {"", "--temperature 1 --seed 3 --system s"}) {
    const std::string common = " --model tuned --tokens 9 " + flags;
    std::vector<Json> expected;
    for (const std::string prompt : {"xb", "xxc", "xc"}) {
      const Json answer = here.json(words("chat --prompt", prompt, common))["completion"];
      expected.push_back({{"prompt", prompt}, {"prediction", answer}});
    }
    for (const std::string& layout : {placed(1, 0), placed(2, 3) + "--batch 1"}) {
      CHECK(lines_of(here.run(words("predict --data asked.txt", common, layout)).out) == expected);
    }
  }
  CHECK_THAT(here.run("chat --model tuned --tokens 1 <asked.txt").err,
             contains("lockstep predict"));
}

TEST_CASE("a run, eval and predict agree on which answers are right") {
  const Desk here(chat_model::usual_template);
  here.write("held.csv", "id,prompt,completion\n1,xxxxxxxb,aB\n2,c,a\n3,xxxxxxxc,aC \n4,b,aBc\n");
  const Json run = here.json(train + to_the_end + "--val held.csv");
  const Json misses = Json::parse(R"([{"prompt": "c", "answer": "a", "prediction": "aC"},)"
                                  R"({"prompt": "b", "answer": "aBc", "prediction": "aB"}])");
  CHECK(run["exact_match_before"] == 0);
  for (const Json& scores :
       {run, here.json("eval --generate --model tuned --data held.csv" + placed(3, 3))}) {
    CHECK(scores["exact_match"] == 0.5);
    CHECK(scores["misses"] == misses);
  }
  CHECK_THAT(here.read("tuned/report.html"),
             contains("<b>50.0%</b>exact match") && !contains("aBc"));

  CHECK_THAT(here.run("eval --generate --model tuned --data held.csv --tokens 1").err,
             contains("--tokens 1 truncated 3 answers"));

  here.write("thought.csv", "prompt,completion\nxxxxxxxb,<think>Hm.</think> aB\n");
  CHECK(here.json("eval --generate --model tuned --data thought.csv")["exact_match"] == 1);
  here.write("thought.csv", "prompt,completion\nxxxxxxxb,<think>Hm.\n");
  CHECK(here.json("eval --generate --model tuned --data thought.csv --tokens 0")["exact_match"] ==
        0);

  std::string many;
  for (int line = 0; line < 1025; ++line) {
    many += "b\n";
  }
  here.write("many.txt", many);
  here.write("many.jsonl.partial", "another run's");
  CHECK_THAT(here.run("predict --model tuned --data many.txt --tokens 1 --out many.jsonl").err,
             contains("so far are in many.jsonl.partial-2"));
  CHECK(lines_of(here.read("many.jsonl")).size() == 1025);
  CHECK(here.read("many.jsonl.partial") == "another run's");
  CHECK_FALSE(here.has("many.jsonl.partial-2"));

  here.write("new.jsonl", "{\"n\":[1,{\"x\":0.5}],\"q\":\"xxb\"}\n{\"q\":null,\"ok\":true}\n");
  const std::string predict = "predict --model tuned --data new.jsonl --prompt-column q ";
  CHECK(here.run(predict + "--out answers.jsonl").out.empty());
  CHECK(here.read("answers.jsonl") ==
        "{\"n\":[1,{\"x\":0.5}],\"q\":\"xxb\",\"prediction\":\"aB\"}\n"
        "{\"q\":null,\"ok\":true,\"prediction\":null}\n");
  here.refuses(predict + "--out answers.jsonl", 1, {"--overwrite"});
  here.refuses(predict + "--out ./new.jsonl --overwrite", 1, {"new.jsonl"});
  here.refuses(predict + "--memory 1MB", 1, {"answering needs", "--memory"});
  here.refuses("eval --generate --model tuned --data text.txt", 1, {"lockstep predict"});

  here.write("long.txt", "xb\n" + std::string(200, 'x'));
  here.refuses("predict --model tuned --data long.txt --out none.jsonl", 1,
               {"long.txt line 2", "--skip-long"});
  CHECK_FALSE(here.has("none.jsonl"));
  CHECK(lines_of(here.run("predict --model tuned --data long.txt --skip-long").out)
            .at(1)["prediction"]
            .is_null());
}

}  // namespace chat_test
