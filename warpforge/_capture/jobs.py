"""Which job this process is a rank of, going by what its launcher has left in the environment.

Only hashes of those values reach a trace.
"""

import contextlib
import hashlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warpforge._journal import host
from warpforge._schema.events import ENVIRONMENT

VARIABLE = "WARPFORGE_JOB"
# A job that Slurm requeues keeps its id, and is another job here.
_ALLOCATION = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID")
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE")
_RANKS = (*ENVIRONMENT["rank"], "LOCAL_RANK", "PALS_RANKID")
_TORCHRUN_OPTIONS = ("nnodes", "rdzv_id", "rdzv_endpoint", "master_addr", "master_port")


@dataclass(frozen=True, kw_only=True)
class Job:
    key: str  # The same for all of its ranks.
    # This rank's place. To find it taken is to find another launch. None if any may join.
    seat: str | None
    folder: str | None = None  # A name for its trace, if its ranks should agree on one.
    is_unique: bool = False  # No other launch can have this key.
    may_replace: bool = False  # A taken seat is its own if the job is still running.
    agent: str | None = None  # What started it on this host, and outlives a restart of the ranks.


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def _values(*names: str) -> tuple[str | None, ...]:
    return tuple(map(os.environ.get, names))


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else None


def _ancestors(*, with_self: bool = False) -> Iterator[tuple[int, int]]:
    """The pid and start time of this process's parent, and of a few of its own."""
    pid = os.getpid() if with_self else os.getppid()
    for _ in range(6):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            yield pid, int(fields[19])
        except (OSError, IndexError):
            return
        pid = int(fields[1])


def _has_our_rank(pid: int) -> bool:
    ours = {os.fsencode(f"{name}={os.environ[name]}") for name in _RANKS if name in os.environ}
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        return bool(ours) and ours <= {*file.read().split(b"\0")}
    return False


def age_s(*, with_wrappers: bool) -> float:
    """Of this process, or of the outermost script that was started as the same rank."""
    age_s = math.inf
    for pid, ticks in _ancestors(with_self=True):
        if pid != os.getpid() and not (with_wrappers and _has_our_rank(pid)):
            break
        age_s = host.now() / 1e9 - ticks / os.sysconf("SC_CLK_TCK")
    return age_s


def _meeting_place() -> object:
    """A loopback address is the default of unrelated jobs, and is another place on each host."""
    is_loopback = re.fullmatch(r"localhost|127\.[0-9.]+|::1", os.environ.get("MASTER_ADDR", ""))
    return _values(*_RENDEZVOUS), is_loopback and host.boot_id()


def _ranked(kind: str, identity: object, size: int | None, *, is_unique: bool) -> Job:
    key = _hash(kind, identity, _values(*_ALLOCATION))
    folder = None if size == 1 else f"{kind}-{key[:8]}"
    return Job(key=key, seat=_hash(key, _values(*_RANKS)), folder=folder, is_unique=is_unique)


def _named(command: Sequence[str]) -> Job | None:
    if not (name := os.environ.get(VARIABLE)):
        return None
    key = _hash("named", name)
    return Job(key=key, seat=None, folder=f"job-{key[:8]}", is_unique=True)


def _torchrun_worker(command: Sequence[str]) -> Job | None:
    """The run id is `none` or the user's, unless torchrun made one up for a single node."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or _number("RANK") is None:
        return None
    run = _hash(_values("TORCHELASTIC_RUN_ID", *_ALLOCATION))
    # Each agent makes a folder with a random name for its logs: FOLDER/attempt_N/RANK/error.json.
    logs = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("attempt_")[0]
    is_one_node = _number("GROUP_WORLD_SIZE") == 1
    key = _hash(run, _meeting_place(), is_one_node and logs)  # A restart can change the place.
    agent = host.boot_id(), logs or next(_ancestors(), None)
    is_elastic = bool(_number("TORCHELASTIC_MAX_RESTARTS"))
    folder = f"torchrun-{(run if is_elastic else key)[:8]}"
    return Job(
        key=key,
        seat=_hash(key, _number("RANK")),
        folder=folder if is_elastic or _number("WORLD_SIZE") != 1 else None,
        may_replace=is_elastic and not is_one_node,
        agent=_hash(run, agent),
    )


def _hydra_address() -> bytes | None:
    """MPICH's launcher exports no id, but tells its proxy on each host where to call back."""
    for pid, _ in _ancestors():
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                found = re.search(
                    rb"hydra_pmi_proxy\0(?:.*\0)?--control-port\0([^\0]+)", file.read()
                )
        except OSError:
            break
        if found:
            return found[1]
    return None


