#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "chat/chat_model.hpp"
#include "trainer/program.hpp"

namespace objectives_program_test {

/// Has a small trained Llama in `start`, which answers "b" or "c", and a wider one in `teacher`.
/// Their data is in answers.csv, and the same as preferences in pairs.csv.
struct Desk : Workspace {
  Desk() {
    chat_model::write(*this, chat_model::usual_template, chat_model::adds_first_token);
    std::string answers = "prompt,completion\n";
    std::string pairs = "prompt,chosen,rejected\n";
    for (std::size_t number = 0; number < 24; ++number) {
      const std::string prompt = std::string(number / 2, 'x') + (number % 2 == 0 ? "b," : "c,");
      answers += prompt + (number % 2 == 0 ? "b\n" : "c\n");
      pairs += prompt + (number % 2 == 0 ? "b,cc\n" : "c,b\n");
    }
    write("answers.csv", answers);
    write("pairs.csv", pairs);
    for (const auto& [name, width, steps] : {std::tuple{"start", 16, 14}, {"teacher", 32, 60}}) {
      write("model/config.json",
            words(R"({"model_type": "llama", "vocab_size": 260, "intermediate_size": 16,)",
                  R"("num_hidden_layers": 2, "num_attention_heads": 2, "eos_token_id": 257,)",
                  R"("max_position_embeddings": 48, "attention_dropout": 0.1, "hidden_size":)",
                  width, "}"));
      json(words("train --model model --from-scratch --data answers.csv --lr 0.03 --val-fraction 0",
                 "--steps", steps, "--out", name));
    }
  }

  const std::string env = "exec env XDG_CACHE_HOME=" + (path() / "cache").string();

  std::string result(const std::string& out) const {
    return has(out + "/model.safetensors") ? weights(out)
                                           : read(out + "/adapter_model.safetensors");
  }
};

const std::string from_start = "train --model start --batch 5 --micro-batch 2 --val-fraction 0.25 ";
const std::string dpo = from_start + "--data pairs.csv --lr 0.01 ";
const std::string distillation = from_start + "--data answers.csv --teacher teacher --lr 0.01 ";
const std::string prompted =
    from_start + "--data answers.csv --generations 4 --tokens 3 --lr 0.01 ";
const std::string grpo = prompted + "--reward exact ";

TEST_CASE("each objective gives one file on any ranks, stage and CPU, and after a kill") {
  const Desk here;
  here.json("train --model start --data answers.csv --lora 2 --steps 3 --lr 0.01 --out adapter");
  for (const std::string& recipe :
       {dpo, dpo + "--lora 2", dpo + "--model adapter", distillation,
        distillation + "--lora 2 --teacher-type q8", grpo, grpo + "--lora 2"}) {
    INFO(recipe);
    const std::string run = recipe + " --steps 12 --eval-every 4 --overwrite ";
    here.json(run + "--out whole");
    CHECK(here.log("whole")[1]["grad_norm"] > 0);
    const std::vector layouts{placed(3, 3) + "--offload disk", placed(3, 0), placed(2, 3)};
    for (const std::string& layout : std::span(layouts).first(trials(layouts.size()))) {
      INFO(layout);
      here.json(run + layout + " --out other", "exec env LOCKSTEP_CPU=baseline");
      CHECK((here.result("other") == here.result("whole")));
      CHECK(here.log("other") == here.log("whole"));
    }
    std::filesystem::remove_all(here.path() / "killed");
    Child job = here.start(run + "--save-every 1 --out killed");
    job.await([&] { return here.steps_logged("killed") >= 5; });
    job.signal(SIGKILL);
    job.wait();
    here.json("train --resume --out killed" + placed(2, 0));
    CHECK((here.result("killed") == here.result("whole")));
    CHECK(here.log("killed") == here.log("whole"));
  }
}

TEST_CASE("DPO and GRPO give the same file through a pipeline, with islands and in 16 bits") {
  const Desk here;
  for (const std::string& recipe : {dpo, grpo}) {
    for (const auto& [own, layout] : {std::pair{"", "--world 2 --pipeline 2"},
                                      {"--slices 2", "--world 2 --tensor 2"},
                                      {"--islands 2", "--world 2"},
                                      {"--precision fp16", "--world 2 --zero 2"}}) {
      INFO(recipe << own << layout);
      here.json(words(recipe, own, "--steps 4 --overwrite --out one"));
      here.json(words(recipe, own, layout, "--steps 4 --overwrite --out two"));
      CHECK(here.same_weights("one", "two"));
    }
  }
}

TEST_CASE("each objective improves its held-out score, and reports it") {
  const Desk here;
  const Json preferred = here.json(dpo + "--steps 30 --out dpo");
  CHECK(here.log("dpo")[1]["loss"].get<double>() == Approx(std::log(2)).epsilon(1e-12));
  CHECK(preferred["val_accuracy"] == 1);
  CHECK(preferred["val_loss"] < 0.6);
  CHECK_THAT(here.read("dpo/report.html"), contains("DPO with beta 0.1"));
  const Json scored = here.json("eval --model dpo --reference start --data pairs.csv");
  CHECK(scored["accuracy"] == 1);
  CHECK(scored["pairs"] == 24);
  CHECK(here.json("eval --model start --reference dpo --data pairs.csv")["accuracy"] == 0);

  const Json taught = here.json(distillation + "--steps 60 --out taught");
  CHECK(taught["val_cross_entropy"] < taught["val_cross_entropy_before"].get<double>() / 2);

  // The reward is for the answer that the model does not give at first.
  const bool says_b = here.json("chat --model start --prompt xxb")["completion"] == "b";
  std::string rows = "prompt,completion\n";
  for (std::size_t length = 0; length < 12; ++length) {
    rows += std::string(length, 'x') + (says_b ? "b,c\n" : "b,b\n");
  }
  here.write("answers.csv", rows);
  const Json rewarded = here.json(grpo + "--steps 20 --out grpo");
  CHECK(rewarded["val_reward_before"] == 0);
  CHECK(rewarded["val_reward"] == 1);
  CHECK(here.has("grpo/best/model.safetensors"));
  CHECK_THAT(here.read("grpo/report.html"), contains("Training reward"));
  for (const Json& step : here.steps("grpo")) {
    CHECK(step.value("log_prob_gap", 0.0) == 0);
  }
}

TEST_CASE("a reward command reads answers as data, and can score as exact match does") {
  const Desk here;
  here.write("answers.csv", here.read("answers.csv") + "$(touch ran)`touch ran`,'; touch ran\n");
  here.write(
      "judge",
      R"sh(tee -a seen | sed 's/.*"completion":"\(.*\)","prediction":"\1"}$/{"reward": 1}/; t; s/.*/0/')sh");
  const std::string run = "--steps 5 --val-fraction 0 ";
  here.json(grpo + run + "--out exact");
  here.json(prompted + run + "--reward-command 'sh judge' --out judged" + placed(2, 3), here.env);
  CHECK(here.same_weights("exact", "judged"));
  CHECK_FALSE(here.has("ran"));
  std::istringstream lines(here.read("seen"));
  std::size_t count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    CHECK(Json::parse(line).at("prediction").is_string());
  }
  CHECK(count == 100);  // Four answers to each of the 25 prompts.
}

