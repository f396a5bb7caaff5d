import numpy as np

from policyserve.encoding.actions import action_codec
from policyserve.encoding.episodes import Episode
from policyserve.encoding.history import History
from policyserve.encoding.observations import ObservationCodec
from policyserve.schema.hyperparameters import Context, Hyperparameters
from policyserve.schema.spaces import Box, Discrete
from policyserve_trainer.logs.dynamics import Dynamics
from policyserve_trainer.logs.fitting import Fitter
from policyserve_trainer.logs.parts import Steps


def test_a_grid_of_bytes_may_fall():
    codec = ObservationCodec(Box(low=0, high=255, shape=[16, 16], dtype="uint8"))
    rows = np.repeat([[9], [8], [7]], codec.width, axis=1).astype(codec.working_dtype)
    episodes = [Episode(rows, np.zeros(2, np.int64), np.zeros(2), False)] * 10
    steps, inputs = Steps(episodes, History(codec, action_codec(Discrete(n=2)), 1)), np.zeros((20, 1), np.float32)
    config = Hyperparameters.resolve(Context("default", "qrdqn", 1, True, 1), {})
    model = Dynamics(steps, inputs, codec, Fitter(config, np.random.default_rng(0), lambda: None))
    np.testing.assert_array_equal(model.advance(steps.observations, inputs, np.arange(20)), steps.next_observations)
