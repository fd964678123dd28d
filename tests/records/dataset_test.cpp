#include <sys/stat.h>
#include <zlib.h>

#include <thread>

#include "lockstep/data/files.hpp"
#include "lockstep/records/dataset.hpp"

#include "records/desk.hpp"

namespace dataset_test {

using namespace records_desk;

std::string gzipped(const Desk& desk, const std::string& bytes) {
  const std::filesystem::path path = desk.folder / "packed";
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return lockstep::detail::read_head(lockstep::detail::open_regular(path), bytes.size() + 100);
}

TEST_CASE("the same pairs are read from every format, however it was saved") {
  const Desk desk;
  const std::string one = R"({"prompt": "é, 5\"?", "completion": "x\ny"})";
  const std::string two = R"({"Prompt": "b", "COMPLETION": 2, "n": NaN, "s": "\ud800"})";
  const std::string rows = "\"é, 5\"\"?\",\"x\ny\"\nb,2\n";
  const std::string lengthy =
      R"({"prompt": "b", "completion": "2", "pad": ")" + std::string(600'000, '.') + "\"}";
  const std::vector<Case> files{
      {"a.jsonl", one + "\r\n\r\n" + two},
      {"a.json", one + "\n" + two + "\n"},
      {"a.jsonl", "[" + one + ",\n" + two + "]"},
      {"a.json",
       R"({"by": [{"name": "n"}], "v": 1, "data": [)" + one + "," + two + "], \"z\": {}}"},
      {"a.json", "{\"data\": [" + one + "," + lengthy + "], \"v\": 1}"},
      {"a.json",
       "{\n\"instruction\": \"é, 5\\\"?\", \"input\": \"\",\n\"output\": \"x\\ny\"\n}\n" + two},
      {"a.jsonl",
       R"({"conversations": [{"from": "human", "value": "é, 5\"?"}, {"from": "gpt", "value": "x\ny"}]})"
       "\n"
       R"({"messages": [{"role": "user", "content": [{"text": "b"}]}, {"Role": "Assistant", "content": "2"}]})"},
      {"a.json", R"({"id-1": )" + one + R"(, "id-2": )" + two + "}"},
      {"a.csv", "question,answer\n" + rows},
      {"a.csv", "question,answer\nz,NaN\n\xEF\xBB\xBF\"question\",answer\n" + rows},
      {"a.csv", "answer,question\nQuestion,Answer\n" + rows},
      {"a.csv.gz", gzipped(desk, "question,ans") + gzipped(desk, "wer\n" + rows) + '\0'},
      {"a.CSV.gz", gzipped(desk, "\xEF\xBB\xBFprompt,response\n" + rows)},
      {"a.csv", "Text\n\nSaved,today\n Question ,ANSWER,\n,,\n" + rows + "\n,\n"},
      {"a.csv",
       "sep=;\r\nid;answer;question\r\n1;\"x\r\ny\";é, 5\"?\r\nid;answer;question\r\n2; 2; \"b\""},
      {"a.tsv", "prompt\tcompletion\ré, 5\"?\t\"x\ry\"\rb\t2\r"},
  };
  for (const Case& file : files) {
    CHECK(desk.data(file) == "u:é, 5\"?<end>|a:[x\ny<end>]|u:b<end>|a:[2<end>]|");
  }
}

TEST_CASE("escapes, brackets and NaN inside a string do not end or change a record") {
  const Desk desk;
  const std::string one = R"({"prompt": "\"}] NaN", "completion": "c:\\", "n": NaN})";
  const std::string two = R"({"prompt": "\\\"{[", "completion": "\\\\"})";
  const std::vector<Case> files{{"a.jsonl", one + "\n" + two},
                                {"a.json", "[" + one + "," + two + "]"}};
  for (const Case& file : files) {
    CHECK(desk.data(file) == R"(u:"}] NaN<end>|a:[c:\<end>]|u:\"{[<end>|a:[\\<end>]|)");
  }
}

