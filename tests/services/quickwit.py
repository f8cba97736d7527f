"""A stand-in for Quickwit's metastore service, written from Quickwit's source. It is not Quickwit.

It refuses what the real one refuses, and like it never looks at a file. Merges and the janitor run
when a test says so.
"""

import copy
import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc import StatusCode

import sortsplit as ss

ULID = "01JGZ5K3W0Q8M4T7B2N6X9C1DE"
DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
REQUIRED = {
    *("split_id", "index_uid", "time_range", "num_rows", "size_bytes", "metric_names"),
    *("low_cardinality_tags", "high_cardinality_tag_keys", "created_at"),
}
RANGES = {"time_range", "delete_opstamp", "update_timestamp", "create_timestamp"}
# The fields of each message, in the order of their numbers. A star marks a repeated one.
MESSAGES = {
    "IndexUid": ["index_id", "incarnation_id"],
    "IndexMetadata": ["index_id"],
    "IndexMetadataReply": ["index_metadata_serialized_json"],
    "Stage": ["index_uid", "*splits_metadata_json"],
    "StageReply": [],
    "Publish": ["index_uid", "*staged_split_ids", "*replaced_split_ids", "delta", "token"],
    "PublishReply": [],
    "List": ["index_uid", "query_json"],
    "ListReply": ["*splits_serialized_json"],
}


def message_classes():
    file, kinds = descriptor_pb2.FileDescriptorProto(), descriptor_pb2.FieldDescriptorProto
    file.name, file.syntax = "metastore.proto", "proto3"
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, text in enumerate(fields, 1):
            field = message.field.add(name=text.lstrip("*"), number=number)
            field.label = kinds.LABEL_REPEATED if "*" in text else kinds.LABEL_OPTIONAL
            field.type = kinds.TYPE_BYTES if text == "incarnation_id" else kinds.TYPE_STRING
            if text == "index_uid":
                field.type, field.type_name = kinds.TYPE_MESSAGE, ".IndexUid"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in MESSAGES}


