"""The one builder: it turns the operations of a JAX function into dense layers.

Models of other libraries are first translated into such a function, so each operation is understood once.
"""

from jaxpoly._readers.builder.affine import require_room
from jaxpoly._readers.builder.check import MismatchError, Original, check_layers
from jaxpoly._readers.builder.heads import HEADS
from jaxpoly._readers.builder.program import Program, labelled, trace
from jaxpoly._readers.builder.reader import (
    check_reading,
    read_function,
    read_program,
    read_translation,
    require_small_array,
    settle_head,
    weight_casts,
)
from jaxpoly._readers.builder.refusals import NOT_BARE_WEIGHTS, training_remedy, unreadable
