"""Components: the functions or classes that a spec picks by name, as in `model: my_module:build`.

A component's typed arguments are parameters too, such as `model.hidden`. These parameters depend on
the spec, so each sweep gets its own subclass of the study's parameter class. The subclass accepts
only the components that the sweep names, so a stored file cannot cause any other code to be
imported.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
    """Marks a parameter whose value names a function or class, either built in or `module:name`.

    A field is marked as in `model: Annotated[Literal["lstm"], NamesComponent(...)]`.
    """

    arguments_of: Callable[[Any], list[Argument]]
    """Returns the arguments that a spec may set, or raises InputError for an unusable component."""
    built_in: Mapping[str, Any] = field(default_factory=dict)
    """The function or class behind each built-in value of the field that has one."""
    usual: str | None = None
    """The field's ordinary built-in value.

    Its arguments become parameters only if the spec sets one of them. An argument that has its
    default value is left out of the task's identity.
    """
    only_trains: bool = False
    """Whether the choice affects only training, as an optimizer does, and not the model or data."""

    def names(self, value: object) -> bool:
        """Return whether a parameter's value selects a function or class, built in or imported."""
        return isinstance(value, str) and (value in self.built_in or is_import_path(value))


@dataclass(frozen=True, eq=False)
class Component:
    """A function or class that a parameter's value selects, with the arguments that it takes.

    For `model: my_module:build`, `field` is `model` and `name` is `my_module:build`.
    """

    field: str
    name: str
    parameters: type[BaseModel]
    """A pydantic model with a field for each argument, such as `model.hidden`."""
    target: Any = None
    arguments: Sequence[Argument] = ()
    error: str | None = None
    """Why the code was not imported. The parameters then have the types of their stored values."""

    def load(self) -> Any:
        """Return the component's function or class, or raise InputError if it was not imported."""
        if self.error:
            raise InputError(self.error)
        return self.target

    def bound(self, params: Params, *, for_training: bool = False) -> Callable[..., Any]:
        """Return a `partial` of the component's function or class, with the task's arguments."""
        return partial(self.load(), **self.keywords(params, for_training=for_training))

    def keywords(self, params: Params, *, for_training: bool = False) -> dict[str, Any]:
        """Return the keyword arguments with which a task calls this component.

        With `for_training`, arguments that are marked as evaluation-only keep their defaults.
        """
        values = {
            name: getattr(params, name, declared.default)
            for name, declared in self.parameters.model_fields.items()
            if not (for_training and Role.EVALUATION in declared.metadata)
        }
        return dict(keywords(list(self.arguments), values, f"{self.field}."))


class _WithComponents(Params):
    """Parameters with a field for each argument of every component that a sweep uses.

    An argument is None in the tasks that do not use its component.
    """

    __components__: ClassVar[dict[tuple[str, str], Component]]
    __arguments__: ClassVar[frozenset[str]]
    __study_class__: ClassVar[type[Params]]

    @model_validator(mode="before")
    @classmethod
    def _give_each_component_its_own_types_and_defaults(cls, values: dict[str, Any]) -> Any:
        values = dict(values)
        for component in _chosen(cls, values):
            prefix = f"{component.field}."
            arguments = {name: values[name] for name in values if name.startswith(prefix)}
            values |= dict(component.parameters(**arguments))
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
                values = {
                    name: value
                    for name, value in values.items()
                    if (name, value) not in defaults.items()
                }
        return values


@cache
def component_fields(params_class: type[Params]) -> dict[str, NamesComponent]:
    """Return the fields that select a component, such as `model`, with their `NamesComponent`."""
    return {
        name: mark
        for name, (_, mark) in _marked_fields(params_class).items()
        if name in params_class.model_fields
    }


@cache
def _marked_fields(params_class: type[Params]) -> dict[str, tuple[FieldInfo, NamesComponent]]:
    """Return each field that has a `NamesComponent` mark in the class or one of its bases.

    The bases are searched so that a subclass that overrides a marked field keeps the mark.
    """
    return {
        name: (declared, mark)
        for base in reversed(params_class.__mro__)
        if issubclass(base, Params)
        for name, declared in base.model_fields.items()
        for mark in declared.metadata
        if isinstance(mark, NamesComponent)
    }


def with_components(
    params_class: type[P], tasks: Iterable[Mapping[str, Any]], *, imports: bool = True
) -> type[P]:
    """Return a subclass of `params_class` with the arguments of the components that `tasks` use.

    If `imports` is False, the user's code is not imported. A component whose import is skipped or
    fails raises an error only when it is needed, so that finished results stay readable.
    """
    marks = component_fields(params_class)
    defaults = {name: params_class.model_fields[name].default for name in marks}
    tasks_by_choice: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for values in _with_further_tests(tasks) if marks else ():
        for name, mark in marks.items():
            value = values.get(name, defaults[name])
            if mark.names(value) and (value != mark.usual or _sets_argument(values, name)):
                tasks_by_choice.setdefault((name, value), []).append(values)
    components = components_of(params_class)
    for choice in tasks_by_choice.keys() - components.keys():
        name, value = choice
        component = _component(marks[name], name, value, tasks_by_choice[choice], imports=imports)
        if component.parameters.model_fields or is_import_path(component.name):
            components[choice] = component
    base = getattr(params_class, "__study_class__", params_class)
    ordered = tuple(components[key] for key in sorted(components))
    return cast(type[P], _params_class(base, ordered)) if components else params_class


