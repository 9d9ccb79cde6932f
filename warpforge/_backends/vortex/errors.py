"""The Vortex runtime's errors, which carry HIP's numbers."""

import enum

from warpforge._errors import WarpForgeError


class Status(enum.IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_CONFIGURATION = 9
    INVALID_DEVICE_POINTER = 17
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    LAUNCH_FAILURE = 719
    NOT_SUPPORTED = 801


_MEANINGS = {
    Status.SUCCESS: "no error",
    Status.INVALID_VALUE: "an argument is not valid",
    Status.OUT_OF_MEMORY: "the device is out of memory",
    Status.INVALID_CONFIGURATION: "the device cannot run that grid, block or shared memory",
    Status.INVALID_DEVICE_POINTER: "the pointer is not in a live allocation",
    Status.NO_DEVICE: "no device could be opened",
    Status.INVALID_DEVICE: "there is no device of that number",
    Status.INVALID_IMAGE: "the kernel cannot be built, read or run on this device",
    Status.ILLEGAL_ADDRESS: "a kernel used memory that it may not",
    Status.LAUNCH_TIMEOUT: "a kernel ran out of time",
    Status.LAUNCH_FAILURE: "a kernel or the simulator failed",
    Status.NOT_SUPPORTED: "this version or device is not supported",
}


class VortexError(WarpForgeError):
    """A call to the Vortex backend failed. `code` is the number that HIP has for that fault."""

    __module__ = "warpforge"

    def __init__(self, message: str, code: int = Status.LAUNCH_FAILURE) -> None:
        super().__init__(message)
        self.code = int(code)


def meaning(code: int) -> str:
    return _MEANINGS[Status(code)] if code in _MEANINGS else f"unknown error {code!r}"
