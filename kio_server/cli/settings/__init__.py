"""The settings of `kio serve`. One table gives the flags, the KIO_* variables and the keys of --config.

A flag wins over a variable, and a variable over the file. A list is replaced whole.
"""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from kio_client.core.errors import UsageError, from_os_error
from kio_client.core.specifiers import DEFAULT_PORT
from kio_server.cli.settings import types
from kio_server.cli.settings.types import SettingType
from kio_server.engine.limits import Limits

_CONFIG_VERSION = 1
_CLIENT_VARIABLES = ("KIO_TOKEN", "KIO_TLS_CA", "KIO_KERNELS", "KIO_CACHE_DIR", "KIO_CACHE_SIZE")
_OTHER_VARIABLES = ("KIO_CONFIG", *_CLIENT_VARIABLES)
_LINK_VARIABLE = re.compile(
    r"""KIO_(\w+_)?(
        SERVICE_(HOST=.* | PORT(_\w+)?=\d+)
      | PORT(_START|_END)?=(tcp|udp|sctp)://.*
      | PORT_\d+_(TCP|UDP|SCTP)(_\w+)?=.*
      | NAME=/.+/.+
    )""",
    re.VERBOSE,
)
"""What Kubernetes sets for a Service, and Docker for a link, whose name is kio or starts with kio-."""


def _setting(type: SettingType, default: object, help: str) -> Any:
    """A tuple for a default makes it a list: the flag may be repeated."""
    return field(default=default, metadata={"type": type, "help": help})


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    root: str = _setting(types.folder("ROOT"), "", "The folder or s3:// prefix to serve.")
    host: str = _setting(types.text("HOST"), "127.0.0.1", "The address to listen on.")
    port: int = _setting(types.PORT, DEFAULT_PORT, "0 picks a free one.")
    workers: int = _setting(types.COUNT, 1, "How many processes share the port. Each has its own limits.")
    also: tuple[str, ...] = _setting(
        types.folder("DIR"), (), "A folder or s3:// prefix that scripts and symlinks may lead into."
    )
    map: tuple[tuple[str, str], ...] = _setting(
        types.MAPPING, (), "Rewrite a prefix in scripts and symlinks."
    )
    writable: tuple[str, ...] = _setting(types.text("SUBDIR"), (), "A folder that clients may write in.")
    index_dir: str = _setting(types.folder("DIR"), "", "Where kio index --output wrote to.")
    allow_command: tuple[str, ...] = _setting(types.PROGRAM, (), "A program that scripts' pipes may run.")
    token_file: str = _setting(types.path("FILE"), "", "Lines of TOKEN [read-write] [prefix=DIR]...")
    tls_cert: str = _setting(types.path("FILE"), "", "The server's certificate chain, as PEM.")
    tls_key: str = _setting(types.path("FILE"), "", "That certificate's key.")
    tls_client_ca: str = _setting(types.path("FILE"), "", "Admit only clients that these authorities signed.")
    insecure: bool = _setting(types.SWITCH, False, "Listen beyond loopback although anyone may call.")
    metrics_port: int | None = _setting(types.PORT, None, "Serve Prometheus metrics on this port of HOST.")
    drain_seconds: float = _setting(types.SECONDS, 5.0, "How long calls may go on after SIGTERM.")
    log_format: str = _setting(types.choice("text", "json"), "text", "One line for each event, on stderr.")
    log_level: str = _setting(types.choice("debug", "info", "warning", "error"), "info", "debug: every call.")
    limits: Limits = field(default_factory=Limits)
    config: str = ""
    """The file that was read, if any."""


class Setting(NamedTuple):
    name: str
    type: SettingType
    default: object
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "KIO_" + self.name.upper()

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)

    def parsed(self, texts: Iterable[str], place: str, folder: str = "") -> object:
        """Empty text turns off what is off by default, so that a flag can undo a variable."""
        values = []
        for text in texts:
            if text or self.default:
                try:
                    values.append(self.type.parse(self.type.anchor(folder, text)))
                except (ValueError, KeyError):
                    raise UsageError(f"{place}: {text!r} is not {self.type.expected}") from None
        return tuple(values) if self.is_list else values[0] if values else self.default


def _table() -> Iterable[Setting]:
    for each in fields(ServeSettings):
        if each.metadata:
            yield Setting(each.name, default=each.default, **each.metadata)
    for each in fields(Limits):
        type = {"bytes": types.SIZE, "seconds": types.SECONDS}.get(each.name.rpartition("_")[2], types.COUNT)
        yield Setting(each.name, type, each.default, each.metadata["help"])


