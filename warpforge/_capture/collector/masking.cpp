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

bool has_secret_ending(Range name) {
  for (const char* ending : kSecretEndings) {
    if (has_ending(name, ending)) return true;
  }
  return false;
}

bool is_short_name(Range name) {
  At word = last_word(name, kSecretShort);
  if (!word) return false;
  if (name.start + strspn(name.start, "-_.") == word) return true;
  for (At at = name.start; at < name.end; ++at) {
    if (is_lower(*at)) return false;
  }
  return true;
}

bool is_secret_name(Range name) {
  return has_secret_ending(name) ? !is_vocabulary(name) : is_short_name(name);
}

bool is_file_name(At text, Range word) {
  if (word.start == text || word.start[-1] != '/') return false;
  int run = 0;
  bool spelt_out = false;
  for (At at = word.start; at < word.end; ++at) {
    if (lower(*at) != *at) return false;
    run = is_lower(*at) ? run + 1 : 0;
    spelt_out |= run >= 16;
  }
  return spelt_out;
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

At last_at_sign(At start, At end) {
  while (end > start && *--end != '@') {
  }
  return end;
}

At userinfo_end(At start) {
  At end = start + strcspn(start, "/?# \t\n\""), colon = start + strcspn(start, ":[");
  if (!memchr(start, '@', end - start) && colon < end && *colon == ':') {
    bool is_port = colon + 1 < end && colon + 1 + strspn(colon + 1, "0123456789") == end;
    if (!is_port) end = start + strcspn(start, " \t\n\"");
  }
  end = last_at_sign(start, end);
  return starts_with(end, "@sha256:") ? last_at_sign(start, end) : end;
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

bool takes_next_word(At text, Range name, bool quoted) {
  for (const char* prefix : kSecretSwitches) {
    if (starts_with(name.start, prefix)) return false;
  }
  if (*name.start == '-') return true;
  bool alone = name.start == text || !name.start[-1] || is_in(name.start[-1], " \t\n");
  return alone && !quoted && has_secret_ending(name) &&
         memchr(name.start, '_', name.end - name.start);
}

bool is_no_assignment(At text, Range word) {
  if (word.start == text) return false;
  if (word.start[-1] == ':') return starts_with(word.end, "::");
  return is_in(word.start[-1], "/$") && starts_with(word.end, ":/");
}

Range value_of(Range text, Range word, bool named) {
  size_t closing = apostrophe_at(word.end) ? apostrophe_at(word.end) : quote_at(word.end);
  At at = word.end + closing;
  if (At value = named ? after_assignment(at + (closing && *at == ']')) : nullptr) {
    if (is_no_assignment(text.start, word)) return {};
    if (closing) return extent(text.start, value, nullptr, true);
    if (leads_its_argument(text.start, word.start)) return {value, value + strlen(value)};
    return extent(text.start, value, word.start, false);
  }
  bool announces = named && takes_next_word(text.start, word, closing);
  if (!announces && !last_word({text.start, word.end}, kSecretPhrases)) return {};
  bool listed = closing && *at == ',';
  At value = after_gap(at + listed, text.end);
  if (value == at || is_flag(value)) return {};
  if (!value[-1]) return {value, value + strlen(value)};
  return extent(text.start, value, nullptr, listed);
}

At skip(Range range, const char* set) {
  while (range.start < range.end && is_in(*range.start, set)) ++range.start;
  return range.start;
}

bool is_small_number(Range value) {
  At point = skip(value, "0123456789");
  if (point == value.start || point - value.start > 2) return false;
  if (point == value.end) return true;
  return *point == '.' && point + 1 < value.end &&
         skip({point + 1, value.end}, "0123456789") == value.end;
}

bool is_harmless(Range value) {
  if (last_word(value, kSecretBooleans) == value.start) return true;
  At extension = last_word(value, kSecretExtensions);
  if (!extension || !is_in(*value.start, "/.~") || extension[-1] != '.') return false;
  for (At at = value.start; at < value.end; ++at) {
    if (!is_word(*at) && !is_in(*at, "/~")) return false;
  }
  return true;
}

bool is_login(Range name) {
  for (const char* login : kSecretLogins) {
    if (starts_with(name.start, login) && name.start + strlen(login) == name.end) return true;
  }
  return false;
}

bool is_user_and_password(Range value) {
  At colon = static_cast<At>(memchr(value.start, ':', value.end - value.start));
  if (!colon || skip(value, "0123456789:") == value.end) return false;
  return value.end - colon < 3 || !starts_with(colon, "://");
}

Range secret_after(Range text, Range word) {
  if (*word.end == '/' && last_word({text.start, word.end}, kSecretWebhooks))
    return extent(text.start, word.end + 1, nullptr, true);
  bool login = is_login(word);
  Range value = value_of(text, word, login || is_secret_name(word));
  if (value.start == value.end) return {};
  if (login) return is_user_and_password(value) ? value : Range{};
  return (is_short_name(word) && is_small_number(value)) || is_harmless(value) ? Range{} : value;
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
      bool is_token = token && !is_file_name(command, {start, at});
      secret = is_token ? Range{token, at} : secret_after(text, {start, at});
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
