"""The `data` section of a config: one data set, or several."""

from dataclasses import dataclass, field, replace

from flowtrain.data.io.series import FrameChoice
from flowtrain.data.layouts.base import Layout, Selection
from flowtrain.data.layouts.benchmarks import Kitti2012, Kitti2015, Middlebury, Sintel, Spring
from flowtrain.data.layouts.convention import Convention
from flowtrain.data.layouts.training_sets import AutoFlow, Chairs, Hd1k, Things
from flowtrain.data.layouts.user_folder import UserFolder
from flowtrain.errors import FlowtrainError, require, require_choice, require_size

LAYOUTS: dict[str, Layout] = {
    "chairs": Chairs(),
    "things": Things(),
    "sintel_clean": Sintel("clean"),
    "sintel_final": Sintel("final"),
    "kitti2012": Kitti2012(),
    "kitti2015": Kitti2015(),
    "middlebury": Middlebury(),
    "hd1k": Hd1k(),
    "spring": Spring(),
    "autoflow": AutoFlow(),
    "folder": UserFolder(),
}
DATA_NAMES = ("synthetic", *LAYOUTS)
FOLDER_KEYS = ("frames", "max_step", "flow_order", "flow_scale", "flow_unknown")  # for data=folder only
_GROUPS = {"sintel": ("sintel_clean", "sintel_final"), "kitti": ("kitti2012", "kitti2015")}


@dataclass
class GeneratorConfig:
    size: list[int] | None = None  # height, width; training fills in its crop
    max_motion: float = 32.0  # the largest shift of a layer, in pixels
    pairs: int = 1_000_000
    # These frames are larger than the training frames, to expose a model that works only at the crop's size.
    val_size: list[int] = field(default_factory=lambda: [256, 320])
    val_pairs: int = 16
    scenes: str = "plain"  # or varied, or far
    flat_share: float = 0.0  # the fraction of the varied training scenes that get areas with no texture

    def __post_init__(self) -> None:
        require_choice("data.generator.scenes", self.scenes, ("plain", "varied", "far"))
        require(0 <= self.flat_share <= 1, "data.generator.flat_share", "from 0 to 1", self.flat_share)
        if self.size is not None:
            require_size("data.generator.size", self.size)
        require_size("data.generator.val_size", self.val_size)
        for key in ("max_motion", "pairs", "val_pairs"):
            require(getattr(self, key) > 0, f"data.generator.{key}", "above 0", getattr(self, key))


@dataclass
class Roots:
    """Where each data set is, for a command that reads several."""

    chairs: str | None = None
    things: str | None = None
    sintel: str | None = None
    kitti2012: str | None = None
    kitti2015: str | None = None
    middlebury: str | None = None
    hd1k: str | None = None
    spring: str | None = None
    autoflow: str | None = None
    folder: str | None = None

    @staticmethod
    def key(name: str) -> str:
        """Both of Sintel's passes have the key `sintel`."""
        return name.partition("_")[0]

    def of(self, name: str) -> str | None:
        return getattr(self, self.key(name), None)


