"""The folder layouts. Each lists its pairs by name, so a gap cannot shift the pairing."""

from flowtrain.data.layouts.base import Layout, Selection
from flowtrain.data.layouts.benchmarks import Kitti2012, Kitti2015, Middlebury, Sintel, Spring
from flowtrain.data.layouts.own import OwnFolder
from flowtrain.data.layouts.training_sets import AutoFlow, Chairs, Hd1k, Things

__all__ = [
    "AutoFlow",
    "Chairs",
    "Hd1k",
    "Kitti2012",
    "Kitti2015",
    "Layout",
    "Middlebury",
    "OwnFolder",
    "Selection",
    "Sintel",
    "Spring",
    "Things",
]
