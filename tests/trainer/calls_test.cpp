#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("help and the version succeed") {
  const Workspace here;
  for (const std::string command : {"train", "eval", "sample", "tokenize", "plan"}) {
    CHECK_THAT(here.run("--help").out, contains(command));
    const Ended help = here.run(command + " --help");
    CHECK(help.status == 0);
    CHECK_THAT(help.out, contains("--model"));
  }
  CHECK(here.run("--version").status == 0);
  CHECK_THAT(here.run("--version", "LOCKSTEP_CPU=baseline exec").out,
             contains("kernels: baseline"));
}

TEST_CASE("a flag out of range is a wrong call that names the value") {
  const Workspace here;
  for (const std::string flag :
       {"world 0",     "world 1025",     "world -1",      "world 1.5",      "zero 4",
        "steps 0",     "batch 0",        "micro-batch 0", "context 0",      "lr -0.1",
        "lr nan",      "lr 0,001",       "clip -1",       "dropout 1",      "beta1 1",
        "beta2 1.5",   "val-fraction 1", "precision fp8", "optimizer lion", "memory 3XB",
        "bucket 0",    "timeout 0",      "backend gloo",  "model huge",     "width 15",
        "save-every 0"}) {
    const std::size_t space = flag.find(' ');
    const std::string name = "--" + flag.substr(0, space);
    const std::string value = flag.substr(space + 1);
    here.refuses(words(small_run, name, value), 2, {words(name, "is") + value});
  }
}

TEST_CASE("unknown, missing and clashing flags are wrong calls") {
  const Workspace here;
  here.refuses("fly", 2, {"fly is not a command"});
  here.refuses("train --speed 3", 2, {"--speed"});
  here.refuses("train --steps", 2, {"--steps"});
  here.refuses("train --out ''", 2, {"--out"});
  here.refuses("train --resume", 2, {"--resume needs --out"});
  here.refuses("train --resume --overwrite --out run", 2, {"--resume", "--overwrite"});
  here.refuses("train --half-grads", 2, {"--half-grads needs"});
  here.refuses("train --val text.txt --val-fraction 0.2", 2, {"--val and --val-fraction"});
  here.refuses("train --freeze nothing", 2, {"nothing matches no", "transformer.wte.weight"});
  here.refuses("train --freeze '*'", 2, {"nothing to train"});
  here.refuses("eval --data text.txt", 2, {"--model is missing"});
  here.refuses("eval --model tiny --data text.txt", 2, {"tiny is a preset"});
  here.refuses("tokenize", 2, {"--data is missing"});
  here.refuses("plan --activations 1GB", 2, {"--parameters"});
}

TEST_CASE("an unknown flag is answered with the nearest that the command has") {
  const Workspace here;
  here.refuses("train --stpes 3", 2, {"no flag --stpes", "Did you mean --steps?"});
  here.refuses("train --micro_batch=3", 2, {"Did you mean --micro-batch?"});
  here.refuses("train --batch-size 3", 2, {"Did you mean --batch?"});
  here.refuses("train --learning_rate 3", 2, {"Did you mean --lr?"});
  here.refuses("sample --temp 0", 2, {"Did you mean --temperature?"});
  here.refuses("train --temperature 0", 2, {"train has no flag --temperature", "train --help"});
}

TEST_CASE("data that is missing, empty, short or past the vocabulary is a failure that names it") {
  const Workspace here;
  here.write("empty.txt", "");
  here.write("short.txt", "too short");
  here.write("ids.bin", std::string(400, '\1'));
  here.refuses("train --data missing.txt", 1, {"missing.txt"});
  here.refuses("train --data empty.txt", 1, {"empty.txt is empty"});
  here.refuses("train --data short.txt", 1, {"short.txt is too short", "9 tokens", "64"});
  here.refuses("train --data ids.bin", 1, {"ids.bin", "257"});
  here.refuses(small_run + "--val missing.txt", 1, {"missing.txt"});
  here.refuses(small_run + "--val-fraction 1e-9", 1, {"held-out part", "--val-fraction 0"});
  here.refuses(small_run + "--out text.txt/run", 1, {"text.txt/run"});
  here.refuses(small_run + "--trace text.txt/trace.json", 1, {"text.txt/trace.json"});
  here.refuses(small_run + ">/dev/full", 1, {"cannot write to standard output"});
}

TEST_CASE("a model folder that is damaged or unsupported is a failure that names the file") {
  const Workspace here;
  here.json(small_run + "--out run");
  here.refuses("train --model run --context 65", 2, {"--context is 65", "64 positions"});
  here.refuses("train --model run --layers 3", 2, {"--layers"});
  const auto all_refuse = [&](const std::vector<std::string>& parts) {
    here.refuses("train --model run --data text.txt --world 3 --zero 3", 1, parts);
    here.refuses("eval --model run --data text.txt", 1, parts);
    here.refuses("sample --model run", 1, parts);
  };
  const Json config = Json::parse(here.read("run/config.json"));
  const auto edit = [&](const char* key, const Json& value) {
    Json edited = config;
    edited[key] = value;
    here.write("run/config.json", edited.dump());
  };
  edit("n_layer", 3);
  all_refuse({"model.safetensors", "h.2."});
  edit("n_positions", 80);
  all_refuse({"model.safetensors", "wpe.weight"});
  edit("model_type", "t5");
  all_refuse({"config.json", "t5"});
  edit("activation_function", "swish");
  all_refuse({"config.json", "swish"});
  here.write("run/config.json", config.dump());
  std::filesystem::resize_file(here / "run/model.safetensors", 9000);
  all_refuse({"model.safetensors"});
  here.refuses("sample --model ./gone", 1, {"gone does not exist"});
}

