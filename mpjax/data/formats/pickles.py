"""Reads pickles of plain data and arrays without running anything that they name.

NumPy's own constructors are not handed to the pickle: they can be made to treat bytes as object pointers,
and from NumPy 2.4 they warn about the arguments that Python 2 wrote. These stand-ins only wrap bytes.
"""

import pickle
from typing import IO, Any

import numpy as np

from mpjax.errors import InputError


def load(file: IO[bytes]) -> dict[str, Any]:
    """Return a pickled dictionary, with its keys as text and its arrays as NumPy's."""
    content = _Unpickler(file, encoding="bytes").load()
    if not isinstance(content, dict):
        raise InputError("does not hold a dictionary, as CIFAR's pickles do")
    return {
        _as_text(key): value.array if isinstance(value, _Array) else value for key, value in content.items()
    }


def _as_text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _Dtype:
    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_as_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, byte_order, *_ = state
        self.dtype = self.dtype.newbyteorder(">" if _as_text(byte_order) == ">" else "<")


class _Array:
    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, data = state
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # How Python 3 writes bytes in protocol 2.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        stand_in = _STAND_INS.get(full_name.replace("numpy._core", "numpy.core"))
        if stand_in is None:
            raise InputError(
                f"refused: the pickle names {full_name!r}, which is not an array; use a trusted copy"
            )
        return stand_in
