"""The bucket's own record of expiry: only what a ring has dropped before it was sent."""

from warpforge._journal import expiry
from warpforge._journal.expiry import Expired
from warpforge._store import parts, remnants
from warpforge._store.arrays import batch_of_rows
from warpforge._store.bucket import Bucket
from warpforge._store.manifest import Manifest
from warpforge._store.parts import Part

DELIVERY = "upload"


def part_name(table: str, slot: int) -> str:
    """Each writer has its own, as each host uploads its own writers."""
    return f"{table}/expired-{slot:05d}.parquet"


def unsent(held: Manifest, local: Expired) -> Expired | None:
    """The writer's new record, if more has expired of what the bucket's manifest lacks."""
    first = held.next_segment
    new = ([max(low, first), high] for low, high in local.runs if high >= first)
    runs = expiry.joined([*held.expired, *new])
    if runs == held.expired:
        return None
    if runs == local.runs:
        return local
    count = sum(high - low + 1 for low, high in runs)
    return Expired(runs, segments=count, events=None, unexported={DELIVERY: count})


def unsent_end(held: Manifest, slot: int, last_segment: int, retired: Expired) -> Expired:
    """For a retired writer. Nothing says any more how many segments it had."""
    rows = {
        table: [row for row in found if row.get("process_id") == slot]
        for table, found in retired.rows.items()
    }
    runs = expiry.joined([*held.expired, [held.next_segment, last_segment]])
    return Expired(runs, events=None, rows=rows)


def end_loss(held: Manifest, slot: int, *, was_owed: bool) -> tuple[Part, bytes]:
    """A part of `losses` to go with `unsent_end`, which can count nothing."""
    detail = f"this process expired, from segment {held.next_segment} on, before it was uploaded"
    reasons = ["expired", *["expired_unexported"] * was_owed]
    rows = [{"reason": reason, "detail": detail, "process_id": slot} for reason in reasons]
    content = bytes(parts.encode("losses", [batch_of_rows("losses", rows)]))
    return Part(
        "losses", held.next_part, len(rows), len(content), parts.digest(content), 0, -1
    ), content


def store(bucket: Bucket, slot: int, record_name: str, record: Expired, manifest: Manifest) -> None:
    """With its rows, which WarpForge works out for itself, for other readers of Parquet."""
    files = remnants.contents({slot: record}, Expired(), {slot: manifest.holes()})
    for table in sorted({*files, *remnants.KEPT_TABLES}):
        if table in files:
            bucket.write(part_name(table, slot), files[table])
        else:
            bucket.delete(part_name(table, slot))
    bucket.write(record_name, record.encode())
