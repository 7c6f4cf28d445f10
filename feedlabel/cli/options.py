"""Options that several commands share."""

import functools
import inspect
import tomllib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from feedlabel.model import Recipe
    from feedlabel.model.device import Device
    from feedlabel.producer import ReadOptions
    from feedlabel.settings import Settings

Json = Annotated[bool, typer.Option("--json", help="Write JSON Lines even on a terminal.")]
KindFlag = Annotated[
    Literal["tweet", "article"] | None, typer.Option(help="Take every item as this kind, whatever its shape.")
]
Shadow = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this shadow's topics, which leave the live labels alone."),
]
OneModel = Annotated[str | None, typer.Option(help="One bundle for every item, of either kind.")]
RecipeName = Annotated[str, typer.Option(help="A built-in recipe, or a TOML file.")]


def _option(panel: str, help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


class OptionGroup:
    """A dataclass whose fields become options of any command that has a parameter of its type."""


@dataclass
class Config(OptionGroup):
    config: Annotated[Path | None, _option("Settings", "Settings file; default feedlabel.toml.", "FILE")] = (
        None
    )

    def settings(self, *others: Any, **flags: Any) -> "Settings":
        from feedlabel.settings import Settings

        for group in (self, *others):
            flags = asdict(group) | flags
        return Settings.load(**flags)


@dataclass
class Servers(Config):
    kafka: Annotated[str | None, _option("Settings", "Brokers; default localhost:9092.", "HOST:PORT")] = None
    redis: Annotated[str | None, _option("Settings", "Default redis://localhost:6379.", "URL")] = None
    prefix: Annotated[str | None, _option("Settings", "Of topics and keys; default feedlabel.", "NAME")] = (
        None
    )


@dataclass
class Hardware(OptionGroup):
    device: Annotated[str | None, _option("Model", "auto, cpu, cuda or cuda:N.", "DEVICE")] = None
    precision: Annotated[str | None, _option("Model", "auto, float32 or bfloat16.", "TYPE")] = None


@dataclass
class Models(Hardware):
    tweet_model: Annotated[str | None, _option("Model", "A bundle; default tweets.", "MODEL")] = None
    article_model: Annotated[str | None, _option("Model", "A bundle; default news.", "MODEL")] = None

    def with_default(self, model: str | None) -> "Models":
        return replace(self, tweet_model=self.tweet_model or model, article_model=self.article_model or model)


@dataclass
class Input(OptionGroup):
    text_column: Annotated[str | None, _option("Input", "The column with the text.", "NAME")] = None
    title_column: Annotated[str | None, _option("Input", "The column with the title.", "NAME")] = None
    id_column: Annotated[str | None, _option("Input", "The column with the id.", "NAME")] = None
    encoding: Annotated[str | None, _option("Input", "If not Unicode or Windows-1252.", "NAME")] = None
    plain: Annotated[
        bool, typer.Option("--plain", help="An item on each line, with no header.", rich_help_panel="Input")
    ] = False
    table: Annotated[str | None, _option("Input", "The Excel sheet or SQLite table.", "NAME")] = None
    dates: Annotated[
        Literal["day-first", "month-first"] | None, _option("Input", "day-first or month-first.", "ORDER")
    ] = None
    include: Annotated[
        list[str] | None, _option("Input", "In a folder or zip, only these paths.", "PATTERN")
    ] = None
    exclude: Annotated[
        list[str] | None, _option("Input", "In a folder or zip, not these paths.", "PATTERN")
    ] = None
    titles: Annotated[
        str | None, _option("Input", "first-line, or a sibling folder: '*_titles'.", "WHERE")
    ] = None

    def options(self) -> "ReadOptions":
        from feedlabel.producer import ReadOptions

        patterns: dict[str, Any] = {
            "include": tuple(self.include or ()),
            "exclude": tuple(self.exclude or ()),
        }
        return ReadOptions(**asdict(self) | patterns)


@dataclass
class LabelledInput(Input):
    label_column: Annotated[str | None, _option("Input", "The column with the label.", "NAME")] = None
    group_column: Annotated[
        str | None, _option("Input", "Never split rows that share this, such as source.", "NAME")
    ] = None


@dataclass
class Overrides(Hardware, Config):
    """What every training command takes."""

    base: Annotated[
        str | None, _option("Recipe", "The base model: a Hugging Face name or a folder.", "MODEL")
    ] = None
    epochs: Annotated[int | None, _option("Recipe", "Passes over the data.", "N")] = None
    seed: Annotated[int | None, _option("Recipe", "Default 42.", "N")] = None
    set: Annotated[
        list[str] | None, _option("Recipe", "Any option, such as training.batch_size=8.", "NAME=VALUE")
    ] = None

    def changes(self) -> dict[str, Any]:
        """For `Recipe.merge`."""
        flags = {"base": self.base, "training.epochs": self.epochs, "training.seed": self.seed}
        pairs: list[tuple[str, Any]] = [(name, value) for name, value in flags.items() if value is not None]
        for assignment in self.set or []:
            name, equals, written = assignment.partition("=")
            if not equals:
                raise typer.BadParameter(f"write NAME=VALUE, not {assignment!r}", param_hint="--set")
            try:
                pairs.append((name.strip(), tomllib.loads(f"value = {written}")["value"]))
            except tomllib.TOMLDecodeError:
                pairs.append((name.strip(), written.strip()))  # a word needs no quotes
        changes: dict[str, Any] = {}
        for name, value in pairs:
            section, dot, option = name.partition(".")
            within = changes.get(section)
            changes[section] = (
                {**(within if isinstance(within, dict) else {}), option: value} if dot else value
            )
        return changes

    def recipe(self, name: str) -> "Recipe":
        from feedlabel.model import Recipe

        return Recipe.load(name).merge(self.changes())

    def chosen_device(self) -> "Device":
        from feedlabel.model.device import Device

        settings = Config(self.config).settings(device=self.device, precision=self.precision)
        return Device.choose(settings.device, settings.precision)


def with_option_groups(command: Any) -> Any:
    """The command as Typer needs it, with each group spread into its options."""
    groups: dict[str, type] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, OptionGroup):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        built = {
            name: group(**{field: values.pop(field) for field in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        command(**built, **values)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    spread.__signature__ = signature  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread
