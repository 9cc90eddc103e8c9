"""Threads, signals, processes, and the order in which things end."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import mini_infer
import pytest
from mini_infer import _library

ENDLESS = {"prompts": ["a"] * 20000, "max_tokens": 500, "ignore_eos": True}


def wait_until_idle(model):
    """Steps in flight retire one for each question, at the least."""
    for _ in range(1000):
        engine = model.describe()["engine"]
        assert engine["requests"] == 0
        if engine["steps_in_flight"] == 0:
            break
    assert engine["free_cache_tokens"] == engine["cache_tokens"]


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "mini-infer"}


def test_threads_get_their_own_results_and_errors(model):
    def work(number):
        prompt = f"Chapter {number}. She"
        with pytest.raises(mini_infer.InputError, match=str(5000 + number)):
            model.generate(prompt, logit_bias={5000 + number: 1})
        next(model.stream(prompt))
        return model.generate(prompt, max_tokens=10).tokens, model.score(prompt).ranks, model.tokenize(prompt)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(32))) == list(map(work, range(32)))
    wait_until_idle(model)


def test_a_short_call_is_served_during_a_long_one(model):
    stream = model.stream(**ENDLESS)
    next(stream)
    assert len(model.generate("a", max_tokens=2).tokens) == 2
    assert model.describe()["engine"]["requests"] > 0
    stream.close()


@pytest.mark.parametrize("ending", ["close", "drop", "cycle", "never read"])
def test_an_abandoned_stream_frees_its_requests(model, ending):
    held = [model.stream(**ENDLESS)]
    if ending != "never read":
        next(held[0])
        assert model.describe()["engine"]["requests"] > 0
    if ending == "close":
        held[0].close()
    elif ending == "drop":
        held.clear()
    elif ending == "cycle":
        held.append(held)
        del held
        gc.collect()
    wait_until_idle(model)


def test_a_stream_keeps_its_model_open_and_no_longer(tiny):
    others = workers()
    stream = mini_infer.Model(tiny, threads=1).stream("It is", max_tokens=5)
    [worker] = workers() - others
    gc.collect()
    assert len(list(stream)[-1].result.tokens) == 5
    worker.join(60)
    assert not worker.is_alive()


def test_closing_frees_the_weights_though_exceptions_are_kept(tiny, monkeypatch):
    closed, release = [], _library.slow.minf_model_close
    monkeypatch.setattr(_library.slow, "minf_model_close", lambda model: closed.append(release(model)))
    kept = []
    with mini_infer.Model(tiny, threads=1) as model:
        for call in [
            model.profile,
            lambda: model.generate("a", logit_bias={9999: 1}),
            lambda: model.score(5),
        ]:
            with pytest.raises(mini_infer.Error) as caught:
                call()
            kept.append(caught)
        kept.append(model.stream(**ENDLESS))
        next(kept[-1])
        assert closed == []
    assert closed == [None]


def test_closing_ends_what_is_under_way(tiny):
    model = mini_infer.Model(tiny, threads=1, sequences=2)
    started, unread, dropped = (model.stream(**ENDLESS) for _ in range(3))
    next(started), next(dropped)
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(list, started)
        model.close()
        assert isinstance(reader.exception(), mini_infer.CancelledError)
    model.close()
    del dropped
    calls = [model.generate, model.stream, model.score, model.tokenize, lambda _: model.describe(), next]
    for call in calls:
        with pytest.raises(mini_infer.UsageError, match="the model is closed"):
            call(unread if call is next else "a")


@pytest.mark.parametrize("kind", [mini_infer.Tokenizer, mini_infer.Model])
def test_closing_while_other_threads_tokenize(tiny, kind):
    handle, running = kind(tiny), threading.Barrier(3)

    def work():
        running.wait()
        while True:
            assert len(handle.tokenize(" the" * 50000)) == 50000

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(work) for _ in range(2)]
        running.wait()
        handle.tokenize(" the" * 50000)
        handle.close()
        assert [type(future.exception()) for future in futures] == [mini_infer.UsageError] * 2


def test_a_step_releases_the_gil(python):
    """With no forced switches, the main thread can run during the job only where the worker lets go."""
    script = """
model = mini_infer.Model(TINY, threads=1, sequences=1)
sys.setswitchinterval(1000)
stream = model.stream(["a"] * 20, max_tokens=500, ignore_eos=True)
next(stream)
print(model.describe()["engine"]["requests"])
"""
    assert python(script) == "1\n"  # and it exits with the stream running


def test_ctrl_c_ends_a_call_and_the_model_goes_on(python):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
model = mini_infer.Model(TINY, threads=1, sequences=2)
def interrupt():
    while model.describe()["engine"]["requests"] == 0:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
for call in [
    lambda: model.generate(["a"] * 20000, max_tokens=500, ignore_eos=True),
    lambda: model.score([5] * 500000, stride=1),
]:
    threading.Thread(target=interrupt).start()
    try:
        call()
    except KeyboardInterrupt:
        print(model.describe()["engine"]["requests"], len(model.generate("a", max_tokens=3).tokens))
"""
    assert python(script) == "0 3\n0 3\n"


def test_ctrl_c_ends_the_opening(python):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
caught, reports = threading.Event(), []
def progress(*step):
    reports.append(step)
    os.kill(os.getpid(), signal.SIGINT)
    caught.wait()
try:
    mini_infer.Model(TINY, progress=progress)
except KeyboardInterrupt:
    caught.set()
    [thread.join() for thread in threading.enumerate()[1:]]
    print(len(reports))
"""
    assert python(script) == "1\n"


def test_a_forked_child_gets_an_error_not_a_hang(python):
    script = """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
model = mini_infer.Model(TINY, threads=2, device="cpu")
if os.fork() == 0:
    try:
        model.generate("a")
    except mini_infer.UsageError as error:
        print(error, model.tokenize(" the") != [])
    model.close()
    sys.exit()
print(os.wait()[1], len(model.generate("a", max_tokens=3).tokens))
"""
    assert python(script).endswith("in the process that uses it True\n0 3\n")
