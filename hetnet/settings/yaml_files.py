"""Settings as YAML 1.2, in files and on the command line."""

import io
import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.scanner import ScannerError

from hetnet.system.errors import BadInputError
from hetnet_envs.support.errors import suggest

MAX_FILE_BYTES = 2**20
MAX_VALUES = 100_000
PRESETS = Path(str(files("hetnet.presets")))
_TAG = "tag:yaml.org,2002:"
_DECIMAL = re.compile(r"[-+]?(?!0\d)((\d{1,3}(_\d{3})+|\d+)\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_WITH_COMMAS = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?|(,\d{3})+)")
# ruamel.yaml raises these for a huge number, endless nesting, a nested key, a wrong tag and an unknown version.
_OTHER_ERRORS = (ValueError, RecursionError, TypeError, LookupError, AssertionError)


class CommaInNumber(MarkedYAMLError):
    pass


def comma_in_number(words: Sequence[str]) -> str | None:
    """An error message if a list such as `0,01 0,05` may hold decimal commas. `words` are its parts between spaces."""
    joined = [word for word in words if "," in word]
    if not joined or not all(map(_NUMBER_WITH_COMMAS.fullmatch, joined)):
        return None
    if len(words) == 1 and not re.match(r"[-+]?(0|[1-9]\d*),0\d", words[0]):
        return None
    return (
        f"{joined[0]} may be one number or several; write one with a point or with no separator, as in 0.05 and 1000, "
        "and put a space between several"
    )


def _refuse_commas_in_numbers(items: Sequence[Node]) -> None:
    words: list[str] = []
    for before, item in zip([None, *items], items, strict=False):
        text = item.value if isinstance(item, ScalarNode) and not item.style else "other"
        if before and item.start_mark.index == before.end_mark.index + 1:
            words[-1] += f",{text}"
        else:
            words.append(text)
    if problem := comma_in_number(words):
        raise CommaInNumber(problem=problem, problem_mark=items[0].start_mark)


def _check_nodes(pending: list[Node], limit: int) -> None:
    """Refuse decimal commas, repeated keys, and aliases that make a small file stand for more than `limit` values."""
    for node in pending:  # it grows as the loop runs
        if len(pending) > limit:
            raise MarkedYAMLError(problem=f"it holds more than the limit of {limit:,} values")
        if isinstance(node, SequenceNode):
            pending += node.value
            _refuse_commas_in_numbers(node.value if node.flow_style else [])
        elif isinstance(node, MappingNode):
            pending += chain.from_iterable(node.value)
            for (name, value), (key, rest) in pairwise(node.value):
                if rest.value == "":  # {x: 0,5} would give x the value 0, and 5 none
                    _refuse_commas_in_numbers([name, value, key])
            seen: dict[object, Node] = {}
            for key, _ in node.value:  # ruamel.yaml does not check a mapping that has a merge key
                if isinstance(key, ScalarNode) and seen.setdefault((key.tag, key.value), key) is not key:
                    raise MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)


class _Constructor(SafeConstructor):
    def construct_number(self, node: ScalarNode) -> float | str:
        """`007`, `0x1F` and `1_2` may be names, so they stay text. A setting that needs a number converts them."""
        if not (_DECIMAL.fullmatch(node.value) or node.value.lower().endswith((".inf", ".nan"))):
            return str(node.value)
        number = int(node.value) if node.tag == _TAG + "int" else self.construct_yaml_float(node)
        # 1e3 is how people write a count, and an outside environment may insist on an int.
        return int(number) if "." not in node.value and number % 1 == 0 else number


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        """ruamel.yaml would leave `+.5` unquoted."""
        return self.represent_scalar(_TAG + "str", text, "'" if _DECIMAL.fullmatch(text) else None)


_Constructor.add_constructor(_TAG + "int", _Constructor.construct_number)
_Constructor.add_constructor(_TAG + "float", _Constructor.construct_number)
_Constructor.add_constructor(_TAG + "timestamp", _Constructor.construct_scalar)  # a date stays text
_Constructor.add_constructor(_TAG + "value", _Constructor.construct_scalar)  # and so does `=`
_Constructor.add_constructor(_TAG + "python/tuple", lambda self, node: tuple(self.construct_sequence(node, deep=True)))
_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(tuple, lambda self, items: self.represent_sequence(_TAG + "python/tuple", items))


def _load(text: str | bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)  # the optional C parser reads YAML 1.1
    yaml.Constructor, yaml.composer.warn_double_anchors = _Constructor, False
    if (root := yaml.compose(text)) is None:
        return None
    _check_nodes([root], max(MAX_VALUES, 2 * len(text)))  # only aliases can make more values than that
    return yaml.constructor.construct_document(root)


def parse_value(text: str) -> Any:
    """A value typed on the command line: a number, true, null or a [list], and otherwise the text itself."""
    try:
        value = _load(text)
    except CommaInNumber as error:
        raise BadInputError(f"in {text}, {error.problem}") from None
    except (YAMLError, *_OTHER_ERRORS):
        return text
    if text in ("None", "null"):
        return None
    bare = isinstance(value, int | float) and len(text.split()) == 1  # `1 #2` is not 1 with a comment
    return value if bare or text.startswith(("[", "{", "'", '"')) else text


def parse_number(text: str) -> Any:
    """As `parse_value`, for a flag that takes no text, so that `007` is 7."""
    return parse_value(re.sub(r"^0+(?=\d)", "", text))


def read_mapping(path: Path, any_size: bool = False) -> dict[str, Any]:
    """The `name: value` pairs of a file. `any_size` lifts the size limit, for a file that a run has written."""
    if not any_size and path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise BadInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes for a settings file")
    try:
        content = _load(path.read_bytes())
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent and separate with plain spaces" if isinstance(error, ScannerError) else ""
        raise BadInputError(f"{path}{line}: {error.problem}{hint}") from None
    except _OTHER_ERRORS as error:
        raise BadInputError(f"{path} cannot be read: {error}") from None
    except YAMLError as error:
        raise BadInputError(f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    if content is not None and not isinstance(content, dict):
        raise BadInputError(f"{path} must hold lines of the form `name: value`, with a space after the colon")
    return {str(key): value for key, value in (content or {}).items()}


def to_yaml(mapping: dict[str, Any]) -> str:
    """Written by the rules of YAML 1.1, which quote `no` and `1:2`, so that readers of either version agree."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.version = _Representer, (1, 1)
    yaml.default_flow_style = yaml.allow_unicode = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 2**31  # ruamel.yaml can change text that it folds
    yaml.dump(mapping, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---").lstrip()


def find_file(name: str | Path, presets: Path = PRESETS, beside: Path = Path()) -> Path:
    """The file of that name, or else the preset."""
    known = {path.stem: path for path in sorted(presets.glob("*.yaml"))}
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path
    if str(name) not in known:
        raise BadInputError(f"{name} is neither a file nor a preset ({', '.join(known)}){suggest(name, known)}")
    return known[str(name)]
