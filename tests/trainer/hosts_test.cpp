// Hidden from the suite's own list: CMakeLists.txt adds these where there is Open MPI.
// tests/hosts/trials.py has machines with networks and files of their own.

#include <nlohmann/json.hpp>

#include "chat/chat_model.hpp"
#include "hub/mock_hub.hpp"
#include "trainer/program.hpp"

namespace hosts_test {

namespace fs = std::filesystem;

const std::string two_machines = " --hosts localhost,127.0.0.2 ";
const std::string endless = small_run + "--schedule constant --steps 1e9 --eval-every 50 ";

/// mpirun takes 127.0.0.2 for another machine, and reaches it through the script `login`. That runs
/// `on-login` first, which a test may write.
struct Cluster : Workspace {
  Cluster() {
    write("on-login", "");
    write("login", "#!/bin/sh\nshift\ncd '" + path().string() + R"(' && . ./on-login
mkdir -p far && export TMPDIR="$PWD/far" && cd / && exec sh -c "$*"
)");
    fs::permissions(path() / "login", fs::perms::owner_all);
  }

  const std::string cache = "XDG_CACHE_HOME=" + (path() / "cache").string();
  const std::string env = "exec env " + cache + R"( OMPI_MCA_plm_rsh_agent="$PWD/login" )" +
                          "OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=127.0.0.0/8 " +
                          "OMPI_MCA_oob_tcp_if_include=127.0.0.0/8 ";

  /// The id of this workspace's process of that rank, or 0.
  pid_t process(int rank) const {
    const auto holds = [](const fs::path& file, const std::string& entry) {
      std::ifstream entries(file);
      std::string found;
      while (std::getline(entries, found, '\0') && found != entry) {
      }
      return found == entry;
    };
    for (const auto& entry : fs::directory_iterator("/proc")) {
      if (holds(entry.path() / "environ", cache) &&
          holds(entry.path() / "environ", "OMPI_COMM_WORLD_RANK=" + to_string(rank)) &&
          (rank > 0 || !holds(entry.path() / "environ", "OMPI_COMM_WORLD_SIZE=1"))) {
        return std::stoi(entry.path().filename());
      }
    }
    return 0;
  }

  void signal(int rank, int number) const {
    const pid_t id = process(rank);
    REQUIRE(id > 1);
    ::kill(id, number);
  }

  void await_steps(Child& job, std::size_t more) const {
    const std::size_t wanted = steps_logged("run") + more;
    job.await([&] { return steps_logged("run") >= wanted; });
  }

  /// Waits until rank 1 is another process than `old`, and the run is training with it.
  void await_replacement(Child& job, pid_t old) const {
    job.await([&] { return process(1) != old && process(1) != 0; });
    await_steps(job, 10);
  }

  /// Takes `run` a few steps further on one rank, and compares it with a run that nothing
  /// disturbed.
  void check_undisturbed(const std::string& flags = "") const {
    const std::string steps = " --steps " + to_string(steps_logged("run") + 2);
    json("train --resume --out run" + steps);
    json(endless + flags + " --out whole" + steps);
    CHECK(same_weights("run", "whole"));
    CHECK((log("run") == log("whole")));
  }
};

TEST_CASE("hosts get each file once, and give the weights of one machine", "[.][mpi-hosts]") {
  const Cluster here;
  here.json(small_run + "--out base");
  here.json("train --model base --data text.txt --lora 2 --steps 2 --out adapter");
  // A copy of the held-out file is trained on, and the file itself is not.
  here.write("a b/$(x).txt", here.text.substr(0, 900));
  here.write("a b/copy.txt", here.text.substr(900));
  here.write("a b/held.txt", here.text.substr(900));
  const std::string run =
      "train --model adapter --data 'a b/' --val 'a b/held.txt' --steps 3 --zero 3 "
      "--micro-batch 1 --overwrite ";
  const Json alone = here.json(run + "--out alone");
  const auto train = [&] {
    const Ended ended = here.run(run + two_machines + "--json --out run", here.env);
    INFO(ended.err);
    REQUIRE(ended.status == 0);
    CHECK(Json::parse(ended.out)["world"] == 2);
    CHECK(Json::parse(ended.out)["val_loss"] == alone["val_loss"]);
    CHECK((here.read("run/adapter_model.safetensors") ==
           here.read("alone/adapter_model.safetensors")));
    return ended.err;
  };
  CHECK_THAT(train(), contains("Sending"));
  CHECK(fs::status(here.path() / "cache/lockstep").permissions() == fs::perms::owner_all);
  CHECK(fs::is_empty(here.path() / "cache/lockstep/in-use"));

  for (const auto& file : fs::directory_iterator(here.path() / "cache/lockstep/files")) {
    if (file.file_size() == 900) {
      std::ofstream(file.path()) << std::string(900, '?');
    }
  }
  CHECK_THAT(train(), contains("Sending 900 B"));
}

/// Trains a model for conversations in "base", and returns its files.
mock::Files chat_base(const Cluster& here) {
  chat_model::write(here, chat_model::usual_template, chat_model::adds_first_token);
  here.write("model/config.json", R"({"model_type": "llama", "vocab_size": 260, "hidden_size": 16,
      "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2,
      "max_position_embeddings": 48, "eos_token_id": 257})");
  here.json("train --model model --from-scratch --data text.txt --steps 1 --out base");
  mock::Files files;
  for (const char* name :
       {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}) {
    files[name] = here.read(std::string("base/") + name);
  }
  return files;
}

