"""Stands in for a GPU build of onnxruntime. Everything really runs on the CPU provider."""

from types import SimpleNamespace

from passlens.runtime.execution.providers import CPU, CUDA, TENSORRT, import_onnxruntime

KERNELS = [  # Of the pretended CUDA provider.
    ("Conv", (1, 99), "float"),
    ("Gemm", (1, 99), "float"),
    ("Relu", (1, 99), "float"),
    ("Shape", (1, 99), "float"),
    ("Neg", (1, 99), "float16"),
    ("Abs", (6, 12), "float"),
]
TAKEN = {TENSORRT: {"Conv"}, CUDA: {"Conv", "Gemm", "Relu"}}


def install(set_attribute=setattr):
    """Returns a list that gets the settings and the providers of each session."""
    onnxruntime, opened = import_onnxruntime(), []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, source, settings, providers, **keywords):
            self.chain = dict(providers)
            opened.append((settings, self.chain))
            if TENSORRT in self.chain and settings.optimized_model_filepath:
                raise RuntimeError("Unable to serialize model as it contains compiled nodes.")
            super().__init__(source, settings, providers=[CPU], **keywords)

        def get_providers(self):
            return list(self.chain)

        def get_provider_graph_assignment_info(self):
            return [
                SimpleNamespace(ep_name=self.taker(part.get_nodes()[0]), get_nodes=part.get_nodes)
                for part in super().get_provider_graph_assignment_info()
            ]

        def taker(self, node):
            return next((p for p in self.chain if node.op_type in TAKEN.get(p, ())), CPU)

    kernels = [
        SimpleNamespace(
            provider=CUDA,
            domain="",
            op_name=op,
            version_range=versions,
            type_constraints={"T": [f"tensor({elem_type})"]},
        )
        for op, versions, elem_type in KERNELS
    ]
    state = onnxruntime.capi.onnxruntime_pybind11_state
    set_attribute(state, "get_all_opkernel_def", lambda: kernels)
    set_attribute(onnxruntime, "InferenceSession", Session)
    set_attribute(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    set_attribute(onnxruntime, "preload_dlls", lambda: opened.append("preloaded"))
    return opened
