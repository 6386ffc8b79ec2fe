"""PyTorch's checkpoints from before version 1.6, such as LPIPS's. PyTorch opens them only by running what they hold.

A file is five pickles: a magic number, a version, the machine, the content, and the storages' keys. Each storage then
follows, as its number of elements and their bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {"FloatStorage": torch.float32, "DoubleStorage": torch.float64, "HalfStorage": torch.float16}
_STORAGES |= {"LongStorage": torch.int64, "IntStorage": torch.int32, "ByteStorage": torch.uint8}


class _Reader(pickle.Unpickler):
    """It imports nothing that the file names, and makes no more bytes of storage than `room`."""

    def __init__(self, file: BinaryIO, room: int = 0) -> None:
        super().__init__(file, encoding="utf-8")
        self._room, self.storages = room, dict[str, Tensor]()

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case ("collections", "OrderedDict") | ("argparse", "Namespace"):
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, size, stride, *_: storage.as_strided(size, stride, offset)
            case "torch", _ if name in _STORAGES:
                return _STORAGES[name]
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and not only weights")

    def persistent_load(self, identity: Any) -> Tensor:
        _, dtype, key, _, count, view = identity
        if key not in self.storages:
            self._room -= count * dtype.itemsize
            if self._room < 0:
                raise ValueError("it is cut short")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        if view is not None:
            raise ValueError("it holds a view of a storage, which PyTorch dropped in version 0.4")
        return self.storages[key]


def read_unzipped(path: Path) -> Any:
    with path.open("rb") as file:
        if _Reader(file).load() != _MAGIC:
            raise ValueError("it is not PyTorch's")
        _version, _machine = _Reader(file).load(), _Reader(file).load()
        content = (reader := _Reader(file, path.stat().st_size)).load()
        for key in _Reader(file).load():
            storage = reader.storages[key].numpy()
            if int.from_bytes(file.read(8), "little") != len(storage) or file.readinto(storage.data) != storage.nbytes:
                raise ValueError("it is cut short")
        return content