TEST_CASE("hosts get a teacher, and only the first runs a reward", "[.][mpi-hosts]") {
  const Cluster here;
  chat_base(here);
  here.write("pairs.csv", "prompt,chosen,rejected\nb,c,d\nc,d,e\nd,e,f\ne,f,g\n");
  here.write("judge", "awk '{ print NR % 3 }'");
  for (const char* objective :
       {"--data text.txt --teacher base --teacher-type q8", "--data pairs.csv",
        "--data pairs.csv --tokens 3 --reward-command 'sh judge'"}) {
    const std::string run =
        words("train --model base --steps 3 --micro-batch 1 --zero 3 --overwrite", objective);
    here.json(run + "--out alone", here.env);
    here.json(run + two_machines + "--out run", here.env);
    CHECK(here.same_weights("run", "alone"));
  }
}

TEST_CASE("the manual's command for two desktops runs as it stands", "[.][mpi-hosts]") {
  const Cluster here;
  const mock::Hub hub({{"HuggingFaceTB/SmolLM2-135M-Instruct", chat_base(here)}});
  std::string chats;
  for (const char letter : std::string("abcdefgh")) {
    chats += Json{{"prompt", std::string(1, letter)}, {"completion", "x"}}.dump() + '\n';
  }
  here.write("chats.jsonl", chats);
  const std::string page = here.read(LOCKSTEP_TESTS_DIR "/../docs/clusters.md");
  const std::size_t start = page.find("train --hosts");
  const Ended ended = here.run(page.substr(start, page.find("\n```", start) - start),
                               here.env + "HF_HUB_OFFLINE=0 HF_HOME=home HF_ENDPOINT=" + hub.url());
  INFO(ended.err);
  REQUIRE(ended.status == 0);
  CHECK_THAT(ended.err, contains("Sending"));
  CHECK(here.has("tuned/adapter_model.safetensors"));
}

TEST_CASE("every host has conversations to learn, and only the first downloads", "[.][mpi-hosts]") {
  const Cluster here;
  mock::Hub hub({{"zoo/otter", chat_base(here)}});
  // For longer than both --timeout and the silence at which a process is lost.
  hub.spoil("model.safetensors", [](const mock::Request&, mock::Reply&) {
    std::this_thread::sleep_for(std::chrono::seconds(4));
  });
  here.write("own.jinja",
             "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}");
  here.write("pairs.csv", "prompt,completion\na,1\nbb,2\nc,33\nd,4\nee,5\nf,6\ng,7\nh,8\ni,9\n");
  // mpirun would take ":" for the start of another program.
  const std::string run = "train --data pairs.csv --chat-template own.jinja --system : --steps 3 ";
  const Ended ended =
      here.run(run + "--model zoo/otter --hosts localhost,localhost --timeout 3 --out run",
               here.env + "HF_HUB_OFFLINE=0 HF_HOME=home HF_ENDPOINT=" + hub.url());
  INFO(ended.err);
  REQUIRE(ended.status == 0);
  CHECK_THAT(ended.err, contains("--micro-batch is 2 in place of 4") && !contains("interrupted"));
  CHECK(hub.offsets("model.safetensors").size() == 1);
  CHECK(here.record("run")["config"]["micro_batch"] == 2);
  here.json(run + "--model base --micro-batch 2 --out alone");
  CHECK(here.same_weights("run", "alone"));
}

