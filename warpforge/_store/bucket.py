"""A place in object storage, through pyarrow's file system. Importing this is quick.

Keys, region and endpoint come from the AWS_* variables and files, and never from a URL: URLs are
printed, and stored in traces.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from warpforge._errors import WarpForgeError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_SECRET_VARIABLES = ("AWS_SESSION_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID")
_CONNECT_S, _STALL_S, _ATTEMPTS = 5, 20, 3
_EXAMPLE = "s3://bucket/runs/a"
_NO_BUCKET = r"NO_SUCH_BUCKET|NoSuchBucket"
_DENIED = r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|HTTP status 40[13]"


class BucketError(WarpForgeError):
    """A request has failed. The same one may work later."""

    is_lasting = False  # It needs someone to mend the keys or to make the bucket.


def is_url(path: object) -> bool:
    """Of any scheme, so that `gs://x` is refused by name and never taken for a folder."""
    return isinstance(path, str) and bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path))


def checked_url(url: str) -> str:
    """Without a final slash. An error never repeats what could be a secret."""
    scheme, _, rest = url.partition("://")
    if scheme != "s3":
        what = f"{scheme}:// is not supported" if is_url(url) else f"{url!r} is not a URL"
        raise WarpForgeError(f"{what}: give one such as {_EXAMPLE}")
    name, *steps = rest.rstrip("/").split("/")
    if "@" in name or ":" in name or "?" in rest:
        raise WarpForgeError(
            f"an s3:// URL holds only a bucket and a path, as in {_EXAMPLE}: put the rest in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL"
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise WarpForgeError(f"{url!r} names no bucket: give a URL such as {_EXAMPLE}")
    if {"", ".", ".."} & {*steps} or not rest.isprintable():
        raise WarpForgeError(f"{url!r} has an empty, dotted or unprintable step in its path")
    return url.rstrip("/")


def endpoint() -> str | None:
    """The server's base URL, unless it is AWS itself."""
    name = next((name for name in _ENDPOINT_VARIABLES if os.environ.get(name)), None)
    if name is None:
        return None
    with contextlib.suppress(ValueError):
        url = urlsplit(os.environ[name])
        is_plain = url.hostname and url.port != 0 and "@" not in os.environ[name] and not url.query
        if url.scheme in ("http", "https") and is_plain:
            return f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"
    raise WarpForgeError(f"{name} must be a URL with no keys in it, such as http://localhost:8333")


@functools.lru_cache(4)
def _client(base_url: str | None, *what_it_depends_on: object) -> "FileSystem":
    """Shared, as each looks for keys and opens connections of its own."""
    try:
        from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem
    except ImportError:
        raise WarpForgeError("this pyarrow was built without S3: install PyPI's") from None
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    scheme, _, server = (base_url or "https://").partition("://")
    return S3FileSystem(
        region=region or ("us-east-1" if server else None),
        scheme=scheme,
        endpoint_override=server or None,
        connect_timeout=_CONNECT_S,
        request_timeout=_STALL_S,
        retry_strategy=AwsStandardS3RetryStrategy(_ATTEMPTS),
        allow_delayed_open=True,  # One request for a small object, and not three.
        tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE") or None,
    )


class Bucket:
    """The objects under one URL. Names are relative to it, and failures are `BucketError`."""

    def __init__(self, url: str) -> None:
        self.url = checked_url(url)
        self.path = self.url.removeprefix("s3://")  # As `filesystem` takes it.
        self._endpoint = endpoint()

    @functools.cached_property
    def filesystem(self) -> "FileSystem":
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        return _client(self._endpoint, settings, os.getpid())

    def key(self, name: str) -> str:
        return f"{self.path}/{name}" if name else self.path

    def _reason(self, error: Exception) -> str:
        text, server = " ".join(str(error).split()), self._endpoint or "AWS"
        if re.search(_NO_BUCKET, text):
            return f"{server} has no bucket {self.path.partition('/')[0]!r}"
        if re.search(_DENIED, text):
            return (
                f"{server} denies access: check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "AWS_PROFILE, and what they are allowed"
            )
        if "NETWORK_CONNECTION" in text:
            cause = re.search(r"curlCode: \d+, ([^;]*)", text)
            return f"{server} does not answer" + (f" ({cause[1]})" if cause else "")
        for name in _SECRET_VARIABLES:  # A server may repeat what it was sent.
            text = text.replace(secret, f"${name}") if (secret := os.environ.get(name)) else text
        return f"{server} answered: {text.rpartition('AWS Error ')[2][:300]}"

    @contextlib.contextmanager
    def explaining(self, action: str = "read") -> Iterator[None]:
        """For any use of `filesystem`."""
        import pyarrow as pa

        try:
            yield
        except (OSError, pa.ArrowException) as error:
            failure = BucketError(f"cannot {action} {self.url}: {self._reason(error)}")
            failure.is_lasting = bool(re.search(f"{_DENIED}|{_NO_BUCKET}", str(error)))
            raise failure from error

    def require_bucket(self) -> None:
        """A bucket that is not there lists as empty, and some servers make it at a write."""
        from pyarrow.fs import FileType

        with self.explaining("use"):
            try:
                found = self.filesystem.get_file_info(self.path.partition("/")[0])
            except OSError as error:
                if re.search(_DENIED, str(error)):  # Keys can be limited to a path in it.
                    return
                raise
            if found.type == FileType.NotFound:
                raise FileNotFoundError("NO_SUCH_BUCKET")

    def _entries(self, folder: str, *, recursive: bool) -> "Iterator[tuple[str, FileInfo]]":
        from pyarrow.fs import FileSelector

        base = self.key(folder)
        with self.explaining():
            found = self.filesystem.get_file_info(FileSelector(base, True, recursive))
        return ((info.path.removeprefix(f"{base}/"), info) for info in found)

    def names(self, folder: str = "") -> list[str]:
        """The objects and folders directly in a folder."""
        return sorted(name for name, _ in self._entries(folder, recursive=False))

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Of all objects below a folder, by their path from it."""
        entries = self._entries(folder, recursive=True)
        return {name: info.size for name, info in entries if info.is_file}

    def read(self, name: str) -> bytes | None:
        """None if there is no such object."""
        with (
            self.explaining(),
            contextlib.suppress(FileNotFoundError),
            self.filesystem.open_input_file(self.key(name)) as file,
        ):
            return bytes(file.read())
        return None

    def write(self, name: str, content: bytes) -> None:
        """The object appears whole, or not at all."""
        import pyarrow as pa

        owned = pa.allocate_buffer(len(content))  # For the reason that `parts.decode` gives.
        memoryview(owned).cast("B")[:] = content
        with (
            self.explaining("write to"),
            self.filesystem.open_output_stream(self.key(name), compression=None) as file,
        ):
            file.write(owned)

    def delete(self, name: str) -> None:
        with self.explaining("delete from"), contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self.key(name))
