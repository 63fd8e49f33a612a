"""A model's state: a dataclass of quantities, and of other states."""

from __future__ import annotations

import copy
import dataclasses
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from isotach import labels
from isotach.model import fitting
from isotach.model.dimensions import checked_dims
from isotach.model.factory import QuantityFactory
from isotach.model.members import as_quantity, declared_type, members, saved_members
from isotach.model.quantity import Local, Quantity, import_extra

if TYPE_CHECKING:
    import xarray

    from isotach.distributed import Decomposition


class State:
    """The base of dataclasses whose fields' metadata give "dims", and perhaps "units" and "dtype".

    A member whose default is None stays None unless `include` names it; other defaults are kept too. Nested
    members are named with dots: "winds.u".
    """

    __slots__ = ()
    _nearby_states: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_nearby_states" not in vars(cls):
            names = sys._getframe(1).f_locals.items()
            cls._nearby_states = {n: v for n, v in names if isinstance(v, type) and issubclass(v, State)}

    @classmethod
    def empty(cls, factory: QuantityFactory, *, include: Collection[str] = ()) -> Self:
        return cls._allocate(factory, include, lambda name, *description: factory.empty(*description))

    @classmethod
    def zeros(cls, factory: QuantityFactory, *, include: Collection[str] = ()) -> Self:
        return cls._allocate(factory, include, lambda name, *description: factory.zeros(*description))

    @classmethod
    def ones(cls, factory: QuantityFactory, *, include: Collection[str] = ()) -> Self:
        return cls.full(factory, 1, include=include)

    @classmethod
    def full(cls, factory: QuantityFactory, value: Any, *, include: Collection[str] = ()) -> Self:
        return cls._allocate(
            factory, include, lambda _, dims, units, dtype: factory.full(dims, units, value, dtype)
        )

    @classmethod
    def copy_memory(cls, factory: QuantityFactory, arrays: Mapping[str, Any]) -> Self:
        """A state filled from arrays, with or without halos. Members that are not given are zero."""
        state = cls.zeros(factory, include=dict(_flattened(arrays)))
        state.update_copy_memory(arrays)
        return state

    @classmethod
    def move_memory(cls, factory: QuantityFactory, arrays: Mapping[str, Any]) -> Self:
        """A state that adopts arrays, halos included, without a copy. Members that are not given are zero."""
        given = dict(_flattened(arrays))

        def make(name: str, dims: Any, units: str, dtype: Any) -> Quantity:
            if name not in given:
                return factory.zeros(dims, units, dtype)
            dims = checked_dims(dims)
            origin, extent, _ = geometry = factory.geometry(dims)
            data = fitting.adoptable(given[name], dims, units, geometry, dtype, "the array")
            return Quantity(data, dims, units, origin, extent, factory.backend)

        return cls._allocate(factory, given, make)

    @classmethod
    def _allocate(
        cls, factory: QuantityFactory, include: Collection[str], make: Callable[..., Quantity]
    ) -> Self:
        names = [include] if isinstance(include, str) else list(include)
        state: Self = _Allocation(factory, names, make).state(cls, "")
        held = [member.name for member in members(state)]
        for name in names:
            if not any(_is_within(member, name) for member in held):
                raise ValueError(f"{cls.__name__} has no member '{name}'; it has {', '.join(held)}")
        return state

    def quantities(self) -> dict[str, Quantity]:
        """Every quantity held now, by dotted name."""
        return {member.name: member.value for member in members(self) if isinstance(member.value, Quantity)}

    def fill(self, value: Any) -> None:
        for quantity in self.quantities().values():
            quantity[...] = value

    def copy(self) -> Self:
        """An equal state in memory of its own."""
        return copy.deepcopy(self)

    def update_copy_memory(self, arrays: Mapping[str, Any]) -> None:
        """Copy arrays, with or without halos, into the members that they name. Dicts may be nested."""
        copies = []
        for name, quantity, units, given in self._paired(arrays):
            what = f"the array for '{name}'"
            labelled = labels.arranged(given, quantity.dims, units, what)
            part, values = fitting.overlap(labelled, quantity.origin, quantity.extent, quantity.shape, what)
            # It may be a member that is about to be overwritten.
            target, values = quantity.data[part], np.array(labels.on_host(values))
            if not np.can_cast(values.dtype, target.dtype, "same_kind"):
                raise TypeError(f"'{name}' is {target.dtype}, and cannot take values of {values.dtype}")
            if not labels.is_writeable(target):
                raise ValueError(f"'{name}' is read-only")
            copies.append((target, values))
        for target, values in copies:
            labels.assign(target, values)

    def update_move_memory(self, arrays: Mapping[str, Any]) -> None:
        """Have the named members hold these arrays from now on, without a copy."""
        moves = []
        for name, q, units, given in self._paired(arrays):
            geometry, what = (q.origin, q.extent, q.shape), f"the array for '{name}'"
            moves.append((q, fitting.adoptable(given, q.dims, units, geometry, q.dtype, what)))
        for quantity, array in moves:
            quantity.swap_buffer(array)

    def _paired(self, arrays: Mapping[str, Any]) -> Iterator[tuple[str, Quantity, str, Any]]:
        """Each array, after the name, the quantity and the units of its member."""
        quantities = {member.name: member for member in members(self) if isinstance(member.value, Quantity)}
        for name, given in _flattened(arrays):
            if name not in quantities:
                raise ValueError(
                    f"{type(self).__name__} has no quantity '{name}'; it has {', '.join(quantities)}"
                )
            yield name, quantities[name].value, quantities[name].attrs.get("units", ""), given

    def to_xarray(self) -> xarray.Dataset:
        """The members' interiors, sharing memory, by dotted name."""
        variables = {
            name: member.value
            if isinstance(member.value, str)
            else as_quantity(member).to_xarray().assign_attrs(member.attrs)
            for name, member in saved_members(self).items()
        }
        dataset: xarray.Dataset = import_extra("xarray").Dataset(variables)
        return dataset

    def to_netcdf(self, path: str | os.PathLike[str], grid: Decomposition | None = None) -> None:
        """Save every member, or raise. The file appears whole or not at all. With `grid`, all ranks call."""
        from isotach.model.files.saving import save

        save(self, path, grid)

    def update_from_netcdf(self, path: str | os.PathLike[str], grid: Decomposition | None = None) -> None:
        """Restore in place. If the file does not suit this state, nothing is changed, on any rank."""
        from isotach.model.files.restoring import restore

        restore(self, path, grid)


