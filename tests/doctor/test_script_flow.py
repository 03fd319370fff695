"""How a script's conditions, guards and own choices bear on its findings. The machine has two cards."""

import pytest

from support.doctor_scripts import ABSENT, CHOSEN, INDEX, LATE, LOST, marked, places

COUNT = "torch.cuda.device_count()"

HEALTHY_PYTHON = [
    "@ = os.environ.get('@', '')",
    "@ = os.environ['@'].split(',')",
    "@: str = os.getenv('@') or 'all'",
    "os.environ['NVIDIA_VISIBLE_DEVICES'] = 'all'",
    "os.environ['@'] = '0'\ntorch.cuda.init()\ndel os.environ['@']",
    "tf.config.set_logical_device_configuration(g, [a, b, c])\ntf.device('/GPU:2')",
    "tf.config.experimental.set_virtual_device_configuration(g, parts)\ntf.config.list_logical_devices('GPU')[3]",
    f"if {COUNT} < 3:\n  raise SystemExit\nm.cuda(2)",
    f"if 3 > {COUNT}:\n  sys.exit(1)\nm.cuda(2)",
    f"n = {COUNT}\nassert n >= 4\nm.cuda(3)",
    f"def main():\n  if not ok or {COUNT} != 4:\n    return\n  m.cuda(3)\nmain()",
    f"def check():\n  if {COUNT} <= 2:\n    raise OSError\ncheck()\nm.cuda(2)",
    f"many = {COUNT} > 2\nif many:\n  m.cuda(2)",
    f"§pytest.mark.skipif({COUNT} < 3, reason='')\ndef test():\n  m.cuda(2)",
    f"big = pytest.mark.skipif({COUNT} < 3)\n§big\nclass T:\n  def test(self):\n    m.cuda(2)",
    f"pytestmark = pytest.mark.skipif({COUNT} < 3)\ndef test():\n  m.cuda(2)",
    f"if {COUNT} >= 4:\n  os.environ['@'] = '2,3'",
    "gpus = [5]\ngpus.clear()\nos.environ['@'] = ','.join(map(str, gpus))",
    "Model.from_pretrained(name, device_map='cpu')\nos.environ['@'] = '1'",
    "os.environ['JAX_PLATFORMS'] = 'cuda,cpu'",
    "if args.cpu:\n  os.environ['JAX_PLATFORMS'] = 'cpu'",
]
HEALTHY_SHELL = [
    "export @=0; python a.py; export @=$OLD",
    "export @=0; python a.py; export @=",
    'OLD=$@\nexport @=0\npython a.py\nexport @="$OLD"',
    "export NVIDIA_VISIBLE_DEVICES=all\npython a.py",
    "export @=1\nsudo apt install python3\nsudo -E python a.py",
    "go() {\n  @=${1:-3} python a.py\n}\ngo 0",
    "G=1\n@=${G:-3} python a.py",
    "@=0 7z x data.7z",
]


@pytest.mark.parametrize(
    ("name", "text"), [("a.py", text) for text in HEALTHY_PYTHON] + [("a.sh", text) for text in HEALTHY_SHELL]
)
def test_a_healthy_script_has_no_finding(examine, name, text):
    assert examine(name, text).findings == []


