"""Runs commands against a storage emulator, and prints what came of them. It is started without a network."""

import gzip
import json
import os
import re
import sys
import time
from contextlib import suppress
from http.server import HTTPServer
from pathlib import Path

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects

corpus, table, scratch = map(Path, sys.argv[1:])
ADDRESS = "http://127.0.0.1:9023"
os.environ.update(STORAGE_EMULATOR_HOST=ADDRESS, TENSORSTORE_GCS_HTTP_URL=ADDRESS, TENSORSTORE_GCS_BACKEND="gcs")
os.environ.update(GOOGLE_AUTH_TOKEN_FOR_TESTING="none", NO_GCE_CHECK="true", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")
os.environ.update(GCE_METADATA_HOST="127.0.0.1:9", GCE_METADATA_IP="127.0.0.1:9")
HTTPServer.request_queue_size = 1000  # a checkpoint opens many connections at once


def with_generation(download):
    """TensorStore needs a header that the emulator leaves out."""

    def answer(request, response, storage):
        download(request, response, storage)
        if response.status < 300:
            found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = found["generation"]

    return answer


def with_closing_return(decode):
    """gcsfs closes an upload with a bare line feed, and the emulator's parser then drops a last byte of 13."""
    return lambda data, handler: re.sub(rb"\n(--[ -~]+--\s*)\Z", rb"\r\n\1", decode(data, handler) or b"")


objects.download = with_generation(objects.download)
server._decode_raw_data = with_closing_return(server._decode_raw_data)
HTTPServer.handle_error = lambda *_: None  # clients hang up on a 404


def on_machine(name, config):
    """Each has a cache of its own."""
    os.environ["LMJAX_CACHE"] = str(scratch / name)
    try:
        return lmjax.run(config)
    except lmjax.UserError as error:
        return str(error)


def refuse(*_):
    raise AssertionError("made again")


with server.create_server("127.0.0.1", 9023, in_memory=True, default_bucket="lab"):
    import lmjax
    from lmjax.data.corpus import shards, token_cache
    from lmjax.io import buckets
    from lmjax.workdir import bucket_lock
    from lmjax.workdir.local_copy import open_folder
    from tests.support import tiny_finetuning, tiny_pretraining

    buckets.write("gs://lab/corpus/part/text.gz", gzip.compress(corpus.read_bytes()))
    for end in b"\0\n\r-":
        buckets.Directory("gs://lab").write_bytes("bytes", content := b"\r\n\n\r" + bytes([end]))
        assert buckets.Directory("gs://lab").read_bytes("bytes") == content
    buckets.upload(table, "gs://lab/table.csv")
    run = tiny_pretraining("gs://lab/corpus/", "gs://lab/run", {"data.cache": "gs://lab/cache"})
    found = {"parts": [on_machine(f"part{n}", lmjax.PrepareConfig(**vars(run), parts=2, part=n)) for n in (1, 0)]}
    shards.Shards._tokenize = token_cache.train_tokenizer = refuse
    found["first"], found["again"] = on_machine("a", run), on_machine("b", run)
    found["other"] = on_machine("b", lmjax.override(run, {"train.seed": 1}))
    found["taken"] = on_machine("b", lmjax.override(run, {"data.train": "gs://lab/absent"}))
    found["names"] = [blob.relative_to("gs://lab/run") for blob in buckets.list_blobs("gs://lab/run")]

    buckets.delete(
        [*buckets.list_blobs("gs://lab/run/model"), *buckets.list_blobs("gs://lab/run/checkpoints/12/optimizer")]
    )
    lmjax.load("gs://lab/run").save(scratch / "checkpoint")

    bucket_lock.RENEWAL_SECONDS = 0.2
    with open_folder("gs://lab/run"):
        found["second"] = on_machine("c", run)
    with suppress(lmjax.RunError), open_folder("gs://lab/silent") as folder:
        (folder.path / "result.json").touch()
        while locks := buckets.list_blobs("gs://lab/silent"):  # as a newcomer does with a lock that has expired
            buckets.delete(locks)
            time.sleep(0.5)
    found["silent"] = [blob.name for blob in buckets.list_blobs("gs://lab/silent")]

    bucket_lock.EXPIRY_SECONDS = 1
    buckets.write(f"gs://lab/run/.locks/{'0' * 32}", b"of a run that was killed")
    buckets.write("gs://lab/run/checkpoints/10/params/_METADATA", b"of a save that was killed")
    for place in ("checkpoints", "checkpoints/mine", "checkpoints/11", "checkpoints/4", "model", ".locks"):
        buckets.write(f"gs://lab/run/{place}/notes.txt", b"mine")
    found["resumed"] = on_machine("c", lmjax.override(run, {"train.keep_checkpoints": 1}))
    found["after"] = [blob.relative_to("gs://lab/run") for blob in buckets.list_blobs("gs://lab/run")]
    lmjax.load("gs://lab/run").save(scratch / "model")
    found["tuned"] = on_machine(
        "d", tiny_finetuning("gs://lab/run", "gs://lab/table.csv", "gs://lab/tuned", {"train.steps": 2})
    )
    found["report"] = [blob.name for blob in buckets.list_blobs("gs://lab/tuned/report")]
print(json.dumps(found))
