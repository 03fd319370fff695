"""Run under `cpu` with a real PyTorch. Each case names a GPU, or must not notice that others may.

It prints the traceback of each case that fails, and the names of the others.
"""

import copy
import enum
import io
import pickle
import sys
import threading
import traceback
import warnings
import zipfile

import torch
from torch import nn

warnings.simplefilter("ignore")
VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
HAS_TORCHSCRIPT = VERSION < (2, 16)
SPELLINGS = [
    "cuda",
    "cuda:3",
    "mps",
    0,
    2,
    torch.device("cuda"),
    torch.device("cuda", 1),
    torch.device("mps"),
]
CPU = torch.device("cpu")


def here(*tensors):
    assert all(tensor.device == CPU and not tensor.is_cuda for tensor in tensors)


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def saved_on(location, value):
    """A checkpoint as a machine with that device writes it."""
    file, tag = io.BytesIO(), torch.serialization.location_tag
    torch.serialization.location_tag = lambda storage: location
    torch.save(value, file)
    torch.serialization.location_tag = tag
    assert location.encode() in next(
        zipfile.ZipFile(file).read(name) for name in zipfile.ZipFile(file).namelist() if "data.pkl" in name
    )
    return io.BytesIO(file.getvalue())


def case_a_trace_whose_devices_are_new():
    """It comes first. A trace is checked against a second run, which meets devices that are known by then."""
    if HAS_TORCHSCRIPT:
        traced = torch.jit.trace(lambda x: x.to("cpu") + torch.ones(1, device=x.device), torch.ones(1))
        assert traced(torch.ones(1)).item() == 2


def case_it_stays_honest():
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (False, 0)
    assert not torch.backends.mps.is_available()
    assert torch.ones(1).cuda().type() == "torch.FloatTensor"
    assert not isinstance(torch.cuda.FloatTensor(1), torch.cuda.FloatTensor)
    assert torch.cuda.get_device_name(0) == "CPU"
    assert torch.empty(1, device="meta").is_meta
    assert raises(RuntimeError, lambda: torch.ones(1, device="cuda:x"))
    assert raises(TypeError, lambda: torch.ones())


def case_tensors_and_layers():
    x = torch.ones(2)
    for device in SPELLINGS:
        here(x.to(device), x.to(device=device), x.cuda(device), x.new_zeros(1, device=device))
        here(
            torch.zeros(1, device=device), torch.tensor([1], device=device), torch.rand_like(x, device=device)
        )
        here(nn.Linear(1, 1, device=device).weight, nn.Linear(1, 1).to(device).weight)
        assert x.to(device, torch.int8, non_blocking=True).dtype == torch.int8
    here(nn.LSTM(1, 1).cuda().weight_ih_l0, torch.fft.fftfreq(2, device="cuda"))
    here(nn.utils.rnn.pack_sequence([x]).cuda().data, x.to(x.double()), x.to(torch.int8))
    assert torch.ones(1, 2, 2, 2).cuda(memory_format=torch.channels_last).stride() == (8, 1, 4, 2)


def case_devices_that_come_from_elsewhere():
    x, from_enum = torch.ones(2).cuda(), enum.Enum("Device", {"GPU": "cuda:1"}, type=str).GPU
    for device in (from_enum, enum.IntEnum("Card", "ONE").ONE, x.get_device()):
        here(x.to(device), torch.zeros(1, device=device), nn.Linear(1, 1).to(device).weight)
    assert torch.nested.as_nested_tensor([x], device="cuda:1").device == CPU


def case_an_optimizer_for_graphs():
    layer = nn.Linear(1, 1).cuda()
    layer(torch.ones(1)).backward()
    bias = layer.bias.item()
    torch.optim.Adam(layer.parameters(), capturable=True).step()
    assert layer.bias.item() < bias


def case_fused_optimizers():
    for kind in (torch.optim.Adam, torch.optim.AdamW):
        weight = nn.Parameter(torch.zeros(1).cuda())
        optimizer = kind([weight], lr=0.5, fused=True)
        weight.sum().backward()
        optimizer.step()
        assert (round(weight.item(), 3), optimizer.defaults["fused"]) == (-0.5, VERSION >= (2, 4))


def case_lazy_layers():
    assert nn.LazyLinear(2).cuda().to("cuda")(torch.ones(1, 3)).shape == (1, 2)


def case_generators():
    ours, twin = torch.Generator(device="cuda").manual_seed(1), torch.Generator().manual_seed(1)
    assert isinstance(ours, torch.Generator)
    assert issubclass(type(torch.default_generator), torch.Generator)
    assert torch.equal(torch.randn(3, device="cuda", generator=ours), torch.randn(3, generator=twin))
    assert torch.Generator("cuda:1").device == CPU
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())


