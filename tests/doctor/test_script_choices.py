"""A script against the user's choice and Python, and the fixes that it is given."""

import json

import pytest

from gpuprofile.doctor.facts import Python, Setting
from gpuprofile.hardware.cards import Driver
from support.doctor_machines import build, card, facts_of, judged
from support.doctor_scripts import CHOSEN, INDEX, LOST, OVERRIDES, marked, places
from support.world import MASK

EXPORTED = CHOSEN._replace(shell_has_mask=True)


def test_another_order_replaces_the_choice_only_among_unlike_cards(examine):
    text, unlike = "os.environ['CUDA_DEVICE_ORDER'] = 'FASTEST_FIRST'", (card(1, name="RTX 4090"), card(0))
    examine("a.py", text, unlike, setting=CHOSEN).only(OVERRIDES, "gets gpu:0", severity="warning", line=1)
    assert examine("a.py", text, setting=CHOSEN).findings == []
    assert examine("a.py", text, unlike).findings == []


@pytest.mark.parametrize(
    "text",
    [
        "unset @ #!\n./train",
        "env -u @ ./train #!",
        "unset @\npython a.py",
        "./train\nunset @",
        "OLD=$@\nexport @=1\n./train\nexport @=$OLD\n./train",
    ],
)
def test_unsetting_the_mask_loses_the_choice_unless_a_hook_brings_it_back(examine, text):
    assert places(examine("a.sh", text, setting=EXPORTED)) == marked(OVERRIDES, text)
    assert places(examine("a.sh", text)) == []


def test_an_unhooked_python_does_not_get_an_unset_mask_back(examine):
    report = examine("a.sh", "unset @\npython a.py", setting=EXPORTED, python=Python(hooked=False))
    assert places(report) == [(OVERRIDES, 1)]


@pytest.mark.parametrize(
    ("name", "text", "setting", "fix"),
    [
        ("a.py", "os.environ['@'] = '0'", Setting("user", "auto"), "delete the line"),
        ("a.py", "os.environ.pop('@')", CHOSEN, "delete the line"),
        ("a.sh", "export @=0\npython a.py", CHOSEN, "delete the line"),
        ("a.sh", "@=0\npython a.py", EXPORTED, f"delete it, or make it a default: {MASK}=${{{MASK}:-0}}"),
    ],
)
def test_a_default_is_advised_only_where_it_would_give_way(examine, name, text, setting, fix):
    assert examine(name, text, setting=setting).only(OVERRIDES, severity="warning", line=1)["fix"] == fix


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("a.py", "@ = 0, 1", '= "0,1"'),
        ("a.py", "os.environ['@'] = 1", '= "1"'),
        ("a.py", "os.environ['@'] == '1'", '= "1"'),
        ("a.py", "os.environ.get('@', '1')", '= "1"'),
        ("a.py", "export @=1", '= "1"'),
        ("a.py", "os.system('export @=1')", '= "1"'),
        ("a.py", "@ = args.gpu", '= "NUMBERS"'),
        ("a.sh", "@=1\npython a.py", f"export {MASK}=1,"),
        ("a.sh", "export @=0 1\npython a.py", f"export {MASK}=0,1,"),
        ("a.sh", "@=1 cd work", f"export {MASK}=1,"),
    ],
)
def test_a_fix_has_the_cards_that_the_script_meant(examine, name, text, phrase):
    assert phrase in examine(name, text).only(LOST, line=1)["fix"]


def test_a_library_stands_for_the_framework_that_it_is_built_on(examine):
    builds = (build("jax", "0.5.3"), build("torch", "2.8.0", "12.8"))
    assert examine("a.py", "import transformers, lightning", builds=builds).codes == []
    assert examine("a.py", "from flax import nnx", builds=builds).codes == ["cpu-build"]
    assert examine("a.py", "import transformers", builds=builds).codes == ["cpu-build"]


def test_a_framework_that_this_python_lacks_is_said_unless_it_is_optional(examine):
    builds = (build("jax", "0.5.3"),)
    examine("a.py", "import torchvision", builds=builds).only("install-broken", "PyTorch", severity="warning")
    assert examine("a.py", "try:\n  import torch\nexcept ImportError:\n  pass", builds=()).codes == []


def test_json_has_the_machines_findings_when_the_script_cannot_be_parsed(world):
    done = world.gp("doctor", "--json", world.write("broken.py", "x = 1\ndef f(:"), env={MASK: "7"}, status=1)
    cause, *_, note = json.loads(done.stdout)["findings"]
    assert (cause["code"], note["code"]) == ("mask-missing-card", "not-known")
    assert ("broken.py, line 2" in note["message"], "broken.py, line 2" in done.stderr) == (True, True)
    assert json.loads(world.gp("doctor", "--json", "broken.py", status=1).stdout)["summary"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("import os, torch\nos.environ['@'] = '0'", "script-mask-confined"),
        ("import torch\ntorch.ones(1).to('cuda:3')", "script-mask-confined"),
        ("import tensorflow as tf\nwith tf.device('/gpu:3'): pass", "script-mask-confined"),
        ("import torch, cupy\ncupy.cuda.Device(3)", INDEX),
        ("import tensorflow as tf\ntf.config.list_physical_devices('GPU')[3]", INDEX),
    ],
)
def test_a_script_is_judged_as_the_hook_treats_it(examine, text, code):
    assert places(examine("a.py", text, setting=CHOSEN._replace(confines=True)))[0] == (code, 2)


def test_under_cpu_neither_a_device_that_is_moved_nor_a_broken_driver_is_a_fault(examine):
    cpu, text = Setting("user", "cpu", confines=True), "import torch\ntorch.ones(1).to('mps')"
    assert examine("a.py", text, setting=cpu).codes == []
    assert examine("a.py", text, setting=cpu._replace(confines=False)).codes == ["script-wrong-backend"]
    broken = facts_of(setting=cpu)._replace(driver=Driver("mismatch"))
    assert (judged(broken).codes, judged(broken).findings[0]["code"]) == ([], "driver-mismatch")


def test_a_stored_choice_holds_against_a_script_unless_it_says_otherwise(clinic):
    scripts = [("a.py", f"import os\nos.environ['{MASK}'] = '0'"), ("a.sh", f"{MASK}=0 python a.py")]
    for more, codes in (("", []), ("strict = false", ["script-mask-overrides"])):
        clinic.world.default("gpu:1", more)
        assert [clinic.doctor(clinic.world.write(*script)).codes for script in scripts] == [codes] * 2


@pytest.mark.parametrize(
    ("name", "text", "holds"),
    [
        ("a.py", "import os, torch\nos.system('@=0 python b.py')", False),
        ("a.py", "import os, torch\nos.environ['@'] = '0'\nos.system('python b.py')", True),
        ("a.sh", "export @=0\nnohup python b.py >log 2>&1 &\necho started", False),
        ("a.sh", "@=0 python b.py | tee log &", False),
        ("a.sh", "for n in 1 2; do @=0 python b.py & done\nwait", True),
        ("a.sh", "@=0 python b.py\ntensorboard &", True),
        ("a.sh", "bash -c '@=0 python b.py'", True),
    ],
)
def test_a_mask_that_the_hook_takes_for_the_users_is_not_said_to_be_confined(examine, name, text, holds):
    found = [code for code, _ in places(examine(name, text, setting=CHOSEN._replace(confines=True)))]
    assert ("script-mask-confined" in found, "script-mask-overrides" in found) == (holds, not holds)
