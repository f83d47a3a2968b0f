import asyncio

import numpy as np
from conftest import ROOT, fails
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier


def check_running_stats(model):
    """More streams than the seats of both instances, all at once, against NumPy over each stream so far."""

    async def stream(number):
        rng = np.random.default_rng(number)
        chunks = [rng.normal(number, 1 + number, (1, rng.integers(1, 400))).astype(np.float32) for _ in range(10)]
        for index, chunk in enumerate(chunks):
            params = {"sequence_id": f"stream {number}", "sequence_start": index == 0, "sequence_end": index == 9}
            response = await model.acall({"samples": chunk}, params=params)
            so_far = np.concatenate(chunks[: index + 1], axis=1).astype(np.float64)
            assert np.allclose([response["mean"], response["variance"]], [[[so_far.mean()]], [[so_far.var()]]], 1e-10)

    async def streams():
        await asyncio.gather(*map(stream, range(100)))

    asyncio.run(streams())


def test_the_example_models(repository):
    repository.root = ROOT / "examples/models"
    shout = repository.serve("shout")
    response = shout.call({"text": ["straße", ""]})
    assert (response["loud"].tolist(), response["length"].tolist()) == ([b"STRASSE", b""], [6, 0])
    with fails("INVALID_ARGUMENT", "utf-8"):
        shout.call({"text": [b"\xff"]})

    words = repository.world.connect("words").stream({"text": ["one by one"]})
    assert [response["word"][0] for response in words] == [b"one", b"by", b"one"]

    assert not repository.not_ready("--wait", "100s")
    check_running_stats(repository.world.connect("running_stats", wait=100))
    instances = next(model for model in repository.world.status()["models"] if model["name"] == "running_stats")
    assert all(instance["calls"] for instance in instances["instances"]) and len(instances["instances"]) == 2

    images, truth = load_digits(return_X_y=True)
    in_process = KNeighborsClassifier(algorithm="kd_tree").fit(images[:1000], truth[:1000])
    digits = repository.world.connect("digits", wait=100)

    async def classify():
        return await asyncio.gather(*(digits.acall({"image": image.reshape(1, 8, 8)}) for image in images[1000:]))

    responses = asyncio.run(classify())
    answers = np.concatenate([response["digit"] for response in responses])
    assert answers.tolist() == in_process.predict(images[1000:])[:, None].tolist()
    assert np.array_equal(
        [response["probabilities"][0] for response in responses], in_process.predict_proba(images[1000:])
    )
    assert (answers[:, 0] == truth[1000:]).mean() > 0.9
