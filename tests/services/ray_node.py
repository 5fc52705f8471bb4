"""Runs one Ray node until it is killed, in the way that `ray.cluster_utils` starts those of Ray's own tests.

`ray start --address` is of no use here: it refuses while Ray is confined to loopback addresses.
"""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

options = json.loads(sys.argv[1])
node = Node(RayParams(**options), head="gcs_address" not in options, spawn_reaper=False)
print("the node is up", flush=True)
signal.pause()
