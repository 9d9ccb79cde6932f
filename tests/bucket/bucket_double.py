"""A folder that stands in for a bucket, so that a test can look at it after every request."""

import threading
from unittest import mock

from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from warpforge._store import bucket


class BucketDouble:
    """`url` is the folder `folder`. No request leaves the process."""

    def __init__(self, root, monkeypatch):
        self.url, self.folder = "s3://double/run", root / "double" / "run"
        self.folder.parent.mkdir(parents=True)
        self.reads, self.changes = [], []
        self.after_change = lambda: None
        self._one_at_a_time = threading.Lock()
        files = SubTreeFileSystem(str(root), LocalFileSystem())
        read, write, delete = bucket.Bucket.read, bucket.Bucket.write, bucket.Bucket.delete

        def noted_read(place, name):
            self.reads.append(name)
            return read(place, name)

        def noted(change):
            def call(place, name, *content):
                with self._one_at_a_time:
                    (root / place.key(name)).parent.mkdir(parents=True, exist_ok=True)
                    change(place, name, *content)
                    self.changes.append(name)
                    self.after_change()

            return call

        monkeypatch.setattr(bucket, "_client", mock.Mock(return_value=files))
        monkeypatch.setattr(bucket.Bucket, "read", noted_read)
        monkeypatch.setattr(bucket.Bucket, "write", noted(write))
        monkeypatch.setattr(bucket.Bucket, "delete", noted(delete))
