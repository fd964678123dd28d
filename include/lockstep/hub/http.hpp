#pragma once

// GET requests through libcurl, with a token that only one server ever sees.

#include <strings.h>

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/hub/environment.hpp"
#include "lockstep/hub/on_demand.hpp"

namespace lockstep::detail {

/// A server's text for a message: short, and nothing but printable ASCII.
inline std::string plain_text(std::string_view text) {
  constexpr std::size_t most = 200;
  std::string plain;
  for (const char letter : text.substr(0, most)) {
    plain += letter >= ' ' && letter <= '~' ? letter : '?';
  }
  return text.size() > most ? plain + "..." : plain;
}

/// A failure that another attempt may not meet.
class TransientError : public Error {
 public:
  using Error::Error;
};

/// Calls `attempt` until it succeeds, or has failed three times with no rise in `progress()`.
inline void with_retries(const std::function<void()>& attempt,
                         const std::function<std::size_t()>& progress) {
  for (int failures = 0;;) {
    const std::size_t before = progress();
    try {
      attempt();
      return;
    } catch (const TransientError&) {
      failures = progress() > before ? 0 : failures + 1;
      if (failures == 3) {
        throw;
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(250 * failures * failures));
  }
}

/// Such as https://example.com:443. It is empty unless `url` is one of HTTP or HTTPS.
inline std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(LOCKSTEP_DETAIL_CURL(curl_url)(),
                                                        LOCKSTEP_DETAIL_CURL(curl_url_cleanup));
  if (!parsed || LOCKSTEP_DETAIL_CURL(curl_url_set)(parsed.get(), CURLUPART_URL, url.c_str(), 0) !=
                     CURLUE_OK) {
    return "";
  }
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    LOCKSTEP_DETAIL_CURL(curl_url_get)(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owned(text, LOCKSTEP_DETAIL_CURL(curl_free));
    return std::string(text == nullptr ? "" : text);
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  return scheme == "http" || scheme == "https"
             ? scheme + "://" + part(CURLUPART_HOST) + ':' + part(CURLUPART_PORT)
             : "";
}

struct HttpResponse {
  long status = 0;
  std::string server{};   ///< The origin that answered, fit for a message.
  bool from_home = true;  ///< Whether that is the client's own, to which the token goes.
  std::string headers{};

  /// Empty if it is missing.
  std::string header(std::string_view name) const {
    for (std::size_t at = 0; (at = headers.find('\n', at)) != std::string::npos;) {
      const std::size_t colon = ++at + name.size();
      if (colon < headers.size() && headers[colon] == ':' &&
          ::strncasecmp(&headers[at], name.data(), name.size()) == 0) {
        const std::size_t start =
            std::min(headers.find_first_not_of(' ', colon + 1), headers.size());
        return headers.substr(start, headers.find_first_of("\r\n", start) - start);
      }
    }
    return "";
  }

  bool succeeded() const { return status == 200 || status == 206; }
};

class HttpClient {
 public:
  using Receiver = std::function<void(const HttpResponse&, std::string_view bytes)>;

  /// `token` goes only to `home`, an origin. A server may stall for `timeout` seconds.
  HttpClient(std::string home, std::string token, double timeout)
      : home_(std::move(home)), token_(std::move(token)), timeout_(timeout) {
    static const CURLcode started = LOCKSTEP_DETAIL_CURL(curl_global_init)(CURL_GLOBAL_DEFAULT);
    curl_.reset(started == CURLE_OK ? LOCKSTEP_DETAIL_CURL(curl_easy_init)() : nullptr);
    if (!curl_) {
      fail("libcurl did not start");
    }
    set(CURLOPT_USERAGENT, "lockstep");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_BUFFERSIZE, 1L << 18U);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
    const std::string authorities =
        first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
    if (!authorities.empty()) {
      set(CURLOPT_CAINFO, authorities.c_str());
    }
  }

  bool has_token() const { return !token_.empty(); }
  double timeout() const { return timeout_; }

  /// Asks for the bytes from `offset` on, and passes those of a success to `receive`. It follows
  /// redirects itself, since libcurl before 7.83 sends the token on to other ports.
  HttpResponse get(std::string url, std::size_t offset, const Receiver& receive) {
    for (int hops = 0; hops < 10; ++hops) {
      const std::string origin = origin_of(url);
      if (origin.empty() || (home_.starts_with("https:") && !origin.starts_with("https:"))) {
        fail("the server points to an address that is not ",
             home_.starts_with("https:") ? "HTTPS" : "HTTP or HTTPS");
      }
      HttpResponse response = request(url, origin, offset, receive);
      const char* next = nullptr;
      LOCKSTEP_DETAIL_CURL(curl_easy_getinfo)(curl_.get(), CURLINFO_REDIRECT_URL, &next);
      if (response.status / 100 != 3 || next == nullptr) {
        return response;
      }
      url = next;
    }
    fail("the server redirects without end");
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// The state of one request, for libcurl's callbacks, out of which nothing may be thrown.
  struct Transfer {
    static constexpr std::size_t most_unused = std::size_t{1} << 20U;
    static constexpr std::size_t least_progress = 1024;  // A trickle is a stall too.

    CURL* curl;
    const Receiver& receive;
    double timeout;
    HttpResponse response;
    std::exception_ptr thrown{};
    std::size_t unused = 0;  // The bytes of headers, and of the body of a failure.
    std::size_t fresh = 0;   // The body's bytes since `moved`.
    Clock::time_point moved = Clock::now();

    static std::size_t on_header(char* bytes, std::size_t, std::size_t count, void* state) {
      Transfer& self = *static_cast<Transfer*>(state);
      self.response.headers.append(bytes, count);
      LOCKSTEP_DETAIL_CURL(curl_easy_getinfo)
      (self.curl, CURLINFO_RESPONSE_CODE, &self.response.status);
      return (self.unused += count) > most_unused ? 0 : count;
    }

    static std::size_t on_body(char* bytes, std::size_t, std::size_t count, void* state) {
      Transfer& self = *static_cast<Transfer*>(state);
      if (!self.response.succeeded()) {
        return (self.unused += count) > most_unused ? 0 : count;
      }
      try {
        self.receive(self.response, {bytes, count});
      } catch (...) {
        self.thrown = std::current_exception();
        return 0;
      }
      self.fresh += count;
      if (self.fresh >= least_progress) {
        self.fresh = 0;
        self.moved = Clock::now();
      }
      return count;
    }

    static int on_tick(void* state, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
      const Transfer& self = *static_cast<Transfer*>(state);
      return std::chrono::duration<double>(Clock::now() - self.moved).count() > self.timeout ? 1
                                                                                             : 0;
    }
  };

  template <class Value>
  void set(CURLoption option, Value value) {
    if (const CURLcode code = LOCKSTEP_DETAIL_CURL(curl_easy_setopt)(curl_.get(), option, value);
        code != CURLE_OK) {
      fail("libcurl refuses an option: ", LOCKSTEP_DETAIL_CURL(curl_easy_strerror)(code));
    }
  }

  HttpResponse request(const std::string& url, const std::string& origin, std::size_t offset,
                       const Receiver& receive) {
    Transfer transfer{.curl = curl_.get(),
                      .receive = receive,
                      .timeout = timeout_,
                      .response = {.server = plain_text(origin), .from_home = origin == home_}};
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        has_token() && origin == home_ ? LOCKSTEP_DETAIL_CURL(curl_slist_append)(
                                             nullptr, ("Authorization: Bearer " + token_).c_str())
                                       : nullptr,
        LOCKSTEP_DETAIL_CURL(curl_slist_free_all));
    const std::string range = concat(offset, '-');
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_RANGE, offset == 0 ? nullptr : range.c_str());
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
      set(option, &transfer);
    }
    const CURLcode code = LOCKSTEP_DETAIL_CURL(curl_easy_perform)(curl_.get());
    if (transfer.thrown) {
      std::rethrow_exception(transfer.thrown);
    }
    const std::string& server = transfer.response.server;
    switch (code) {
      case CURLE_OK:
        return std::move(transfer.response);
      case CURLE_ABORTED_BY_CALLBACK:
        throw TransientError(concat(server, " stalled for ", timeout_,
                                    " s, which HF_HUB_DOWNLOAD_TIMEOUT can raise"));
      case CURLE_WRITE_ERROR:
        fail(server, " answered ", transfer.response.status, " at too great a length");
      case CURLE_OPERATION_TIMEDOUT:
      case CURLE_PARTIAL_FILE:
      case CURLE_GOT_NOTHING:
      case CURLE_SEND_ERROR:
      case CURLE_RECV_ERROR:
      case CURLE_HTTP2:
      case CURLE_HTTP2_STREAM:
        throw TransientError(concat("the connection to ", server, " broke (",
                                    LOCKSTEP_DETAIL_CURL(curl_easy_strerror)(code), ")"));
      default:
        fail("there is no connection to ", server, " (",
             LOCKSTEP_DETAIL_CURL(curl_easy_strerror)(code), ")");
    }
  }

  std::string home_;
  std::string token_;
  double timeout_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, LOCKSTEP_DETAIL_CURL(curl_easy_cleanup)};
};

}  // namespace lockstep::detail
