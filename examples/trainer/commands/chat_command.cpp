// `lockstep chat`: answers --prompt, or else each line of standard input in turn.

#include <unistd.h>

#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/chat.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/answering.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

void answer_message(Chat& chat, const std::string& message, const Settings& settings) {
  const Chat::Answer answer = chat.ask(message, settings.sampling, [&](const std::string& text) {
    print_generated(settings.out.json ? "" : text);
  });
  print(settings.out.json ? json_text({{"completion", answer.text}, {"ids", answer.ids}}) + '\n'
                          : "\n");
  if (answer.forgotten > 0) {
    note("The model's context is full, so the oldest ", answer.forgotten,
         " of the exchanges were dropped");
  }
  if (answer.cut) {
    note("The answer was cut at --tokens ", settings.sampling.tokens);
  }
}

/// On a terminal, a message that cannot be answered does not end the conversation.
void converse(Chat& chat, const Settings& settings) {
  const std::vector<Message> opening = chat.history();
  const bool terminal = ::isatty(STDIN_FILENO) != 0;
  if (terminal) {
    note("Type a message. End a line with \\ to add another. /new starts again, and Ctrl-D ends.");
  }
  bool hinted = terminal;
  std::string message;
  for (std::string line; std::cerr << (terminal ? "\n> " : ""), std::getline(std::cin, line);) {
    message += line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0));
    if (message.ends_with('\\') &&
        (terminal || std::cin.peek() != std::istream::traits_type::eof())) {
      message.back() = '\n';
      continue;
    }
    const std::string whole = std::exchange(message, "");
    if (whole == "/exit" || whole == "/quit") {
      return;
    }
    try {
      if (whole == "/new") {
        chat.restart(opening);
      } else if (whole.find_first_not_of(" \t\n") != std::string::npos) {
        if (chat.history().size() > opening.size() && !std::exchange(hinted, true)) {
          note("These lines are one conversation. To answer each by itself, use lockstep predict");
        }
        answer_message(chat, whole, settings);
      }
    } catch (const Error& error) {
      if (!terminal) {
        throw;
      }
      note(error.what());
    }
  }
  std::cerr << (terminal ? "\n" : "");
}

}  // namespace

void chat_command(Settings& settings) {
  default_answers(settings);
  const Job job = inference_job(settings);
  require_language_model(job.model, "chat");
  require_room(job);
  ChatFormat format = chat_format(job);
  on_each_rank(settings, [&](Ranks& ranks) {
    const Replica replica(job, ranks);
    Chat chat(replica.model(), std::move(format), ranks);
    if (settings.gave("system")) {
      chat.restart({{"system", settings.reading.system}});
    }
    if (settings.gave("prompt")) {
      answer_message(chat, settings.prompt, settings);
    } else {
      converse(chat, settings);
    }
  });
}

}  // namespace lockstep::trainer
