"""When requests are due, and how real and emulated devices queue and batch them."""

import asyncio
import itertools
from functools import partial

import numpy as np
import pytest
from memory import on_fake_clock

from fedrig.datasets.tabular.encoding import Encoding
from fedrig.node.serving.batcher import Batcher
from fedrig.node.serving.emulated import EmulatedBatcher
from fedrig.node.serving.load_generator import schedule
from fedrig.protocols.emulation.profiles import Device
from fedrig.protocols.messages.inference import PredictRequest, TimedModel


def answers_to(dues, cores=1, batch_seconds=0.0, row_seconds=0.1, queue=1024):
    """Of a device that is ten times slower than the host."""
    model = TimedModel(
        outputs=np.ones((1, 2), np.float32), batch_seconds=batch_seconds, row_seconds=row_seconds
    )
    device, found = Device(idle_watts=0, busy_watts=0, slowdown=10, cores=cores), {}

    async def ask():
        batcher, loop = EmulatedBatcher(model, device, queue), asyncio.get_running_loop()
        for id, due in enumerate(dues):
            await asyncio.sleep(due - loop.time())
            request = PredictRequest(id=id, tier="edge", rows=np.zeros((1, 1)))
            batcher.ask(request, lambda answer: found.update({answer.id: (loop.time(), answer)}))
        await asyncio.sleep(1000)

    on_fake_clock(ask())
    return [found[id] for id in range(len(dues))]


def test_an_emulated_cores_waiting_time_is_that_of_an_m_d_1_queue():
    dues = schedule(20_000, 0.3, 1, False, np.random.default_rng(0))[0]
    answers = [answer for _, answer in answers_to(dues)]
    waits = [answer.queue_seconds for answer in answers]
    # Pollaczek and Khinchine: u S / (2 (1 − u)), with S = 1 s and u = 0.3. A request that shares a
    # batch starts sooner, by the work of those before it there.
    ahead = np.mean([(answer.batch - 1) / 2 for answer in answers])
    assert np.mean(waits) + ahead == pytest.approx(0.3 / (2 * 0.7), rel=0.05)


def test_cores_share_what_is_waiting_and_a_full_queue_refuses():
    found = answers_to([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6], cores=2, batch_seconds=0.05, queue=4)
    # Two start at once, and take 1.5 s. The first core then takes two of the four that wait, for
    # 2.5 s, and the second one of the two that are left, and then the last.
    assert [at for at, _ in found] == pytest.approx([1.5, 1.6, 4, 4, 3.1, 4.6, 0.6])
    assert [answer.refusal for _, answer in found] == [""] * 6 + ["busy"]


def test_periodic_patients_each_keep_their_period():
    dues, whose = schedule(50, 2.0, 5, True, np.random.default_rng(1))
    assert (np.diff(dues) >= 0).all() and dues[4] < 2.5
    for patient in range(5):
        assert np.diff(dues[whose == patient]) == pytest.approx([2.5] * 9)


@pytest.mark.parametrize("is_cheap", [False, True])
def test_waiting_questions_share_a_batch_and_a_full_queue_refuses_unless_the_model_is_cheap(
    is_cheap,
):
    def answerer(rows):
        return rows.astype(np.float32) * 2

    answerer.cpu_time = partial(next, itertools.count(0, 1e-6 if is_cheap else 1e-3))

    async def slowly(work, size):
        await asyncio.sleep(1)
        return work()

    async def crowd():
        answerer.encoding = Encoding(
            columns=[{"name": "a", "kind": "number"}], target="", classes=[]
        )
        replies, now = [], asyncio.get_running_loop().time
        server = Batcher(answerer, slowly, queue_rows=3)
        server.ask(PredictRequest(id=9, tier="edge", rows=np.zeros((1, 1))), lambda answer: None)
        await asyncio.sleep(2)  # it has now seen what a row costs
        for id in range(6):
            question = PredictRequest(id=id, tier="edge", rows=np.full((1, 1), float(id)))
            server.ask(question, lambda answer: replies.append((round(now()) - 2, answer)))
            await asyncio.sleep(0.01)
        await asyncio.sleep(5)
        return [(at, a.id, a.refusal or (a.batch, a.probabilities[0, 0])) for at, a in replies]

    at_once = (
        [(0, id, (3, 2 * id)) for id in (1, 2, 3)]
        if is_cheap
        else [(0, id, "busy") for id in (4, 5)]
    )
    later = (4, 5) if is_cheap else (1, 2, 3)
    assert on_fake_clock(crowd()) == [
        *at_once,
        (1, 0, (1, 0)),
        *[(2, id, (len(later), 2 * id)) for id in later],
    ]