@dataclasses.dataclass(frozen=True)
class _Allocation:
    factory: QuantityFactory
    include: list[str]
    make: Callable[..., Quantity]  # from a member's name, dims, units and dtype

    def state(self, cls: type, prefix: str) -> Any:
        if "__dataclass_fields__" not in vars(cls) and vars(cls).get("__annotations__", cls is State):
            raise TypeError(f"{cls.__name__} must be decorated with @dataclass")
        values = {}
        for field in dataclasses.fields(cls):
            name = prefix + field.name
            has_default = not (field.default is field.default_factory is dataclasses.MISSING)
            is_included = any(_is_within(wanted, name) for wanted in self.include)
            if field.init and (is_included or not has_default):
                values[field.name] = self._member(cls, field, name)
        return cls(**values)

    def _member(self, owner: type, field: dataclasses.Field[Any], name: str) -> Any:
        kind, is_optional = declared_type(owner, field)
        if "dims" in field.metadata:
            return self._quantity(kind, field.metadata, name)
        if kind is not None and (issubclass(kind, State) or dataclasses.is_dataclass(kind)):
            return self.state(kind, f"{name}.")
        if is_optional:
            return None
        raise TypeError(
            f"cannot allocate '{name}' of {owner.__name__}: make it a State, or give it a default, "
            "or dims as in field(metadata={'dims': ('i', 'j', 'k')})"
        )

    def _quantity(self, kind: type | None, metadata: Mapping[str, Any], name: str) -> Quantity:
        description = metadata["dims"], metadata.get("units", ""), metadata.get("dtype", self.factory.dtype)
        try:
            is_local = kind is not None and issubclass(kind, Local)
            quantity = self.factory.local(*description) if is_local else self.make(name, *description)
        except (TypeError, ValueError) as error:
            raise type(error)(f"cannot allocate '{name}': {error}") from None
        quantity.attrs.update(
            {key: metadata[key] for key in ("long_name", "standard_name") if key in metadata}
        )
        return quantity


def _is_within(name: str, parent: str) -> bool:
    return name == parent or name.startswith(f"{parent}.")


def _flattened(arrays: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in arrays.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
