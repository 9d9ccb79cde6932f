// A test double of the HIP runtime and of hiprtc, for the real hip-python to load.
//
// Device memory is host memory, and work is done at once. A "code object" is the options and the
// source, which hip_double.py runs on the CPU shim. Variables named HIP_DOUBLE_* describe the GPUs.
// As in HIP 7, an error stays with its thread until hipGetLastError takes it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kInvalidValue = 1, kOutOfMemory = 2, kNoDevice = 100, kInvalidDevice = 101 };
enum { kInvalidHandle = 400, kNotReady = 600, kLaunchFailure = 719, kMostAllocations = 4096 };

typedef const char* (*ShimLaunch)(uint32_t, uint32_t, uint32_t, const uint64_t*, uint32_t);
typedef const char* (*ShimLaunch3d)(uint32_t*, uint32_t*, uint32_t, const uint64_t*, uint32_t);
// A template, which is built without HIP's header, is launched along one axis only.
typedef struct { void* launch; uint32_t arity; int device, is_template; } Function;
typedef struct { int timed, device, queries; int64_t time_ns; } Event;
typedef struct { char* start; size_t size; } Allocation;
typedef struct { char *source, *code; int is_probe; } Program;

static __thread int current, last_error;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation allocations[kMostAllocations];
size_t double_used_bytes;
int double_capture_mode = -1, double_stream_waits, double_trims;
void* double_launch_stream;

static long setting(const char* name, long otherwise) {
  char variable[64];
  snprintf(variable, sizeof variable, "HIP_DOUBLE_%s", name);
  return getenv(variable) ? atol(getenv(variable)) : otherwise;
}
static size_t total_bytes(void) { return setting("BYTES", 64 << 20); }
static int fail(int status) { return last_error = status; }

int hipGetLastError(void) { int was = last_error; last_error = 0; return was; }
const char* hipGetErrorString(int status) { return "as the double says"; }
int hipRuntimeGetVersion(int* version) { *version = setting("VERSION", 60443482); return 0; }
int hipInit(unsigned flags) { return setting("DEVICES", 2) ? 0 : fail(kNoDevice); }
int hipGetDeviceCount(int* count) { *count = setting("DEVICES", 2); return hipInit(0); }
int hipGetDevice(int* device) { *device = current; return 0; }
int hipSetDevice(int device) {
  if (device >= setting("DEVICES", 2)) return fail(kInvalidDevice);
  current = device;
  return 0;
}

#ifndef HIP_5
int hipGetDevicePropertiesR0600(char* properties, int device) {
  const char* target = getenv("HIP_DOUBLE_TARGET");
  memset(properties, 0, 1472);
  strcpy(properties, "HIP double");
  *(size_t*)(properties + 288) = total_bytes();
  *(size_t*)(properties + 296) = 65536;  // sharedMemPerBlock
  *(int*)(properties + 308) = setting("WAVE", 64);
  *(int*)(properties + 320) = 1024;  // maxThreadsPerBlock
  *(int*)(properties + 388) = 2;  // multiProcessorCount
  *(int*)(properties + 744) = setting("POOLS", 1);
  strcpy(properties + 1160, target ? target : "gfx942:sramecc+:xnack-");
  return 0;
}
#endif
int hipDeviceGetAttribute(int* value, int attribute, int device) {
  *value = setting("KILOHERTZ", 1000000);  // The shim's timer counts nanoseconds.
  return attribute == 10017 && *value >= 0 ? 0 : fail(kInvalidValue);
}
int hipDeviceGetPCIBusId(char* text, int size, int device) {
  snprintf(text, size, "0000:%02x:00.0", 0xc1 + device);
  return 0;
}