PYTHON = [
    ("warning", INDEX, "try:\n  m.to('cuda:2') #!\nexcept RuntimeError:\n  pass"),
    ("warning", INDEX, "with contextlib.suppress(Exception):\n  m.cuda(2) #!"),
    ("warning", INDEX, "def main():\n  if not args.multi:\n    return\n  m.cuda(2) #!\nmain()"),
    ("error", INDEX, "def log():\n  if quiet:\n    return\nlog()\nm.cuda(2) #!"),
    ("error", INDEX, "for f in files:\n  if bad(f):\n    continue\nm.cuda(2) #!"),
    ("error", INDEX, "if not os.path.exists(data):\n  sys.exit(1)\nm.cuda(2) #!"),
    ("warning", INDEX, "def spare():\n  m.cuda(2) #!"),
    ("warning", INDEX, "if args.multi_gpu:\n  m.cuda(2) #!"),
    ("warning", INDEX, "d = 'cuda:2' if args.big else 'cpu' #!\nm.to(d)"),
    ("warning", INDEX, "if torch.cuda.is_available() and args.big:\n  m.cuda(2) #!"),
    ("warning", ABSENT, "if os.environ.get('BIG'):\n  os.environ['@'] = '4,5' #!"),
    ("warning", ABSENT, "if big:\n  os.system('@=4 python a.py') #!"),
    ("error", INDEX, "def main():\n  m.cuda(2) #!\nif __name__ == '__main__':\n  main()"),
    ("error", INDEX, "if torch.cuda.is_available():\n  m.cuda(2) #!"),
    ("error", INDEX, "ok = torch.cuda.is_available()\nif not ok:\n  pass\nelse:\n  m.cuda(2) #!"),
    ("error", INDEX, "d = 'cuda:2' if torch.cuda.is_available() else 'cpu' #!\nm.to(d)"),
    ("error", INDEX, "d = 'cuda:2' #!\nif big:\n  a.to(d)\nb.to(d)"),
    ("error", INDEX, "try:\n  m.cuda(2) #!\nexcept KeyboardInterrupt:\n  pass"),
    ("error", INDEX, "try:\n  m.cuda(2) #!\nfinally:\n  pass"),
    ("error", INDEX, f"if {COUNT} < 2:\n  raise SystemExit\nm.cuda(2) #!"),
    ("error", INDEX, f"if {COUNT} < 3:\n  print('few')\nm.cuda(2) #!"),
    ("error", INDEX, f"def f():\n  if {COUNT} < 3:\n    return\nf()\nm.cuda(2) #!"),
    ("error", INDEX, "tf.config.set_logical_device_configuration(g, [cap])\ntf.device('/GPU:2') #!"),
    ("error", "mask-invalid", "gpus = [0, 1]\nos.environ['@'] = str(gpus) #!"),
    ("error", ABSENT, "os.environ['@'] = ','.join(map(str, [2, 3])) #!"),
    ("error", ABSENT, "os.environ['@'] = ','.join(str(n) for n in range(4)) #!"),
    ("error", LATE, "Model.from_pretrained(name, device_map='auto')\nos.environ['@'] = '1' #!"),
    ("error", "mask-invalid", "os.environ['CUDA_DEVICE_ORDER'] = 'PCI' #!"),
    ("warning", "platform-forced", "os.environ['JAX_PLATFORMS'] = 'cpu' #!\nimport jax"),
    ("warning", "platform-forced", "import jax\njax.config.update('jax_platform_name', 'cpu') #!"),
]
SHELL = [
    ("warning", ABSENT, "if [ $N -ge 8 ]; then\n  export @=4,5 #!\nelse\n  export @=0\nfi\npython a.py"),
    ("warning", INDEX, '[ -n "$BIG" ] && python a.py --device cuda:2 #!'),
    ("warning", ABSENT, "function spare {\n  @=4 python a.py #!\n}"),
    ("warning", ABSENT, "N=$(nvidia-smi -L | wc -l)\n[ $N -lt 4 ] && exit 1\n@=2,3 python a.py #!"),
    ("error", ABSENT, "[ -d data ] || exit 1\n@=2,3 python a.py #!"),
    ("error", ABSENT, "main() {\n  @=4 python a.py #!\n}\nmain"),
    ("error", ABSENT, "spare() { true; }\ncd work && @=4 python a.py #!"),
    ("error", ABSENT, "GPU=${1:-3}\n@=$GPU python a.py #!"),
    ("error", ABSENT, 'export @="${GPU:-"3"}" #!\npython a.py'),
    ("error", LOST, "export @=0 1 #!\npython a.py"),
    ("error", LOST, "export @=1 #!\nsudo python a.py"),
    ("error", LOST, "export @=1 #!\nnohup sudo -u ml ./train"),
    ("error", LATE, "export @=0\npython a.py\nexport @=1 #!"),
    ("warning", "platform-forced", "export JAX_PLATFORMS=cpu #!\npython a.py\npython b.py"),
]


@pytest.mark.parametrize(
    ("name", "severity", "code", "text"),
    [("a.py", *row) for row in PYTHON] + [("a.sh", *row) for row in SHELL],
)
def test_only_a_line_that_is_sure_to_fail_is_an_error(examine, name, severity, code, text):
    report = examine(name, text)
    assert (places(report), report.findings[0]["severity"]) == (marked(code, text), severity)


@pytest.mark.parametrize(
    "text",
    [
        "GPUPROFILE=gpu torchrun --nproc_per_node=2 t.py",
        "export GPUPROFILE=auto:2\ntorchrun --nproc_per_node=2 t.py",
        "GPUPROFILE=train torchrun --nproc_per_node=2 t.py",
        "gpuprofile run gpu -- torchrun --nproc_per_node=2 t.py",
        "nohup gpuprofile run gpu:1,0 -- python t.py --device cuda:1",
        "gpuprofile use gpu\ntorchrun --nproc_per_node=2 t.py",
        "gpuprofile run gpu:1 -- python t.py",
        "gpuprofile run gpu:0 -- torchrun --nproc_per_node=2 t.py #!",
        "GPUPROFILE=gpu torchrun --nproc_per_node=3 t.py #!",
        "GPUPROFILE=gpu python a.py\ntorchrun --nproc_per_node=2 t.py #!",
        "@=1 GPUPROFILE=gpu torchrun --nproc_per_node=2 t.py #!",
    ],
)
def test_device_numbers_count_within_the_scripts_own_choice(examine, text):
    assert places(examine("a.sh", text, setting=CHOSEN)) == marked(INDEX, text)
