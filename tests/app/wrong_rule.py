WRONG_RULE = """
import passlens

@passlens.rule(passlens.op("Relu", "x", as_="relu"))
def drop_relu(match):
    "Wrongly takes Relu for a no-op."
    relu = match["relu"]
    return passlens.Patch("No need.", remove=[relu], rewire={relu.outputs[0]: relu.inputs[0]})
"""
