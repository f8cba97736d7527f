"""A stand-in for one bucket of Google Cloud Storage, after the documentation of its XML API.

It keeps the habits that matter here: listed times have milliseconds, an object with
``Content-Encoding: gzip`` is unpacked unless the client accepts gzip, and completing a multipart
upload takes no precondition.
"""

import gzip
import hashlib
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

from services.mock import Reply


def _e_tag(body):
    return f'"{hashlib.md5(body).hexdigest()}"'


class FakeBucket:
    """An empty bucket, with the interface of ``services.s3.Bucket``."""

    url = "gs://bucket"

    def __init__(self, mock):
        self.endpoint, self.options = mock.url, self.options_at(mock.url)
        self._objects, self._uploads = {}, {}
        mock.fault = self._answer

    def options_at(self, endpoint):
        return {"base_url": endpoint, "bearer_token": "token", "disable_bulk_delete": "true"}

    def put(self, key, body, encoding=None):
        self._objects[key] = body, encoding

    def get(self, key):
        return self._objects[key][0]

    def keys(self):
        return sorted(self._objects)

    def _answer(self, request):
        url = urlsplit(request.path)
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if "list-type" in query:
            return self._list(query.get("prefix", ""))
        if "uploads" in query or "uploadId" in query:
            return self._multipart(request, key, query)
        if request.method == "PUT":
            if request.headers["x-goog-if-generation-match"] == "0" and key in self._objects:
                return 412
            source = unquote(request.headers.get("x-goog-copy-source", ""))
            self.put(key, self.get(source.removeprefix("bucket/")) if source else request.body)
            return Reply(200, headers={"ETag": _e_tag(self.get(key))})
        if key not in self._objects:
            return 404
        if request.method == "DELETE":
            del self._objects[key]
            return 204
        return self._read(request, *self._objects[key])

    def _list(self, prefix):
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><Size>{len(body)}</Size><ETag>{_e_tag(body)}</ETag>"
            "<LastModified>2026-01-01T00:00:00.678Z</LastModified></Contents>"
            for key, (body, _) in sorted(self._objects.items())
            if key.startswith(prefix)
        )
        return Reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    def _multipart(self, request, key, query):
        if "uploads" in query:
            upload = uuid.uuid4().hex
            self._uploads[upload] = {}
            return Reply(200, f"<Result><UploadId>{upload}</UploadId></Result>".encode())
        if query["uploadId"] not in self._uploads:
            return Reply(404, b"<Error><Code>NoSuchUpload</Code></Error>")
        if request.method == "PUT":
            self._uploads[query["uploadId"]][int(query["partNumber"])] = request.body
            return Reply(200, headers={"ETag": _e_tag(request.body)})
        parts = self._uploads.pop(query["uploadId"])
        if request.method == "POST":
            self.put(key, b"".join(parts[number] for number in sorted(parts)))
        return Reply(200, b"<Result><ETag>1</ETag></Result>")

    def _read(self, request, body, encoding):
        headers = {"ETag": _e_tag(body), "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if encoding == "gzip" and "gzip" not in request.headers.get("Accept-Encoding", ""):
            return Reply(200, gzip.decompress(body), headers | {"ETag": f"W/{_e_tag(body)}"})
        headers |= {"Content-Encoding": encoding} if encoding else {}
        if not request.headers["Range"]:
            return Reply(200, body, headers)
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
        return Reply(206, body[first : last + 1], headers)


@pytest.fixture
def gcs(start_mock):
    return FakeBucket(start_mock())