@dataclass
class DataConfig:
    name: str = "synthetic"
    root: str | None = None
    split: str = "auto"  # auto is train for training and val for scoring
    split_file: str | None = None  # FlyingChairs only
    generator: GeneratorConfig = field(default_factory=GeneratorConfig)
    render_pass: str = "clean"  # FlyingThings3D only
    views: str = "auto"  # FlyingThings3D and Spring: left_forward, or all cameras and directions
    sets: list[str] = field(default_factory=list)  # of a mixture
    weights: list[float] = field(default_factory=list)  # each set's fraction of a batch; equal if empty
    roots: Roots = field(default_factory=Roots)
    check_flow: bool = True  # test a few pairs' ground truth against their frames first
    # For data=folder only.
    frames: str | None = None  # a pattern for their names: * is any text, and # the frame's number
    max_step: float | None = None  # the longest step of that number within a pair; None infers it
    flow_order: str = "uv"  # or vu; bgr for a KITTI PNG with red and blue swapped
    flow_scale: list[float] = field(default_factory=lambda: [1.0, 1.0])  # of u and v
    flow_unknown: float | None = None  # a stored value that marks unknown flow
    # For training only.
    half_size: list[str] = field(default_factory=list)  # the sets to shrink, with their flow
    max_flow: float | None = None  # longer vectors count as unknown

    def __post_init__(self) -> None:
        require_choice("data.name", self.name, (*DATA_NAMES, "mixture"))
        require_choice(f"data.split for {self.name}", self.split, ("auto", *splits_of(self.name)))
        require_choice("data.render_pass", self.render_pass, ("clean", "final", "both"))
        require_choice("data.views", self.views, ("auto", "left_forward", "all"))
        require(self.max_flow is None or self.max_flow > 0, "data.max_flow", "above 0", self.max_flow)
        require_choice("data.flow_order", self.flow_order, ("uv", "vu", "bgr"))
        is_scale = len(self.flow_scale) in (1, 2) and all(self.flow_scale)
        require(is_scale, "data.flow_scale", "one factor or [u,v], and not 0", self.flow_scale)
        self.selection("all")  # This checks data.frames and data.max_step.
        for name in self.half_size:
            require_choice("each of data.half_size", name, (*DATA_NAMES, *_GROUPS))
        if self.name == "synthetic" and self.root is not None:
            raise FlowtrainError(
                f"data.root={self.root} is given, but data=synthetic reads no files; "
                f"add data= with one of {', '.join(LAYOUTS)}"
            )
        if self.name == "mixture":
            self._check_mixture()
        elif self.sets or self.weights:
            raise FlowtrainError("data.sets and data.weights need several data sets, as in data=sintel,hd1k")

    def _check_mixture(self) -> None:
        for name in self.sets:
            require_choice("each data set", name, (*DATA_NAMES, *_GROUPS))
        names = _expand(self.sets)
        require(0 < len(names) == len(set(names)), "data.sets", "one or more sets, each once", self.sets)
        fits = not self.weights or (len(self.weights) == len(self.sets) and min(self.weights) > 0)
        require(fits, "data.weights", f"a number above 0 for each of {', '.join(self.sets)}", self.weights)

    def selection(self, split: str) -> Selection:
        convention = Convention(self.flow_order, (self.flow_scale[0], self.flow_scale[-1]), self.flow_unknown)
        choice = FrameChoice(self.frames, self.max_step, "data.")
        return Selection(split, self.render_pass, self.views, choice, convention)

    def refuse_unused_keys(self, other_set: str | None = None) -> None:
        """A key that nothing reads would leave its user believing that it is applied."""
        if "folder" not in (self.name, *self.sets, other_set):
            plain = DataConfig()
            for key in FOLDER_KEYS:
                if getattr(self, key) != getattr(plain, key):
                    raise FlowtrainError(f"data.{key} is only for data=folder, not data={self.name}")

    def chosen_split(self, purpose: str) -> str:
        """`purpose` is "train" or "val"."""
        if self.split != "auto":
            return self.split
        return purpose if purpose in splits_of(self.name) else "all"

    def members(self) -> list["Member"]:
        """Split a mixture into its data sets. A single data set is its own only member."""
        if self.name != "mixture":
            return [Member(self, 1.0, "data.root")]
        weights = self.weights or [1.0] * len(self.sets)
        return [
            self.member(name, weight=weight / len(_expand([entry])))
            for entry, weight in zip(self.sets, weights, strict=True)
            for name in _expand([entry])
        ]

    def member(self, name: str, weight: float = 1.0) -> "Member":
        """Make one data set's config, which is at `data.roots.NAME` or else at `data.root`."""
        own, names = self.roots.of(name), _expand(self.sets)
        # Sintel's two passes are one download, so `data.root` is as much theirs as a single set's.
        is_one_download = name in names and len(set(map(Roots.key, names))) == 1
        # Any folder fits `folder`, so at a root that it shares, it would take in the other data sets.
        may_share = name != "synthetic" and (name != "folder" or self.name == name or is_one_download)
        is_shared = may_share and self.root is not None and (own is None or is_one_download)
        root, key = (self.root, "data.root") if is_shared else (own, f"data.roots.{Roots.key(name)}")
        split = self.split if self.split in splits_of(name) else "auto"
        return Member(replace(self, name=name, root=root, split=split, sets=[], weights=[]), weight, key)

    @property
    def is_halved(self) -> bool:
        return self.name in _expand(self.half_size)


@dataclass(frozen=True)
class Member:
    """One data set of a mixture."""

    config: DataConfig
    weight: float
    root_key: str  # the key that gave its root, for errors


def splits_of(name: str) -> tuple[str, ...]:
    if name in LAYOUTS:
        return LAYOUTS[name].splits
    return ("train", "val") if name == "synthetic" else ("train", "val", "test", "all")


def _expand(names: list[str]) -> list[str]:
    return [one for name in names for one in _GROUPS.get(name, (name,))]