TEST_CASE("a run outlives a killed process and a frozen machine, and takes that back",
          "[.][mpi-hosts]") {
  const Cluster here;
  here.json(small_run + "--seed 1 --out run");
  Child job = here.start(
      endless + two_machines + "--tensor 2 --timeout 4 --overwrite --json --out run", here.env);
  job.await([&] { return here.steps_logged("run/.lockstep-next") >= 3; });
  pid_t old = here.process(1);
  here.signal(1, SIGKILL);
  job.await([&] { return here.process(1) != old && here.process(1) != 0; });
  const std::size_t logged = here.steps_logged("run/.lockstep-next");
  job.await([&] { return here.steps_logged("run/.lockstep-next") > logged; });

  here.write("on-login", "echo no route to host >&2; exit 255");
  old = here.process(1);
  here.signal(1, SIGSTOP);
  job.await([&] { return here.process(1) == 0; });
  const std::size_t frozen_at = here.steps_logged("run/.lockstep-next");
  job.await([&] { return here.steps_logged("run/.lockstep-next") > frozen_at; });
  // It first comes back with a cache that cannot be written. A probe and a job make two logins.
  here.write("on-login",
             R"(echo >>logins; [ $(wc -l <logins) -gt 2 ] || XDG_CACHE_HOME=/dev/null)");
  job.await([&] { return here.has("logins") && here.read("logins").size() > 2; });
  here.await_replacement(job, old);

  job.signal(SIGINT);
  const Ended ended = job.wait();
  INFO(ended.err);
  REQUIRE(ended.status == 0);
  CHECK(Json::parse(ended.out)["world"] == 2);
  CHECK(Json::parse(ended.out)["resumed_from"] > frozen_at);
  CHECK_THAT(ended.err, contains("process 1 on 127.0.0.2 died of signal 9") &&
                            contains("was silent for 2 s") && contains("no route to host") &&
                            contains("--tensor 2 does not suit") && contains("127.0.0.2 is back") &&
                            contains("the run cannot start with it"));
  CHECK(here.record("run")["step"] == here.steps_logged("run"));
  here.check_undisturbed("--slices 2");
}

TEST_CASE("a faster host takes islands from the first, with their state", "[.][mpi-hosts]") {
  const Cluster here;
  here.write("on-login", "unset LOCKSTEP_CPU");  // The baseline's kernels are many times as slow.
  const std::string run =
      "train --data text.txt --layers 2 --batch 8 --steps 14 --matmul fp32 --islands 4 "
      "--sync-every 5 --val-fraction 0 --threads 1 ";
  const Json summary =
      here.json(run + two_machines + "--out run", here.env + "LOCKSTEP_CPU=baseline");
  CHECK(summary["ranks"][1]["optimizer"].get<double>() >
        2 * summary["ranks"][0]["optimizer"].get<double>());
  here.json(run + "--out alone");
  CHECK(here.same_weights("run", "alone"));
}

TEST_CASE("without --islands a faster host takes more micro-batches", "[.][mpi-hosts]") {
  const Cluster here;
  here.write("on-login", "unset LOCKSTEP_CPU");
  const std::string run =
      "train --data text.txt --layers 2 --batch 7 --micro-batch 2 --steps 14 --matmul fp32 "
      "--dropout 0.1 --val-fraction 0 --threads 1 ";
  const Ended ended = here.run(run + two_machines + "--json --stop-after 13 --out run",
                               here.env + "LOCKSTEP_CPU=baseline");
  CHECK_THAT(ended.err, contains("so it takes more of the micro-batches"));
  const Json ranks = Json::parse(ended.out)["ranks"];
  CHECK(ranks[1]["grads"].get<double>() > 2 * ranks[0]["grads"].get<double>());
  CHECK_THAT(here.run("train --resume --out run").err, !contains("islands"));
  here.json(run + "--out alone");
  CHECK(here.same_weights("run", "alone"));

  chat_base(here);
  here.write("pairs.csv", "prompt,completion\na,1\nbb,2\nc,33\nd,4\ne,5\n");
  CHECK_THAT(here.run("train --model base --data pairs.csv --micro-batch 1 --steps 1 --no-save" +
                          two_machines,
                      here.env + "LOCKSTEP_CPU=baseline")
                 .err,
             contains("start with --islands 6"));
}

