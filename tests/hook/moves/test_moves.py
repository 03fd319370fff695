"""Real frameworks: the devices that a program names go into the choice, and the record says what it used."""

import re
from pathlib import Path

import pytest

from support.rigs import rig
from support.world import MASK

pytestmark = pytest.mark.frameworks

CASES = Path(__file__).with_name("on_the_cpu.py")
MIB = 1 << 20
each_torch = pytest.mark.parametrize("packages", ["torch", "torch-newest", "torch-old"])
each_cuda_torch = pytest.mark.parametrize("packages", ["torch", "torch-newest"])


@pytest.fixture
def host(server, packages):
    """The server, with `host.hooked_python`. The rigs have no bytecode, so these tests share what they compile."""
    server.hooked_python = server.hooked(rig(packages))
    server.env |= {
        "PYTHONPYCACHEPREFIX": str(server.installation.root / "bytecode"),
        "PYTHONWARNINGS": "ignore",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return server.with_runtime()


def script(host, code, **options):
    return host.run(host.hooked_python, host.write("train.py", code).name, **options)


def said(done):
    return [line for line in done.stderr.splitlines() if line.startswith("gpuprofile: ")]


def last(host, *keys):
    return [tuple(run[key] for key in keys) for run in host.json("last")["runs"]]


@each_torch
def test_under_cpu_every_request_goes_to_the_cpu_with_one_line(host):
    host.default("cpu")
    done = host.run(host.hooked_python, CASES)
    assert done.stdout.split() == re.findall(r"def (case_\w+)", CASES.read_text()), done.stdout
    assert said(done) == [
        "gpuprofile: a request for cuda goes to the CPU, to stay inside cpu"
        " (to allow it: gpuprofile run unmanaged -- COMMAND)"
    ]
    assert last(host, "device", "framework", "used", "cards") == [("cpu", "torch", "cpu", [])]


@each_torch
def test_workers_move_too_and_share_one_line_and_one_entry(host):
    host.default("cpu")
    code = """
        import multiprocessing, torch

        def work(card):
            return str(torch.ones(1).cuda(card).device)

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(*pool.map(work, range(2)))
    """
    done = script(host, code)
    assert (done.stdout.split(), len(said(done))) == (["cpu"] * 4, 1)
    assert last(host, "program", "used") == [("train.py", "cpu")]


@each_cuda_torch
def test_under_cards_a_number_beyond_them_goes_to_one_of_them(host):
    host.default("gpu:5,7")
    code = f"""
        import sys, torch
        sys.path.append({str(CASES.parent)!r})
        from on_the_cpu import saved_on

        print(torch.load(saved_on("cuda:7", torch.ones(3))).device, torch.ones(1).cuda(5).device)
        print(torch.empty(1, device="cuda:1").device, torch.Generator("cuda:7").device)
        torch.cuda.set_device(7)
        print(torch.cuda.current_device(), torch.empty({40 * MIB}, dtype=torch.uint8, device="cuda").device)
        print(*torch.nn.DataParallel(torch.nn.Identity(), device_ids=range(8)).device_ids)
        torch.cuda.set_rng_state(torch.cuda.get_rng_state(7), 7)
        torch.accelerator.synchronize(7)
        torch.cuda.empty_cache(), torch.cuda.reset_peak_memory_stats(7)
    """
    done = script(host, code)
    assert done.stdout.splitlines() == ["cuda:1 cuda:0", "cuda:1 cuda:1", "1 cuda:1", "0 1"]
    assert [line.partition(" (")[0] for line in said(done)] == [
        "gpuprofile: a request for cuda:7 goes to cuda:1, to stay inside gpu:5,7"
    ]
    assert last(host, "used", "cards", "peak_gpu_memory") == [("gpu", [5, 7], 44 * MIB)]


@each_cuda_torch
def test_compiled_code_is_cached_but_only_for_programs_with_the_same_moves(host):
    code = """
        import torch
        from torch._dynamo.utils import counters

        step = torch.compile(lambda x: (x.to("cuda:1"), torch.empty(0)))  # which needs no C++ compiler
        print(step(torch.ones(2))[0].device, counters["aot_autograd"]["autograd_cache_hit"])
    """
    host.env["TORCHINDUCTOR_CACHE_DIR"] = str(host.root / "compiled")
    runs = [script(host, code, env={"GPUPROFILE": one}) for one in ("cpu", "cpu", "gpu:5", "gpu:5,7")]
    assert [done.stdout for done in runs] == ["cpu 0\n", "cpu 1\n", "cuda:0 0\n", "cuda:1 0\n"]
    assert script(host, code, env={MASK: "-1"}, status=1).stdout == ""


@pytest.mark.parametrize("packages", ["torch"])
class TestOnOneTorch:
    def test_a_run_whose_first_tensor_did_not_fit_has_used_the_card(self, host):
        host.default("gpu:2", 'memory = "1GiB"')
        done = script(host, "import torch; torch.empty(2**30, device='cuda')", status=1)
        assert ("OutOfMemoryError" in done.stderr, last(host, "used", "cards")) == (True, [("gpu", [2])])

    def test_a_fork_that_is_killed_on_the_card_is_not_taken_for_a_run_on_the_cpu(self, host):
        host.default("gpu:2")
        code = """
            import multiprocessing, time, torch

            def work():
                tensor = torch.empty(9, device="cuda")
                is_there.set()
                time.sleep(600)

            forks = multiprocessing.get_context("fork")
            is_there, worker = forks.Event(), forks.Process(target=work, daemon=True)
            worker.start()
            assert is_there.wait(100)
        """
        script(host, code)
        assert last(host, "used") == [(None,)]

    def test_a_checkpoint_of_card_7_loads_under_one_card_but_a_second_rank_has_none(self, host):
        host.default("gpu:2")
        code = f"""
            import sys, torch
            sys.path.append({str(CASES.parent)!r})
            from on_the_cpu import saved_on

            tensor = torch.load(saved_on("cuda:7", torch.arange(3)))
            print(tensor.device, tensor.tolist())
        """
        rank = """
            import torch

            def work(rank):
                torch.cuda.set_device(rank)

            if __name__ == "__main__":
                torch.multiprocessing.spawn(work, nprocs=2)
        """
        assert script(host, code).stdout == "cuda:0 [0, 1, 2]\n"
        by_variable = script(host, "import torch; torch.cuda.set_device(1)", env={"LOCAL_RANK": 1}, status=1)
        for done in (by_variable, script(host, rank, status=1)):
            assert "invalid device ordinal" in done.stderr
            assert "the choice is gpu:2, and this program seems to need another card" in said(done)[-1]

    def test_compare_times_a_script_that_names_its_device(self, host):
        host.write("train.py", "import time, torch; torch.ones(2).cuda(); time.sleep(1)")
        words = ["compare", "cpu", "gpu:7", "--runs=1", "--warmup=0", "--json", "--", host.hooked_python]
        host.gp(*words, "train.py")
        assert last(host, "device", "used", "cards") == [("gpu:7", "gpu", [7]), ("cpu", "cpu", [])]

    @pytest.mark.parametrize(
        ("device", "more", "env"),
        [("unmanaged", "", {}), ("cpu", "strict = false", {}), ("cpu", "", {MASK: "2"})],
    )
    def test_nothing_is_wrapped_where_the_choice_does_not_confine(self, host, device, more, env):
        host.default(device, more)
        done = script(
            host, "import torch; print(type(torch.ones).__name__); torch.ones(1).cuda(9)", env=env, status=1
        )
        assert (done.stdout, "goes to" in done.stderr) == ("builtin_function_or_method\n", False)

    def test_a_request_in_code_after_the_import_is_followed(self, host):
        code = """
            import gpuprofile, torch
            gpuprofile.use("cpu")
            print(torch.cuda.FloatTensor(1).cuda(3).device)
            gpuprofile.use("gpu:5")
            print(torch.cuda.FloatTensor(1).cuda(3).device, type(torch.cuda.Event()).__name__)
        """
        site = next(rig("torch").glob("lib/python*/site-packages"))
        assert host.python(code, env={"PYTHONPATH": site}).stdout == "cpu\ncuda:0 Event\n"
        assert last(host, "device", "used", "cards") == [("gpu:5", "gpu", [5])]

    def test_looking_at_a_card_is_no_use_of_it_and_recording_starts_no_cuda(self, host):
        host.default("gpu:7")
        assert script(host, "import torch; torch.ones(1)").stderr == ""
        assert "cuInit" not in [call for _, call in host.driver_calls()]
        assert script(host, "import torch; assert torch.cuda.is_available(); torch.cuda.init()").stderr == ""
        assert last(host, "used", "cards") == [("cpu", [])] * 2

    def test_a_pool_that_is_killed_has_told_of_its_cards(self, host):
        code = """
            import multiprocessing, torch

            def work(card):
                torch.empty(1, device=card)

            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(work, [2, 5])
        """
        script(host, code, env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
        assert last(host, "device", "used", "cards") == [(None, "gpu", [2, 5])]


@pytest.mark.parametrize("packages", ["torch-old"])
def test_a_cpu_build_under_a_card_says_so_with_doctors_cause(host):
    host.default("gpu:7")
    [line] = said(script(host, "import torch; torch.cuda.is_available(), torch.cuda.is_available()"))
    assert re.match(r"gpuprofile: gpu:7 was chosen, but torch finds no GPU: .*\[cpu-build\]", line)


@pytest.mark.parametrize("packages", ["tensorflow"])
class TestTensorFlow:
    def test_under_cpu_a_session_places_softly_and_a_plug_ins_gpu_is_hidden(self, host):
        host.default("cpu")
        code = f"""
            import ctypes, tensorflow as tf
            ctypes.CDLL(None).unsetenv(b"{MASK}")  # so the cards show whatever the masks say, as Apple's does
            with tf.Graph().as_default(), tf.device("/gpu:1"):
                total = tf.constant(2.0) + tf.constant(3.0)
                print(tf.compat.v1.Session(config=tf.compat.v1.ConfigProto()).run(total))
            with tf.device("/GPU:0"):
                print(tf.add(1.0, 2.0).device.rpartition("/")[2])
            tf.config.list_physical_devices("GPU")[0]
        """
        done = script(host, code, status=1)
        assert done.stdout == "5.0\ndevice:CPU:0\n"
        moved, why = said(done)
        assert "/device:GPU:1 goes to the CPU" in moved
        assert done.stderr.splitlines()[-2:] == ["IndexError: list index out of range", why]
        assert "the choice is cpu" in why

    def test_under_a_card_another_number_goes_to_it(self, host):
        host.default("gpu:7")
        code = """
            import tensorflow as tf
            with tf.device("/GPU:3"):
                print(tf.random.uniform([1000]).device.rpartition("/")[2])
        """
        done = script(host, code)
        assert (done.stdout, len(said(done))) == ("device:GPU:0\n", 1)
        script(host, "import tensorflow as tf\nwith tf.device('/CPU:0'): tf.add(1.0, 2.0)")
        assert last(host, "framework", "used", "cards") == [
            ("tensorflow", "cpu", []),
            ("tensorflow", "gpu", [7]),
        ]
