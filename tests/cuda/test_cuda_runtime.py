"""What the back end asks of CUDA's runtime, which only the emulator can count or refuse."""

import gc

import pytest

from gptkern import GPT2, Config

TINY = Config(19, 64, 4, 1, 1)


def load():
    return GPT2.random(TINY, device="cuda")


def work(model):
    return (
        model.generate_ids([[1, 2]], 3),
        model([1, 2]).tolist(),
        model.score_ids([[1, 2]])[0].loss,
    )


@pytest.fixture
def count_calls(emulator):
    def count(action, *names):
        before = [emulator.emulator_calls(name.encode()) for name in names]
        action()
        after = [emulator.emulator_calls(name.encode()) for name in names]
        return [new - old for old, new in zip(before, after, strict=True)]

    return count


def test_a_cached_step_is_one_graph_and_no_copy(count_calls):
    model = load()
    model.generate_ids([[1, 2]], 3)
    names = "cudaGraphLaunch cudaLaunchKernelExC cudaMemcpyAsync cudaMalloc cudaStreamBeginCapture"
    short, long = (
        count_calls(lambda n=n: model.generate_ids([[1, 2]], n), *names.split()) for n in (3, 17)
    )
    assert (short[0], long[0]) == (2, 16)
    assert short[1:] == long[1:]
    assert long[3:] == [0, 0]


def test_early_starts_can_be_switched_off(count_calls, gpu, monkeypatch):
    def early_launches(choice):
        monkeypatch.setenv("GPTKERN_CUDA_EARLY_STARTS", choice)
        return count_calls(lambda: load().generate_ids([[1, 2]], 3), "early launch")[0]

    assert (early_launches("") > 0) == ("Hopper" in gpu)
    assert early_launches("0") == 0
    with pytest.raises(ValueError, match="GPTKERN_CUDA_EARLY_STARTS should be 0 or 1"):
        early_launches("off")


@pytest.mark.parametrize(
    "name",
    [
        "cudaMalloc",
        "cudaMemsetAsync",
        "cudaMemcpyAsync",
        "cudaMemcpy2DAsync",
        "cudaStreamSynchronize",
        "cudaLaunchKernelExC",
        "cudaStreamBeginCapture",
        "cudaStreamEndCapture",
        "cudaGraphInstantiateWithFlags",
        "cudaGraphLaunch",
    ],
)
def test_a_failed_call_raises_and_the_model_still_works(name, emulator, count_calls):
    model, results = load(), []
    (calls,) = count_calls(lambda: results.append(work(model)), name)
    assert calls > 0
    for skipped in sorted({0, calls // 3, calls // 2, calls - 1}):
        model = load()
        emulator.emulator_fail(name.encode(), skipped)
        with pytest.raises(
            MemoryError if name == "cudaMalloc" else RuntimeError,
            match=r"the GPU is out of memory|CUDA failed to .*: unknown error",
        ):
            work(model)
        assert work(model) == results[0]


def test_a_dropped_model_gives_its_memory_back(emulator):
    gc.collect()
    before = emulator.emulator_bytes_allocated()
    model = load()
    work(model)
    held = emulator.emulator_bytes_allocated()
    work(model)
    assert emulator.emulator_bytes_allocated() == held > before
    del model
    emulator.emulator_fail(b"cudaMalloc", 5)
    with pytest.raises(MemoryError):
        load()
    gc.collect()
    assert emulator.emulator_bytes_allocated() == before