def _mpi(command: Sequence[str]) -> Job | None:
    """Slurm's step is no part of it: mpirun starts its daemons on the other hosts in one."""
    size = next(filter(None, map(_number, ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"))), None)
    if os.environ.get("PMIX_NAMESPACE", "").startswith("slurm."):  # From `srun --mpi=pmix`.
        return None
    if _number("OMPI_COMM_WORLD_RANK") is not None or _number("PMIX_RANK") is not None:
        ids = _values("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
        return _ranked("mpi", ids, size, is_unique=True) if any(ids) else None
    if _number("PMI_RANK") is not None and (address := _hydra_address()):
        return _ranked("mpi", (address, size), size, is_unique=False)  # Ports are used again.
    return None


def _slurm_step(command: Sequence[str]) -> Job | None:
    job, step = _number("SLURM_JOB_ID"), _number("SLURM_STEP_ID")
    if job is None or step is None or (_number("SLURM_STEP_NUM_TASKS") or 0) < 2:
        return None
    found = _ranked("slurm", step, None, is_unique=True)
    return Job(key=found.key, seat=found.seat, folder=f"slurm-{job}.{step}", is_unique=True)


def _torchrun_options(command: Sequence[str]) -> dict[str, str] | None:
    """Those before the script, of `torchrun` or of `python -m torch.distributed.run`."""
    names = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
    words = [os.path.basename(word) for word in command]
    if (first := next((at for at, word in enumerate(words) if word in names), None)) is None:
        return None
    wanted = (*_TORCHRUN_OPTIONS, "node_rank", "rdzv_backend")
    options = {name: os.environ.get(f"PET_{name.upper()}", "") for name in wanted}
    rest = command[first + 1 :]
    for at, word in enumerate(rest):
        if not word.startswith("-") and (word.endswith(".py") or not rest[at - 1].startswith("-")):
            break
        name, equals, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and (name := name.replace("-", "_")) in options:
            options[name] = value if equals else "".join(rest[at + 1 : at + 2])
    return options


def _torchrun_node(command: Sequence[str]) -> Job | None:
    """`warpforge run -- torchrun --nnodes N`, on each node. They all wait for the last to come."""
    options = _torchrun_options(command)
    if not options or options["nnodes"] in ("", "1", "1:1"):
        return None
    key = _hash([options[name] for name in _TORCHRUN_OPTIONS], _values(*_ALLOCATION))
    is_static = options["rdzv_backend"] in ("", "static")
    seat = _hash(key, (options["node_rank"] or "0") if is_static else host.host_name())
    return Job(key=key, seat=seat, folder=f"torchrun-{key[:8]}", may_replace=not is_static)


def _rendezvous(command: Sequence[str]) -> Job | None:
    """PyTorch's `env://`, which many launchers and operators set up."""
    size = _number("WORLD_SIZE") or 0
    if _number("RANK") is None or size < 2 or not all(_values(*_RENDEZVOUS)):
        return None
    return _ranked("job", _meeting_place(), size, is_unique=False)


def _siblings(command: Sequence[str]) -> Job | None:
    """Ranks that any one process has started on this host."""
    parent = next(_ancestors(), None)
    if parent is None or all(_number(name) is None for name in ENVIRONMENT["rank"]):
        return None
    return _ranked("siblings", (host.boot_id(), parent), 1, is_unique=False)  # It may be a shell.


# The first to know decides, so a launcher comes before those that it may be started by.
_LAUNCHERS = (_named, _torchrun_worker, _mpi, _slurm_step, _torchrun_node, _rendezvous, _siblings)


def current(command: Sequence[str] = ()) -> Job | None:
    """`command` is what this process is about to run and record."""
    return next(filter(None, (launcher(command) for launcher in _LAUNCHERS)), None)
