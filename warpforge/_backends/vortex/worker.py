"""The process that holds libvortex, which may abort or hang. It is run as a script.

It imports only the standard library, and little of that, so that it starts fast and records
nothing. A request is a method of `Library` and its arguments; the answer is whether it worked, and
its result or what went wrong. Both go over a socket, as the library prints to standard output.
"""

import _thread
import ctypes
import marshal
import os
import resource
import sys
import time

_WORD, _NUMBER, _HANDLE = ctypes.c_uint32, ctypes.c_uint64, ctypes.c_void_p
_SIGNATURES = {
    "vx_dev_open": (_HANDLE,),
    "vx_dev_close": (_HANDLE,),
    "vx_dev_caps": (_HANDLE, _WORD, _HANDLE),
    "vx_mem_reserve": (_HANDLE, _NUMBER, _NUMBER, ctypes.c_int, _HANDLE),
    "vx_mem_access": (_HANDLE, _NUMBER, _NUMBER, ctypes.c_int),
    "vx_mem_free": (_HANDLE,),
    "vx_copy_to_dev": (_HANDLE, _HANDLE, _NUMBER, _NUMBER),
    "vx_copy_from_dev": (_HANDLE, _HANDLE, _NUMBER, _NUMBER),
    "vx_start": (_HANDLE, _HANDLE, _HANDLE),
    "vx_ready_wait": (_HANDLE, _NUMBER),
    "vx_dcr_write": (_HANDLE, _WORD, _WORD),
    "vx_mpm_query": (_HANDLE, _WORD, _WORD, _HANDLE),
    "vx_dump_perf": (_HANDLE, _HANDLE),
}
_CAPABILITIES = 8  # Both versions have these. To ask for one that it lacks aborts.
_CLASS_REGISTER, _FIRST_COUNTER, _COUNTERS = 5, 0xB00, 32
_FOR_EVER_MS = 1 << 40  # The parent keeps the time.
_LINE_BUFFERED = 1
_libc = ctypes.CDLL(None)


class RefusedError(Exception):
    pass


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def _mapped_files() -> list[str]:
    with open("/proc/self/maps", "rb") as file:
        rows = (line.split(None, 5) for line in file.read().splitlines())
        return sorted({os.fsdecode(row[5]) for row in rows if row[5:] and row[5][:1] == b"/"})


def _discard_logs() -> None:
    """SimX logs every DRAM command, to files that it opens in the working directory."""
    here, nowhere = os.getcwd() + "/", os.open(os.devnull, os.O_WRONLY)
    for name in os.listdir("/proc/self/fd"):
        try:
            path = os.readlink(f"/proc/self/fd/{name}")
        except OSError:  # The listing's own.
            continue
        if path.startswith(here) and ".log" in os.path.basename(path):
            os.dup2(nowhere, int(name))
    os.close(nowhere)