static int is_device_memory(const char* start, size_t size) {
  for (Allocation* a = allocations; a < allocations + kMostAllocations; ++a)
    if (a->start && a->start <= start && start + size <= a->start + a->size) return 1;
  return 0;
}
int hipMalloc(void** address, size_t size) {
  *address = NULL;
  pthread_mutex_lock(&lock);
  if (double_used_bytes + size <= total_bytes()) {
    Allocation* slot = allocations;
    while (slot->start) ++slot;
    *address = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xff, size);
    *slot = (Allocation){*address, size};
    double_used_bytes += size;
  }
  pthread_mutex_unlock(&lock);
  return *address ? 0 : fail(kOutOfMemory);
}
int hipFree(void* address) {
  int found = 0;
  pthread_mutex_lock(&lock);
  for (Allocation* a = allocations; !found && a < allocations + kMostAllocations; ++a)
    if ((found = a->start == address)) {
      double_used_bytes -= a->size;
      a->start = NULL;
      free(address);
    }
  pthread_mutex_unlock(&lock);
  return found ? 0 : fail(kInvalidValue);
}
int hipMemPoolCreate(intptr_t* pool, const int* properties) {
  *pool = 1 + properties[3];
  int pinned_on_a_device = properties[0] == 1 && properties[2] == 1;
  return setting("POOLS", 1) && pinned_on_a_device ? 0 : fail(kInvalidValue);
}
int hipMemPoolSetAttribute(void* pool, int attribute, const uint64_t* value) {
  return attribute == 4 && *value < total_bytes() ? 0 : fail(kInvalidValue);
}
int hipMemPoolTrimTo(void* pool, size_t kept) { ++double_trims; return 0; }
int hipMallocFromPoolAsync(void** address, size_t size, intptr_t pool, void* stream) {
  if (pool != 1 + current) return fail(kInvalidDevice);
  int status = hipMalloc(address, size);
  return setting("PRETENDS", 0) ? fail(0) : status;
}
int hipFreeAsync(void* address, void* stream) {
  return setting("POOLS", 1) ? hipFree(address) : fail(kInvalidValue);
}
int hipMemGetInfo(size_t* left, size_t* total) {
  *left = (*total = total_bytes()) - double_used_bytes;
  return 0;
}
int hipHostMalloc(void** address, size_t size, unsigned flags) { return !(*address = malloc(size)); }
int hipMemcpyHtoDAsync(void* to, void* from, size_t size, void* stream) {
  return is_device_memory(to, size) ? !memcpy(to, from, size) : fail(kInvalidValue);
}
int hipMemcpyDtoHAsync(void* to, void* from, size_t size, void* stream) {
  return is_device_memory(from, size) ? !memcpy(to, from, size) : fail(kInvalidValue);
}
int hipMemsetD8Async(void* to, unsigned char value, size_t size, void* stream) {
  return is_device_memory(to, size) ? !memset(to, value, size) : fail(kInvalidValue);
}

int hipStreamCreateWithFlags(void** stream, unsigned flags) {
  *stream = malloc(1);
  return flags == 1 ? 0 : fail(kInvalidValue);
}
int hipStreamIsCapturing(void* stream, int* status) { *status = setting("CAPTURING", 0); return 0; }
int hipStreamSynchronize(void* stream) { return 0; }
int hipDeviceSynchronize(void) { return 0; }
int hipStreamWaitEvent(void* stream, Event* event, unsigned flags) { ++double_stream_waits; return 0; }
int hipThreadExchangeStreamCaptureMode(int* mode) { double_capture_mode = *mode; return *mode = 0; }

int hipEventCreateWithFlags(Event** event, unsigned flags) {
  *event = malloc(sizeof(Event));
  **event = (Event){.timed = !(flags & 2), .device = current};
  return 0;
}
int hipEventRecord(Event* event, void* stream) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  event->time_ns = now.tv_sec * 1000000000 + now.tv_nsec, event->queries = 0;
  return event->device == current ? 0 : fail(kInvalidHandle);
}
int hipEventQuery(Event* event) { return event->queries++ && !setting("HUNG", 0) ? 0 : kNotReady; }
int hipEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  *milliseconds = (end->time_ns - start->time_ns) / 1e6;
  return start->timed && end->timed ? 0 : fail(kInvalidHandle);
}