TABLE = {setting.name: setting for setting in _table()}


def parameters() -> list[click.Parameter]:
    """The flags, for click. Each gives unparsed text, or nothing if the user left it out."""
    found: list[click.Parameter] = [
        click.Argument(["root"], required=False),
        click.Option(["--config"], metavar="FILE", help="A TOML file of these settings."),
    ]
    for name, setting in TABLE.items():
        flag, (_, type, default, help) = setting.flag, setting
        if type is types.SWITCH:
            found.append(click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=help))
        elif name != "root":
            help += f"  [default: {type.show(default)}]" if default else ""
            found.append(click.Option([flag], metavar=type.metavar, multiple=setting.is_list, help=help))
    return found


def gather(
    flags: Mapping[str, Any], environment: Mapping[str, str], memory: int | None = None
) -> ServeSettings:
    """Raises UsageError for a setting that is unknown or malformed, even where another overrides it.

    `memory` is how many bytes all workers together may use. The limits that are not given follow it.
    """
    config = environment.get("KIO_CONFIG", "") if flags.get("config") is None else flags["config"]
    values: dict[str, Any] = _from_file(config) if config else {}
    values |= _from_variables(environment)
    for name, setting in TABLE.items():
        if (given := flags.get(name)) not in (None, ()):
            values[name] = setting.parsed(given if setting.is_list else [str(given)], setting.flag)
    if not values.get("root"):
        raise UsageError("name the folder to serve: kio serve ROOT, or KIO_ROOT, or `root` in --config")
    limits = {each.name: values.pop(each.name) for each in fields(Limits) if each.name in values}
    defaults = Limits.within(memory // values.get("workers", 1)) if memory else Limits()
    return ServeSettings(**values, limits=replace(defaults, **limits), config=config)


def _from_variables(environment: Mapping[str, str]) -> dict[str, object]:
    known = {setting.variable: setting for setting in TABLE.values()}
    values = {}
    for variable, text in sorted(environment.items()):
        if not variable.startswith("KIO_") or variable in _OTHER_VARIABLES or _is_link(variable, environment):
            continue
        if (setting := known.get(variable)) is None:
            raise _unknown(f"the variable {variable}", variable, [*known, *_OTHER_VARIABLES])
        if text:
            values[setting.name] = setting.parsed(
                re.split(":(?!//)", text) if setting.is_list else [text], variable
            )
    return values


def _is_link(variable: str, environment: Mapping[str, str]) -> bool:
    """Docker also passes on each variable of a linked container, as ALIAS_ENV_*, beside ALIAS_NAME."""
    alias, passed_on, _ = variable.partition("_ENV_")
    names = [variable, f"{alias}_NAME"] if passed_on else [variable]
    return any(_LINK_VARIABLE.fullmatch(f"{name}={environment.get(name, '')}") for name in names)


def _from_file(path: str) -> dict[str, object]:
    document = _read_toml(path)
    if repr(version := document.pop("version", _CONFIG_VERSION)) != repr(_CONFIG_VERSION):
        raise UsageError(f"{path} is of version {version!r}, and this kio reads version {_CONFIG_VERSION}")
    values = {}
    for key, value in document.items():
        place = f"{key!r} in {path}"
        if (setting := TABLE.get(key.replace("-", "_"))) is None:
            raise _unknown(place, key, [each.flag[2:] for each in TABLE.values()])
        if setting.name in values:
            raise UsageError(f"{place} is set twice")
        if setting.type is types.MAPPING and isinstance(value, dict):
            value = [f"{old}={new}" if isinstance(new, str) else new for old, new in value.items()]
        items = value if setting.is_list and isinstance(value, list) else [value]
        allowed = str if isinstance(setting.default, str | tuple) else str | int | float
        if not all(isinstance(item, allowed) for item in items):
            raise UsageError(f"{place}: {value!r} is not {setting.type.expected}")
        values[setting.name] = setting.parsed(map(str, items), place, os.path.dirname(path))
    return values


def _read_toml(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        document: dict[str, Any] = tomllib.loads(Path(path).read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"--config: {from_os_error(error, path)}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None
    return document


def _unknown(place: str, name: str, known: list[str]) -> UsageError:
    close = difflib.get_close_matches(name, known, 1, cutoff=0.75)
    advice = f"Did you mean {close[0]}?" if close else "kio serve --help lists them"
    return UsageError(f"{place} is no setting of kio. {advice}")
