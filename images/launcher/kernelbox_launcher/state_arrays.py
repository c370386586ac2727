"""Saves numpy arrays and pandas objects so that what shared memory shares it again."""

import array
import mmap
import pickle
import sys
from collections.abc import Callable
from typing import Any

from . import state_rebuild as rebuild
from .limits import Json
from .state_code import with_state
from .state_format import RefusalError
from .state_modules import module_of


def reducer_for(kind: type) -> Callable[[Any], Any] | None:
    for base in kind.__mro__:
        if reduce := _REDUCERS.get((module_of(base).partition(".")[0], base.__name__)):
            return reduce
    return None


def layout(buffer: pickle.PickleBuffer) -> Json:
    """Describes the array that a buffer is the whole of, if there is one."""
    return getattr(memoryview(buffer).obj, "layout", {})


def _array(value: Any) -> Any:
    plain, owner = _plain(value), _owner(value)
    kind, dtype, writeable = type(value), plain.dtype, plain.flags.writeable
    shape = kind, dtype, plain.shape, plain.strides
    state = object.__getstate__(value) if kind is not type(plain) else None
    if plain.size and owner is not value:
        if not _can_be_viewed(owner):
            raise RefusalError("is or holds a view that would no longer share its array's memory")
        offset = rebuild.address_of(plain) - rebuild.address_of(owner)
        return with_state(
            rebuild.view, (owner, offset, *shape, writeable), rebuild.set_state, state
        )
    if not plain.size:
        return with_state(rebuild.unfilled_array, shape, rebuild.set_state, state)
    if not _can_be_viewed(value):
        return NotImplemented
    if dtype.hasobject:
        filling = plain.ravel().tolist(), writeable, state
        return with_state(rebuild.unfilled_array, shape, rebuild.fill_object_array, filling)
    memory = rebuild.memory_of(plain)
    if dtype.names is None:
        memory.layout = {"dtype": dtype.str, "shape": plain.shape, "strides": plain.strides}
    args = pickle.PickleBuffer(memory), *shape, writeable
    return with_state(rebuild.array, args, rebuild.set_state, state)


def _plain(value: Any) -> Any:
    ndarray = sys.modules["numpy"].ndarray
    return value if type(value) is ndarray else ndarray.view(value, ndarray)


def _owner(value: Any) -> Any:
    """The last array, or Python buffer, in the chain of bases."""
    ndarray = sys.modules["numpy"].ndarray
    owner = link = value
    while True:
        if isinstance(link, ndarray):
            owner, link = link, ndarray.base.__get__(link)
        elif isinstance(link, memoryview):
            link = link.obj
        elif type(link).__name__ == "DummyArray":  # from as_strided
            link = link.base
        elif isinstance(link, mmap.mmap):
            raise RefusalError("is or holds a memory map")
        else:
            return link if isinstance(link, (bytearray, array.array)) else owner


def _can_be_viewed(owner: Any) -> bool:
    """Tells whether the owner comes back with the same layout, as one block with no gaps."""
    if isinstance(owner, (bytearray, array.array)):
        return True
    plain = _plain(owner)
    if not plain.size or not plain.itemsize or (plain.dtype.hasobject and plain.dtype.kind != "O"):
        return False
    return bool(rebuild.in_memory_order(plain).flags.c_contiguous)


# pandas copies on write, by counting the blocks and indexes that share an array. Its own pickles
# drop that count, and one frame's writes would then show in another.


def _block(block: Any) -> Any:
    placement = block.mgr_locs
    args = block.values, type(placement), placement.indexer, block.ndim, block.refs
    return rebuild.block, (type(block), *args)


def _index(index: Any) -> Any:
    make, args, *state = index.__reduce__()
    references = vars(index).get("_references")
    if references is None or any(state):
        return NotImplemented
    return with_state(make, args, rebuild.share_index, references)


def _frame(frame: Any) -> Any:
    """Keeps the attributes that a cell added."""
    make, args, state, *rest = frame.__reduce_ex__(5)
    if isinstance(state, dict):
        state = {name: value for name, value in vars(frame).items() if name[0] != "_"} | state
    return make, args, state, *rest


_REDUCERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("numpy", "ndarray"): _array,
    ("pandas", "Block"): _block,
    ("pandas", "BlockValuesRefs"): lambda references: (type(references), ()),
    ("pandas", "SingleBlockManager"): lambda one: (type(one), (one.blocks[0], one.axes[0])),
    ("pandas", "Index"): _index,
    ("pandas", "NDFrame"): _frame,
}
