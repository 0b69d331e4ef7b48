import asyncio
from types import SimpleNamespace

from tailsnap.agent.capture.normal_calls import NormalCalls
from tailsnap.agent.model.normal import NormalCall


class Files:
    users = 0

    def retain(self):
        self.users += 1

    def release(self):
        self.users -= 1


def capture(files, service="shop", pid=1, length=5, size=4096):
    return SimpleNamespace(
        call=SimpleNamespace(trigger="t", function="handle", start=0, end=length, threshold=10),
        resource=lambda: {"service.name": service, "process.pid": pid},
        threads=[SimpleNamespace(pid=pid)],
        files=files,
        size=size,
        ending=None,
    )


def normal_calls(*samples):
    async def learn(normal, samples):
        assert len({id(sample.files) for sample in samples}) == 1
        return NormalCall(normal.calls + len(samples))

    calls = NormalCalls(learn)
    for sample in samples:
        calls.add(sample)
    return calls


def compared_with(calls, slow):
    return asyncio.run(calls.for_slow_call(slow)).calls


def test_a_programs_processes_are_averaged_together_and_other_programs_apart():
    one, two, other = Files(), Files(), Files()
    shop = [capture(one), capture(two, pid=2)] * 4
    calls = normal_calls(*shop, *[capture(other, "bank")] * 3, capture(one, length=50))
    assert compared_with(calls, capture(one)) == 8
    assert (one.users, two.users, other.users) == (0, 0, 3)
    assert compared_with(calls, capture(other, "bank")) == 3
    assert compared_with(calls, capture(other, "new")) == 0


def test_a_slow_call_does_not_wait_for_a_few_new_samples():
    files = Files()
    calls = normal_calls(*[capture(files)] * 32)
    assert compared_with(calls, capture(files)) == 32
    for _ in range(8):
        calls.add(capture(files))
    assert compared_with(calls, capture(files)) == 32
    asyncio.run(calls.catch_up())
    assert compared_with(calls, capture(files)) == 40


def test_samples_are_bounded_and_let_go_of_their_files():
    small, large = Files(), Files()
    calls = normal_calls(*[capture(small)] * 1000)
    assert small.users == 64
    for number in range(1000):
        calls.add(capture(large, f"service {number}", pid=2, size=128 << 10))
    assert large.users <= 128
    calls.process_gone(2)
    calls.release_gone()
    assert large.users == 0
    calls.close()
    assert small.users == 0
