#pragma once

// Checks that a template shows all of a conversation, and finds the assistant's answers in it.

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/probes.hpp"
#include "lockstep/data/tokenizer/model.hpp"

namespace lockstep::detail {

bool is_learned(const jinja::Value& message);

/// The index of the last message that is learned, or else the number of messages.
std::size_t last_learned(const jinja::Values& messages);

/// What a template writes after the last of `turns` messages, which are the user's and the
/// assistant's in turn. After the user's, that includes the generation prompt.
std::optional<std::string> text_after_turns(const ChatTemplate& chat_template, std::size_t turns,
                                            std::time_t now);

/// The first added token that a template writes after an answer, apart from spaces, which are added
/// tokens in Gemma's vocabulary.
std::optional<std::int32_t> end_of_turn(const TokenizerModel& model,
                                        const ChatTemplate& chat_template, std::time_t now);

/// Throws if the template drops anything but the reasoning of earlier answers, which the model does
/// not see at inference either. A field is such reasoning if it shows while its message is the
/// last.
void require_shown(ProbedText& probed);

struct Answer {
  Range bytes;  ///< From the end of the generation prompt to that of the turn's last text.
  std::size_t limit = 0;  ///< Where the next message's text starts. The turn ends before that.
  std::size_t last_probe = 0;
};

/// Where an answer ends if no end token says so. A call of a tool goes on after its last text, as
/// far as the template writes it when no message follows.
std::size_t end_without_token(ProbedText& probed, const Answer& answer);

class AnswerFinder {
 public:
  /// The answers that are learned, in order. `usual_cue` is `text_after_turns` of one turn, which
  /// saves a rendering.
  static std::vector<Answer> find(ProbedText& probed, const std::optional<std::string>& usual_cue);

 private:
  /// The stretch of the text that holds a message's own texts.
  struct Span {
    std::size_t message = 0;
    Range bytes = {};
    std::size_t first_at = 0;    ///< The byte of its first probe.
    std::size_t last_probe = 0;  ///< The number of its last.
  };

  /// The text between a prompt's last message and its answer, such as <|im_start|>assistant, and
  /// how much of it the whole conversation has before that answer.
  struct Cue {
    std::string text;
    std::size_t matched = 0;
  };

  AnswerFinder(ProbedText& probed, const std::optional<std::string>& usual_cue)
      : probed_(probed),
        text_(probed.text()),
        usual_cue_(usual_cue),
        last_(last_learned(probed.conversation().messages)) {}

  /// In the order of the text, since a template may move the system message.
  std::vector<Span> spans() const;

  /// Where the generation prompt ends. Most turns have the same one, so few are rendered.
  std::size_t start(const Span& previous, const Span& answer);

  ProbedText& probed_;
  std::string_view text_;
  const std::optional<std::string>& usual_cue_;
  std::size_t last_;
  std::vector<Cue> cues_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/answers.ipp"
#endif
