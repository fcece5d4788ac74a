"""Turns our options into onnxruntime's: those of the session, and those of each provider."""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Mapping
from typing import Any

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.execution.builtin.kernel_choice import NUMPY, with_kernels
from passlens.runtime.execution.options import Options, OptionWarning, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, CPU, CUDA, TENSORRT, provider_chain

LEVEL = "graph_optimization_level"
DRAWN, DEPLOYED = "As drawn", "As deployed"
"""Without and with onnxruntime's own optimizations."""

_COUNTS = ("threads", "intra_op_num_threads", "inter_op_num_threads")
_SWITCHES = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_deterministic_compute",
)
_CHOICES = {
    "execution_mode": (
        "ExecutionMode",
        {"sequential": "ORT_SEQUENTIAL", "parallel": "ORT_PARALLEL"},
    ),
    "execution_order": (
        "ExecutionOrder",
        {name: name.upper() for name in ("default", "priority_based", "memory_efficient")},
    ),
    LEVEL: (
        "GraphOptimizationLevel",
        {"none": "ORT_DISABLE_ALL"}
        | {name: f"ORT_ENABLE_{name.upper()}" for name in ("basic", "extended", "all")},
    ),
}
"""By key: onnxruntime's enumeration, and its names for our values. The first is our default."""
_SESSION_KEYS = (*_COUNTS, *_SWITCHES, *_CHOICES)

_ENTRY_AREAS = ("session.", "optimization.", "mlas.", "ep.")
_ENTRIES = re.compile(
    r"""session\.(
        disable_(prepacking|quant_qdq|double_qdq_remover|cpu_ep_fallback|aot_function_inlining)
        | disable_(qdq_constant_folding|model_compile)
        | enable_(quant_qdq_cleanup|dq_matmulnbits_fusion)
        | (intra|inter)_op\.(allow_spinning|spin_duration_us|spin_backoff_max) | force_spinning_stop
        | intra_op_thread_affinities | dynamic_block_base | set_denormal_as_zero
        | use_env_allocators | use_device_allocator_for_initializers | prepack\.enable_parallel
        | strict_shape_type_inference | allow_released_opsets_only | graph_optimizations_loop_level
        | qdqisint8allowed | x64quantprecision | qdq_matmulnbits_(accuracy_level|block_size)
    ) | optimization\.(
        enable_(gelu_approximation|cast_chain_elimination) | disable_specified_optimizers
        | constant_folding_max_output_size_in_bytes
    ) | mlas\.(enable_gemm_fastmath_arm64_bfloat16|disable_kleidiai|use_lut_gemm) | ep\..+""",
    re.VERBOSE,
)
"""onnxruntime takes any configuration entry and has no list to ask, so a slip would be silent."""

_WORD_BOOLEANS = {
    "OpenVINOExecutionProvider": re.compile(r"(enable|disable)_.+"),
    "DmlExecutionProvider": re.compile(r"(enable|disable)_.+"),
    "ACLExecutionProvider": re.compile(r"enable_.+"),
    TENSORRT: re.compile(
        r"trt_(.+_enable|int8_use_native_calibration_table|dump_subgraphs|dump_ep_context_model"
        r"|force_sequential_engine_build|force_timing_cache|layer_norm_fp32_fallback"
        r"|detailed_build_log|engine_hw_compatible)"
    ),
}
"""The options that take only `True` or `False`. All other Booleans are written 1 or 0."""
_TRUTH = {"1": True, "true": True, "0": False, "false": False}


