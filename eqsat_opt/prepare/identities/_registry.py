from collections import defaultdict
from collections.abc import Callable

from eqsat_opt.prepare.draft import Identity

IDENTITIES: dict[str, list[Identity]] = defaultdict(list)
"""By kind, the best first."""


def lowers(*kinds: str) -> Callable[[Identity], Identity]:
    def register(identity: Identity) -> Identity:
        for kind in kinds:
            IDENTITIES[kind].append(identity)
        return identity

    return register