TEST_CASE("documents get their first token, and what is left out is noted") {
  const Desk desk;
  const std::vector<Case> files{
      {"a.csv", "id,text\n1,\"b, \"\"c\"\"\"\n2,d\n", "<s>b, \"c\"</s><s>d # Read 2 documents"},
      {"a.csv", "text\nb, c\nd", "<s>b, c</s><s>d #"},
      {"a.json", R"([{"text": "b"}, {"text": null}, {"text": "d"}])", R"(1 row with no "text" ()"},
      {"a.jsonl", "{\"id\": 1}\n{\"text\": \"b\"}", "Skipped 1 row with a field missing"},
      {"a.jsonl", "{\"text\": \"\\udc00\"}\n{\"text\": \"b\"}", "1 row with half of a character"},
      {"a.jsonl", "{\"text\": \"<s>b</s>\"}\n{\"text\": \"<s>c\"}\n{\"text\": \"d</s>\"}",
       "<s>b</s><s>c</s><s>d</s> #"},
      {"a.jsonl", R"({"instruction": "b", "input": "c", "output": "d"})",
       "u:b\n\nc<end>|a:[d<end>]"},
      {"a.jsonl", R"({"text": "b\u00a0c"})", "Kept 1 row with no-break spaces"},
      {"a.txt", "text\nb", "<s>text\nb"},
      {"a.txt", "Question\tAnswer\nb\tc", "b\tc # Read 1 file as plain text. For the records"},
      {"a.json.txt", "[\n {\"text\": \"b\"}]", "}] # Read 1 file as plain text. For the records"},
  };
  for (const Case& file : files) {
    CHECK_THAT(desk.read(file), contains(file.expected));
  }
  CHECK_THAT(desk.read({"a.jsonl", R"({"text": "<s>b</s>"})"}),
             Catch::Matchers::StartsWith("<s>b</s> #"));
  desk.folder.write("code/a.json", R"({"size": [1, 2]})");
  CHECK_THAT(desk.read_path("code"),
             contains(R"(<s>{"size": [1, 2]} # Read 1 JSON file with no records)"));
  for (const char* prose : {"text\nb", "A question, an answer", "{\"size\": 1}", "[1] A note"}) {
    CHECK_THAT(desk.read({"a.txt", prose}), !contains(" # "));
  }
}

TEST_CASE("a file that is ambiguous or broken is refused with its cause") {
  const Desk desk;
  const std::string packed = gzipped(desk, "text\nsome words that are long enough to be cut");
  const std::vector<Case> files{
      {"a.csv", "Tickets\nid;body;label\n1;text;b, c\n",
       R"(fields "id", "body" and "label", which is no known shape)"},
      {"a.json", R"({"rows": [{"in": "b", "out": "c"}]})", "--prompt-column and --answer-column"},
      {"a.csv", "prompt,completion,response\nb,c,d", "more than one pair"},
      {"a.csv", "text,text\nb,c", "line 2: it has 2 fields named \"text\""},
      {"a.csv", "question,answer\nb,c\n\nd, e,f", "line 4 has 3 cells"},
      {"a.csv", "question,answer\nb,\"c\nd,e\n",
       "line 2 has a cell that starts with a quote, but never"},
      {"a.tsv", "question\tanswer\n\"b\" c\td", "goes on after closing it"},
      {"a.csv", "question,answer\n", "no record to use"},
      {"a.csv", "question,answer\nb,\n", "only rows with no \"answer\""},
      {"a.csv", "", "is empty"},
      {"a.csv.gz", packed.substr(0, packed.size() - 9), "truncated or damaged"},
      {"a.csv.gz", packed + "appended\n", "goes on after its gzip stream"},
      {"a.tsv", "question\tanswer\nb\t\"c\nd\te\nf\t9\"\n",
       "line 2 has a cell that starts with a quote, and runs"},
      {"a.json", R"({"7": {"in": "b", "out": "c"}, "8": {"in": "d", "out": "e"}})",
       R"(fields "in" and "out")"},
      {"a.json", R"({"7": "b", "8": "c"})", "holds no records"},
      {"a.jsonl", R"({"text": "b"} {"body": "c"} {"body": "d"} {"body": "e"})",
       R"(the field "body")"},
      {"a.xlsx", "PK\x03\x04", "save a spreadsheet as CSV"},
      {"a.xls", "\xD0\xCF\x11\xE0", "Save it as CSV"},
      {"a.parquet", "PAR1\x15", "Parquet"},
      {"a.jsonl", "{\"text\": \"b\"}\n{\"text\": \"c\"\n{\"text\": \"d\"}",
       "line 2 is not valid JSON"},
      {"a.json", R"([{"text": "b"})", "expected ']', but the file ends"},
      {"a.json", "// notes\n[{\"text\": \"b\"}]", "line 1 is not valid JSON"},
      {"a.json", R"({"train": [{"text": "b"}], "test": [{"text": "c"}]})",
       R"(under "train" and "test")"},
      {"a.json", R"({"prompt": {"0": "b"}, "completion": {"0": "c"}})",
       "must be text, but is a dict"},
      {"a.jsonl", R"({"messages": [{"role": "agent", "content": "b"}]})", "the role \"agent\""},
      {"a.jsonl", R"({"messages": [{"role": "user", "content": "b"}]})",
       "no conversation with an answer"},
      {"a.jsonl", "{\"text\": \"b\"}\n{\"question\": \"c\", \"answer\": \"d\"}",
       "both conversations and documents"},
      {"a.bin", std::string("\x00\xF4\x01\x00\xA4\x4A\x00\x00", 8), "ids of 32 or 64 bits"},
  };
  for (const Case& file : files) {
    CHECK_THROWS_WITH(desk.read(file), contains(file.name) && contains(file.expected));
  }
}

