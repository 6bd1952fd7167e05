"""Reading settings as people type them."""

import re
from importlib.resources import files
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

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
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
