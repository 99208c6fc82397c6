"""One of two hosts with two devices each. It prints what `test_scale.py` checks, as JSON."""

import json
import sys
from collections import Counter

import jax
import numpy as np
from jax.experimental import mesh_utils

import lmjax
from lmjax.training import hosts, sharding
from lmjax.training.batch_layout import BatchLayout
from lmjax.training.host_status import HostStatus, HostStatusSync
from lmjax.training.mesh import make_mesh

COMPILED = "/jax/core/compile/backend_compile_duration"
CACHE_REQUEST = "/jax/compilation_cache/compile_requests_use_cache"


def interleave_hosts():
    """Makes every later mesh alternate between the hosts, and out of their order, as the rings of a TPU slice can."""
    create = mesh_utils.create_hybrid_device_mesh

    def interleaved(*arguments, **options):
        grid = create(*arguments, **options)
        return grid.ravel()[[3, 1, 2, 0]].reshape(grid.shape)

    mesh_utils.create_hybrid_device_mesh = interleaved


def main(host, model_folder, folder):
    events = Counter()
    jax.monitoring.register_event_listener(lambda name, **_: events.update([name]))
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.update([name]))
    seen = {}

    # As a user's program may: it connects the hosts itself, and compiles something before it calls lmjax.
    jax.config.update("jax_compilation_cache_dir", f"{folder}/compiled{host}")
    jax.distributed.initialize("127.0.0.1:7070", 2, host, cluster_detection_method="deactivate")
    jax.jit(lambda x: x + 1)(0)
    seen["cache_requests_before_joining"] = events[CACHE_REQUEST]
    hosts.initialize(lmjax.TrainConfig())
    events.clear()

    slice_of = np.vectorize(lambda device: device.slice_index)
    seen["machines"] = {shards: slice_of(make_mesh(shards).devices).tolist() for shards in (1, 2, 4)}
    interleave_hosts()

    for loading_host in range(2):  # They take turns, so a load that needed the other host would never end.
        if host == loading_host:
            model = lmjax.load(model_folder)
            jax.block_until_ready(model.weights)
        hosts.all_gather(None)
    seen["vectors"] = model.embed(["The goat and the barn.", "The whale."]).tolist()

    rows = BatchLayout(make_mesh(2), num_micro_batches=2).put(np.arange(1, 12))
    seen["rows"] = sharding.to_host(rows).tolist()

    clock = HostStatusSync(HostStatus(0, 0, 0))
    clock.update([HostStatus(0, 2, 0.25), HostStatus(15, 1, 0.5)][host])
    seen["clock"] = clock.update(HostStatus(0, 0, 0))

    seen["compiled"] = events[COMPILED]
    seen["cache_requests"] = events[CACHE_REQUEST]
    hosts.all_gather(None)
    print(json.dumps(seen))


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