TEST_CASE("options name the columns, cut long conversations, and choose what counts") {
  Desk desk;
  const Case table{"a.csv", "Body,Label\nb,cdefgh\nlong question,d\n"};
  desk.options.columns = {.prompt = "body", .answer = "label"};
  desk.options.context = 9;
  CHECK_THROWS_WITH(desk.read(table), contains("1 of the 2 conversations") &&
                                          contains("such as 20") && contains("--skip-long"));
  std::string ten = table.bytes;
  for (int row = 2; row < 10; ++row) {
    ten += "b,c\n";
  }
  CHECK_THAT(desk.read({"a.csv", ten}), contains("Skipped 1 conversation"));
  desk.options.skip_long = true;
  CHECK_THAT(desk.read(table), contains("u:b<end>|a:[cde] #") &&
                                   contains("Truncated 1 conversation") &&
                                   contains("Skipped 1 conversation with no answer within"));
  desk.options.train_on_all = true;
  CHECK(desk.data(table) == "u[:b<end>|a:cde]u[:long que]");
  desk.options.columns = {.prompt = "body", .answer = "body"};
  CHECK_THROWS_WITH(desk.read(table), contains("name the same field"));
  desk.options.columns = {.text = "Title"};
  CHECK_THROWS_WITH(desk.read(table), contains("but needs \"Title\""));

  desk.options = {.corpus = desk.options.corpus, .as_text = true, .held_out = 0};
  CHECK(desk.read(table) == "<s>" + table.bytes);
  CHECK(desk.read({"a.jsonl", R"({"text": "b"})"}) == R"(<s>{"text": "b"})");
  desk.options.as_text = false;
  CHECK_THROWS_WITH(desk.read({"a.jsonl", R"({"messages": [{"role": "user", "content": "b"}]})"}),
                    contains("has no chat template"));
}

TEST_CASE("a folder's validation and test files are never trained on") {
  Desk desk;
  for (const char* name :
       {"set/train-00-of-01.txt", "set/dev/0.txt", "set/wiki.test.raw", "set/other.txt"}) {
    desk.folder.write(name, std::string(1, name[4]));
  }
  desk.options.held_out.reset();
  CHECK_THAT(desk.read_path("set"), contains("<s>o</s><s>t / <s>d # Skipped 1 file for testing"));
  desk.options.validation = desk.folder / "set/other.txt";
  CHECK_THAT(desk.read_path("set"), contains("<s>t / <s>o #"));
  CHECK_THAT(desk.read_path("set/other.txt"),
             contains("Validating on 1 file of the training data"));

  for (const char* name :
       {"notes/blood_test_results.txt", "notes/parser_test.cpp", "notes/val_set.txt"}) {
    desk.folder.write(name, std::string(1, name[6]));
  }
  CHECK_THAT(desk.read_path("notes"), contains("<s>b</s><s>p / "));

  desk.options.validation.clear();
  desk.folder.write("chat/README.md", "About");
  desk.folder.write("chat/tickets.csv", "question,answer\nb,c");
  desk.folder.write("chat/tickets_val.csv", "question,answer\nd,e");
  CHECK_THAT(desk.read_path("chat"), contains("u:b<end>|a:[c<end>]| / u:d<end>|a:[e<end>]| #"));
}