def session_options(onnxruntime: Any, options: ProviderOptions) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    if "threads" in options and "intra_op_num_threads" in options:
        raise PasslensError("threads and intra_op_num_threads are the same option. Give one.")
    threads, intra, inter = (options.integer(key) or 0 for key in _COUNTS)
    settings.intra_op_num_threads, settings.inter_op_num_threads = threads or intra, inter
    for key, (enumeration, names) in _CHOICES.items():
        name = _choice(options, key, names)
        setattr(settings, key, getattr(getattr(onnxruntime, enumeration), name))
    for key in options.keys() & _SWITCHES:
        setattr(settings, key, _truth(key, options[key]))
    # Idle threads would otherwise spin on into the turn of the next model.
    for key, value in {"session.force_spinning_stop": "1", **options}.items():
        if key.startswith(_ENTRY_AREAS):
            try:
                settings.add_session_config_entry(key, _as_digit(value))
            except RuntimeError as error:
                raise PasslensError(f'onnxruntime refuses the option "{key}": {error}') from error
    return settings


def provider_list(provider: str, options: ProviderOptions) -> list[tuple[str, dict[str, str]]]:
    """The provider and those that it falls back to, each with the options that are meant for it."""
    options.integer("device_id")
    chain: dict[str, dict[str, str]] = {name: {} for name in provider_chain(provider)}
    for key, value in _provider_options(options).items():
        takers = [provider]
        if provider == TENSORRT and CUDA in chain and not key.startswith("trt_"):
            takers = [provider, CUDA] if key in ("device_id", "user_compute_stream") else [CUDA]
        for taker in takers:
            in_words = taker in _WORD_BOOLEANS and _WORD_BOOLEANS[taker].fullmatch(key)
            chain[taker][key] = str(_truth(key, value)) if in_words else _as_digit(value)
    return list(chain.items())


def option_warnings(provider: str, options: ProviderOptions) -> list[str]:
    """A sentence for each option that onnxruntime may drop in silence."""
    if provider == BUILTIN:
        return []
    ignored = _provider_options(options) if provider == CPU else {}
    unknown = [k for k in options if k.startswith(_ENTRY_AREAS) and not _ENTRIES.fullmatch(k)]
    return [f'The option "{key}" has no effect on the CPU provider.' for key in ignored] + [
        f'The option "{key}" is unknown. It is passed on, and onnxruntime may ignore it.'
        for key in unknown
    ]


def warn_of_options(provider: str, options: ProviderOptions) -> None:
    for text in option_warnings(provider, options):
        warnings.warn(text, OptionWarning, stacklevel=2)


def as_deployed(options: Options) -> ProviderOptions:
    """With onnxruntime's own default, all optimizations, unless the user has chosen a level."""
    return ProviderOptions({LEVEL: "all"}).updated(options)


def for_verifying(provider: str, options: Options) -> ProviderOptions:
    """Exact arithmetic that is the same on every machine, unless the user asks otherwise.

    The last bits of compiled kernels depend on the CPU, and CUDA keeps only 10 bits of mantissa.
    """
    if provider_chain(provider) == [BUILTIN]:
        return with_kernels(options, NUMPY)
    exact = {"use_tf32": 0} if CUDA in provider_chain(provider) else {}
    return ProviderOptions(exact).updated(options)


def _provider_options(options: ProviderOptions) -> dict[str, str]:
    rest = {
        key: value
        for key, value in options.items()
        if key not in _SESSION_KEYS and not key.startswith(_ENTRY_AREAS)
    }
    for key in rest:
        if difflib.get_close_matches(key, _SESSION_KEYS, cutoff=0.85):
            raise unknown_name("option", key, _SESSION_KEYS)
    return rest


def _choice(options: ProviderOptions, key: str, choices: Mapping[str, str]) -> str:
    given = options.get(key, next(iter(choices)))
    if given.upper() in choices.values():
        return given.upper()
    if given.lower() not in choices:
        raise PasslensError(f'The option {key} takes {", ".join(choices)}, not "{given}".')
    return choices[given.lower()]


def _truth(key: str, value: str) -> bool:
    if value.lower() not in _TRUTH:
        raise PasslensError(f'The option {key} takes 1, 0, true or false, not "{value}".')
    return _TRUTH[value.lower()]


def _as_digit(value: str) -> str:
    return str(int(_TRUTH[value.lower()])) if value.lower() in _TRUTH else value