def case_tensor_types():
    here(torch.cuda.FloatTensor(2, 3), torch.cuda.FloatTensor([1], device="cuda:1"))
    assert torch.cuda.LongTensor([4]).tolist() == [4]
    assert torch.ones(1).type(torch.cuda.DoubleTensor).dtype == torch.cuda.DoubleTensor.dtype == torch.float64
    assert nn.Linear(1, 1).type("torch.cuda.HalfTensor").weight.dtype == torch.float16
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    assert torch.ones(1).type() == "torch.DoubleTensor"
    torch.set_default_tensor_type(torch.cuda.FloatTensor)


def case_default_devices():
    with torch.device("cuda"):
        here(nn.Linear(1, 1).weight)
    with torch.device("meta"):
        assert nn.Linear(1, 1).weight.is_meta
        assert torch.utils.data.dataset.randperm(2).is_meta
        assert torch.zeros(size=[1]).is_meta
    torch.set_default_device("cuda:1")
    here(torch.ones(1))
    torch.set_default_device(None)


def case_checkpoints():
    for location in ("cuda:7", "mps"):
        for where in (
            None,
            "cuda:0",
            torch.device("cuda"),
            {location: "cuda:1"},
            lambda data, _: data.cuda(1),
        ):
            loaded = torch.load(saved_on(location, torch.arange(3)), map_location=where)
            here(loaded)
            assert loaded.tolist() == [0, 1, 2]


def case_data_parallel():
    layer, x = nn.Linear(2, 1).cuda(), torch.ones(4, 2).cuda()
    assert torch.equal(nn.DataParallel(layer, device_ids=[0, 1])(x), layer(x))
    assert torch.equal(nn.parallel.data_parallel(layer, x, range(2)), layer(x))


def case_pinned_memory():
    here(torch.ones(1).pin_memory(), torch.empty(1, pin_memory=True))
    assert len(list(torch.utils.data.DataLoader([1, 2], pin_memory=True))) == 2


def case_mixed_precision():
    layer, x = nn.Linear(2, 1).cuda(), torch.ones(4, 2)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
        with torch.cuda.amp.autocast(enabled=False):
            assert layer(x).dtype == torch.float32
    twin, scaler = copy.deepcopy(layer), torch.cuda.amp.GradScaler()
    with torch.cuda.amp.autocast():
        scaler.scale(layer(x).sum()).backward()
    scaler.step(torch.optim.SGD(layer.parameters(), lr=0.1))
    scaler.update()
    twin(x).sum().backward()
    torch.optim.SGD(twin.parameters(), lr=0.1).step()
    assert torch.equal(layer.weight, twin.weight)
    assert scaler.is_enabled() == (VERSION >= (2, 3))


def case_streams_events_and_statistics():
    torch.cuda.set_device("cuda:1")
    torch.cuda.reset_peak_memory_stats(), torch.cuda.memory.reset_peak_memory_stats()
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(True), torch.cuda.Stream()
    start.record()
    with torch.cuda.device(1), torch.cuda.device(CPU), torch.cuda.stream(stream):
        torch.ones(1).to(torch.cuda.current_device()).record_stream(stream)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.nvtx.range("step"):
        end.record()
    torch.cuda.synchronize(), torch.mps.synchronize(), torch.cuda.empty_cache()
    assert start.elapsed_time(end) > 0
    assert torch.cuda.max_memory_allocated(0) == torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 0
    assert 0 < torch.cuda.mem_get_info()[0] <= torch.cuda.get_device_properties(0).total_memory
    assert torch.cuda.memory_summary()


def case_threads():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(1, device="cuda").cuda()))
    thread.start(), thread.join()
    here(made[0])


def case_nccl():
    options = {"device_id": torch.device("cuda:0")} if VERSION >= (2, 3) else {}
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1, **options)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1)))
    model = nn.parallel.DistributedDataParallel(model.cuda(0), device_ids=[0], output_device=0)
    model(torch.ones(2, 2).cuda()).sum().backward()
    torch.distributed.barrier(device_ids=[0])
    assert torch.distributed.get_backend(torch.distributed.new_group([0], backend="nccl")) == "gloo"
    torch.distributed.destroy_process_group()


class Padded(nn.Module):
    def forward(self, x):
        return x.to(torch.float64) + torch.zeros(2, device=x.device) + torch.ones_like(x) + x.new_ones(2)


def case_fx():
    assert torch.fx.symbolic_trace(lambda x: torch.ones_like(x).to("cuda"))(torch.zeros(1)).item() == 1


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.constant = torch.ones(1)

    def forward(self, x):
        torch.rand_like(x)  # unused, but it moves the random numbers on
        return self.constant.new_ones(x.shape) + torch.rand_like(x)