TEST_CASE("files that a wildcard names are held out as those of their folder are") {
  Desk desk;
  desk.options.held_out.reset();
  const auto file = [&](const std::string& name) {
    return desk.folder.write("set/" + name + ".csv", "text\n" + name + "\n");
  };
  const std::string named = desk.read_paths({file("test"), file("tickets"), file("val")});
  CHECK_THAT(named, contains("<s>tickets / <s>val #"));
  CHECK(named.substr(0, named.find('#')) == desk.read_path("set").substr(0, named.find('#')));
  desk.options.held_out = 0;
  CHECK_THAT(desk.read_paths({file("test"), file("val")}), contains("<s>test</s><s>val #"));
}

TEST_CASE("a quoted cell keeps its spaces, and its tabs") {
  const Desk desk("");
  CHECK(desk.data({"a.csv", "prompt,completion\n\"Grass is\",\" green\"\n"}) ==
        "<s>Grass is[ green</s>]");
  CHECK(desk.data({"a.tsv", "prompt\tcompletion\nb\t\"if c:\n\td\"\n"}) == "<s>b[if c:\n\td</s>]");
}

TEST_CASE("read_tokens gives the tokens of read_dataset") {
  const Desk desk;
  desk.folder.write("set/1.txt", "b");
  desk.folder.write("set/2.json", R"([{"text": "<s>c</s>"}, {"text": "d", "id": 1}])");
  const auto ids = lockstep::read_tokens({desk.folder / "set"}, desk.options.corpus).to_vector();
  CHECK(chat_model::shown({ids}) == "<s>b</s><s>c</s><s>d");
  CHECK_THAT(desk.read_path("set"), contains("<s>b</s><s>c</s><s>d #"));
}

TEST_CASE("documents are held out whole, and written as they are read") {
  Desk desk;
  desk.options.held_out = 0.3;
  CHECK(desk.data({"a.csv", "text\nbbbb\ncccc\ndddd\neeee"}) ==
        "<s>bbbb</s><s>cccc</s><s>dddd</s> / <s>eeee");
  CHECK(
      lockstep::write_dataset({desk.folder / "a.csv"}, desk.folder / "a.bin", desk.options).count ==
      23);
  desk.options.held_out = 0.1;  // But one long record at the end does not take most of the data.
  CHECK(desk.data({"a.csv", "text\nb\n" + std::string(36, 'c')}) ==
        "<s>b</s><s>" + std::string(32, 'c') + " / cccc");
}

TEST_CASE("a record or a data set that would pass the memory is refused") {
  Desk desk;
  desk.options.corpus.memory = 64'000;
  const std::string lengthy(200'000, 'b');
  CHECK_THROWS_WITH(desk.read({"a.jsonl", "{\"text\": \"" + lengthy + "\"}"}),
                    contains("limit of 1000 bytes"));
  CHECK_THROWS_WITH(desk.read({"a.csv", "text\n" + lengthy}), contains("limit of 1000 bytes"));
  std::string rows = "question,answer\n";
  while (rows.size() < 30'000) {
    rows += lengthy.substr(0, 900) + ",c\n";
  }
  CHECK_THROWS_WITH(desk.read({"a.csv", rows}), contains("need more than the 64000 bytes"));
}

TEST_CASE("records are recognised in a pipe") {
  const Desk desk;
  for (const char* bytes : {"[{\"text\": \"b\"}]", "id,text\n1,b"}) {
    std::filesystem::remove(desk.folder / "pipe");
    REQUIRE(mkfifo((desk.folder / "pipe").c_str(), 0600) == 0);
    std::thread writer([&] { desk.folder.write("pipe", bytes); });
    CHECK_THAT(desk.read_path("pipe"), contains("<s>b # Read 1 document"));
    writer.join();
  }
}

}  // namespace dataset_test
