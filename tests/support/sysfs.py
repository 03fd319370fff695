"""Puts AMD and Intel cards into a world's copy of /sys and /dev."""

GIB = 1 << 30


def _device(world, vendor, driver, bus, files):
    root = world.sysroot
    minor = 128 + len(list(root.glob("sys/class/drm/renderD*")))
    folder = root / "sys/bus/pci/devices" / bus
    for name, value in {"vendor": vendor, "class": "0x030000", **files}.items():
        world.write(folder / name, f"{value}\n")
    (folder / "driver").symlink_to(f"../../drivers/{driver}")
    (root / f"sys/class/drm/renderD{minor}").mkdir(parents=True)
    (root / f"sys/class/drm/renderD{minor}/device").symlink_to(folder)
    world.write(root / f"dev/dri/renderD{minor}", "")
    return minor


def add_amd(
    world, node, bus, name="Radeon RX 7900 XTX", vram=24 * GIB, used=0, process=None, gfx=110000, **more
):
    """`node` is its KFD node, and `bus` the number of its PCI bus. Under 4 GiB it is an integrated one.

    `more` are further files of the device.
    """
    files = {"product_name": name, "gpu_busy_percent": 0, "mem_info_gtt_total": 16 * GIB}
    files |= {"mem_info_vram_total": vram, "mem_info_vram_used": used, **more}
    minor = _device(world, "0x1002", "amdgpu", f"0000:{bus:02x}:00.0", files)
    kfd = world.sysroot / "sys/class/kfd/kfd"
    world.write(world.sysroot / "dev/kfd", "")
    world.write(kfd / "topology/nodes/0/properties", "simd_count 0\n")
    properties = {"simd_count": 192, "gfx_target_version": gfx, "domain": 0, "location_id": bus << 8}
    properties |= {"drm_render_minor": minor, "unique_id": 0xABC0 + node}
    world.write(
        kfd / f"topology/nodes/{node}/properties", "".join(f"{k} {v}\n" for k, v in properties.items())
    )
    world.write(kfd / f"topology/nodes/{node}/gpu_id", f"{40000 + node}\n")
    (kfd / "proc").mkdir(exist_ok=True)
    if process:
        world.write(kfd / f"proc/{process}/vram_{40000 + node}", f"{used}\n")


def add_intel(world, bus="0000:00:02.0", name="Iris Xe", tiles=0):
    """With tiles it is a discrete card."""
    files = {f"tile{number}/physical_vram_size_bytes": 16 * GIB for number in range(tiles)}
    _device(world, "0x8086", "xe" if tiles else "i915", bus, {"product_name": name, **files})
    world.write(world.sysroot / "proc/meminfo", "MemTotal: 33554432 kB\nMemAvailable: 16777216 kB\n")


def add_outputs(world, bus, *states):
    """A card's sockets for screens, each `connected` or `disconnected`."""
    drm = world.sysroot / "sys/class/drm"
    card = drm / f"card{len(list(drm.glob('card?')))}"
    card.mkdir()
    (card / "device").symlink_to(world.sysroot / "sys/bus/pci/devices" / bus)
    for number, state in enumerate(states, 1):
        world.write(f"{card}-DP-{number}/status", f"{state}\n")


def become_wsl(world):
    world.write(world.sysroot / "dev/dxg", "")
