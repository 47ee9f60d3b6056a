"""Reading the YAML files in which users write settings and studies."""

from itertools import chain
from typing import Any

import yaml

from fourdiff_core.errors import InputError
from fourdiff_platform.io.locations import Location

MAX_CHARACTERS = 1_000_000  # with every alias written out. Aliases of aliases can double that on each line.
MAX_DEPTH = 100


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for its setting's type to read: `1e-4` is a number, and the name `007` is not."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Python's own limit would do, but libraries raise that."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise RecursionError
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_document(self, node: Any) -> Any:
        _written_length(node, {})
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        entries: dict[str, tuple[str, Any]] = {}
        merged: dict[str, tuple[str, Any]] = {}
        for key, value in node.value:
            if not isinstance(name := key.value, str):
                raise yaml.MarkedYAMLError(problem="a name must be plain text", problem_mark=key.start_mark)
            if name == "<<" and key.style is None:
                merged = self._merged(value) | merged
            elif _plain(name) in entries:
                raise yaml.MarkedYAMLError(problem=f"{name} is set twice", problem_mark=key.start_mark)
            else:
                entries[_plain(name)] = name, self.construct_object(value, deep)
        return dict((merged | entries).values())

    def _merged(self, node: Any) -> dict[str, tuple[str, Any]]:
        """What a merge key brings in. Of several mappings, the earlier wins."""
        sources = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(source, yaml.MappingNode) for source in sources):
            raise yaml.MarkedYAMLError(problem="<< takes a mapping, or a list of them", problem_mark=node.start_mark)
        mappings = [self.construct_object(source) for source in reversed(sources)]
        return {_plain(name): (name, value) for mapping in mappings for name, value in mapping.items()}


def _plain(name: str) -> str:
    return name.replace("-", "_")


def _written_length(node: Any, known: dict[Any, int]) -> int:
    if node not in known:
        known[node] = 0  # a node that holds itself is refused when it is constructed
        if isinstance(node, yaml.ScalarNode):
            known[node] = 1 + len(node.value)
        else:
            parts = node.value if isinstance(node, yaml.SequenceNode) else chain.from_iterable(node.value)
            known[node] = 1 + sum(_written_length(part, known) for part in parts)
    if known[node] > MAX_CHARACTERS:
        problem = f"with its aliases written out, it has over {MAX_CHARACTERS} characters. Nest fewer of them"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return known[node]


def read_yaml(path: str) -> dict[str, Any]:
    try:
        values = yaml.load(Location.of(path).reach().read(), _Loader)
    except FileNotFoundError:
        raise InputError(f"There is no config file {path}. Check its path, --config and FOURDIFF_CONFIG.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Settings need only a few levels.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings, one a line, such as `steps: 1000`.")
    return values