TEST_CASE("a reward command that fails, hangs or answers nonsense ends the run, which is saved") {
  const Desk here;
  const std::string run = prompted +
                          "--steps 5 --val-fraction 0 --world 2 --timeout 4 "
                          "--reward-command 'sh judge' --overwrite ";
  const std::string sound = "awk '{ print length($0) % 3 }'\n";
  here.write("judge", sound);
  here.json(run + "--out whole", here.env);
  for (const auto& [fault, message] : {std::pair{"exit 3", "status 3"},
                                       {"kill -9 $PPID", "signal 9"},
                                       {"sleep 60", "within 2 s"},
                                       {"yes 1", "wrote more than"},
                                       {"echo 1", "1 reward for 20 answers"},
                                       {"sed s/.*/NaN/", "line 1 of its output is \"NaN\""},
                                       {"sed s/.*/1e99/", "within 1e30"}}) {
    std::filesystem::remove_all(here.path() / "run");
    here.write("calls", "");
    here.write("judge", words("echo >>calls; if [ $(wc -l <calls) = 3 ]; then", fault,
                              "; exit; fi;", sound));
    here.refuses(run + "--out run", 1, {message, "--resume"}, here.env);
    CHECK(here.steps_logged("run") == 2);
    CHECK(here.json("train --resume --out run", here.env)["resumed_from"] == 2);
    CHECK(here.same_weights("run", "whole"));
  }
}

TEST_CASE("a run's folder neither shows its reward command, nor can make a resume run one") {
  const Desk here;
  here.json(
      prompted + "--steps 4 --stop-after 2 --reward-command 'KEY=secret sed s/.*/1/' --out run",
      here.env);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(here.path() / "run")) {
    CHECK_FALSE(
        (entry.is_regular_file() && file_bytes(entry.path()).find("secret") != std::string::npos));
  }
  Json record = here.record("run");
  record["config"]["reward_command"] = "touch ran";
  here.write("run/lockstep-run.json", record.dump());
  here.write("elsewhere/file", "");
  here.refuses("train --resume --out ../run", 2, {"Give it again"}, "cd elsewhere && " + here.env);
  std::filesystem::remove_all(here.path() / "cache");
  here.refuses("train --resume --out run", 2, {"--reward-command", "Give it again"}, here.env);
  CHECK_FALSE(here.has("ran"));
  CHECK(here.json("train --resume --out run --reward-command 'sed s/.*/1/'",
                  here.env)["finished"] == true);
}

