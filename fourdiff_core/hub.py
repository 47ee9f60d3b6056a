"""Files on the Hugging Face Hub, each at one revision. Needs no torch."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from fourdiff_core.errors import InputError, Outage

Role = Literal["frozen", "trained"]
_NAME = re.compile(r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
_left_random: ContextVar[tuple[Role, ...]] = ContextVar("left_random", default=())


class HubFiles(NamedTuple):
    repository: str
    revision: str
    files: tuple[str, ...] = ("model.safetensors",)  # the weights come last

    @classmethod
    def named(cls, name: str, *files: str) -> Self:
        """From "user/repo" or "user/repo@revision". A branch is replaced by the commit that it stands for now."""
        repository, revision = split_hub_name(name)
        if not re.fullmatch(r"[0-9a-f]{40}", revision):
            revision = _commit(cls(repository, revision, files))
        return cls(repository, revision, files)

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}"

    def path(self, file: str) -> Path:
        """In the Hugging Face cache, into which it is fetched if need be."""
        from huggingface_hub import hf_hub_download

        with self._explained(file):
            return Path(hf_hub_download(self.repository, file, revision=self.revision))

    def read_json(self, file: str) -> Any:
        return json.loads(self.path(file).read_bytes())

    def download(self) -> Path:
        """Fetches every file, and returns the path of the weights."""
        return [self.path(file) for file in self.files][-1]

    def check(self) -> None:
        """Fails unless the files are in the cache or can be fetched. It fetches nothing."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        for file in self.missing():
            with self._explained(file):
                get_hf_file_metadata(hf_hub_url(self.repository, file, revision=self.revision))

    def missing(self) -> list[str]:
        """The files that are not in the cache."""
        from huggingface_hub import try_to_load_from_cache

        found = {file: try_to_load_from_cache(self.repository, file, revision=self.revision) for file in self.files}
        return [file for file, path in found.items() if not isinstance(path, str)]

    @contextmanager
    def _explained(self, file: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises the errors of its HTTP library, of Xet and of the disk
            answers = (getattr(cause, "response", None) for cause in (error, error.__cause__))
            status = next((answer.status_code for answer in answers if answer is not None), None)
            if status in (401, 403, 404):
                raise InputError(
                    f"The Hugging Face Hub does not give {file} of {self} (HTTP {status}). Check the name, and that "
                    "the repository has that file. A private one needs `hf auth login` or HF_TOKEN on each machine."
                ) from error
            raise Outage(
                f"Cannot get {file} of {self} from the Hugging Face Hub: {error}\nCheck the network and the disk, or "
                "copy a cache that holds it to this machine (HF_HOME). The `demo` preset needs no download."
            ) from error


def is_hub_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def split_hub_name(name: str) -> tuple[str, str]:
    """The repository and its revision."""
    if not (match := _NAME.fullmatch(name)):
        raise InputError(f"{name!r} is not the name of a Hub repository, such as user/repo or user/repo@revision.")
    return match[1], match[2] or "main"


def pinned(name: str) -> str:
    """The name of a transformers or timm model, as "user/repo@commit"."""
    return str(network_files(name, "config.json"))


def _commit(branch: HubFiles) -> str:
    """The cache keeps each file in a folder that is named by its commit, so this works offline too."""
    return branch.path(branch.files[0]).parent.name


@cache
def network_files(name: str, *files: str) -> HubFiles:
    """`HubFiles.named`, with the same answer for as long as the process lives."""
    return HubFiles.named(name, *files)


@contextmanager
def random_weights(*roles: Role) -> Iterator[None]:
    """Networks that are built inside get no pretrained weights, if they have one of these roles. By default, all.

    A caller that is about to load a checkpoint passes "trained", since the checkpoint holds those networks.
    """
    token = _left_random.set(roles or ("frozen", "trained"))
    try:
        yield
    finally:
        _left_random.reset(token)


def wants_pretrained(role: Role) -> bool:
    return role not in _left_random.get()
