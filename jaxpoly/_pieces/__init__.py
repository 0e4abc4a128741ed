"""One network, cut into pieces that go through the kernel apart: on every core, device and host.

`cuts`, `narrowing` and `pruning` choose the pieces, `reduction` spares each the neurons that do not bend in
it, `spread` runs them, and `skeletons` or `counts` puts their results together. The choice depends on the
network, the domain and the kind of device, and never on how many cores or devices there are. So neither does
any result.
"""

from jaxpoly._pieces.contenders import contenders_of, has_many_logits
from jaxpoly._pieces.counts import counts_in_boxes
from jaxpoly._pieces.skeletons import boundary_skeleton, preimage_skeleton, whole_skeleton
from jaxpoly._pieces.stand_in import may_reduce