class Metastore:
    """``before[verb]`` and ``after[verb]`` hold functions that each run for one call."""

    def __init__(self, folder, port=0, credentials=None, max_bytes=20 << 20):
        self.folder, self.indexes, self.splits = folder, {}, {}
        self.before, self.after, self.calls = defaultdict(list), defaultdict(list), []
        self.backend, self.merges, self.max_bytes = "postgres", 0, max_bytes
        self._lock, self._classes = threading.Lock(), message_classes()
        methods = {"IndexMetadata": ("IndexMetadata", None)}
        for verb in ("Stage", "Publish", "List"):
            methods |= {f"{verb}{kind}Splits": (verb, kind) for kind in ("Metrics", "Sketch")}
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(
                partial(self._handle, verb, kind), self._classes[verb].FromString
            )
            for name, (verb, kind) in methods.items()
        }
        service = "quickwit.metastore.MetastoreService"
        self._server = grpc.server(
            ThreadPoolExecutor(4),
            [grpc.method_handlers_generic_handler(service, handlers)],
            options=[("grpc.max_receive_message_length", 20 << 20), ("grpc.so_reuseport", 0)],
        )
        address = f"127.0.0.1:{port}"
        if credentials:
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self.url = f"http://127.0.0.1:{self.port}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def create(self, index_id="metrics-fleet", *, uri=None, retention=None, **parquet_indexing):
        """Make an index, and give the destination for it."""
        (self.folder / index_id).mkdir(parents=True, exist_ok=True)
        config = {
            "index_id": index_id,
            "index_uri": uri or (self.folder / index_id).as_uri(),
            "indexing_settings": {"parquet_indexing": parquet_indexing} if parquet_indexing else {},
            "retention": retention and {"period": retention, "schedule": "hourly"},
        }
        self.indexes[index_id] = {"index_uid": f"{index_id}:{ULID}", "index_config": config}
        return ss.Quickwit(self.url, index_id)

    def published(self, index_id="metrics-fleet"):
        return [
            split["metadata"]
            for split in self.splits.values()
            if split["state"] == "Published"
            and split["metadata"]["index_uid"] == self.indexes[index_id]["index_uid"]
        ]

    def path(self, split):
        return self.folder / split["index_uid"].split(":")[0] / f"{split['split_id']}.parquet"

    def read(self, splits):
        """The rows of splits, whose metadata has to be true of their files."""
        tables = [pq.read_table(self.path(split)) for split in splits]
        for split, table in zip(splits, tables, strict=True):
            secs, start = table["timestamp_secs"].to_pylist(), split["window_start"]
            assert split["time_range"] == {"start_secs": min(secs), "end_secs": max(secs) + 1}
            assert start <= min(secs) <= max(secs) < start + split["window_duration_secs"]
            assert split["size_bytes"] == self.path(split).stat().st_size
            assert split["num_rows"] == table.num_rows
            assert set(split["metric_names"]) == set(table["metric_name"].to_pylist())
        return pa.concat_tables(tables, promote_options="default")

    def merge(self, index_id="metrics-fleet"):
        """Replace the published splits of each window that has several with one."""
        windows = defaultdict(list)
        for split in self.published(index_id):
            windows[split["window_start"]].append(split)
        for inputs in (inputs for inputs in windows.values() if len(inputs) > 1):
            self.merges += 1
            table = self.read(inputs)
            merged = copy.deepcopy(inputs[0]) | {
                "split_id": f"metrics_7{self.merges:025}",
                "num_merge_ops": 1,
                "num_rows": table.num_rows,
                "metric_names": list({n for split in inputs for n in split["metric_names"]}),
                "time_range": {
                    "start_secs": min(split["time_range"]["start_secs"] for split in inputs),
                    "end_secs": max(split["time_range"]["end_secs"] for split in inputs),
                },
            }
            pq.write_table(table, self.path(merged))
            merged["size_bytes"] = self.path(merged).stat().st_size
            self.splits[merged["split_id"]] = {"state": "Published", "metadata": merged}
            for split in inputs:
                self.splits[split["split_id"]]["state"] = "MarkedForDeletion"

    def sweep(self):
        """Delete what is marked or was left staged, with its files."""
        for split_id, split in [*self.splits.items()]:
            if split["state"] != "Published":
                self.path(split["metadata"]).unlink()
                del self.splits[split_id]

    def _handle(self, verb, kind, request, context):
        self.calls.append(verb)
        if self.before[verb]:
            self.before[verb].pop(0)(context)
        with self._lock:
            fields = getattr(self, f"_{verb.lower()}")(request, kind, context)
        if self.after[verb]:
            self.after[verb].pop(0)(context)
        reply = self._classes[f"{verb}Reply"](**fields).SerializeToString()
        if len(reply) > self.max_bytes:
            context.abort(StatusCode.OUT_OF_RANGE, "encoded message length too large")
        return reply

    def _uid(self, request, context):
        uid = request.index_uid
        if len(uid.incarnation_id) != 16:
            context.abort(StatusCode.INTERNAL, "the handler panicked")
        number = int.from_bytes(uid.incarnation_id, "big")
        text = f"{uid.index_id}:" + "".join(
            DIGITS[number >> 5 * (25 - at) & 31] for at in range(26)
        )
        if self.indexes.get(uid.index_id, {}).get("index_uid") != text:
            context.abort(StatusCode.NOT_FOUND, f"index `{uid.index_id}` not found")
        return text

    def _indexmetadata(self, request, _, context):
        if request.index_id not in self.indexes:
            context.abort(StatusCode.NOT_FOUND, f"index `{request.index_id}` not found")
        return {"index_metadata_serialized_json": json.dumps(self.indexes[request.index_id])}

    def _stage(self, request, kind, context):
        self._uid(request, context)
        splits = [json.loads(text) for text in request.splits_metadata_json]
        for split in splits:
            if (
                REQUIRED - split.keys()
                or len(split["split_id"]) > 50
                or "\\u0000" in json.dumps(split)
            ):
                context.abort(StatusCode.INTERNAL, "failed to deserialize or store the split")
            if self.splits.get(split["split_id"], {"state": "Staged"})["state"] != "Staged":
                context.abort(StatusCode.INVALID_ARGUMENT, "split is not in Staged state")
        for split in splits:
            self.splits[split["split_id"]] = {"state": "Staged", "metadata": split, "kind": kind}
        return {}

    def _of_index(self, request, kind, context):
        uid = self._uid(request, context)
        return {
            split_id: split
            for split_id, split in self.splits.items()
            if (split["metadata"]["index_uid"], split.get("kind", "Metrics")) == (uid, kind)
        }

    def _publish(self, request, kind, context):
        splits = self._of_index(request, kind, context)
        if any(splits.get(own, {}).get("state") != "Staged" for own in request.staged_split_ids):
            is_postgres = self.backend == "postgres"
            code = StatusCode.NOT_FOUND if is_postgres else StatusCode.INVALID_ARGUMENT
            context.abort(code, "splits are not staged")
        for split_id in request.staged_split_ids:
            splits[split_id]["state"] = "Published"
        return {}

    def _list(self, request, kind, context):
        query = json.loads(request.query_json)
        if (RANGES | {"index_uid", "mature"}) - query.keys():
            context.abort(StatusCode.INTERNAL, "failed to deserialize the query")
        start, end = (
            unbounded if bound == "Unbounded" else bound["Included"]
            for bound, unbounded in zip(
                map(query["time_range"].get, ("start", "end")), (0, 2**63), strict=True
            )
        )
        found = [
            (
                split_id,
                {"state": split["state"], "update_timestamp": 0, "metadata": split["metadata"]},
            )
            for split_id, split in self._of_index(request, kind, context).items()
            if split["state"] in (query.get("split_states") or [split["state"]])
            and split["metadata"]["time_range"]["start_secs"] <= end
            and start <= split["metadata"]["time_range"]["end_secs"]
        ]
        if self.backend == "postgres":
            after = query.get("after_split_id") or ""
            found = sorted(pair for pair in found if pair[0] > after)[: query.get("limit")]
        return {"splits_serialized_json": [json.dumps(split) for _, split in found]}


@pytest.fixture
def quickwit(tmp_path):
    """A metastore without indexes."""
    server = Metastore(tmp_path / "quickwit")
    yield server
    server.stop()
