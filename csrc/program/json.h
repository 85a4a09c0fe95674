// JSON, as a safetensors header and a Program need it. The runtime depends on no other library, and so has its own.
#pragma once

#include <locale.h>

#include <cmath>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "registry/error.h"

namespace jsparse::program {

#define JS_REFUSE(...) ::jsparse::fail(JSPARSE_INVALID_ARGUMENT, __VA_ARGS__)

// Each accessor refuses a value of another kind. `what` names it in the message.
struct Json {
  enum Kind { kNull, kNumber, kText, kList, kObject } kind = kNull;
  double value = 0;          // true and false are 1 and 0
  std::string string, key;   // `key` is its name in the object around it
  std::vector<Json> inside;  // of a list or an object

  const Json& expect(Kind wanted, const char* what) const {
    constexpr const char* kNames[] = {"null", "a number", "a string", "a list", "an object"};
    if (kind != wanted) JS_REFUSE("%s must be %s", what, kNames[wanted]);
    return *this;
  }

  const std::string& text(const char* what) const { return expect(kText, what).string; }
  const std::vector<Json>& list(const char* what) const { return expect(kList, what).inside; }
  const std::vector<Json>& members(const char* what) const { return expect(kObject, what).inside; }

  int64_t integer(const char* what, int64_t low, int64_t high) const {
    if (!(expect(kNumber, what).value >= low && value <= high && value == std::floor(value)))
      JS_REFUSE("%s must be a whole number from %lld to %lld", what, (long long)low, (long long)high);
    return int64_t(value);
  }

  // Null if the object lacks it.
  const Json& operator[](const char* name) const {
    static const Json& null = *new Json;
    for (const Json& member : members("what holds named values"))
      if (member.key == name) return member;
    return null;
  }

  explicit operator bool() const { return kind != kNull; }
};

class JsonReader {
 public:
  static Json read(std::string_view text) {
    JsonReader reader{text};
    Json whole = reader.value(0);
    if (reader.skip_blanks(), reader.at_ < text.size()) reader.refuse();
    return whole;
  }

 private:
  static constexpr int kMostDepth = 16;

  explicit JsonReader(std::string_view text) : text_(text) {}

  [[noreturn]] void refuse() const { JS_REFUSE("its JSON is broken at byte %zu", at_); }

  void skip_blanks() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }
  char next() { return at_ < text_.size() ? text_[at_++] : (refuse(), '\0'); }

  bool take(std::string_view word) {
    skip_blanks();
    return text_.substr(at_, word.size()) == word && (at_ += word.size(), true);
  }

  Json value(int depth) {
    Json made;
    if (depth > kMostDepth) refuse();
    if (take("null")) return made;
    if (take("\"")) return made.kind = Json::kText, made.string = rest_of_string(), made;
    const bool object = take("{");
    if (!object && !take("[")) return made.kind = Json::kNumber, made.value = number(), made;
    made.kind = object ? Json::kObject : Json::kList;
    while (!take(object ? "}" : "]")) {
      std::string key;
      if (!made.inside.empty() && !take(",")) refuse();
      if (object && !(take("\"") && (key = rest_of_string(), take(":")))) refuse();
      made.inside.emplace_back(value(depth + 1)).key = std::move(key);
    }
    return made;
  }

  double number() {
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);  // the application's may use a decimal comma
    if (take("true")) return 1;
    if (take("false")) return 0;
    const std::string digits(text_.substr(at_, text_.find_first_not_of("+-.0123456789Ee", at_) - at_));
    char* end;
    const double number = strtod_l(digits.c_str(), &end, plain);
    if (digits.empty() || *end || !std::isfinite(number)) refuse();
    return at_ += digits.size(), number;
  }

  // Writers escape only control characters with \u. Other text stays UTF-8.
  std::string rest_of_string() {
    constexpr std::string_view kEscapes = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    std::string string;
    for (char c = next(); c != '"'; string += c, c = next()) {
      if (c != '\\') continue;
      if ((c = next()) == 'u') {
        const char digits[] = {next(), next(), next(), next(), '\0'};
        char* end;
        const long code = std::strtol(digits, &end, 16);
        c = *end || code < 1 || code > 127 ? (refuse(), c) : char(code);
      } else {
        c = kEscapes.find(c) < kEscapes.size() ? kMeanings[kEscapes.find(c)] : (refuse(), c);
      }
    }
    return string;
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace jsparse::program
