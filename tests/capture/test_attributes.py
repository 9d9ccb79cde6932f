"""Values that JSON cannot hold as they are."""

import json
import weakref

from warpforge._capture.attributes import as_json


class Tensor:
    def __init__(self):
        self.looks = 0

    @property
    def shape(self):
        self.looks += 1
        return (3,)


def test_a_cycle_is_cut_where_it_closes():
    cycle = {"tensor": (tensor := Tensor())}
    cycle["self"] = cycle
    assert json.loads(as_json({"a": cycle})) == {"a": {"tensor": "Tensor(3,)", "self": "<dict>"}}
    assert tensor.looks < 10


def test_a_web_of_cycles_is_written_once():
    nodes = [[f"node {number}"] for number in range(7)]
    for node in nodes:
        node.extend(nodes)
    assert as_json({"a": nodes}).count(b"node") == len(nodes)


def test_a_nan_changes_nothing_around_it():
    shared = [1, Tensor()]
    fields = {"a": {"loss": float("nan"), (1, 2): shared, "again": (shared, float("inf"))}}
    stored = [1, "Tensor(3,)"]
    expected = {"a": {"loss": "nan", "(1, 2)": stored, "again": [stored, "inf"]}}
    assert json.loads(as_json(fields)) == expected


def test_a_refused_value_is_not_kept_alive():
    fields = {"a": [Tensor(), float("nan")]}
    tensor = weakref.ref(fields["a"][0])
    as_json(fields)
    del fields
    assert tensor() is None
