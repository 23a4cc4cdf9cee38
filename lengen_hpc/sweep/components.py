"""Components: code that a parameter's value names, such as `model: my_module:build`.

A component's typed arguments are parameters too, such as `model.hidden`. Which ones exist depends
on the spec, so each sweep gets a subclass of its study's parameters. That class accepts only the
components that the sweep names, and so a stored file cannot make it import another.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

from pydantic import (
    BaseModel,
    SerializerFunctionWrapHandler,
    create_model,
    model_serializer,
    model_validator,
)
from pydantic.fields import FieldInfo

from lengen_hpc.errors import InputError
from lengen_hpc.sweep.arguments import Argument, keywords, parameter_fields
from lengen_hpc.sweep.own_code import is_import_path, load_own
from lengen_hpc.sweep.params import FURTHER_TESTS, Params, Role

P = TypeVar("P", bound=Params)


@dataclass(frozen=True, eq=False)
class NamesComponent:
    """Marks a `Literal` field that also takes `module:name`: `Annotated[Literal[...], mark]`."""

    arguments_of: Callable[[Any], list[Argument]]
    """Returns the arguments that a spec may set, or raises InputError for an unfit object."""
    built_in: Mapping[str, Any] = field(default_factory=dict)
    """The function or class behind each of the field's own values, if it has one."""
    usual: str | None = None
    """A value that tasks had before it had arguments. Those count only once a spec sets one."""
    only_trains: bool = False
    """Whether the model and its problem are the same whichever component this is."""

    def names(self, value: object) -> bool:
        """Whether this value stands for a function or class."""
        return isinstance(value, str) and (value in self.built_in or is_import_path(value))


@dataclass(frozen=True, eq=False)
class Component:
    """One value of a field that names components."""

    field: str
    name: str
    parameters: type[BaseModel]
    """A model with a field for each of its dotted parameters."""
    target: Any = None
    arguments: Sequence[Argument] = ()
    error: str | None = None
    """Why it is not imported. Its parameters then have the types of their stored values."""

    def load(self) -> Any:
        """Return its function or class, or raise an InputError."""
        if self.error:
            raise InputError(self.error)
        return self.target

    def bound(self, params: Params, *, for_training: bool = False) -> Callable[..., Any]:
        """Return its function or class, with a task's arguments filled in."""
        return partial(self.load(), **self.keywords(params, for_training=for_training))

    def keywords(self, params: Params, *, for_training: bool = False) -> dict[str, Any]:
        """Return a task's arguments for it. In training, evaluation settings have their default."""
        values = {
            name: getattr(params, name, declared.default)
            for name, declared in self.parameters.model_fields.items()
            if not (for_training and Role.EVALUATION in declared.metadata)
        }
        return dict(keywords(list(self.arguments), values, f"{self.field}."))


