// Failures as they cross the C interface: a status and a message.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <new>
#include <stdexcept>

#include "include/jsparse.h"

namespace jsparse {

// It owns no memory, so making one can't fail.
struct Error {
  jsparse_status status = JSPARSE_OK;
  char message[512];
};

[[noreturn]] __attribute__((format(printf, 2, 3))) inline void fail(jsparse_status status, const char* format, ...) {
  Error error;
  error.status = status;
  va_list values;
  va_start(values, format);
  std::vsnprintf(error.message, sizeof(error.message), format, values);
  va_end(values);
  throw error;
}

// Runs f. If that throws, `error` gets the reason.
template <class F>
jsparse_status catching(Error& error, F f) noexcept {
  const auto note = [&](jsparse_status status, const char* message) {
    std::snprintf(error.message, sizeof(error.message), "%s", message);
    return error.status = status;
  };
  try {
    return f(), JSPARSE_OK;
  } catch (const Error& thrown) {
    return note(thrown.status, thrown.message);
  } catch (const std::bad_alloc&) {
    return note(JSPARSE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& thrown) {
    return note(JSPARSE_DEVICE_ERROR, thrown.what());
  }
}

}  // namespace jsparse
