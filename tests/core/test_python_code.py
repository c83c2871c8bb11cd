import gc
import time
from concurrent.futures import ThreadPoolExecutor

from pytest_youbencha.core.python_code import parse_python


def test_threads_can_parse_at_once():
    def let_another_thread_run(phase, info):
        time.sleep(0.0001)

    code = "x = [[[1, 2], {'a': f(b)}]]\n" * 300
    gc.callbacks.append(let_another_thread_run)
    try:
        with ThreadPoolExecutor(3) as threads:
            modules = list(threads.map(parse_python, [code] * 6))
    finally:
        gc.callbacks.remove(let_another_thread_run)

    assert [len(module.body) for module in modules] == [300] * 6
