"""Kernel names that fit on a line."""

import functools
import re

_TOKEN = re.compile(r"\(anonymous namespace\)::|\{lambda.*?#\d+\}|operator\(\)|[<>()]|[^<>(){]+|.")
_QUALIFIED_NAME = re.compile(r"(?:\w+::)*([A-Za-z_]\w*)")
# PyTorch and CUTLASS run everything through a few templates, whose arguments say what is computed.
_GENERIC = re.compile(
    r"\w*elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel|Kernel2?|device_kernel"
)
_TELLING = re.compile(r"(?i).*(functor|kernel|ops?$|_cuda|gemm|cutlass_|launch_).*")
_PLUMBING = re.compile(r"gpu_\w*kernel\w*|\w*naryFunctor|ReduceOp|\w*(OpList|OpScalar)\w*Functor")
_STANDARD_OPERATION = re.compile(r"std::(plus|minus|multiplies|divides)\b")


def _operation(arguments: str) -> str | None:
    for name in _QUALIFIED_NAME.findall(arguments):
        if _TELLING.fullmatch(name) and not _PLUMBING.fullmatch(name):
            return str(name)
    standard = _STANDARD_OPERATION.search(arguments)
    return standard[1] if standard else None


@functools.lru_cache(maxsize=8192)
def short_name(name: str) -> str:
    """`void at::native::gelu<float>(int)` is `gelu`. A name that is not C++ stays as it is."""
    if not name.endswith(")"):
        return name
    outside, arguments, depth = "", "", 0
    for token in _TOKEN.findall(name):
        if token == "(" and depth == 0:
            break
        depth += token in ("<", "(")
        if depth:
            arguments += token
        elif not token.startswith("(anonymous"):
            outside += token
        depth -= token in (">", ")")
    base = outside.rpartition(" ")[2].rpartition("::")[2]
    if not re.fullmatch(r"\w+", base):
        return name
    operation = _operation(arguments) if _GENERIC.fullmatch(base) else None
    return f"{base}<{operation}>" if operation else base