TEST_CASE("killing the supervisor or the first process frees the folder", "[.][mpi-hosts]") {
  const bool supervisor = GENERATE(true, false);
  const Cluster here;
  Child job = here.start(endless + two_machines + "--zero 2 --save-every 2 --out run", here.env);
  here.await_steps(job, 5);
  supervisor ? job.signal(SIGKILL) : here.signal(0, SIGKILL);
  CHECK(job.wait().status == (supervisor ? 128 + SIGKILL : 1));
  for (int tries = 0; tries < 500 && here.process(0) + here.process(1) != 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  REQUIRE(here.process(0) + here.process(1) == 0);
  here.check_undisturbed();
}

TEST_CASE("a fault that repeats ends a run on hosts with its cause", "[.][mpi-hosts]") {
  const Cluster here;
  const std::string run = small_run + two_machines;
  here.refuses(run + "--half-grads", 2, {"--half-grads needs"}, here.env);
  here.refuses(run + "--optimizer sgd --lr 1e38 --clip 0", 1, {"not finite at step 2"}, here.env);
  here.write("on-login", "export XDG_CACHE_HOME=\"$PWD/text.txt\"");
  here.refuses(run, 1, {"rank 1", "cannot make the folder", "text.txt"}, here.env);

  here.write("on-login", "export LOCKSTEP_CPU=abacus");
  here.refuses(run, 1, {"rank 1", "LOCKSTEP_CPU"}, here.env);

  here.write("on-login", "");
  Child job = here.start(endless + two_machines + "--out run", here.env);
  job.await([&] {
    if (const pid_t id = here.process(1); id > 1) {
      ::kill(id, SIGKILL);
    }
    return false;
  });
  const Ended ended = job.wait();
  CHECK(ended.status == 1);
  CHECK_THAT(ended.err, contains("lockstep: the run broke 3 times") && contains("signal 9"));
}

TEST_CASE("hosts that cannot work are refused", "[.][mpi-hosts]") {
  const Cluster here;
  for (const std::string list : {"localhost,-oProxyCommand=x", "localhost,", "'localhost,a;b'"}) {
    here.refuses(words(small_run, "--hosts", list), 2, {"must be host names"});
  }
  here.refuses(small_run + "--hosts 192.0.2.1,localhost", 2, {"not this machine"}, here.env);
  here.refuses(small_run + two_machines + "--pipeline 3", 2, {"--hosts lists 2"}, here.env);
  here.refuses(small_run + two_machines + "--no-sync", 2, {"--islands 2"}, here.env);
  here.refuses(small_run + two_machines + "--data /dev/null", 2, {"a pipe or a device"}, here.env);

  here.write("on-login", "echo 'Permission denied (publickey).' >&2; exit 255");
  here.write("pool.toml", R"(hosts = ["localhost", "127.0.0.2"])");
  here.refuses(small_run + "--config pool.toml", 1, {"`ssh 127.0.0.2` must work"}, here.env);

  // The program runs from a copy, which the other machine then finds gone or replaced.
  const auto with_copy = [&](const std::string& on_login) {
    here.write("on-login", on_login);
    return "rm -f copy; cp '" LOCKSTEP_PROGRAM "' copy; " + here.env +
           R"(sh -c 'exec ./copy "$@"')";
  };
  here.refuses(small_run + two_machines, 1, {"127.0.0.2 cannot run lockstep"},
               with_copy("rm copy; mkdir -p bin; echo '#!/absent' >bin/lockstep; chmod +x bin/*; "
                         "cp bin/lockstep copy"));
  here.refuses(small_run + two_machines, 1, {"another version", "version 0.0.1"},
               with_copy("rm copy; echo 'echo @lockstep version 0.0.1' >bin/lockstep; "
                         "PATH=\"$PWD/bin:$PATH\""));
}

}  // namespace hosts_test