TEST_CASE("a config file gives flags, and the command line overrides it") {
  const Workspace here;
  here.json(small_run + "--lr 0.01 --no-shuffle --out typed");
  here.write("a #1 \xC3\xA9.txt", here.text);
  here.write("run.toml",
             "\xEF\xBB\xBF# As Windows saves it.\r\n"
             "data = [\r\n  \"a #1 \\u00e9.txt\",  # One file.\r\n]\r\n"
             "layers = 2\r\nheads = 2\r\nwidth = 1_6\r\ncontext = 8\r\nlr = 5\r\ntop-k = 3\r\n\r\n"
             "[train]\r\nbatch = 17\r\nmicro_batch = 2\r\ndropout = 1e-1\r\nclip = 0.5\r\n"
             "lr = 0.01\r\nsteps = 100\r\nno-shuffle = true\r\nresume = false\r\nout = 'filed'");
  here.json("train --config run.toml --steps 6");
  CHECK(here.same_weights("filed", "typed"));
}

TEST_CASE("a config file may use any form of TOML") {
  const Workspace here;
  for (const char* text : {"train.steps = 3\nout = '1.10'", "train = {steps = 0x3, out = 1.10}",
                           "[train]\n'steps' = 0b11\nout = \"\"\"\\\n  1.\\\n  10\"\"\"",
                           "train = {freeze = ['[w\u00e9]pe'], out = 1.10, steps = 3e0}",
                           ("steps = 3\nmemory = '5GB' # Quoted.\r\nzero = 'auto'\nfreeze = "
                            "['wpe',\n  'h.0']\nout = './1.10'")}) {
    INFO(text);
    here.write("run.toml", text);
    CHECK(here.json("train" + small_model + "--config run.toml")["steps"] == 3);
    CHECK(std::filesystem::remove_all(here / "1.10") > 0);
  }
}

TEST_CASE("a value is taken as it was typed, and a missing one is never the next flag") {
  const Workspace here;
  here.refuses(small_run + "--out= --overwrite", 2, {"--out is empty"});
  here.refuses(small_run + "--out --overwrite", 2, {"--out has no value"});
  CHECK_FALSE(here.has("--overwrite"));
  here.write("draft", "no");
  here.write("[draft]", "yes");
  here.write("[a,b]", "four");
  CHECK(here.run("tokenize --data '[draft]'").out == "3 tokens\n");
  CHECK(here.run("tokenize --data='[a,b]' '[draft]'").out == "7 tokens\n");
}

TEST_CASE("a fault in a config file is named with its line") {
  const Workspace here;
  const auto refuses = [&](const std::string& line, const std::string& cause) {
    here.write("run.toml", "steps = 1\n" + line + "\n");
    here.refuses("train --config run.toml", 2, {"run.toml line 2", cause});
  };
  refuses("stpes = 3", "stpes is not a flag");
  refuses("steps = 2", "redefine");
  refuses("train = {micro-batch = 1, micro_batch = 2}", "set twice");
  refuses("out = \u201crun\u201d", "straight quotes");
  refuses("memory = 5GB", R"(memory = "5GB")");
  refuses("freeze = [wpe]", "straight quotes");
  refuses("data = [['a']]", "one array");
  refuses("world = 0", "--world is 0");
  refuses("world = [1, 2]", "one value");
  refuses("lr = 0,01", "saw ','");
  refuses("world: 2", "expected '='");
  refuses("out = \"run", "parsing string");
  refuses("out = \"C:\\my\"", "escape sequence");
  std::string deep;
  while (deep.size() < 800'000) {
    deep += "a.";
  }
  refuses(deep + "a = 1", "1000 dots");
  refuses("[" + deep + "a]", "1000 dots");
  refuses("[model]", "not named after a command");
  here.write("run.toml", std::string(2'000'000, '#'));
  here.refuses("train --config run.toml", 2, {"too long", "1048576"});
  here.refuses("train --config missing.toml", 1, {"missing.toml"});
}

TEST_CASE("a typed flag takes the place of its alternative in a config file") {
  const Workspace here;
  here.write("run.toml", "epochs = 9\nval = 'gone.txt'\noverwrite = true\nout = 'run'\n");
  const std::string run = small_run + "--config run.toml --val-fraction 0.2 ";
  CHECK(here.json(run + "--stop-after 2")["steps"] == 2);
  const Json resumed = here.json(run + "--resume");
  CHECK(resumed["resumed_from"] == 2);
  CHECK(resumed["steps"] == 6);
}

TEST_CASE("a path that starts with ~/ is in the home folder, though no shell expanded it") {
  const Workspace here;
  here.write("home/notes.txt", "four");
  here.write("home/run.toml", "data = '~/notes.txt'");
  const std::string home = "exec env HOME=home";
  CHECK(here.json("tokenize --config='~/run.toml'", home)["ids"].size() == 4);
  here.json(small_run + "--out='~/run'", home);
  CHECK(here.has("home/run/model.safetensors"));
  CHECK_FALSE(here.has("~"));
  here.write("~/notes.txt", "seventy");
  CHECK(here.json("tokenize --data='~/notes.txt'", home)["ids"].size() == 7);
}