class _WithComponents(Params):
    """Has the arguments of all the sweep's components. Those that a task lacks are None."""

    __components__: ClassVar[dict[tuple[str, str], Component]]
    __arguments__: ClassVar[frozenset[str]]
    __study_class__: ClassVar[type[Params]]

    @model_validator(mode="before")
    @classmethod
    def _give_each_component_its_own_types_and_defaults(cls, values: dict[str, Any]) -> Any:
        values = dict(values)
        for component in _chosen(cls, values):
            prefix = f"{component.field}."
            given = {name: values[name] for name in values if name.startswith(prefix)}
            values |= dict(component.parameters(**given))
        return values

    @model_serializer(mode="wrap")
    def _without_foreign_arguments(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        foreign = foreign_arguments(type(self), vars(self))
        return {name: value for name, value in dump(self).items() if name not in foreign}

    def unused(self) -> set[str]:
        unused = super().unused()
        of_unused = (name for name in self.__arguments__ if name.partition(".")[0] in unused)
        return unused.union(foreign_arguments(type(self), vars(self)), of_unused)

    def identity(self) -> dict[str, Any]:
        values, marks = super().identity(), component_fields(type(self))
        for component in _chosen(type(self), vars(self)):
            if component.name == marks[component.field].usual:
                defaults = dict(component.parameters())
                values = {k: it for k, it in values.items() if (k, it) not in defaults.items()}
        return values


@cache
def component_fields(kind: type[Params]) -> dict[str, NamesComponent]:
    """Return the fields that name components, each with its mark."""
    return {
        name: mark for name, (_, mark) in _marked_fields(kind).items() if name in kind.model_fields
    }


@cache
def _marked_fields(kind: type[Params]) -> dict[str, tuple[FieldInfo, NamesComponent]]:
    """A field that overrides a marked one names components as that one does."""
    return {
        name: (declared, mark)
        for base in reversed(kind.__mro__)
        if issubclass(base, Params)
        for name, declared in base.model_fields.items()
        for mark in declared.metadata
        if isinstance(mark, NamesComponent)
    }


def with_components(
    kind: type[P], tasks: Iterable[Mapping[str, Any]], *, imports: bool = True
) -> type[P]:
    """Extend a parameters class with the components that these tasks' values name.

    Without `imports`, the user's code is left alone. A component that is not imported, or fails
    to be, raises only when it is loaded, so that its results stay readable.
    """
    marks = component_fields(kind)
    defaults = {name: kind.model_fields[name].default for name in marks}
    named: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    # A further test may name a problem of its own.
    tested = (it for task in tasks for it in (task, *(task.get(FURTHER_TESTS) or {}).values()))
    for values in tested if marks else ():
        for name, mark in marks.items():
            value = values.get(name, defaults[name])
            if mark.names(value) and (value != mark.usual or _sets_argument(values, name)):
                named.setdefault((name, value), []).append(values)
    components = components_of(kind)
    for key in named.keys() - components.keys():
        found = _component(marks[key[0]], *key, named[key], imports=imports)
        if found.parameters.model_fields or is_import_path(found.name):
            components[key] = found
    base = getattr(kind, "__study_class__", kind)
    ordered = tuple(components[key] for key in sorted(components))
    return cast(type[P], _params_class(base, ordered)) if components else kind


def components_of(kind: type[Params]) -> dict[tuple[str, str], Component]:
    """Return the components that `with_components` has added, by field and name."""
    return dict(getattr(kind, "__components__", {}))


def component_of(params: Params, field_name: str) -> Component | None:
    """Return the component that a task's field names, if it names one."""
    kind = type(params)
    (_, mark), name = _marked_fields(kind)[field_name], getattr(params, field_name)
    if not mark.names(name):
        return None
    if name in mark.built_in:
        return _imported(mark, field_name, name, mark.built_in[name])
    return components_of(kind).get((field_name, name))


def names_component(params: Params) -> bool:
    """Whether the task's problem, model or encoding is a component."""
    marks = component_fields(type(params)).items()
    return any(component_of(params, name) for name, mark in marks if not mark.only_trains)


def foreign_arguments(kind: type[Params], values: Mapping[str, Any]) -> frozenset[str]:
    """Return the dotted parameters that belong only to components that a task does not name."""
    if not issubclass(kind, _WithComponents):
        return frozenset()
    own = (component.parameters.model_fields for component in _chosen(kind, values))
    return kind.__arguments__.difference(*own)


def users_arguments(kind: type[Params], values: Mapping[str, Any]) -> set[str]:
    """Return the dotted parameters of those of a task's components that the user has written."""
    chosen = _chosen(kind, values) if issubclass(kind, _WithComponents) else ()
    return {name for it in chosen if is_import_path(it.name) for name in it.parameters.model_fields}


def _sets_argument(values: Mapping[str, Any], field_name: str) -> bool:
    return f"\n{field_name}." in "\n".join(["", *values])  # Quicker than a test of each key.


def _chosen(kind: type[_WithComponents], values: Mapping[str, Any]) -> list[Component]:
    return [
        component
        for (name, value), component in kind.__components__.items()
        if values.get(name, kind.model_fields[name].default) == value
    ]


def _component(
    mark: NamesComponent,
    field_name: str,
    name: str,
    tasks: Sequence[Mapping[str, Any]],
    *,
    imports: bool,
) -> Component:
    if name in mark.built_in:
        return _imported(mark, field_name, name, mark.built_in[name])
    error = f'the {field_name} "{name}" is not imported here'
    if imports:
        try:
            return load_own(field_name, name, lambda it: _imported(mark, field_name, name, it))
        except InputError as failure:
            error = str(failure)
    prefix = f"{field_name}."
    stored: dict[Any, None] = {
        (key, type(task[key])): None for task in tasks for key in task if key.startswith(prefix)
    }
    return _not_imported(field_name, name, tuple(stored), error)


# These three are cached, since only tasks of one class compare equal.


@cache
def _imported(mark: NamesComponent, field_name: str, name: str, target: Any) -> Component:
    arguments = mark.arguments_of(target)
    fields = dict(parameter_fields(arguments, f"{field_name}."))
    parameters = create_model("Arguments", __config__=Params.model_config, **fields)
    for argument, declared in parameters.model_fields.items():
        if Role.EVALUATION in declared.metadata and declared.is_required():
            raise InputError(f"{argument} is for tests alone, so it needs a default for training")
    return Component(field_name, name, parameters, target, arguments)


@cache
def _not_imported(
    field_name: str, name: str, stored: tuple[tuple[str, type], ...], error: str
) -> Component:
    fields: dict[str, Any] = {key: (_either(stored, key), None) for key, _ in stored}
    parameters = create_model("Arguments", __config__=Params.model_config, **fields)
    return Component(field_name, name, parameters, error=error)


@cache
def _params_class(base: type[Params], components: tuple[Component, ...]) -> type[Params]:
    declared = [pair for each in components for pair in each.parameters.model_fields.items()]
    types = [(name, each.rebuild_annotation()) for name, each in declared]
    for_training = {name for name, each in declared if Role.EVALUATION not in each.metadata}
    fields: dict[str, Any] = {}
    for name, _ in declared:
        role = Role.TRAINING if name in for_training else Role.EVALUATION
        fields[name] = Annotated[_either(types, name), role], None
    arguments = frozenset(fields)
    for name, (marked, _) in _marked_fields(base).items():
        if own := tuple(
            each.name for each in components if each.field == name and ":" in each.name
        ):
            choices: Any = Literal[marked.annotation, *own]
            fields[name] = Annotated[choices, *marked.metadata], base.model_fields[name].default
    kind: Any = create_model(base.__name__, __base__=(_WithComponents, base), **fields)
    kind.__components__ = {(each.field, each.name): each for each in components}
    kind.__arguments__, kind.__study_class__ = arguments, base
    return cast(type[Params], kind)


def _either(types: Iterable[tuple[str, Any]], name: str) -> Any:
    """Return the union of None and of the types that are listed for this name."""
    return reduce(or_, [kind for key, kind in types if key == name]) | None
