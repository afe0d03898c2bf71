"""Templates for keys, for tags and for a guard's items.

A key can be read back into its fields, so different values can't share one. Each step loses
nothing: a value becomes text, a string that would pass for another kind of value is escaped, and
so is a field that would seem to end early. Ordinary ids and words pass through all three unchanged.
The Node package escapes in the same way.
"""

import inspect
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from numbers import Integral
from operator import attrgetter, itemgetter
from pathlib import PurePath
from string import Formatter
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

T = TypeVar("T")
_Argument = Callable[[tuple[Any, ...], dict[str, Any]], Any]

# The types whose `str` is the same in every process, and tells their values apart.
_IDS = (UUID, Decimal, date, time, PurePath, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
_PRINTABLE = (*_IDS, Fraction, complex)
_BINARY = (bytes, bytearray, memoryview)

_WORDS = frozenset(("None", "True", "False"))
# The text of a value that isn't a scalar, or the escape of such a text's first character.
_LOOKALIKE = re.compile(
    r"""(None|True|False|set\(\)|\[.*\]|\(.*\)|\{.*\}|b'.*'|b".*")\Z"""
    r"|%(25|28|46|4E|54|5B|62|73|7B)",
    re.DOTALL,
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SURROGATE_OR_ITS_ESCAPE = re.compile(r"[\ud800-\udfff]|%(?=u[0-9A-F]{4})")
_NOT_IN_AN_ESCAPE = re.compile(r"[^%0-9A-F]")

_PATH = re.compile(r"(\w+)((?:\.\w+|\[[^\]]+\])*)")
_STEP = re.compile(r"\.(\w+)|\[([^\]]+)\]")
_INTEGER_SPEC = re.compile(r"(0?>)?\+?#?[0-9]*[,_]?[bdoxX]?")
_DATE_SPEC = re.compile(r"%[-:]?[A-Za-z]")


class _Field(NamedTuple):
    path: str
    conversion: str | None
    spec: str
    after: str


def key_template(template: str, function: Callable[..., Any]) -> Callable[..., str]:
    """Compiles a key's template. The result takes `function`'s arguments."""
    head, fields = _parse(template)
    signature = inspect.signature(function)
    check, parts = _call_check(signature), []
    for at, field in enumerate(fields, 1):
        write = _writer(template, field) or _text
        if at < len(fields):
            write = _ending_at_separator(template, field, write)
        parts.append((_reader(template, field, signature, write), field.after))
    doubtful = _unused_before_a_field(function, signature, fields)

    def key(*args: Any, **kwargs: Any) -> str:
        check(len(args), *kwargs)
        for at, name in doubtful:
            if at < len(args) and isinstance(args[at], (str, int, *_IDS)):
                raise TypeError(
                    f"{args[at]!r} would be the argument {name!r}, which {template!r} lacks. If a"
                    " decorator supplies that one, pass the others by keyword"
                )
        text = head
        for read, after in parts:
            text += read(args, kwargs) + after
        return text

    return key


def _unused_before_a_field(
    function: Callable[..., Any], signature: inspect.Signature, fields: list[_Field]
) -> list[tuple[int, str]]:
    """The parameters that a decorator may be supplying, as one does a database session.

    Its wrapper still shows them, so the caller's ids would be taken for the wrong parameters.
    """
    used = {re.split(r"[.\[]", field.path)[0] for field in fields}
    names = list(signature.parameters) if hasattr(function, "__wrapped__") else []
    last = max((at for at, name in enumerate(names) if name in used), default=0)
    return [(at, name) for at, name in enumerate(names[:last]) if name not in used]


def item_template(
    template: str,
    function: Callable[..., Any],
    plain: Callable[[Any], str | bytes | int] | None = None,
) -> Callable[..., str | bytes | int]:
    """Compiles a guard's template. Nothing is escaped, as the item must match what was added."""
    head, fields = _parse(template)
    signature = inspect.signature(function)
    check, parts = _call_check(signature), []
    for field in fields:
        write: Callable[[Any], str | bytes | int] = _writer(template, field) or plain or item_of
        parts.append((_reader(template, field, signature, write), field.after))
    bare = not head and len(fields) == 1 and not fields[0].after

    def item(*args: Any, **kwargs: Any) -> str | bytes | int:
        check(len(args), *kwargs)
        if bare:
            return parts[0][0](args, kwargs)
        pieces: list[str | bytes | int] = [head]
        for read, after in parts:
            pieces += read(args, kwargs), after
        if any(isinstance(piece, bytes) for piece in pieces):
            return b"".join(p if isinstance(p, bytes) else str(p).encode() for p in pieces)
        return "".join(map(str, pieces))

    return item


def tag_template(template: str, function: Callable[..., Any]) -> Callable[..., str]:
    """Compiles a tag's template. Nothing is escaped, as the tag must match what is invalidated."""
    if "${" in template:
        raise ValueError(f"the tag {template!r} would keep its '$': a field is written as {{id}}")
    item = item_template(template, function, _tag_field)

    def tag(*args: Any, **kwargs: Any) -> str:
        if isinstance(text := item(*args, **kwargs), bytes):
            raise TypeError(f"the tag {template!r} takes no lone surrogates")
        return str(text)

    return tag


def _tag_field(value: object) -> str | bytes | int:
    """It must be what an f-string gives, since that is how the tag will be invalidated."""
    if isinstance(value, Enum):
        if format(value) != format(value.value):
            raise TypeError(
                f"an f-string writes this enum as {format(value)!r} and not as its value, so add"
                " .value to the field, and where the tag is invalidated"
            )
        return _tag_field(value.value)
    if isinstance(value, bool) or not isinstance(value, (str, Integral, *_IDS)):
        raise TypeError(
            "a tag's field is an id, such as a str, an int or a UUID,"
            f" not a value of type {type(value).__name__}"
        )
    return item_of(value)


def item_of(value: object) -> str | bytes | int:
    """What is sent for a filter's item."""
    if type(value) is int:
        return value
    if isinstance(value, Enum):
        return item_of(value.value)
    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return str.__str__(value)
        return value.encode("utf-8", "surrogatepass")
    if isinstance(value, _BINARY):
        return bytes(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, _IDS):
        return item_of(str(value))
    raise TypeError(
        "a filter's item is an id, such as a str, bytes, an int or a UUID,"
        f" not a value of type {type(value).__name__}"
    )


def _parse(template: str) -> tuple[str, list[_Field]]:
    """The text before the first field, and the fields."""
    if not isinstance(template, str):
        raise TypeError(f"a template is a str, not {template!r}")
    if _SURROGATE.search(template):
        raise ValueError(f"the template {template!r} has a lone surrogate")
    try:
        pieces = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(
            f"the template {template!r} is malformed ({error}); a literal brace is written twice"
        ) from None
    literals, found = [""], []
    for literal, path, spec, conversion in pieces:
        literals[-1] += literal
        if path is not None:
            found.append((path, conversion, spec or ""))
            literals.append("")
    return literals[0], [_Field(*f, after) for f, after in zip(found, literals[1:], strict=True)]


def _about(template: str, field: _Field) -> str:
    return f"the field {{{field.path}}} of {template!r}"


def _call_check(signature: inspect.Signature) -> Callable[..., None]:
    """Refuses a call that the function would, or a misspelt keyword would get the default's key."""

    @lru_cache(maxsize=256)
    def check(count: int, /, *keywords: str) -> None:
        signature.bind(*range(count), **dict.fromkeys(keywords))

    return check


def _reader(
    template: str, field: _Field, signature: inspect.Signature, write: Callable[[Any], T]
) -> Callable[[tuple[Any, ...], dict[str, Any]], T]:
    """Finds the field's value in a call's arguments, and writes it."""
    about, path = _about(template, field), _PATH.fullmatch(field.path)
    if not path or path[1] not in signature.parameters:
        names = ", ".join(signature.parameters) or "it has none"
        raise ValueError(f"{about} names none of the function's parameters ({names})")
    argument = _argument(signature, path[1])
    steps: list[Callable[[Any], Any]] = [
        attrgetter(name) if name else itemgetter(int(index) if index.isdecimal() else index)
        for name, index in _STEP.findall(path[2])
    ]

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        value = argument(args, kwargs)
        try:
            for step in steps:
                value = step(value)
        except Exception as error:
            error.add_note(f"while reading {about}")
            raise
        try:
            return write(value)
        except TypeError as error:
            raise TypeError(f"{about}: {error}") from None
        except RecursionError:
            raise ValueError(f"{about} contains itself, or is nested too deeply") from None

    return read


def _argument(signature: inspect.Signature, name: str) -> _Argument:
    parameter, at = signature.parameters[name], list(signature.parameters).index(name)
    default = parameter.default
    match parameter.kind:
        case parameter.POSITIONAL_ONLY:
            return lambda args, _: args[at] if at < len(args) else default
        case parameter.POSITIONAL_OR_KEYWORD:
            return lambda args, kwargs: args[at] if at < len(args) else kwargs.get(name, default)
        case parameter.VAR_POSITIONAL:
            return lambda args, _: args[at:]
        case parameter.KEYWORD_ONLY:
            return lambda _, kwargs: kwargs.get(name, default)
    named = {
        each.name
        for each in signature.parameters.values()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
    return lambda _, kwargs: {key: value for key, value in kwargs.items() if key not in named}


def _writer(template: str, field: _Field) -> Callable[[Any], str] | None:
    """Writes what the field's conversion or format asks for. None if it asks for nothing."""
    conversion, spec = field.conversion, field.spec
    if conversion not in (None, "s", "r", "a"):
        raise ValueError(f"{_about(template, field)} has the unknown conversion !{conversion}")
    if spec in ("", "s"):
        if conversion == "a":
            return lambda value: _literal(value).encode("ascii", "backslashreplace").decode()
        return _literal if conversion == "r" else None
    kinds: tuple[type, ...]
    if conversion is None and _INTEGER_SPEC.fullmatch(spec):
        kinds, wanted = (Integral,), "an int"
    elif conversion is None and _DATE_SPEC.search(spec) and "{" not in spec:
        kinds, wanted = (date, time), "a date or a time"
    else:
        raise ValueError(
            f"{_about(template, field)} has the format {spec!r}, which can give different values"
            " the same text; drop it, or use a function in place of the template"
        )

    def formatted(value: Any) -> str:
        if not isinstance(value, kinds):
            raise TypeError(f"the format {spec!r} is for {wanted}, not a {type(value).__name__}")
        return format(int(value) if isinstance(value, Integral) else value, spec)

    return formatted


def _ending_at_separator(
    template: str, field: _Field, write: Callable[[Any], str]
) -> Callable[[Any], str]:
    """Escapes a field that has another after it, so that it ends where its separator is found."""
    separator, usable = field.after, _NOT_IN_AN_ESCAPE.search(field.after)
    if not usable:
        raise ValueError(
            f"{_about(template, field)} needs a separator such as ':' before the next field,"
            " or different values could share a key"
        )
    mark, escape = usable[0], _percent(usable[0])
    false_escape = re.compile(f"%(?=25|{escape[1:]})")

    def bounded(value: Any) -> str:
        text = write(value)
        if "%" in text:
            text = false_escape.sub("%25", text)
        if mark in text and (text + separator).find(separator) < len(text):
            return text.replace(mark, escape)
        return text

    return bounded


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())


def _text(value: Any) -> str:
    """A field's text: what `format` gives, wherever that is stable and loses nothing."""
    if type(value) is int:
        return str(value)
    if type(value) is str:
        return value if value.isalnum() and value not in _WORDS else _escaped(value)
    if isinstance(value, Enum):
        return _text(value.value) if _stands_for_its_value(value) else _escaped(_member(value))
    if isinstance(value, str):
        return _escaped(str.__str__(value))
    if isinstance(value, _PRINTABLE) or type(value) is timedelta:
        return _escaped(str(value))
    return _literal(value)


def _escaped(text: str) -> str:
    if "%u" in text or not text.isascii():
        text = _SURROGATE_OR_ITS_ESCAPE.sub(lambda found: f"%u{ord(found[0]):04X}", text)
    return _percent(text[0]) + text[1:] if _LOOKALIKE.match(text) else text


def _stands_for_its_value(member: Enum) -> bool:
    """True of an `IntEnum`, a `StrEnum` and Django's choices, which equal and print their value."""
    return isinstance(member, int | str) and format(member) == format(member.value)


def _member(member: Enum) -> str:
    return Flag.__str__(member) if isinstance(member, Flag) else Enum.__str__(member)


def _literal(value: Any) -> str:
    """Like `repr`, but sorted where order doesn't count, and only for the types known here."""
    kind = type(value)
    if value is None or kind is bool:
        return repr(value)
    if isinstance(value, Enum):
        return _literal(value.value) if _stands_for_its_value(value) else _member(value)
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, Integral):
        return repr(int(value))
    if isinstance(value, float):
        return float.__repr__(value)
    if isinstance(value, _BINARY):
        return repr(bytes(value))
    if isinstance(value, _PRINTABLE) or kind is timedelta:
        return f"{kind.__name__}({str(value)!r})"
    # A container's subclass may hold more than it iterates over, as a QueryDict does.
    if kind is list:
        return f"[{', '.join(map(_literal, value))}]"
    if kind is tuple:
        return f"({', '.join(map(_literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return f"({kind.__name__}: {', '.join(map(_literal, value))})"
    if kind in (set, frozenset):
        return f"{{{', '.join(sorted(map(_literal, value)))}}}" if value else "set()"
    if kind in (dict, defaultdict, Counter, OrderedDict):
        pairs = [f"{_literal(key)}: {_literal(each)}" for key, each in value.items()]
        return f"{{{', '.join(pairs if kind is OrderedDict else sorted(pairs))}}}"
    raise TypeError(
        f"a value of type {kind.__name__} has no stable text for a key; name an attribute that"
        " identifies it, as in {user.id}, or use a function in place of the template"
    )
