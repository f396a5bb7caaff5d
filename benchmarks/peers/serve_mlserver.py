"""MLServer, without its worker processes, which only cost time on one core. Argument: the port."""

import logging
import sys

import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceResponse, ResponseOutput

from benchmarks.peers.network import act


class Policy(MLModel):
    async def predict(self, payload):
        actions = act(payload.inputs[0].data.root)
        output = ResponseOutput(name="action", shape=[len(actions)], datatype="INT64", data=actions)
        return InferenceResponse(model_name=self.name, outputs=[output])


async def serve(port):
    settings = Settings(
        host="127.0.0.1",
        http_port=port,
        grpc_port=0,
        parallel_workers=0,
        debug=False,
        metrics_endpoint=None,
        gzip_enabled=False,
    )
    await MLServer(settings).start([ModelSettings(name="policy", implementation=Policy)])


if __name__ == "__main__":
    logging.disable(logging.INFO)
    uvloop.run(serve(int(sys.argv[1])))
