// zlib's CRC-32, eight bytes at a time. The collector may need nothing but libc.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace wf {

struct CrcTables {
  uint32_t entry[8][256]{};
  constexpr CrcTables() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
      entry[0][byte] = crc;
    }
    for (int lane = 1; lane < 8; ++lane) {
      for (uint32_t byte = 0; byte < 256; ++byte) {
        uint32_t below = entry[lane - 1][byte];
        entry[lane][byte] = (below >> 8) ^ entry[0][below & 0xFF];
      }
    }
  }
};
inline constexpr CrcTables kCrcTables;

inline uint32_t crc32(uint32_t crc, const void* data, size_t size) {
  const auto& table = kCrcTables.entry;
  auto* bytes = static_cast<const uint8_t*>(data);
  crc = ~crc;
  for (; size >= 8; size -= 8, bytes += 8) {
    uint64_t word;
    memcpy(&word, bytes, 8);
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < 8; ++lane) crc ^= table[7 - lane][(word >> (8 * lane)) & 0xFF];
  }
  for (; size; --size, ++bytes) crc = (crc >> 8) ^ table[0][(crc ^ *bytes) & 0xFF];
  return ~crc;
}

}  // namespace wf
