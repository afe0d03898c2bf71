"""Ties a model to its tags."""

from collections.abc import Callable, Iterable, Iterator
from string import Formatter
from typing import Any
from weakref import finalize

from django.core.cache import DEFAULT_CACHE_ALIAS
from django.db.models import CASCADE, DO_NOTHING, PROTECT, RESTRICT, Model, signals

from .. import Duration
from ._backend import shield_cache
from ._options import tag_list

Tags = Iterable[str] | Callable[[Any], Iterable[str]]


def invalidate_on_change(
    model: type[Model],
    tags: Tags,
    *,
    cache: str = DEFAULT_CACHE_ALIAS,
    stale: Duration | None = None,
    hold: Duration | None = None,
) -> None:
    """Invalidates a row's tags when a change to it commits. Call it in `AppConfig.ready`.

    `tags` is a list of templates of the row's attributes, or a function of the row.
    """
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise TypeError(f"invalidate_on_change takes a model's class, not {model!r}")
    shield_cache(cache).invalidate_tags([], stale=stale, hold=hold)  # It checks the arguments.
    templates = [] if callable(tags) else tag_list(tags)
    fields = {_root(f) for t in templates for _, f, _, _ in Formatter().parse(t) if f is not None}
    for name in fields:
        if not hasattr(model, name):
            raise ValueError(f"a tag names {name!r}, which {model.__name__} doesn't have")
    can_change = callable(tags) or bool(fields - {"pk", model._meta.pk.attname})
    saving: dict[int, list[str]] = {}
    """The tags that rows had before the saves that are under way."""

    def tags_of(rows: Iterable[Model]) -> list[str]:
        if callable(tags):
            return [tag for row in rows for tag in tag_list(tags(row))]
        values = [{name: getattr(row, name) for name in fields} for row in rows]
        return [template.format_map(each) for each in values for template in templates]

    def invalidate(names: list[str], using: str) -> None:
        shield_cache(cache).invalidate_tags(names, stale=stale, hold=hold, using=using)

    def stored(using: str, **lookup: Any) -> Iterable[Model]:
        return model._base_manager.using(using).filter(**lookup)

    def before_save(instance: Model, using: str, **_: Any) -> None:
        # A row that leaves a category changes that category's listing too.
        if can_change and instance.pk is not None:
            saving[id(instance)] = tags_of(stored(using, pk=instance.pk))
            finalize(instance, saving.pop, id(instance), None)  # A save can fail.

    def after_save(instance: Model, using: str, **_: Any) -> None:
        invalidate(saving.pop(id(instance), []) + tags_of([instance]), using)

    def before_delete(instance: Model, using: str, **_: Any) -> None:
        # The instance may be older than its row, or have unsaved changes.
        rows = [instance, *stored(using, pk=instance.pk)] if can_change else [instance]
        invalidate(tags_of(rows), using)

    def relinked(sender: Any, instance: Model, action: str, using: str, **change: Any) -> None:
        rows: list[Model] = [instance] if isinstance(instance, model) else []
        if issubclass(model, change["model"]):
            if change["pk_set"] is not None:
                rows += stored(using, pk__in=change["pk_set"])
            elif action == "pre_clear":
                for name in links[sender]:
                    if isinstance(instance, model._meta.get_field(name).related_model):  # type: ignore[arg-type]
                        rows += stored(using, **{name: instance})
        invalidate(tags_of(rows), using)

    def follow(name: str, other: type[Model]) -> None:
        """Deleting a related row changes this field of ours, with no signal for our rows."""
        orphans: dict[int, list[Any]] = {}

        def before(instance: Model, using: str, **_: Any) -> None:
            rows = list(stored(using, **{name: instance}))
            invalidate(tags_of(rows), using)
            if can_change:
                orphans[id(instance)] = [row.pk for row in rows]
                finalize(instance, orphans.pop, id(instance), None)

        def after(instance: Model, using: str, **_: Any) -> None:
            rows = model._base_manager.using(using).in_bulk(orphans.pop(id(instance), []))
            invalidate(tags_of(rows.values()), using)

        for sender in _family(other):
            signals.pre_delete.connect(before, sender, weak=False)
            signals.post_delete.connect(after, sender, weak=False)

    for sender in _family(model):
        signals.pre_save.connect(before_save, sender, weak=False)
        signals.post_save.connect(after_save, sender, weak=False)
        signals.pre_delete.connect(before_delete, sender, weak=False)
    links: dict[Any, list[str]] = {}
    for field in model._meta.get_fields():
        on_delete = getattr(field.remote_field, "on_delete", CASCADE)
        if field.many_to_many or on_delete not in (CASCADE, DO_NOTHING, PROTECT, RESTRICT):
            follow(field.name, field.related_model)  # type: ignore[arg-type]
        if field.many_to_many:
            relation: Any = field.remote_field if field.concrete else field
            links.setdefault(relation.through, []).append(field.name)
    for through in links:
        signals.m2m_changed.connect(relinked, through, weak=False)


def _root(field: str) -> str:
    return field.partition(".")[0].partition("[")[0]


def _family(model: type[Model]) -> Iterator[type[Model]]:
    """Signals name a proxy or a child as their sender."""
    yield model
    for child in model.__subclasses__():
        yield from _family(child)