def case_fx_keeps_methods_and_random_draws():
    if VERSION < (2, 14):  # which may do neither, with no hook
        return
    traced = torch.fx.symbolic_trace(Noisy())
    traced.graph.eliminate_dead_code()
    traced.recompile()
    results = []
    for model in (Noisy(), traced):
        torch.manual_seed(0)
        results.append(model(torch.ones(2)).tolist())
    assert results[0] == results[1]


def seeded(x):
    generator = torch.Generator()
    generator.manual_seed(1)
    return x + 1


def case_torchscript():
    if not HAS_TORCHSCRIPT:
        return
    scripted, file = torch.jit.script(Padded()).cuda(), io.BytesIO()
    torch.jit.save(scripted, file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()), map_location="cuda:0")
    traced = torch.jit.trace(lambda x: Padded()(x.cuda()), torch.ones(2))
    for model in (scripted, loaded, traced):
        assert model(torch.ones(2).cuda()).tolist() == [3, 3]
    if VERSION >= (2, 3):
        assert torch.jit.script(seeded)(torch.ones(1)).item() == 2


def case_compile():
    def step(x):
        with torch.autocast("cuda", enabled=False):
            y = (
                Padded()(x.cuda().to("cuda:1"))
                + torch.ones(2, device="cuda")
                + torch.tensor(1.0).type(x.dtype)
            )
        return y + torch.arange(2, device=x.device) + int(torch.cuda.is_available())

    assert torch.compile(step, backend="aot_eager", fullgraph=True)(torch.ones(2)).tolist() == [5, 6]

    def with_breaks(x):
        torch.cuda.synchronize()
        noise = torch.randn(2, generator=torch.Generator("cuda"))
        return nn.Identity().to("cuda")(x + 1) + 0 * noise

    assert torch.compile(with_breaks, backend="eager")(torch.ones(2)).tolist() == [2, 2]


def case_compile_tells_functions_apart():
    x, apply = (
        torch.full((1,), 5.0),
        torch.compile(lambda function, *given: function(*given), backend="eager"),
    )
    factories = (torch.ones_like, torch.zeros_like)
    assert [apply(factory, x).item() for factory in factories] == [1, 0]
    assert [torch.compile(factory, backend="eager")(x).item() for factory in factories] == [1, 0]
    assert [apply(method, x, 1).item() for method in (torch.Tensor.new_ones, torch.Tensor.new_zeros)] == [
        1,
        0,
    ]
    waves = torch.compile(lambda x: x + torch.fft.fftfreq(2), backend="eager", fullgraph=VERSION >= (2, 3))
    assert waves(x).tolist() == [5, 4.5]


def case_compile_beside_subclasses():
    class Tagged(torch.Tensor):
        pass

    moved = torch.compile(lambda x: x.to("cuda").new_ones(1), backend="eager")(
        torch.ones(2).as_subclass(Tagged)
    )
    assert (type(moved), moved.tolist()) == (Tagged, [1])


def case_export():
    assert torch.export.export(Padded(), (torch.ones(2),)).module()(torch.ones(2)).tolist() == [3, 3]


def case_functions_keep_their_habits():
    class Table(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            if function is torch.zeros_like or function is torch.Tensor.to:
                return "found"
            return super().__torch_function__(function, types, arguments, keywords)

    class Holder:
        make = torch.ones

    x = torch.ones(1).as_subclass(Table)
    assert (torch.zeros_like(x), x.to("cuda"), type(torch.ones_like(x))) == ("found", "found", Table)
    assert Holder().make(2).tolist() == [1, 1]
    for function in (
        torch.zeros,
        torch.Tensor.to,
        torch.Tensor.type,
        torch.cuda.synchronize,
        torch.Generator,
    ):
        assert pickle.loads(pickle.dumps(function)) is function


def case_a_wrong_call_gets_one_error():
    errors = []
    for call in (lambda: torch.zeros("two", device="cpu"), lambda: torch.ones(1).to([0, 1])):
        try:
            call()
        except TypeError as error:
            errors.append((str(error).partition("(")[0], error.__context__))
    assert errors == [("zeros", None), ("to", None)]


def case_a_call_means_the_same_when_it_is_repeated():
    x = torch.ones(1)
    for _ in range(2):
        made = [x.to(torch.half, copy=True), x.to("cpu", dtype=torch.half), x.to("cuda", torch.half)]
        assert {(each.device.type, each.dtype) for each in made} == {("cpu", torch.half)}
        assert (x.to("cpu") is x, x.to("cpu", copy=True) is x) == (True, False)


if __name__ == "__main__":
    for name, case in list(globals().items()):
        if name.startswith("case_"):
            try:
                case()
                print(name)
            except Exception:
                traceback.print_exc(file=sys.stdout)
