"""Pickles a job's code, including what cloudpickle does not know of today's Python."""

import io
import marshal
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable
from operator import getitem
from types import CodeType, FunctionType, LazyImportType
from typing import Any, TypeAliasType

import cloudpickle


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        match value:
            case CodeType():  # cloudpickle drops its file's name, which a traceback needs
                return marshal.loads, (marshal.dumps(value),)
            case LazyImportType():
                return getitem, ([value.resolve()], 0)
            case ForwardRef():
                return ForwardRef, (value.__forward_arg__,)
            case TypeAliasType() if _travels(value):
                return _alias, (value.evaluate_value,)
            case sentinel() if _travels(value):
                return sentinel, (value.__name__,)
            case FunctionType():
                _spell_out_unknown_annotations(value)
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    stream = io.BytesIO()
    CodePickler(stream).dump(value)
    return stream.getvalue()


def _travels(definition: Any) -> bool:
    """Whether its module is one that a worker can't import."""
    return definition.__module__ in ("__main__", *cloudpickle.list_registry_pickle_by_value())


def _alias(evaluate: Callable[[], Any]) -> Any:
    type Alias = evaluate()  # type: ignore[valid-type]
    return Alias


def _spell_out_unknown_annotations(function: FunctionType) -> None:
    """cloudpickle evaluates them, and one may name what only a type checker imports."""
    try:
        get_annotations(function)
    except NameError:
        function.__annotations__ = get_annotations(function, format=Format.STRING)
