"""Keep a path value from naming another endpoint, which has its own subscribers and rules or is not served at all.

`export` in `/users/{name}` names `/users/export`. Where an argument may hold slashes, `a/keys` names
`/users/{name}/keys` on a server that decodes `%2F` before it routes, as WSGI and ASGI servers do.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote

# A path's segments. Empty text stands for one with a variable in it.
type Shape = tuple[str, ...]
# Every path that a backend is known to have, served or not, by method and number of segments.
type Routes = Mapping[tuple[str, int], set[Shape]]


def routes_of(endpoints: Iterable[tuple[str, str]]) -> Routes:
    routes: dict[tuple[str, int], set[Shape]] = {}
    for method, template in endpoints:
        shape = _shape(template)
        routes.setdefault((method, len(shape)), set()).add(shape)
    return routes


def names_another(routes: Routes, method: str, template: str, path: str) -> bool:
    own, segments = _shape(template), _segments(unquote(path))
    return any(
        all(wanted in ("", it) for wanted, it in zip(shape, segments, strict=True))
        for shape in routes.get((method, len(segments)), ())
        # Of two paths that fit, a router takes the one that is first to have a word where the other has a variable.
        if len(shape) != len(own) or shape > own
    )


@lru_cache(maxsize=4096)
def _shape(template: str) -> Shape:
    return tuple("" if "{" in it else it for it in _segments(unquote(re.split(r"[?#]", template)[0])))


def _segments(path: str) -> list[str]:
    return re.findall(r"[^/\\]+", path.casefold())
