// A TEST DOUBLE of libvortex 2.x with its SimX driver. It shares no code with Vortex.
// tests/vortex/test_double.py holds it and the real one to the same behaviour.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>

#include "machine.h"

namespace vortex_double {

constexpr u64 kCounterBlock = 0x80;
constexpr unsigned kCounterGroupRegister = 5, kEveryCore = ~0u;

struct Device {
  Machine machine;
  Buffers buffers;
  u32 registers[6] = {};
  u64 entry = 0, arguments = 0;
  pthread_t thread{};
  bool is_running = false;
  // A core's counters are read from memory once after each start, however early that is.
  struct Counters {
    bool are_read;
    u64 values[32];
  }* counters = new Counters[machine.shape.cores]{};

  ~Device() { delete[] counters; }

  // Nothing stops a kernel, so this may never return.
  void finish() {
    if (is_running) pthread_join(thread, nullptr);
    is_running = false;
  }

  u64 counter(unsigned core, unsigned slot) {
    Counters& kept = counters[core];
    if (!kept.are_read) machine.memory.copy(kCounterBlock + 256 * core, kept.values, 256, false);
    kept.are_read = true;
    return kept.values[slot];
  }

  Buffer* hold(u64 address, u64 size, u64 extent, int rights) {
    machine.memory.rights.allow(address, size, rights);
    return buffers.add({this, address, size, extent});
  }

  u64 address_space() const { return u64{machine.shape.wide ? 8u : 4u} << 30; }

  Buffer* allocate(u64 size, int rights) {
    u64 extent = (size + 63) & ~u64{63}, address = buffers.first_gap(extent);
    if (!size) return nullptr;
    if (size > address_space() || buffers.used + extent > machine.shape.memory_bytes ||
        address + extent > address_space()) {
      puts("Error: out of memory");
      return nullptr;
    }
    return hold(address, size, extent, rights);
  }

  Buffer* reserve(u64 address, u64 size, int rights) {
    u64 extent = (size + 4095) & ~u64{4095};
    if (!size) return nullptr;
    if (size > address_space() || address > address_space() - extent) {
      puts("Error: address range out of bounds");
    } else if (const Buffer* other = buffers.meeting(address, extent)) {
      printf("Error: address range overlaps with existing allocation at 0x%lx\n", other->address);
    } else {
      return hold(address, size, extent, rights);
    }
    return nullptr;
  }

  void dump(FILE* stream) {
    u64 all_instructions = 0, longest = 0;
    auto line = [&](u64 instructions, u64 cycles) {
      fprintf(stream, "instrs=%ld, cycles=%ld, IPC=%f\n", instructions, cycles,
              cycles ? float(double(instructions) / cycles) : 0.0);
    };
    for (unsigned core = 0; core < machine.shape.cores; ++core) {
      all_instructions += counter(core, 2);
      if (counter(core, 0) > longest) longest = counter(core, 0);
      if (machine.shape.cores == 1) break;
      fprintf(stream, "PERF: core%u: ", core);
      line(counter(core, 2), counter(core, 0));
    }
    // Only later versions have these words, by which the runtime tells them from 2.2.
    if (!machine.shape.is_2_2 && machine.counter_group == 2)
      fprintf(stream, "PERF: coalescer misses=%ld\n", counter(0, 31));
    fputs("PERF: ", stream);
    line(all_instructions, longest);
    fflush(stream);
  }
};

namespace {

void leave_log(const char* path) {
  if (FILE* log = fopen(path, "w")) fclose(log);
}

// The real library would read freed memory, with any result.
bool covers(const Buffer* buffer, u64 offset = 0, u64 size = 0) {
  if (buffer && !buffer->device) die("a buffer was used after it was freed, or its device closed");
  return buffer && offset <= buffer->size && size <= buffer->size - offset;
}

int hand_over(Buffer* buffer, Buffer** out) {
  if (buffer) *out = buffer;
  return buffer ? 0 : -1;
}

}  // namespace
}  // namespace vortex_double

using namespace vortex_double;

