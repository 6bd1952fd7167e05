"""Reading settings as people type them."""

import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import suggest

MAX_FILE_BYTES = 2**20
MAX_VALUES = 100_000
PRESETS = Path(str(files("hetnet.presets")))
_TAG = "tag:yaml.org,2002:"
_DIGITS = r"(\d{1,3}(_\d{3})+|\d+)"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}$")
_NUMBER = re.compile(rf"[-+]?(?!0\d)({_DIGITS}\.?\d*|\.\d+)([eE][-+]?\d+)?$")
_TRUTH = re.compile("(true|True|TRUE|false|False|FALSE)$")
_MISREAD = ("int", "float", "timestamp", "bool", "value")


_ONE_NUMBER = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?|(,\d{3})+)")  # if commas may stand inside one


class CommaInNumber(yaml.MarkedYAMLError):
    pass


def comma_in_number(words: Sequence[str]) -> str | None:
    """What to say if a list such as `0,01 0,05` may hold decimal commas. `words` are its parts between spaces."""
    joined = [word for word in words if "," in word]
    if not joined or not all(map(_ONE_NUMBER.fullmatch, joined)):
        return None
    if len(words) == 1 and not re.match(r"[-+]?(0|[1-9]\d*),0\d", words[0]):
        return None
    return (
        f"{joined[0]} may be one number or several; write one with a point or with no separator, as in 0.05 and 1000, "
        "and put a space between several"
    )


def _refuse_commas_in_numbers(items: Sequence[yaml.Node]) -> None:
    words: list[str] = []
    for before, item in zip([None, *items], items, strict=False):
        text = item.value if isinstance(item, yaml.ScalarNode) and not item.style else "other"
        if before and item.start_mark.index == before.end_mark.index + 1:
            words[-1] += f",{text}"
        else:
            words.append(text)
    if problem := comma_in_number(words):
        raise CommaInNumber(problem=problem, problem_mark=items[0].start_mark)


class _Loader(yaml.SafeLoader):
    """Only plain decimal numbers, true and false. In YAML 1.1, `1e-4` is text, `010` is 8, and `NO` is false.

    A setting that needs a number or a truth value still reads `010` and `no` as one.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, rule) for tag, rule in rules if tag.removeprefix(_TAG) not in _MISREAD]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._most_values = max(MAX_VALUES, len(text))  # only aliases can make more values than there are letters

    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases of aliases can make a small file stand for an endless one.
        pending = [node]
        for _ in range(self._most_values):
            if not pending:
                return super().construct_document(node)
            if isinstance(inner := pending.pop(), yaml.CollectionNode):
                pending += [item[1] if isinstance(item, tuple) else item for item in inner.value]
            if len(pending) > self._most_values:
                break
        raise yaml.MarkedYAMLError(problem=f"it holds more than the limit of {self._most_values:,} values")

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        if isinstance(node, yaml.SequenceNode) and node.flow_style:
            _refuse_commas_in_numbers(node.value)
        return super().construct_sequence(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for (name, value), (key, rest) in pairwise(node.value):
            if rest.value == "":  # {x: 0,5} would give x the value 0, and 5 none
                _refuse_commas_in_numbers([name, value, key])
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if (key.tag, key.value) in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add((key.tag, key.value))
        return super().construct_mapping(node, deep)


def _construct_number(loader: _Loader, node: yaml.ScalarNode) -> float:
    if _INTEGER.match(node.value):
        return int(node.value)
    if not _NUMBER.match(node.value):
        return loader.construct_yaml_float(node)
    number = float(node.value)
    # 1e3 is how people write a count, and an outside environment may insist on an int.
    return int(number) if "." not in node.value and number.is_integer() else number


def _construct_tuple(loader: _Loader, node: yaml.SequenceNode) -> tuple[Any, ...]:
    return tuple(loader.construct_sequence(node, deep=True))


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number, and keeps a tuple apart from a list."""


for _dialect in (_Loader, _Dumper):
    _dialect.add_implicit_resolver(_TAG + "float", _NUMBER, list("-+.0123456789"))
_Loader.add_implicit_resolver(_TAG + "float", re.compile(r"[-+]?\.(inf|nan)$"), list("-+."))
_Loader.add_constructor(_TAG + "float", _construct_number)
_Loader.add_implicit_resolver(_TAG + "bool", _TRUTH, list("tTfF"))
_Loader.add_constructor(_TAG + "python/tuple", _construct_tuple)
_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(_TAG + "python/tuple", items))


def parse_value(text: str) -> Any:
    """A value typed on the command line: a number, true, null or a [list], and otherwise the text itself."""
    try:
        value = yaml.load(text, _Loader)
    except CommaInNumber as error:
        raise BadInputError(f"in {text}, {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        return text
    if text in ("None", "null"):
        return None
    bare = isinstance(value, int | float) and len(text.split()) == 1  # `1 #2` is not 1 with a comment
    return value if bare or text.startswith(("[", "{", "'", '"')) else text


def parse_number(text: str) -> Any:
    """As `parse_value`, for a flag that takes no text, so that `007` is 7."""
    return parse_value(re.sub(r"^0+(?=\d)", "", text))


def read_mapping(path: Path, any_size: bool = False) -> dict[str, Any]:
    """`any_size` is for a file that a run has written."""
    if not any_size and path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise BadInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes for a settings file")
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent and separate with plain spaces" if isinstance(error, yaml.scanner.ScannerError) else ""
        raise BadInputError(f"{path}{line}: {error.problem}{hint}") from None
    except (ValueError, RecursionError) as error:  # a number with thousands of digits, or endless nesting
        raise BadInputError(f"{path} cannot be read: {error}") from None
    except yaml.YAMLError as error:
        raise BadInputError(f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    if content is not None and not isinstance(content, dict):
        raise BadInputError(f"{path} must hold lines of the form `name: value`, with a space after the colon")
    return {str(key): value for key, value in (content or {}).items()}


def to_yaml(mapping: dict[str, Any]) -> str:
    return yaml.dump(mapping, Dumper=_Dumper, sort_keys=False)


def find_file(name: str | Path, presets: Path = PRESETS, beside: Path = Path()) -> Path:
    """The file of that name, or else the preset."""
    known = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path
    if str(name) not in known:
        raise BadInputError(f"{name} is neither a file nor a preset ({', '.join(known)}){suggest(name, known)}")
    return known[str(name)]
