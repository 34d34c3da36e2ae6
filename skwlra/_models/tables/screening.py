"""The training entries as the imputer's models see them: on their scale, without wild values."""

from functools import partial
from typing import NamedTuple

import numpy as np

from skwlra._data.source import Source
from skwlra._models.tables.encoding import Encoding
from skwlra._models.tables.fences import Fences
from skwlra._models.tables.genuine_values import widened
from skwlra._models.tables.linear import pilot
from skwlra._models.tables.logarithms import Logarithms
from skwlra._models.tables.sample import sample_size
from skwlra._prediction.protocols import Learner


class Screened(NamedTuple):
    """Both sources have the table's columns, and no wild values."""

    values: Source
    modelled: Source  # with any logarithms taken
    logarithms: Logarithms | None
    fences: Fences | None  # on the scale of `modelled`


def screened(source: Source, encoding: Encoding, learner: Learner) -> Screened:
    most = sample_size(encoding)
    # A sample would miss rare levels. Categories come from a frame, which is in memory.
    entries = (source if encoding.is_nominal.any() else source.some_rows(most)).entries
    scaled = source
    if logarithms := Logarithms.of(entries, ~encoding.is_coded):
        entries, scaled = logarithms.forward(entries), source.transformed(logarithms.forward)
    fences = Fences.of(entries, encoding, scaled)
    fences = widened(fences, entries, encoding, partial(pilot, learner), most)
    modelled = scaled.transformed(fences.within)
    if logarithms is None:
        return Screened(modelled, modelled, None, fences)
    with np.errstate(over="ignore"):
        raw = Fences(*logarithms.backward(np.array(list(vars(fences).values()))))
    return Screened(source.transformed(raw.within), modelled, logarithms, fences)