TEST_CASE("steps in which no answer is better than another give one file at every stage") {
  const Desk here;
  here.write("judge", "echo >>calls; awk -v n=$(wc -l <calls) '{ print n == 2 ? NR % 2 : 0 }'");
  for (const unsigned stage : {0U, 1U, 3U}) {
    here.write("calls", "");
    const Ended ended =
        here.run(words(prompted, "--reward-command 'sh judge' --steps 12 --val-fraction 0",
                       placed(stage == 0 ? 1 : 2, stage), "--out", stage),
                 here.env);
    CHECK_THAT(ended.err, contains("nothing was learned"));
    CHECK(here.same_weights(to_string(stage), "0"));
  }
}

TEST_CASE("a resume and eval refuse another reference or teacher") {
  const Desk here;
  here.json(dpo + "--steps 4 --stop-after 2 --out dpo");
  here.json(distillation + "--steps 4 --stop-after 2 --out taught");
  here.refuses("train --resume --out taught --teacher start", 1, {"--teacher is different"});
  here.refuses("train --resume --out dpo --model dpo", 1, {"cannot resume"});
  std::filesystem::rename(here.path() / "start", here.path() / "moved");
  here.refuses("train --resume --out dpo", 1, {"DPO compares", "is gone"});
  CHECK(here.json("train --resume --out dpo --model moved")["finished"] == true);
  here.json("train --model teacher --data answers.csv --steps 1 --overwrite --out moved");
  here.refuses("eval --model dpo --data pairs.csv", 2, {"has changed", "--reference"});
}

TEST_CASE("a run that learned the chosen conversations never goes on by DPO") {
  const Desk here;
  std::string lines;
  for (const std::string prompt : {"b", "c", "d"}) {
    const Json asked{{"role", "user"}, {"content", prompt}};
    const Json good = Json::array({asked, {{"role", "assistant"}, {"content", "b"}}});
    const Json bad = Json::array({asked, {{"role", "assistant"}, {"content", "c"}}});
    lines += Json{{"messages", good}, {"chosen", good}, {"rejected", bad}}.dump() + '\n';
  }
  here.write("a.jsonl", lines);
  here.json(
      "train --model start --data a.jsonl --messages-column messages --steps 4 --stop-after 2 "
      "--out run");
  Json record = here.record("run");
  record["config"].erase("messages_column");  // The last release did not need it.
  here.write("run/lockstep-run.json", record.dump());
  here.refuses("train --resume --out run", 1, {"did not train by DPO", "--messages-column"});
  CHECK(here.json("train --resume --out run --messages-column messages")["finished"] == true);
}

TEST_CASE("eval and predict take a run's columns and beta, and still read other files") {
  const Desk here;
  here.write("named.csv", "q,up,down\nb,b,c\nc,c,b\n");
  here.write("new.csv", "id,q\n1,b\n");
  const std::string run =
      "train --model start --data named.csv --val named.csv --prompt-column q --steps 2 ";
  const Json trained =
      here.json(run + "--chosen-column up --rejected-column down --beta 0.5 --lr 0.01 --out dpo");
  CHECK(here.json("eval --model dpo --data named.csv --matmul int16")["loss"] ==
        trained["val_loss"]);
  CHECK(here.json("predict --model dpo --data new.csv --tokens 2")["prediction"].is_string());
  CHECK(here.json("tokenize --model dpo --data pairs.csv")["rejected"].size() == 24);
  here.json(run + "--tokens 2 --reward-command 'sed s/.*/1/' --out grpo", here.env);
  for (const char* model : {"dpo", "grpo"}) {
    CHECK(here.json(words("eval --data answers.csv --model", model))["tokens"] == 48);
  }
}

TEST_CASE("a config file's flag for another objective does not stop a resume") {
  const Desk here;
  here.write("shared.toml", "beta = 0.3\ngenerations = 4\n");
  here.json(from_start +
            "--config shared.toml --data answers.csv --steps 4 --stop-after 2 --out run");
  CHECK(here.json("train --resume --out run")["finished"] == true);
}

TEST_CASE("flags that do not make one objective are refused") {
  const Desk here;
  here.json(small_run + "--out bytes");
  here.write("prompts.txt", "b\nc\n");
  here.refuses(distillation + "--teacher bytes", 2, {"another tokenizer", "predict"});
  here.refuses(distillation + "--world 2 --pipeline 2", 2, {"--pipeline"});
  here.refuses(distillation + "--out teacher --overwrite", 2, {"--teacher"});
  here.refuses(distillation + "--beta 0.2", 2, {"--beta is for DPO"});
  here.refuses(dpo + "--teacher teacher", 2, {"another objective"});
  here.refuses(dpo + "--generations 4", 2, {"for GRPO"});
  here.refuses(dpo + "--train-on all", 1, {"--train-on all"});
  here.refuses(grpo + "--reward-command true", 2, {"Give one"});
  here.refuses(grpo + "--dropout 0.1", 2, {"dropout"});
  here.refuses("train --model start --data prompts.txt --reward exact", 1, {"end with an answer"});
  here.refuses("eval --model start --data pairs.csv", 2, {"--reference"});
  here.refuses("eval --model start --data pairs.csv --reference bytes", 2, {"another tokenizer"});
  here.refuses("eval --model start --data answers.csv --reference start", 2, {"is for DPO"});
}

}  // namespace objectives_program_test
