// This follows _journal/masking.py, which explains the rules, and a test holds the two to the same
// bytes. Every scan stops at a zero, so none leaves the text. <ctype.h> would follow the locale.
#include "masking.h"

#include <string.h>

#include "events.h"

namespace wf {
namespace {

using At = const char*;

struct Range {
  At start, end;
};

bool is_in(char c, const char* set) { return c && strchr(set, c); }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
char lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
bool is_alnum(char c) { return is_lower(lower(c)) || is_digit(c); }
bool is_joiner(char c) { return is_in(c, "-_."); }
bool is_word(char c) { return is_alnum(c) || is_joiner(c); }
bool is_lead(char c) { return is_word(c) || is_in(c, "=+"); }
bool starts_with(At at, const char* prefix) { return strncmp(at, prefix, strlen(prefix)) == 0; }

// Where one of `words` starts, if the range ends with it, whole and in either case.
template <size_t kCount>
At last_word(Range range, const char* const (&words)[kCount]) {
  for (const char* word : words) {
    ptrdiff_t size = strlen(word), same = 0;
    if (range.end - range.start < size) continue;
    At start = range.end - size;
    while (same < size && (start[same] ? lower(start[same]) : ' ') == word[same]) ++same;
    if (same == size && (start == range.start || !is_alnum(start[-1]))) return start;
  }
  return nullptr;
}

bool has_ending(Range name, const char* ending) {
  At at = name.end;
  while (at > name.start && (is_joiner(at[-1]) || is_digit(at[-1]))) --at;
  for (size_t left = strlen(ending); left; --left) {
    while (at > name.start && is_joiner(at[-1])) --at;
    if (at == name.start || lower(*--at) != ending[left - 1]) return false;
  }
  return true;
}

bool is_vocabulary(Range name) {
  constexpr const char* kToken[] = {"token"};
  if (name.end - name.start <= 5 || !last_word({name.end - 5, name.end}, kToken)) return false;
  return last_word({name.start, name.end - 5 - is_joiner(name.end[-6])}, kSecretVocabulary);
}

bool is_secret_name(Range name) {
  for (const char* ending : kSecretEndings) {
    if (has_ending(name, ending)) return !is_vocabulary(name);
  }
  At word = last_word(name, kSecretShort);
  if (!word) return false;
  if (name.start + strspn(name.start, "-_.") == word) return true;
  for (At at = name.start; at < name.end; ++at) {
    if (is_lower(*at)) return false;
  }
  return true;
}

At token_start(Range word) {
  for (At start = word.start; start < word.end; ++start) {
    if (start > word.start && is_alnum(start[-1])) continue;
    for (const SecretShape& shape : kSecretShapes) {
      if (!starts_with(start, shape.prefix)) continue;
      int run = 0, longest = 0, dots = 0;
      for (At at = start + strlen(shape.prefix); at < word.end; ++at) {
        run = is_alnum(*at) ? run + 1 : 0;
        if (run > longest) longest = run;
        dots += *at == '.';
      }
      if (longest >= shape.run && dots >= shape.dots) return start;
    }
  }
  return nullptr;
}

At userinfo_end(At start) {
  At end = start + strcspn(start, "/?# \t\n\""), colon = start + strcspn(start, ":[");
  if (!memchr(start, '@', end - start) && colon < end && *colon == ':') {
    bool is_port = colon + 1 < end && colon + 1 + strspn(colon + 1, "0123456789") == end;
    if (!is_port) end = start + strcspn(start, " \t\n\"");
  }
  while (end > start && *--end != '@') {
  }
  return end;
}

At argument_start(At text, At at) {
  while (at > text && at[-1]) --at;
  return at;
}

bool leads_its_argument(At text, At name) {
  At start = argument_start(text, name);
  if (start > text) {
    At before = argument_start(text, start - 1), at = before + 1;
    while (*before == '-' && is_lower(*at)) ++at;
    if (*before == '-' && !*at && at[-1] == 'c') return false;
  }
  while (start < name && is_lead(*start)) ++start;
  return start == name;
}

// These two give the size of what stands at `at`, or 0. A quote includes its backslashes.
size_t quote_at(At at) {
  size_t escapes = strspn(at, "\\");
  return is_in(at[escapes], "\"'") ? escapes + 1 : 0;
}

size_t apostrophe_at(At at) {
  return starts_with(at, "'\"'\"'") ? 5 : starts_with(at, "'\\''") ? 4 : 0;
}

At quoted_end(At at, char quote, size_t escapes) {
  for (size_t backslashes = 0; *at;) {
    if (size_t size = quote == '\'' ? apostrophe_at(at) : 0) {
      at += size;
      backslashes = 0;
      continue;
    }
    if (*at == quote && backslashes % (2 * escapes + 2) == escapes) return at - escapes;
    backslashes = *at++ == '\\' ? backslashes + 1 : 0;
  }
  return at;
}

At bracketed_end(At at) {
  bool in_string = false;
  for (int depth = 0; *at; ++at) {
    in_string ^= *at == '"';
    if (!in_string && !(depth += is_in(*at, "[{") - is_in(*at, "]}"))) return at + 1;
  }
  return at;
}

At bare_end(At text, At at, const char* stops) {
  while (*at && (!is_in(*at, stops) || (*at == ' ' && last_word({text, at}, kSecretSchemes)))) {
    if (size_t quote = quote_at(at)) {
      if (!is_alnum(at[quote])) break;
      at = quoted_end(at + quote, at[quote - 1], quote - 1);
      if (*at) at += quote;
    } else {
      at += *at == '\\' && at[1] ? 2 : 1;
    }
  }
  return at;
}

// `name` is given if it may stand at the start of a string, which then holds the value too.
Range extent(At text, At at, At name, bool in_json) {
  if (size_t size = apostrophe_at(at)) return {at + size, quoted_end(at + size, '\'', 0)};
  if (size_t size = quote_at(at)) return {at + size, quoted_end(at + size, at[size - 1], size - 1)};
  while (name && name > text && is_lead(name[-1])) --name;
  if (name && name > text && is_in(name[-1], "\"'")) {
    At opening = name - 1;
    while (opening > text && opening[-1] == '\\') --opening;
    return {at, quoted_end(at, name[-1], name - 1 - opening)};
  }
  if (in_json && is_in(*at, "[{")) return {at, bracketed_end(at)};
  return {at, bare_end(text, at, in_json ? " \t\n&;|,]}" : " \t\n&;|")};
}

At after_assignment(At at) {
  if (*at == '=') return at + 1;
  at += strspn(at, " \t");
  return is_in(*at, "=:") ? at + 1 + strspn(at + 1, " \t") : nullptr;
}

At after_gap(At at, At limit) {
  if (!*at) return at < limit ? at + 1 : at;
  while (is_in(*at, " \t\n") || starts_with(at, "\\\n")) ++at;
  return at;
}

bool is_flag(At at) {
  at += quote_at(at);
  return at[0] == '-' && (at[1] == '-' || (is_lower(lower(at[1])) && !is_word(at[2])));
}

Range value_of(Range text, Range word) {
  bool named = is_secret_name(word);
  size_t closing = apostrophe_at(word.end) ? apostrophe_at(word.end) : quote_at(word.end);
  At at = word.end + closing;
  if (At value = named ? after_assignment(at) : nullptr) {
    if (closing) return extent(text.start, value, nullptr, true);
    if (leads_its_argument(text.start, word.start)) return {value, value + strlen(value)};
    return extent(text.start, value, word.start, false);
  }
  if (!(named && *word.start == '-') && !last_word({text.start, word.end}, kSecretPhrases))
    return {};
  bool listed = closing && *at == ',';
  At value = after_gap(at + listed, text.end);
  if (value == at || is_flag(value)) return {};
  if (!value[-1]) return {value, value + strlen(value)};
  return extent(text.start, value, nullptr, listed);
}

}  // namespace

size_t mask_secrets(const char* command, size_t size, char* out) {
  Range text{command, command + size};
  char* written = out;
  At kept = command;
  for (At at = command; at < text.end;) {
    Range secret{};
    if (starts_with(at, "://")) {
      at += 3;
      secret = {at, userinfo_end(at)};
    } else if (is_word(*at)) {
      At start = at;
      while (is_word(*at)) ++at;
      At token = token_start({start, at});
      secret = token ? Range{token, at} : value_of(text, {start, at});
    } else {
      ++at;
    }
    if (secret.start == secret.end) continue;
    memcpy(written, kept, secret.start - kept);
    written += secret.start - kept;
    memset(written, '*', kMaskGrowth);
    written += kMaskGrowth;
    kept = at = secret.end;
  }
  memcpy(written, kept, text.end - kept);
  return written + (text.end - kept) - out;
}

}  // namespace wf
