"""Registers tasks and task kinds under the names that configs use."""

from collections.abc import Callable
from dataclasses import Field, fields
from typing import TypeVar

from nlpmt.config import keys
from nlpmt.config.names import ALIASES
from nlpmt.config.values import is_key_type
from nlpmt.errors import ConfigError
from nlpmt.registry import Registry
from nlpmt.tasks.base import Task
from nlpmt.tasks.declaration import Declaration

TASKS: Registry[Task] = Registry("task")
GROUPS: dict[str, tuple[str, ...]] = {}

TaskClass = TypeVar("TaskClass", bound=type[Task])


def register_task(name: str) -> Callable[[TaskClass], TaskClass]:
    """A class decorator that makes a `Task` known to configs under `name`. Registering a name twice is an error."""
    if name in ALIASES or name in GROUPS or name == "none":
        raise ConfigError(f"The task name {name!r} is taken: it stands for other tasks in a task list.")
    return _registering(TASKS, "name", name, lambda cls: None)


def register_kind(name: str) -> Callable[[TaskClass], TaskClass]:
    """A class decorator that lets configs declare tasks of a `Task` class, with `kind = name`.

    The class needs no `examples`: its `declared_with` reads the files that a config names. Each key that this adds, and
    that names no column, becomes an attribute of the task.
    """
    return _registering(keys.KINDS, "kind", name, _adopt_keys)


def _registering(
    registry: Registry, attribute: str, name: str, prepare: Callable[[type[Task]], None]
) -> Callable[[TaskClass], TaskClass]:
    function = f"register_{registry.noun}"
    if not isinstance(name, str):
        raise ConfigError(f'{function} takes the name of the {registry.noun}: write @{function}("name").')

    def register(cls: TaskClass) -> TaskClass:
        if not (isinstance(cls, type) and issubclass(cls, Task)):
            raise ConfigError(f"{function}({name!r}) must decorate a subclass of nlpmt.Task.")
        named_otherwise = vars(cls).get(attribute, name) != name  # one class under two names
        entry = type(cls.__name__, (cls,), {"__module__": cls.__module__}) if named_otherwise else cls
        prepare(entry)
        registry.add(name, entry)
        setattr(entry, attribute, name)
        return cls

    return register


def _adopt_keys(kind: type[Task]) -> None:
    """Check the kind's keys, and give the class their defaults, for the tasks that are written in code."""
    declaration = kind.declared_with = kind.declared_with or Declaration
    where, parent = f"{kind.__name__}.declared_with", next(base for base in kind.__bases__ if issubclass(base, Task))
    if not (isinstance(declaration, type) and issubclass(declaration, parent.declared_with or Declaration)):
        expected = f"{parent.__name__}.declared_with" if parent.declared_with else "nlpmt.Declaration"
        raise ConfigError(f"{where} must be a subclass of {expected}, whose keys and parser it extends.")
    if any(isinstance(member, Field) for base in declaration.__mro__ for member in vars(base).values()):
        raise ConfigError(f"{where} has keys, so {declaration.__name__} needs @dataclass(frozen=True).")
    if plain := [own.name for own in fields(declaration) if own.name not in (*keys.keys_of(declaration), "_head_of")]:
        raise ConfigError(f"{where}: make {plain[0]} a key with nlpmt.run_key, or leave out its annotation.")
    for name, columns in (dict.fromkeys(declaration.shared_keys, ()) | dict(declaration.usual_columns)).items():
        if name not in keys.keys_of(declaration) or isinstance(columns, str):
            raise ConfigError(f"{where}: {name!r} must be a key; in usual_columns, with a tuple of column names.")
    for name, key in keys.own_keys(declaration).items():
        if name not in keys.HIDEABLE and (name in keys.GLOBAL or hasattr(Task(), name) or hasattr(Declaration, name)):
            raise ConfigError(f"{where}: the name {name!r} already has a meaning. Give the key another.")
        if not is_key_type(key.type):
            raise ConfigError(f"{where}: a config cannot give {name} a {key.type}. See the types in nlpmt.run_key.")
    for name, value in declaration().task_attributes().items():
        if not hasattr(kind, name):
            setattr(kind, name, value)
