"""mosec. Arguments: the port, and the largest batch."""

import sys

import orjson
from mosec import Server, Worker

from benchmarks.peers.network import act


class Policy(Worker):
    def deserialize(self, data):
        return orjson.loads(data)["observation"]

    def forward(self, data):
        actions = act(data)
        return actions if self.max_batch_size > 1 else actions[0]

    def serialize(self, data):
        return orjson.dumps({"action": data})


if __name__ == "__main__":
    port, batch = sys.argv[1:]
    # mosec takes its settings from the command line.
    sys.argv[1:] = ["--address", "127.0.0.1", "--port", port]
    server = Server()
    server.append_worker(Policy, max_batch_size=int(batch), max_wait_time=1)
    server.run()
