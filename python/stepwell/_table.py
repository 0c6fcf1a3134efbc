"""The embedding table."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any, NoReturn, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stepwell._advice import advised
from stepwell._arrays import float_pointer, floats, int64_pointer, integers
from stepwell._batches import bag_arguments, host_result, import_arguments
from stepwell._context import Context, parse_size, resolve
from stepwell._device import DeviceArray, device_floats, is_on_device, refuse_stream
from stepwell._export import Export, Slice
from stepwell._native import (
    CData,
    check,
    failure,
    ffi,
    lib,
    log_notes,
    new_struct,
    read_struct,
    text,
)
from stepwell._optimizers import Optimizer, read_optimizer
from stepwell._options import (
    NO_OPTIONS,
    ONLY_DIM,
    DefaultValue,
    Options,
    read_default_value,
)
from stepwell._resident import Resident

Out = TypeVar("Out")


def _on_device(name: str) -> Any:
    return getattr(lib, f"{name}_on_device")


def _with_applied(error: Exception, applied: NDArray[np.bool_]) -> Exception:
    vars(error)["applied"] = applied
    return error


def _write(shape: tuple[int, ...], call: Callable[[CData], int]) -> None:
    applied = np.zeros(shape, np.bool_)
    status = call(ffi.from_buffer("bool[]", applied))
    if status:
        # In a variable here, the exception would keep the table alive through its own traceback.
        raise _with_applied(failure(status), applied)
    log_notes()


@advised(NO_OPTIONS, ONLY_DIM)
class Table(Resident):
    """Rows under 64-bit keys, on a device, in memory and on disk within a context's budgets.

    Args:
        value_shape: A row's shape. Rows go in and out as float32.
        key_dtype: "int64", or "int32", with which a key that does not fit is an error.
        value_dtype: "float32"; or "float16" or "bfloat16", for storage only.
        default_value: A row's first value: "normal", "zeros", "ones", a number, one row, `Normal`
            or `Uniform`.
        missing_value: How a key without a row reads: as its "default" value, or as "zeros".
        permit_filter_value: How often a key must occur in inserting lookups to get a row.
        evict_filter_value: The age, in ticks of `clock`, past which a row expires.
        optimizer: What `apply_gradients` does.
        seed: For first values and stochastic rounding.
        context: Whose budgets to use; by default those of `set_offload_context`.

    If the context has a device, `out`, values and gradients may be contiguous float32 arrays there:
    PyTorch's tensors, or any with `__cuda_array_interface__`. Keys, offsets and weights stay on the
    host. Such a call is queued on `stream`, as a kernel would be. That is a stream or its handle,
    and by default PyTorch's current one for a tensor, and else the one that the array names.

    Any thread may make any call. When a put or an update fails, every row is whole, and the
    exception's `applied` tells for each key whether it was written.
    """

    _KIND = "table"

    def __init__(
        self,
        value_shape: int | Sequence[int],
        *,
        key_dtype: DTypeLike = "int64",
        value_dtype: DTypeLike = "float32",
        default_value: DefaultValue = "normal",
        missing_value: str = "default",
        permit_filter_value: int = 1,
        evict_filter_value: int | None = None,
        optimizer: Optimizer | None = None,
        seed: int = 0,
        context: Context | None = None,
    ) -> None:
        options = Options(
            value_shape,
            key_dtype=key_dtype,
            value_dtype=value_dtype,
            default_value=default_value,
            missing_value=missing_value,
            permit_filter_value=permit_filter_value,
            evict_filter_value=evict_filter_value,
            optimizer=optimizer,
            seed=seed,
        )
        owner = resolve(context)
        self._start(owner, lambda made: lib.sw_table_create(owner._open(), options.struct, made))

    def _describe(self) -> None:
        self._latest_export: Callable[[], Export | None] = lambda: None
        options = self._options()
        self._shape = tuple(options.value_shape[0 : options.value_rank])

    def _options(self) -> CData:
        options = new_struct("sw_table_options")
        check(lib.sw_table_get_options(self._open(), options))
        return options

    # Options

    @property
    def value_shape(self) -> tuple[int, ...]:
        """A row's shape."""
        return self._shape

    @property
    def key_dtype(self) -> str:
        """The name of the keys' type."""
        return text(lib.sw_dtype_name(self._options().key_dtype))

    @property
    def value_dtype(self) -> str:
        """The name of the type in which rows are stored."""
        return text(lib.sw_dtype_name(self._options().value_dtype))

    @property
    def default_value(self) -> DefaultValue:
        """A row's first value, as a `Normal`, a `Uniform`, a number or one row."""
        _handle = self._open()  # Keeps what the options point to.
        return read_default_value(self._options(), self._shape)

    @property
    def missing_value(self) -> str:
        """How a key without a row reads: "default" or "zeros"."""
        return "zeros" if self._options().missing_value == lib.SW_MISSING_ZEROS else "default"

    @property
    def permit_filter_value(self) -> int:
        """How often a key must occur to get a row."""
        return int(self._options().permit_filter_value)

    @property
    def evict_filter_value(self) -> int | None:
        """The age past which a row expires."""
        return int(self._options().evict_filter_value) or None

    @property
    def seed(self) -> int:
        """The seed of first values and stochastic rounding."""
        return int(self._options().seed)

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer, with the present learning rate."""
        _handle = self._open()  # Keeps what the options point to.
        return read_optimizer(self._options().optimizer)

    @property
    def lr(self) -> float:
        """The optimizer's learning rate, which can be set."""
        rate = ffi.new("double *")
        check(lib.sw_table_get_lr(self._open(), rate))
        return float(rate[0])

    @lr.setter
    def lr(self, rate: float) -> None:
        check(lib.sw_table_set_lr(self._open(to_change=True), rate))

    # Lookups

    def _read_rows(
        self,
        name: str,
        arguments: tuple[Any, ...],
        count: tuple[int, ...],
        insert: bool,
        out: Any,
        stream: object,
    ) -> Any:
        """Calls the function of that name, or its namesake for where `out` is."""
        shape = count + self._shape
        if out is not None and is_on_device(out):
            rows, queue = device_floats(out, shape, "out", self._device, stream, written=True)
            check(_on_device(name)(self._open(insert), *arguments, bool(insert), queue, rows))
            return out
        refuse_stream(stream, "out")
        out = host_result(out, shape)
        check(getattr(lib, name)(self._open(insert), *arguments, bool(insert), float_pointer(out)))
        return out

    @overload
    def get(
        self, keys: ArrayLike, insert: bool = ..., *, out: None = ...
    ) -> NDArray[np.float32]: ...

    @overload
    def get(
        self, keys: ArrayLike, insert: bool = ..., *, out: Out, stream: object = ...
    ) -> Out: ...

    def get(
        self, keys: ArrayLike, insert: bool = True, *, out: Any = None, stream: object = None
    ) -> Any:
        """The keys' rows, of shape `keys.shape + value_shape`, in `out` if that is given.

        With `insert`, each occurrence counts towards its key's admission. Without, nothing changes.
        """
        keys = integers(keys)
        arguments = int64_pointer(keys), keys.size
        return self._read_rows("sw_table_get", arguments, keys.shape, insert, out, stream)

    @overload
    def pool(
        self,
        keys: ArrayLike,
        offsets: ArrayLike,
        mode: str = ...,
        weights: ArrayLike | None = ...,
        insert: bool = ...,
        *,
        out: None = ...,
    ) -> NDArray[np.float32]: ...

    @overload
    def pool(
        self,
        keys: ArrayLike,
        offsets: ArrayLike,
        mode: str = ...,
        weights: ArrayLike | None = ...,
        insert: bool = ...,
        *,
        out: Out,
        stream: object = ...,
    ) -> Out: ...

    def pool(
        self,
        keys: ArrayLike,
        offsets: ArrayLike,
        mode: str = "sum",
        weights: ArrayLike | None = None,
        insert: bool = True,
        *,
        out: Any = None,
        stream: object = None,
    ) -> Any:
        """The "sum" or "mean" of each bag's rows. `offsets` has the bags' starts in `keys`.

        `weights` has a factor for each key; a mean still divides by the bag's length. An empty bag
        gives zeros. `insert`, `out` and `stream` are as for `get`.
        """
        _, bags, arguments = bag_arguments(keys, offsets, mode, weights)
        return self._read_rows("sw_table_pool", arguments, (bags,), insert, out, stream)

    def contains(self, keys: ArrayLike) -> NDArray[np.bool_]:
        """Whether each key has a row."""
        keys = integers(keys)
        found = np.empty(keys.shape, np.bool_)
        pointer = ffi.from_buffer("bool[]", found)
        check(lib.sw_table_contains(self._open(), int64_pointer(keys), keys.size, pointer))
        return found

    def prefetch(self, keys: ArrayLike) -> None:
        """Starts to read these keys' rows from disk, and returns at once. Changes no result."""
        keys = integers(keys)
        check(lib.sw_table_prefetch(self._open(), int64_pointer(keys), keys.size))

    # Changes

    def _source(
        self, name: str, rows: Any, count: tuple[int, ...], what: str, stream: object
    ) -> tuple[Any, tuple[CData, ...]]:
        """The call for where the rows are, and its arguments for them."""
        shape = count + self._shape
        if is_on_device(rows):
            return _on_device(name), device_floats(rows, shape, what, self._device, stream)
        refuse_stream(stream, what)
        return getattr(lib, name), (float_pointer(floats(rows, shape, what)),)

    def _write_rows(self, name: str, keys: ArrayLike, rows: Any, what: str, stream: object) -> None:
        keys = integers(keys)
        call, source = self._source(name, rows, keys.shape, what, stream)
        arguments = (int64_pointer(keys), keys.size, *source)
        _write(keys.shape, lambda applied: call(self._open(to_change=True), *arguments, applied))

    def put(
        self, keys: ArrayLike, values: ArrayLike | DeviceArray, *, stream: object = None
    ) -> None:
        """Stores a row for each key; the last of a repeated key's wins. Keeps optimizer state."""
        self._write_rows("sw_table_put", keys, values, "values", stream)

    def apply_gradients(
        self, keys: ArrayLike, gradients: ArrayLike | DeviceArray, *, stream: object = None
    ) -> None:
        """Sums each key's gradients in order, and updates its row once. Skips keys without one."""
        self._write_rows("sw_table_apply_gradients", keys, gradients, "gradients", stream)

    def apply_pooled_gradients(
        self,
        keys: ArrayLike,
        offsets: ArrayLike,
        gradients: ArrayLike | DeviceArray,
        mode: str = "sum",
        weights: ArrayLike | None = None,
        *,
        stream: object = None,
    ) -> None:
        """The backward pass of `pool`, with one gradient for each bag."""
        count, bags, arguments = bag_arguments(keys, offsets, mode, weights)
        call, source = self._source(
            "sw_table_apply_pooled_gradients", gradients, (bags,), "gradients", stream
        )
        _write(
            (count,), lambda applied: call(self._open(to_change=True), *arguments, *source, applied)
        )

    def erase(self, keys: ArrayLike) -> None:
        """Forgets these keys' rows, optimizer state and counts. Ignores unknown keys."""
        keys = integers(keys)
        check(lib.sw_table_erase(self._open(to_change=True), int64_pointer(keys), keys.size))

    def evict(self) -> int:
        """Erases what has expired, and returns how many rows that was."""
        erased = ffi.new("uint64_t *")
        check(lib.sw_table_evict(self._open(to_change=True), erased))
        return int(erased[0])

    def clear(self) -> None:
        """Forgets every key. The clock stays."""
        check(lib.sw_table_clear(self._open(to_change=True)))

    # Export and import

    @property
    def is_dirty(self) -> bool:
        """Whether a row was made, written or erased since the last export that reset statuses."""
        dirty = ffi.new("bool *")
        check(lib.sw_table_is_dirty(self._open(), dirty))
        return bool(dirty[0])

    def _export(self, incremental: bool, reset: bool) -> Export:
        export = Export(
            lambda: self._open(to_change=True), self._shape, self.key_dtype, incremental, reset
        )
        self._latest_export = weakref.ref(export)
        return export

    def export_data(self, incremental: bool = False, reset: bool = True) -> Slice:
        """Keys, values and statuses of every row; or if `incremental`, of what has changed.

        A status is 0 for unchanged, 1 for modified or new, and 2 for erased, since the last export
        that finished with `reset`. An erased key's row is zeros.
        """
        with self._export(incremental, reset) as export:
            return export.take(export.remaining())

    def export_slices(
        self, incremental: bool = False, reset: bool = True, slice_size: int | str = "64MB"
    ) -> Generator[Slice, None, None]:
        """As `export_data`, in slices of at most `slice_size` bytes but at least one key.

        The export opens with the first slice. It resets statuses only once the generator is
        exhausted; closing or dropping that abandons it. The table may change meanwhile.
        """
        self._open()
        key_bytes = 4 * math.prod(self._shape) + 8 + 4
        most = max(parse_size(slice_size, "slice_size") // key_bytes, 1)

        def slices() -> Generator[Slice, None, None]:
            with self._export(incremental, reset) as export:
                while len((piece := export.take(most))[0]) > 0:
                    yield piece
                    del piece

        return slices()

    def import_data(
        self,
        keys: ArrayLike,
        values: ArrayLike,
        statuses: ArrayLike | None = None,
        replace: bool = False,
    ) -> None:
        """Stores rows, and erases the keys of status 2, which may have no row in `values`.

        `replace` clears the table first. The clock does not move.
        """
        arguments = import_arguments(keys, values, statuses, self._shape)
        check(lib.sw_table_import(self._open(to_change=True), *arguments, bool(replace)))

    def forget_exports(self) -> None:
        """Stops keeping erased keys for the next export, which must then be a full one."""
        check(lib.sw_table_forget_exports(self._open(to_change=True)))

    # The table as a whole

    def stats(self) -> dict[str, int]:
        """The members of C's `sw_table_stats`: `rows`, `disk_rows`, `misses` and more."""
        stats = new_struct("sw_table_stats")
        check(lib.sw_table_get_stats(self._open(), stats))
        return read_struct(stats)

    @property
    def clock(self) -> int:
        """The number of puts and gradient updates so far."""
        return self.stats()["clock"]

    def digest(self) -> int:
        """A hash of all keys and rows, whatever their order or tier."""
        digest = ffi.new("uint64_t *")
        check(lib.sw_table_digest(self._open(), digest))
        return int(digest[0])

    def close(self) -> None:
        """Gives the table's memory and disk back to its context. Closing again does nothing."""
        if export := self._latest_export():
            export.close()
        super().close()

    def __len__(self) -> int:
        """How many keys have a row."""
        return self.stats()["rows"]

    def __getitem__(self, keys: ArrayLike) -> NDArray[np.float32]:
        """`table[keys]` is `get`, which inserts."""
        return self.get(keys)

    def __setitem__(self, keys: ArrayLike, values: ArrayLike | DeviceArray) -> None:
        """`table[keys] = values` is `put`."""
        self.put(keys, values)

    def __contains__(self, key: int) -> bool:
        """Whether that one key has a row."""
        if np.ndim(key) != 0:
            raise TypeError("`in` takes one key; use contains for many")
        return bool(self.contains(key))

    def __iter__(self) -> NoReturn:
        raise TypeError("a Table cannot be iterated; use export_slices")

    __reversed__ = __iter__  # Else Python would look up, and so insert, the keys below the length.

    def __repr__(self) -> str:
        buffer = ffi.new("char[]", 512)
        try:
            check(lib.sw_table_describe(self._open(), buffer, len(buffer), ffi.NULL))
        except (ValueError, RuntimeError) as error:
            return f"<Table: {error}>"
        return text(buffer)