def _with_further_tests(tasks: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """Yield each task's parameter values, then the values of each entry in its `tests`.

    A test may name a component that the task itself does not use.
    """
    for task in tasks:
        yield task
        yield from (task.get(FURTHER_TESTS) or {}).values()


def components_of(params_class: type[Params]) -> dict[tuple[str, str], Component]:
    """Return a parameter class's components, with keys like `("model", "my_module:build")`."""
    return dict(getattr(params_class, "__components__", {}))


def component_of(params: Params, field_name: str) -> Component | None:
    """Return the component that a task selects in the field `field_name`, or None."""
    params_class = type(params)
    _, mark = _marked_fields(params_class)[field_name]
    name = getattr(params, field_name)
    if not mark.names(name):
        return None
    if name in mark.built_in:
        return _imported(mark, field_name, name, mark.built_in[name])
    return components_of(params_class).get((field_name, name))


def names_component(params: Params) -> bool:
    """Return whether a task selects a component for its problem, model or position encoding.

    Components that matter only during training, such as optimizers and schedules, do not count.
    """
    marks = component_fields(type(params)).items()
    return any(component_of(params, name) for name, mark in marks if not mark.only_trains)


def foreign_arguments(params_class: type[Params], values: Mapping[str, Any]) -> frozenset[str]:
    """Return the arguments of the components that the sweep uses but this task does not.

    For example, `model.hidden` is returned if only another task's model takes `hidden`.
    """
    if not issubclass(params_class, _WithComponents):
        return frozenset()
    used = (component.parameters.model_fields for component in _chosen(params_class, values))
    return params_class.__arguments__.difference(*used)


def users_arguments(params_class: type[Params], values: Mapping[str, Any]) -> set[str]:
    """Return the arguments, such as `model.hidden`, of a task's user-written components."""
    chosen = _chosen(params_class, values) if issubclass(params_class, _WithComponents) else ()
    return {
        name
        for component in chosen
        if is_import_path(component.name)
        for name in component.parameters.model_fields
    }


def with_their_arguments(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the values of some parameters, and of their arguments, such as `problem.depth`."""
    return {name: value for name, value in values.items() if name.partition(".")[0] in names}


def _sets_argument(values: Mapping[str, Any], field_name: str) -> bool:
    return f"\n{field_name}." in "\n".join(["", *values])  # Quicker than a test of each key.


def _chosen(params_class: type[_WithComponents], values: Mapping[str, Any]) -> list[Component]:
    return [
        component
        for (name, value), component in params_class.__components__.items()
        if values.get(name, params_class.model_fields[name].default) == value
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
    error = f'the {field_name} "{name}" cannot be used, since this command does not import it'
    if imports:
        try:
            return load_own(field_name, name, partial(_imported, mark, field_name, name))
        except InputError as failure:
            error = str(failure)
    prefix = f"{field_name}."
    stored: dict[Any, None] = {
        (key, type(task[key])): None for task in tasks for key in task if key.startswith(prefix)
    }
    return _not_imported(field_name, name, tuple(stored), error)


# The next three functions are cached, since parameters compare equal only within one class.


@cache
def _imported(mark: NamesComponent, field_name: str, name: str, target: Any) -> Component:
    arguments = mark.arguments_of(target)
    fields = dict(parameter_fields(arguments, f"{field_name}."))
    parameters = create_model("Arguments", __config__=Params.model_config, **fields)
    for argument, declared in parameters.model_fields.items():
        if Role.EVALUATION in declared.metadata and declared.is_required():
            raise InputError(
                f"{argument} is marked as evaluation-only, so it needs a default to use in training"
            )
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
    declared = [
        pair for component in components for pair in component.parameters.model_fields.items()
    ]
    types = [(name, info.rebuild_annotation()) for name, info in declared]
    for_training = {name for name, info in declared if Role.EVALUATION not in info.metadata}
    fields: dict[str, Any] = {}
    for name, _ in declared:
        role = Role.TRAINING if name in for_training else Role.EVALUATION
        fields[name] = Annotated[_either(types, name), role], None
    arguments = frozenset(fields)
    for name, (marked, _) in _marked_fields(base).items():
        import_paths = [
            component.name
            for component in components
            if component.field == name and ":" in component.name
        ]
        if import_paths:
            choices: Any = Literal[marked.annotation, *import_paths]
            fields[name] = Annotated[choices, *marked.metadata], base.model_fields[name].default
    extended: Any = create_model(base.__name__, __base__=(_WithComponents, base), **fields)
    extended.__components__ = {
        (component.field, component.name): component for component in components
    }
    extended.__arguments__, extended.__study_class__ = arguments, base
    return cast(type[Params], extended)


def _either(types: Iterable[tuple[str, Any]], name: str) -> Any:
    """Return the union of None and every type that the (name, type) pairs give for `name`."""
    return reduce(or_, [annotation for key, annotation in types if key == name]) | None
