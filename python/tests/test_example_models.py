import asyncio

import numpy as np
from conftest import ROOT, fails
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier


def test_the_example_models(repository):
    repository.root = ROOT / "examples/models"
    shout = repository.serve("shout")
    response = shout.call({"text": ["straße", ""]})
    assert (response["loud"].tolist(), response["length"].tolist()) == ([b"STRASSE", b""], [6, 0])
    with fails("INVALID_ARGUMENT", "utf-8"):
        shout.call({"text": [b"\xff"]})

    words = repository.world.connect("words").stream({"text": ["one by one"]})
    assert [response["word"][0] for response in words] == [b"one", b"by", b"one"]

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
