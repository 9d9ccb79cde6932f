#include "devices.h"

#include <unistd.h>

#include "calls.h"
#include "claims.h"
#include "journal.h"
#include "libraries.h"
#include "system.h"

namespace wf::devices {
namespace {

struct Device {
  char name[128], uuid[48], architecture[16];
  size_t memory_bytes;
  int multiprocessors;
  std::atomic<uint32_t> key_plus_one;
};

SpinLock devices_lock;
Device known[kMostDevices];
std::atomic<bool> surveyed;

void ask_driver(int ordinal, Device& device) {
  CUdevice handle;
  if (nvidia.cuDeviceGet(&handle, ordinal) != CUDA_SUCCESS) return;
  nvidia.cuDeviceGetName(device.name, sizeof device.name - 1, handle);
  nvidia.cuDeviceTotalMem_v2(&device.memory_bytes, handle);
  nvidia.cuDeviceGetAttribute(&device.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                              handle);
  int major = 0, minor = 0;
  nvidia.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle);
  nvidia.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle);
  if (major) format(device.architecture, sizeof device.architecture, "sm_%d%d", major, minor);
  CUuuid uuid;
  if (nvidia.cuDeviceGetUuid_v2(&uuid, handle) != CUDA_SUCCESS) return;
  char* out = stpcpy(device.uuid, "GPU");
  for (int byte = 0; byte < 16; ++byte) {
    bool dash = byte == 0 || byte == 4 || byte == 6 || byte == 8 || byte == 10;
    format(out, 4, dash ? "-%02x" : "%02x", static_cast<uint8_t>(uuid.bytes[byte]));
    out += strlen(out);
  }
}

const char* or_null(const char* text) { return *text ? text : nullptr; }

uint32_t enrol(uint32_t ordinal, const Device& device) {
  char name[128], folder[kPathBytes], driver[32];
  format(name, sizeof name, "device-%s", device.uuid);
  if (!*device.uuid)
    format(name, sizeof name, "device-%s-%d-%u", journal::boot_id(), getpid(), ordinal);
  DeviceEvent event{};
  int64_t key;
  if (!agreed_value(journal::folder(), name, key)) {
    format(folder, sizeof folder, "%s/devices", journal::folder());
    key = claim_number(folder, 1 << 20);
    // With no room on the disk for a claim, a key far from the claimed ones will do.
    if (key < 0) key = 1 << 20 | (hash_bytes(name, strlen(name)) & 0x3FFFFFFF);
    event.claimed = propose_value(journal::folder(), name, key);
  }
  event.memory_bytes = device.memory_bytes;
  event.device = key;
  event.ordinal = ordinal;
  event.compute_units = device.multiprocessors;
  event.backend = Backend::kNvidia;
  format(driver, sizeof driver, "CUDA %d.%d", nvidia.driver_version / 1000,
         nvidia.driver_version / 10 % 100);
  journal::stand(key, event, or_null(device.name), or_null(device.uuid),
                 or_null(device.architecture), driver, Text());
  return key;
}

}  // namespace

void restart() {
  for (Device& device : known) device.key_plus_one = 0;
}

void survey() {
  if (surveyed) return;
  calls::Unrecorded ours;
  Locked lock(devices_lock);
  int count = 0;
  if (surveyed || nvidia.cuDeviceGetCount(&count) != CUDA_SUCCESS) return;
  for (int ordinal = 0; ordinal < count && ordinal < kMostDevices; ++ordinal)
    ask_driver(ordinal, known[ordinal]);
  surveyed = true;
}

uint32_t key_of(uint32_t ordinal) {
  Device& device = known[ordinal % kMostDevices];
  if (!device.key_plus_one.load(std::memory_order_relaxed)) {
    Locked lock(devices_lock);
    if (!device.key_plus_one) device.key_plus_one = enrol(ordinal, device) + 1;
  }
  return device.key_plus_one.load(std::memory_order_relaxed) - 1;
}

bool is_in_use(uint32_t ordinal) { return known[ordinal % kMostDevices].key_plus_one != 0; }

void use_current() {
  calls::Unrecorded ours;
  decltype(&cuCtxGetDevice) get_device;
  CUdevice device;
  if (find_symbol(nvidia.driver, "cuCtxGetDevice", get_device) && !get_device(&device))
    key_of(device);
}

const char* uuid(uint32_t ordinal) { return known[ordinal % kMostDevices].uuid; }
const char* architecture(uint32_t ordinal) { return known[ordinal % kMostDevices].architecture; }
int multiprocessors(uint32_t ordinal) { return known[ordinal % kMostDevices].multiprocessors; }

}  // namespace wf::devices
