import gc
import threading
from concurrent.futures import ThreadPoolExecutor

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Graph, Model


def test_a_result_is_computed_once_kept_outside_the_model_and_freed_with_it():
    calls = []
    nothing = derived(lambda model: calls.append(model.opset))
    model = Model(Graph(), {"": 18}, 10)
    fields = dict(vars(model))
    assert nothing(model) is nothing(model) is None
    assert calls == [18]
    assert vars(model) == fields
    del model
    gc.collect()
    assert not nothing.known


def test_threads_that_compute_at_once_get_one_result():
    both_inside = threading.Barrier(2)
    racing = derived(lambda model: [both_inside.wait(60)])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(racing, [Model(Graph(), {}, 10)] * 2)
    assert first is second
