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
_INTEGER = re.compile(r"[-+]?\d[\d_]*$")
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$")


class _Loader(yaml.SafeLoader):
    """Decimal numbers as Python reads them: in YAML 1.1, `1e-4` is text, `010` is 8 and `1:30` is 90."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, rule) for tag, rule in rules if tag.removeprefix(_TAG) not in ("int", "float", "timestamp")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases of aliases can make a small file stand for an endless one.
        pending = [node]
        for _ in range(MAX_VALUES):
            if not pending:
                return super().construct_document(node)
            if isinstance(inner := pending.pop(), yaml.CollectionNode):
                pending += [item[1] if isinstance(item, tuple) else item for item in inner.value]
            if len(pending) > MAX_VALUES:
                break
        raise yaml.MarkedYAMLError(problem=f"it holds more than the limit of {MAX_VALUES:,} values")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _construct_number(loader: _Loader, node: yaml.ScalarNode) -> float:
    if _INTEGER.match(node.value):
        return int(node.value)
    if not _NUMBER.match(node.value):
        return loader.construct_yaml_float(node)
    number = float(node.value)
    # 1e3 is how people write a count, and an outside environment may insist on an int.
    return int(number) if "." not in node.value and number.is_integer() else number


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""


for _dialect in (_Loader, _Dumper):
    _dialect.add_implicit_resolver(_TAG + "float", _NUMBER, list("-+.0123456789"))
_Loader.add_implicit_resolver(_TAG + "float", re.compile(r"[-+]?\.(inf|nan)$"), list("-+."))
_Loader.add_constructor(_TAG + "float", _construct_number)


def parse_value(text: str) -> Any:
    """A value typed on the command line: a number, true, null or a [list], and otherwise the text itself."""
    try:
        value = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError):
        return text
    if text in ("None", "null"):
        return None
    return value if isinstance(value, int | float) or text.startswith(("[", "{", "'", '"')) else text


def read_mapping(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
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
