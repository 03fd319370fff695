"""What the frameworks' calls do: which start CUDA, which name a device, and which start a program.

A name is the dotted path that a call resolves to. A method of an unknown object is `?.method`.
"""

import re

from gpuprofile.doctor.tables import RELEASES


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))


# What snippets use without showing the import.
USUAL_NAMES = {"tf": "tensorflow", "jnp": "jax.numpy"}

# What scripts call the result of argparse.
PARSED_OPTIONS = ("args", "arg", "opt", "opts", "options", "flags", "FLAGS", "config", "cfg", "params")

FRAMEWORK_OF = {name: own for own, row in RELEASES.items() for name in (own, *row["built_on_it"])}

_TF = r"tensorflow\.(?:compat\.v[12]\.)?"
_TF_CONFIG = _TF + r"config\.(?:experimental\.)?"

# torch.cuda.device_count is not among these: it asks NVML.
STARTS_CUDA = _any(
    r"torch\.cuda\.(?:is_available|init|current_device|set_device|synchronize|mem_get_info|is_bf16_supported"
    r"|get_device_\w+|\w+Tensor|Stream|current_stream|set_per_process_memory_fraction)",
    r"(?!torch\.cuda$).*\.cuda",
    _TF_CONFIG + r"(?:list_\w+_devices|[gs]et_visible_devices|set_memory_growth)",
    _TF + r"(?:test\.(?:is_gpu_available|gpu_device_name)|(?:Interactive)?Session|distribute\.\w+Strategy)",
    r".*\bdevice_lib\.list_local_devices",
    r"jax\.(?:(?:local_)?devices|(?:local_)?device_count|default_backend|device_put|random\.\w+)",
    r"jax\.numpy\.(?:(?:as)?array|ones|zeros|full|eye|arange|linspace|dot|matmul)",
    r"cupy\.(?:(?:as)?array|ones|zeros|empty|arange|random\.\w+|cuda\.runtime\.getDevice\w*)",
    r"numba\.cuda\.(?:is_available|detect|select_device|to_device|get_current_device)",
    r"pycuda\.driver\.init",
    r"accelerate\.Accelerator|transformers\.(?:Seq2Seq)?TrainingArguments",
)
# In TensorFlow 1 these only add to a graph.
STARTS_CUDA_IF_EAGER = _any(
    _TF + r"(?:constant|ones|zeros|range|Variable|matmul|add|reduce_\w+|convert_to_tensor|device)",
    _TF + r"(?:random\.(?:normal|uniform)|data\.Dataset\.\w+)",
    _TF + r"keras\.(?:models\.)?(?:Sequential|Model|load_model)",
)
BUILDS_A_GRAPH = re.compile(r"Session\(|\.placeholder\(|disable_eager_execution|disable_v2_behavior")
IMPORT_STARTS_CUDA = ("pycuda.autoinit", "pycuda.autoprimaryctx")

# With a `device_map` other than the CPU, these put the weights on the cards.
LOADS_A_MODEL = _any(r".*\.(?:from_pretrained|pipeline|load_checkpoint_and_dispatch|dispatch_model)")
FINDS_A_CARD = _any(r".*\.cuda\.is_available", _TF + r"test\.(?:is_gpu_available|gpu_device_name)")
SKIPS_A_TEST = _any(r".*\.(?:skipif|skipIf|skipUnless|xfail)")
NEEDS_SEVERAL_CARDS = re.compile(r"(?i)(?:require|need|skip).*(?:multi_?|lt_x_)(?:gpu|accelerator|device)")
SPLITS_A_CARD = ("set_logical_device_configuration", "set_virtual_device_configuration")

LISTS_CARDS = _any(_TF_CONFIG + r"list_\w+_devices", r"jax\.(?:local_)?devices")
COUNTS_CARDS = _any(r".*\.(?:(?:local_)?device_count|getDeviceCount)")

# The first argument is a device. Those that only name one do not start CUDA.
NAMES_A_DEVICE = _any(r"torch\.(?:device|set_default_device)", _TF + "device")
TAKES_A_DEVICE = _any(
    r".*\.(?:to|cuda)",
    r"torch\.cuda\.(?:set_device|device|get_device_\w+|mem_get_info|synchronize)",
    r"cupy\.cuda\.Device|numba\.cuda\.select_device",
    _TF + r"distribute\.\w+Strategy",
)
DEVICE_KEYWORDS = ("device", "map_location", "device_map", "output_device")
DEVICE_LIST_KEYWORDS = ("device_ids", "devices", "gpus")

# A script that uses one of these and no framework leaves the GPU to the Ollama service.
OLLAMA_CLIENTS = ("ollama", "langchain_ollama")

RUNS_A_SHELL = _any(r"os\.(?:system|popen)", r"subprocess\.\w+", r"get_ipython\(\)\.(?:system|getoutput)")
STARTS_A_PROGRAM = _any(r"os\.(?:exec|spawn)\w+", r".*\.(?:Process|Pool|ProcessPoolExecutor|spawn|Parallel)")
