#include "contexts.h"

#include "journal.h"

namespace wf::contexts {

SpinLock lock;
std::atomic<Service> service;
std::atomic<uint32_t> filters_revision{1}, salt_revision{1};
std::atomic<bool> asks_for_salt;

namespace {

Context* running;
bool is_suspended;

uint64_t number(const char* digits) {
  uint64_t value = 0;
  for (; *digits >= '0' && *digits <= '9'; ++digits) value = value * 10 + *digits - '0';
  return value;
}

bool set(Context& context, const char* key, const char* value) {
  auto is = [key](const char* name) { return strcmp(key, name) == 0; };
  if (is("counters") && !context.counters) {
    context.service = Service::kCounting;
    return (context.counters = strdup(value));
  }
  if ((is("kernels") || is("kernels_in_any_case")) && !context.has_filter) {
    int flags = REG_EXTENDED | REG_NOSUB | (is("kernels") ? 0 : REG_ICASE);
    return context.has_filter = regcomp(&context.filter, value, flags) == 0;
  }
  if (is("pc_period") || is("device_interval_ns")) {
    context.service = is("pc_period") ? Service::kPcSampling : Service::kDeviceCounting;
    context.interval = number(value);
  }
  if (is("chooser")) context.has_chooser = true;
  if (is("launches")) context.launches = number(value), context.has_launches = true;
  if (is("salt")) context.salt = number(value) < 2 ? number(value) : 2;
  if (is("collectives")) context.counts_collectives = true;
  if (is("force_replay")) context.forces_replay = true;
  if (is("monitor_interval_ns")) context.monitor_interval = number(value);
  if (is("needs_monitor")) context.needs_monitor = true;
  return true;
}

void destroy(Context* context) {
  if (context->has_filter) regfree(&context->filter);
  context->shapes.for_each([](const Shape&, ShapeSeen& seen) { free(seen.chosen); });
  context->shapes.clear();
  context->names.clear();
  free(context->counters);
  free(context);
}

// With `lock` held.
Wanted sum() {
  Wanted all{};
  for (Context* context = running; context && !is_suspended; context = context->next) {
    if (context->is_stopping) continue;
    if (context->service != Service::kNone) {
      all.service = context->service;
      all.interval = context->interval;
    }
    uint64_t interval = context->monitor_interval;
    if (interval && (!all.monitor_interval || interval < all.monitor_interval))
      all.monitor_interval = interval;
    all.forces_replay |= context->forces_replay;
    all.needs_monitor |= context->needs_monitor;
  }
  return all;
}

// With `lock` held.
void note_new_list() {
  service = sum().service;
  bool asks = false;
  for (Context* context = running; context; context = context->next) {
    filters_revision += context->service == Service::kPcSampling;
    asks |= context->salt;
  }
  asks_for_salt = asks;
}

template <typename Test>
void remove_if(Test test) {
  Locked locked(lock);
  for (Context** link = &running; *link;) {
    Context* context = *link;
    if (test(*context)) {
      *link = context->next;
      salt_revision += context->salt != 0;
      destroy(context);
    } else {
      link = &context->next;
    }
  }
  note_new_list();
}

}  // namespace

Context* first() { return running; }

bool add(int64_t id, const char* description) {
  auto* context = static_cast<Context*>(calloc(1, sizeof(Context)));
  if (!context) return false;
  char* lines = strdup(description);
  bool whole = lines;
  for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
    const char* key = strsep(&line, "=");
    whole &= set(*context, key, line ? line : "");
  }
  free(lines);
  if (!whole) {
    destroy(context);
    return false;
  }
  Locked locked(lock);
  context->id = id;
  context->next = running;
  running = context;
  salt_revision += context->salt != 0;
  note_new_list();
  return true;
}

Service begin_stopping(int64_t id) {
  Locked locked(lock);
  Service its = Service::kNone;
  for (Context* context = running; context; context = context->next) {
    if (context->id != id) continue;
    context->is_stopping = true;
    its = context->service;
  }
  service = sum().service;
  return its;
}

void report_unmatched(int64_t id) {
  bool counts = false, samples = false, salts = false;
  {
    Locked locked(lock);
    for (Context* context = running; context; context = context->next) {
      if ((id >= 0 && context->id != id) || context->has_accepted || !context->has_refused)
        continue;
      context->has_refused = false;
      (context->service == Service::kCounting ? counts : context->salt ? salts : samples) = true;
    }
  }
  const char* message =
      "--kernels matched no kernel of this process. It is looked for in full names, the column "
      "`name` of `kernels`, and not in the short ones that `summary` shows";
  if (counts) journal::lose_aloud("uncounted_launches", message);
  if (salts) journal::lose_aloud("salt_refused", message);
  if (samples) journal::lose_aloud("dropped_samples", message);
}

void remove(int64_t id) {
  remove_if([id](const Context& context) { return context.id == id; });
}

void remove_all() {
  remove_if([](const Context&) { return true; });
  suspend(false);
}

bool need_cupti() {
  Locked locked(lock);
  Context* context = running;
  while (context && context->service == Service::kNone && !context->salt) context = context->next;
  return context;
}

void suspend(bool suspended) {
  Locked locked(lock);
  is_suspended = suspended;
  service = sum().service;
}

Wanted wanted() {
  Locked locked(lock);
  return sum();
}

bool keeps_samples_of(const char* function) {
  Locked locked(lock);
  bool any = false, wanted = false;
  for (Context* context = running; context; context = context->next) {
    if (context->service != Service::kPcSampling) continue;
    wanted |= context->matches(function);
    any = true;
  }
  return wanted || !any;  // Samples that outlive their context have no filter left.
}

SaltWish salt_wish(const char* name) {
  Locked locked(lock);
  SaltWish wish{};
  for (Context* context = running; context; context = context->next) {
    if (!context->salt) continue;
    NameSeen* seen = name ? context->names.find(name) : nullptr;
    if (name && !seen && (seen = context->names.add(name))) seen->wanted = context->matches(name);
    if (name && !(seen && seen->wanted)) continue;
    if (context->salt > wish.level) wish.level = context->salt;
    wish.has_filter |= context->has_filter;
    if (!context->has_launches || (wish.has_launches && !wish.launches)) continue;
    if (!context->launches || context->launches > wish.launches) wish.launches = context->launches;
    wish.has_launches = true;
  }
  wish.is_wanted = wish.level || !asks_for_salt;
  return wish;
}

void abandon() {
  lock.unlock();
  running = nullptr;  // Leaked, as another thread may have been changing it.
  is_suspended = asks_for_salt = false;
  service = Service::kNone;
}

}  // namespace wf::contexts
