import base64
import io
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from policyserve.api.queries.policy_cache import Served
from policyserve.policy.file import Policy
from tests.support.encoder_environments import Spot
from tests.support.service import QUICK
from tests.support.wire import read_reply, request

PIXELS = Spot().reset(seed=0)[0]


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture(scope="module")
def path(service):
    service.train(env="Spot-v0", model="spot", steps=90, hyperparameters=QUICK, evaluation={"episodes": 2})
    return "/v1/models/spot/quantiles"


def test_lists_and_files_of_a_picture_give_the_same_answer(api, path):
    image = Image.fromarray(PIXELS)
    jpeg = file_of(image, "JPEG", quality=100, subsampling=0)
    forms = [PIXELS.tolist(), file_of(image), file_of(image.convert("RGBA")), f"data:image/png;base64,{file_of(image)}"]
    *exact, lossy = api.post(path, {"observations": [*forms, jpeg]})["results"]
    assert all(result == exact[0] for result in exact)
    assert api.post(path, {"observation": forms[1]})["distributions"] == exact[0]["distributions"]
    assert lossy["distributions"][0]["mean"] == pytest.approx(exact[0]["distributions"][0]["mean"], abs=0.02)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (file_of(Image.new("L", (4000, 3000))), "24 pixels high and 24 wide, got one of 3000 by 4000"),
        (file_of(Image.new("I;16", (24, 24))), "16-bit"),
        (file_of(Image.fromarray(PIXELS), "BMP"), "neither"),
        (file_of(Image.fromarray(PIXELS))[:200], "neither"),
        ("é", "neither"),
    ],
    ids=["size", "depth", "format", "cut", "text"],
)
def test_a_file_that_does_not_fit_is_refused(service, path, text, words):
    assert words in service.post(path, {"observation": text}, status=422)["detail"]


def test_pipelined_pictures_and_refusals_keep_their_order(service, path):
    whole = service.post(path, {"observation": PIXELS.tolist()})
    bodies = [{"observations": [PIXELS.tolist()] * 9}, {"observation": "é"}, {"observation": PIXELS.tolist()}]
    with socket.create_connection(("127.0.0.1", service.port), 30) as connection, connection.makefile("rb") as replies:
        connection.sendall("".join(request(path, body) for body in bodies).encode())
        many, refusal, one = (read_reply(replies)[2] for _ in bodies)
    assert [result["distributions"] for result in many["results"]] == [whole["distributions"]] * 9
    assert (refusal["status"], one) == (422, whole)


def test_a_picture_gets_the_same_action_alone_in_a_batch_and_in_a_crowd(service, path):
    path, pictures = path.replace("quantiles", "act"), [Spot().reset(seed=seed)[0] for seed in range(24)]
    files = [file_of(Image.fromarray(picture)) for picture in pictures]

    def action(file):
        return service.post(path, {"observation": file})["action"]

    with ThreadPoolExecutor(8) as crowd:
        crowded = list(crowd.map(action, files))
    assert list(map(action, files)) == crowded == service.post(path, {"observations": files})["actions"]


def test_an_imported_policy_never_skips_its_thread(service, path):
    served = Served("spot", 1, Policy(service.http.get("/v1/models/spot/versions/best/policy.onnx").content))
    assert served.acts_briefly
    served.policy.metadata = served.policy.metadata.model_copy(update={"imported": True})
    assert not served.acts_briefly
