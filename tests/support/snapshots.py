"""What lies in some folders, to compare before and after."""


def snapshot(*folders, caches=False):
    """Every file's bytes and mode, every link and every folder."""
    found = {}
    for path in (path for folder in folders for path in folder.rglob("*")):
        if caches or ".cache" not in path.parts:
            content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
            found[path] = content, path.lstat().st_mode
    return found


def without_bytecode(*folders):
    """A Python that runs may compile its own modules. Bytecode of the hook still counts."""
    return {
        path: facts
        for path, facts in snapshot(*folders).items()
        if "__pycache__" not in path.parts or "gpuprofile" in path.name or "customize/" in str(path)
    }
