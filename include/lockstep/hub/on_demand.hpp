#pragma once

// libcurl and OpenSSL are loaded by the first download, and not linked. With the thirty libraries
// that they need, they would keep 6 MiB resident in every process, though few runs download.

#include <curl/curl.h>
#include <dlfcn.h>
#include <openssl/evp.h>

#include "lockstep/core/error.hpp"

// CMake gives the names of the builds that it found.
#ifndef LOCKSTEP_CURL_SONAME
#define LOCKSTEP_CURL_SONAME "libcurl.so.4"
#endif
#ifndef LOCKSTEP_CRYPTO_SONAME
#define LOCKSTEP_CRYPTO_SONAME "libcrypto.so.3"
#endif

namespace lockstep::detail {

/// The library stays loaded.
template <class Signature>
Signature* load_function(const char* library, const char* name) {
  void* const loaded = ::dlopen(library, RTLD_LAZY);
  void* const function = loaded == nullptr ? nullptr : ::dlsym(loaded, name);
  if (function == nullptr) {
    fail("a download needs ", library, ": ", ::dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  return reinterpret_cast<Signature*>(function);
}

}  // namespace lockstep::detail

#define LOCKSTEP_DETAIL_CURL(name) load_function<decltype(name)>(LOCKSTEP_CURL_SONAME, #name)
#define LOCKSTEP_DETAIL_CRYPTO(name) load_function<decltype(name)>(LOCKSTEP_CRYPTO_SONAME, #name)
