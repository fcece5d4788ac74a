from dataclasses import replace

import passlens
from passlens.runtime.passes.manager import Rounds, pipeline, run_stages
from passlens.runtime.passes.stage import PassContext
from tests.models import text_model

BODY = "g (float[2] x) => (float[2] y) { a = Identity(x)  y = Relu(a) }"


class Relabel:
    def run(self, model, context):
        for doc in ("first", "second"):
            before, model = model, replace(model, doc=doc)
            yield passlens.Step(doc, before, model)


def test_stages_chain_in_any_order_and_may_yield_many_steps():
    seen, stages = [], [Relabel(), Rounds(pipeline(passes=["remove_no_ops"])), Relabel()]
    trace = run_stages(passlens.load(text_model(BODY)), stages, seen.append)
    names = [step.name for step in trace.steps if step.changed]
    assert names == ["first", "second", "remove_no_ops", "first", "second"]
    assert [step.before for step in seen] == [trace.original, *(s.after for s in trace.steps[:-1])]
    assert trace.model.op_counts() == {"Relu": 1}


def test_the_workspace_is_kept_for_one_model_and_its_budget_for_the_run():
    context, model = PassContext(), passlens.load(text_model(BODY))
    first = context.workspace(model)
    first.spare_bytes = 5
    assert context.workspace(model) is first
    second = context.workspace(other := replace(model, doc="changed"))
    assert (second.snapshot(), second.spare_bytes) == (other, 5)
