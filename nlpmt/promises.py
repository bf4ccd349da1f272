"""Class attributes that promise something about certain methods."""

from collections.abc import Iterable


def expire(cls: type, promise: str, methods: Iterable[str]) -> None:
    """Called from `__init_subclass__`: a subclass that redefines one of the methods does not inherit the promise.

    It may make the promise again. Python treats `__hash__` and `__eq__` likewise.
    """
    names = {promise, *methods}
    if promise not in next(vars(base) for base in cls.__mro__ if not names.isdisjoint(vars(base))):
        setattr(cls, promise, False)