#pragma GCC visibility push(default)
extern "C" {

int vx_dev_open(Device** out) {
  if (refused(__func__) || !out) return -1;
  // The driver is sought by its bare name, so only on the path that the process began with.
  const char* driver = getenv("VORTEX_DRIVER");
  char name[256];
  snprintf(name, sizeof name, "libvortex-%s.so", driver ? driver : "simx");
  if (!dlopen(name, RTLD_LAZY)) {
    fprintf(stderr, "Cannot open library: %s\n", dlerror());
    return 1;
  }
  mkdir("trace", 0777);
  leave_log("trace/ramulator.log.ch0");
  *out = new Device;
  return 0;
}

int vx_dev_close(Device* device) {
  if (refused(__func__) || !device) return -1;
  device->dump(stdout);
  device->finish();
  delete device;
  leave_log("ramulator.stats.log");
  return 0;
}

int vx_dev_caps(Device* device, u32 id, u64* out) {
  if (refused(__func__, id) || !device) return -1;
  const Shape& shape = device->machine.shape;
  u64 flags = number_setting("ISA_FLAGS", shape.wide ? 0x3380901128 : 0x3340901120);
  u64 answers[] = {0,
                   shape.lanes,
                   shape.warps,
                   shape.cores,
                   64,
                   shape.memory_bytes,
                   shape.shared_bytes,
                   flags,
                   2,
                   shape.wide ? 1u << 24 : 1u << 16};
  if (id >= (shape.is_2_2 ? 8 : 10)) die("invalid caps id: %u", id);
  *out = answers[id];
  return 0;
}

int vx_mem_alloc(Device* device, u64 size, int rights, Buffer** out) {
  if (refused(__func__, size, rights) || !device || !out) return -1;
  return hand_over(device->allocate(size, rights), out);
}

int vx_mem_reserve(Device* device, u64 address, u64 size, int rights, Buffer** out) {
  if (refused(__func__, address, size) || !device || !out) return -1;
  return hand_over(device->reserve(address, size, rights), out);
}

int vx_mem_free(Buffer* buffer) {
  if (refused(__func__, buffer ? buffer->address : 0)) return -1;
  if (!covers(buffer)) return 0;
  buffer->device->machine.memory.rights.allow(buffer->address, buffer->size, 0);
  buffer->device->buffers.remove(buffer);
  return 0;
}

int vx_mem_access(Buffer* buffer, u64 offset, u64 size, int rights) {
  if (refused(__func__, size, rights) || !covers(buffer, offset, size)) return -1;
  buffer->device->machine.memory.rights.allow(buffer->address + offset, size, rights);
  return 0;
}

int vx_mem_address(Buffer* buffer, u64* out) {
  if (refused(__func__) || !covers(buffer)) return -1;
  *out = buffer->address;
  return 0;
}

int vx_mem_info(Device* device, u64* free_bytes, u64* used_bytes) {
  if (refused(__func__) || !device) return -1;
  if (free_bytes) *free_bytes = device->machine.shape.memory_bytes - device->buffers.used;
  if (used_bytes) *used_bytes = device->buffers.used;
  return 0;
}

int vx_copy_to_dev(Buffer* buffer, void* host, u64 offset, u64 size) {
  if (refused(__func__, offset, size) || !host || !covers(buffer, offset, size)) return -1;
  buffer->device->machine.memory.copy(buffer->address + offset, host, size, true);
  return 0;
}

int vx_copy_from_dev(void* host, Buffer* buffer, u64 offset, u64 size) {
  if (refused(__func__, offset, size) || !host || !covers(buffer, offset, size)) return -1;
  buffer->device->machine.memory.copy(buffer->address + offset, host, size, false);
  return 0;
}

int vx_upload_bytes(Device* device, void* content, u64 size, Buffer** out) {
  if (refused(__func__, size) || !device || !content || !out) return -1;
  Buffer* buffer = device->allocate(size, kRead);
  if (buffer) device->machine.memory.copy(buffer->address, content, size, true);
  return hand_over(buffer, out);
}

// All that the image holds is read-only, its initialised data too. The rest is not zeroed.
int vx_upload_kernel_bytes(Device* device, char* image, u64 size, Buffer** out) {
  u64 range[2];
  if (refused(__func__, size) || !device || !image || size < sizeof range || !out) return -1;
  memcpy(range, image, sizeof range);
  size -= sizeof range;
  if (size > range[1] - range[0]) return -1;
  Buffer* buffer = device->reserve(range[0], range[1] - range[0], kRead | kWrite);
  if (buffer) {
    device->machine.memory.rights.allow(range[0], size, kRead);
    device->machine.memory.copy(range[0], image + sizeof range, size, true);
  }
  return hand_over(buffer, out);
}

int vx_start(Device* device, Buffer* kernel, Buffer* arguments) {
  if (refused(__func__) || !device || !covers(kernel) || !covers(arguments)) return -1;
  device->finish();
  if (const char* group = getenv("VORTEX_PROFILING"); group && atoi(group))
    device->registers[kCounterGroupRegister] = atoi(group);
  device->machine.counter_group = device->registers[kCounterGroupRegister];
  device->entry = kernel->address;
  device->arguments = arguments->address;
  for (unsigned core = 0; core < device->machine.shape.cores; ++core)
    device->counters[core].are_read = false;
  auto run = [](void* started) -> void* {
    auto* device = static_cast<Device*>(started);
    device->machine.run(device->entry, device->arguments);
    return nullptr;
  };
  device->is_running = pthread_create(&device->thread, nullptr, run, device) == 0;
  return device->is_running ? 0 : -1;
}

// SimX waits in whole seconds, and for one at least.
int vx_ready_wait(Device* device, u64 timeout_ms) {
  if (refused(__func__, timeout_ms) || !device) return -1;
  timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += timeout_ms / 1000 + 1;
  if (device->is_running && pthread_timedjoin_np(device->thread, nullptr, &deadline)) return -1;
  device->is_running = false;
  return 0;
}

int vx_dcr_read(Device* device, u32 address, u32* out) {
  if (refused(__func__, address) || !device || !out || address < 1 || address > 5) return -1;
  *out = device->registers[address];
  return 0;
}

int vx_dcr_write(Device* device, u32 address, u32 value) {
  if (refused(__func__, address, value) || !device) return -1;
  device->finish();
  if (address < 1 || address > 5) die("Error: invalid global DCR addr=0x%x", address);
  device->registers[address] = value;
  return 0;
}

int vx_mpm_query(Device* device, u32 csr, u32 core, u64* out) {
  if (refused(__func__, csr, core) || !device || csr - 0xB00 > 31) return -1;
  unsigned cores = device->machine.shape.cores;
  if (core != kEveryCore && core >= cores) die("the test double has no core %u", core);
  *out = 0;
  for (unsigned each = 0; each < cores; ++each)
    if (core == kEveryCore || core == each) *out += device->counter(each, csr - 0xB00);
  return 0;
}

int vx_dump_perf(Device* device, FILE* stream) {
  if (refused(__func__) || !device) return -1;
  device->dump(stream);
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
