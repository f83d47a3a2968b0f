"""The example ensemble, with the real all-MiniLM-L6-v2."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tritonclient.grpc
from client import embed
from conftest import ROOT
from download import download
from in_process import InProcess
from served import start_with_grpc

CLIENTS, CALLS = 8, 6
WORDS = "the a cat dog river naïve 東京 runs sleeps under over quickly green tensor seventeen , !".split()  # noqa: SIM905


def test_concurrent_clients_get_the_embeddings_of_one_process(repository):
    shutil.copytree(ROOT / "examples/embeddings/models", repository.root)
    download(repository.root)
    address = start_with_grpc(repository)
    assert not repository.not_ready("embed"), repository.log()

    def converse(seed):
        chance = random.Random(seed)
        with tritonclient.grpc.InferenceServerClient(address) as client:
            calls = []
            for _ in range(CALLS):
                lengths = [chance.choice([0, 3, 8, 8, 12, 12, 40]) for _ in range(chance.choice([1, 1, 2]))]
                sentences = [" ".join(chance.choices(WORDS, k=length)) for length in lengths]
                calls.append((sentences, embed(client, sentences)))
            return calls

    with ThreadPoolExecutor(CLIENTS) as pool:
        calls = [call for conversation in pool.map(converse, range(CLIENTS)) for call in conversation]
    reference = InProcess(repository.root, threads=1)
    for sentences, embeddings in calls:
        # A batch's size may change the order in which a sum is rounded.
        np.testing.assert_allclose(embeddings, reference.embed(sentences), rtol=0, atol=1e-6, strict=True)

    with tritonclient.grpc.InferenceServerClient(address) as client:
        (statistics,) = client.get_inference_statistics("encode").model_stats
        assert 0 < statistics.execution_count < CLIENTS * CALLS, "no requests shared a batch"
        sentences = ["A man is eating food.", "Somebody is having a meal.", "The train left on time."]
        first, alike, unlike = embed(client, sentences)
        assert first @ alike > 0.5 > 0.2 > first @ unlike
        assert embed(client, ["word " * 1000]).shape == (1, 384)