class Library:
    """Memory is named by address. Each range lies in one reservation."""

    def __init__(self) -> None:
        self._device = _HANDLE()
        self._reserved: dict[int, tuple[int, ctypes.c_void_p]] = {}

    def load(self, path: str, others: list[str]) -> tuple[str, list[str], list[str]]:
        """Calls nothing. Gives its file, what it lacks of 2.x, and what it has of `others`."""
        try:
            self._library = library = ctypes.CDLL(path)
        except OSError as error:
            raise RefusedError(str(error)) from None
        if not os.path.isabs(path):  # The loader found it. Its link map holds an address, then it.
            path = os.fsdecode(ctypes.cast(library._handle, ctypes.POINTER(ctypes.c_char_p))[1])
        lacking = [name for name in _SIGNATURES if not hasattr(library, name)]
        return path, lacking, [name for name in others if hasattr(library, name)]

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name)
        function.argtypes = _SIGNATURES[name]
        if status := function(*arguments):
            raise RefusedError(f"{name} returned {status}")

    def _number(self, name: str, *arguments: int) -> int:
        value = _NUMBER()
        self._call(name, self._device, *arguments, ctypes.byref(value))
        return value.value

    def open(self) -> None:
        self._call("vx_dev_open", ctypes.byref(self._device))
        _discard_logs()

    def describe(self, driver_file: str) -> tuple[list[int], list[str]]:
        """Also keeps the driver loaded for good, so that a rebuild of it changes nothing here."""
        if any(os.path.basename(path) == driver_file for path in _mapped_files()):
            _libc.dlopen(os.fsencode(driver_file), os.RTLD_LAZY | os.RTLD_NOLOAD)
        return [self._number("vx_dev_caps", key) for key in range(_CAPABILITIES)], _mapped_files()

    def close(self) -> int:
        """Gives how many descriptors are still open."""
        self.release(list(self._reserved))
        self._call("vx_dev_close", self._device)
        return len(os.listdir("/proc/self/fd"))

    def reserve(self, ranges: list[tuple[int, int, int]]) -> None:
        for address, size, flags in ranges:
            handle = _HANDLE()
            self._call("vx_mem_reserve", self._device, address, size, flags, ctypes.byref(handle))
            self._reserved[address] = size, handle

    def release(self, addresses: list[int]) -> None:
        for address in addresses:
            self._call("vx_mem_free", self._reserved.pop(address)[1])

    def _place(self, address: int) -> tuple[ctypes.c_void_p, int]:
        start = max(start for start in self._reserved if start <= address)
        return self._reserved[start][1], address - start

    def permit(self, ranges: list[tuple[int, int, int]]) -> None:
        for address, size, flags in ranges:
            self._call("vx_mem_access", *self._place(address), size, flags)

    def write(self, pieces: list[tuple[int, bytes]]) -> None:
        for address, data in pieces:
            handle, offset = self._place(address)
            self._call("vx_copy_to_dev", handle, data, offset, len(data))

    def read(self, ranges: list[tuple[int, int]]) -> list[bytes]:
        pieces = []
        for address, size in ranges:
            data = ctypes.create_string_buffer(size)
            self._call("vx_copy_from_dev", data, *self._place(address), size)
            pieces.append(data.raw)
        return pieces

    def run(self, kernel: int, arguments: int, counter_class: int) -> tuple[int, int]:
        self._call("vx_dcr_write", self._device, _CLASS_REGISTER, counter_class)
        start_ns = _now()
        self._call("vx_start", self._device, self._place(kernel)[0], self._place(arguments)[0])
        self._call("vx_ready_wait", self._device, _FOR_EVER_MS)
        return start_ns, _now()

    def counters(self, cores: int) -> list[list[int]]:
        numbers = range(_FIRST_COUNTER, _FIRST_COUNTER + _COUNTERS)
        return [[self._number("vx_mpm_query", n, core) for n in numbers] for core in range(cores)]

    def dump(self) -> bytes:
        text, size = ctypes.c_char_p(), ctypes.c_size_t()
        _libc.open_memstream.restype = _HANDLE
        stream = _HANDLE(_libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
        self._call("vx_dump_perf", self._device, stream)
        _libc.fclose(stream)
        dumped = text.value or b""
        _libc.free(text)
        return dumped


def _leave(folder: str) -> None:
    """At once: the library's destructors would wait for a running kernel."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _watch(parent: int, folder: str) -> None:
    """Not PDEATHSIG, which comes when the thread that started us ends."""
    while os.getppid() == parent:
        time.sleep(0.2)
    _leave(folder)


def _serve(descriptor: int) -> None:
    library = Library()
    with open(descriptor, "rb") as requests, open(descriptor, "wb", closefd=False) as answers:
        while size := int.from_bytes(requests.read(8), "little"):
            name, arguments = marshal.loads(requests.read(size))
            try:
                answer = marshal.dumps((True, getattr(library, name)(*arguments)))
            except RefusedError as error:
                answer = marshal.dumps((False, str(error)))
            _libc.fflush(None)  # What it printed arrives before the answer.
            answers.write(len(answer).to_bytes(8, "little") + answer)
            answers.flush()


def main(descriptor: int, parent: int, folder: str) -> None:
    os.chdir(folder)
    os.set_inheritable(descriptor, False)
    # At 0, Linux still pipes a core to a handler such as systemd's. At 1 it makes none.
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (1 if hard else 0, hard))
    _libc.setvbuf(_HANDLE.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))
    _libc.prctl(15, b"warpforge-vx", 0, 0, 0)  # PR_SET_NAME, which threads inherit.
    _thread.start_new_thread(_watch, (parent, folder))
    try:
        _serve(descriptor)
    except (ConnectionError, EOFError):  # The parent died in the middle of a message.
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    _leave(folder)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