static void* compile_in_python(const char* code, const char* entry) {
#define PYTHON(result, name) ((result(*)())dlsym(RTLD_DEFAULT, #name))
  int state = PYTHON(int, PyGILState_Ensure)();
  void* module = PYTHON(void*, PyImport_ImportModule)("tests.doubles.hip_double");
  void* (*call)(void*, const char*, const char*, ...) = dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
  void* address = module ? call(module, "launcher", "ss", code, entry) : NULL;
  if (!address) PYTHON(void, PyErr_Print)();
  void* launch = address ? PYTHON(void*, PyLong_AsVoidPtr)(address) : NULL;
  PYTHON(void, PyGILState_Release)(state);
  return launch;
}
static const char* run(Function* f, uint32_t* grid, uint32_t* block, uint32_t shared, uint64_t* words) {
  if (f->is_template) return ((ShimLaunch)f->launch)(*grid, *block, shared, words, f->arity);
  return ((ShimLaunch3d)f->launch)(grid, block, shared, words, f->arity);
}
int hipModuleLoadData(const char** module, const char* image) { *module = image; return 0; }
int hipModuleGetFunction(Function** function, const char* module, const char* entry) {
  Function found = {compile_in_python(module, entry), 0, current, !!strstr(module, "-nogpuinc ")};
  if (!found.launch) return fail(kInvalidValue);
  while (run(&found, (uint32_t[]){0, 1, 1}, (uint32_t[]){1, 1, 1}, 0, NULL)) ++found.arity;
  *(*function = malloc(sizeof found)) = found;
  return 0;
}
int hipFuncGetAttribute(int* value, int attribute, Function* function) {
  *value = 24;
  return attribute == 4 ? 0 : fail(kInvalidValue);
}
int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* f, int n, size_t s) {
  *blocks = 2048 / n;
  return 0;
}
int hipModuleLaunchKernel(Function* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                          unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                          void* stream, uint64_t** arguments, void** extra) {
  if (setting("ABORTS_AT_THREADS", 0) == threads) {
    fputs("Memory access fault by GPU node-1, as the double has it\n", stderr);
    abort();
  }
  if (function->device != current) return fail(kInvalidDevice);
  if (extra || shared > 65536 || threads * block_y * block_z > 1024) return fail(kInvalidValue);
  if (function->is_template && grid_y * grid_z * block_y * block_z != 1) return fail(kInvalidValue);
  if (setting("FAULTS", 0)) return fail(kLaunchFailure);
  uint64_t words[16];
  for (uint32_t index = 0; index < function->arity; ++index) words[index] = *arguments[index];
  pthread_mutex_lock(&lock);
  double_launch_stream = stream;
  uint32_t grid[] = {blocks, grid_y, grid_z}, block[] = {threads, block_y, block_z};
  const char* fault = run(function, grid, block, shared, words);
  pthread_mutex_unlock(&lock);
  return fault ? fail(kLaunchFailure) : 0;
}

static const char kVersions[] = "<<6.4.43482 double>>";
int hiprtcVersion(int* major, int* minor) { *major = 9; return *minor = 0; }
int hiprtcCreateProgram(Program** program, const char* source, const char* name) {
  *program = malloc(sizeof(Program));
  **program = (Program){strdup(source), NULL, strstr(source, "HIP_VERSION_MAJOR") != NULL};
  return 0;
}
int hiprtcCompileProgram(Program* program, int count, const char** options) {
  size_t size;
  FILE* code = open_memstream(&program->code, &size);
  while (count--) fprintf(code, "%s ", *options++);
  fprintf(code, "\n%s", program->source);
  fclose(code);
  return program->is_probe ? 6 : 0;
}
int hiprtcGetProgramLogSize(Program* p, size_t* size) { *size = p->is_probe * sizeof kVersions; return 0; }
int hiprtcGetProgramLog(Program* program, char* log) { return !strcpy(log, kVersions); }
int hiprtcGetCodeSize(Program* program, size_t* size) { *size = strlen(program->code) + 1; return 0; }
int hiprtcGetCode(Program* program, char* code) { return !strcpy(code, program->code); }
int hiprtcDestroyProgram(Program** program) { return 0; }
