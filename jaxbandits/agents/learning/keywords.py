"""One list of keyword arguments for several factories."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def forwards_to[Made](
    target: Callable[..., Any],
) -> Callable[[Callable[..., Made]], Callable[..., Made]]:
    """For a factory that hands its `**keywords` to `target`: its signature then lists them."""

    def decorate(factory: Callable[..., Made]) -> Callable[..., Made]:
        own = inspect.signature(factory)
        *named, _ = own.parameters.values()
        whole = own.replace(parameters=[*named, *inspect.signature(target).parameters.values()])

        @functools.wraps(factory)
        def checked(*arguments: Any, **keywords: Any) -> Made:
            try:
                whole.bind(*arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{factory.__name__}() {error}") from None
            return factory(*arguments, **keywords)

        vars(checked)["__signature__"] = whole
        return checked

    return decorate
