"""An API server in memory, for tests on virtual time. What the real one does is tested elsewhere.

It keeps versions and preconditions, and nothing more. Each client can lag or fail on its own.
"""

import asyncio
import json
from collections import defaultdict
from copy import copy, deepcopy
from itertools import count

import msgspec

from podsteward.core.objects import timestamp
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, NotFound, ServerError, TimedOut, Unreachable
from podsteward.runtime import clock
from podsteward.runtime.expectations import WRITE_SECONDS
from tests.support.objects import merge, view


def _parse(path):
    steps = path.split("/")[3 if path.startswith("/api/") else 4 :]
    namespace = steps[1] if steps[0] == "namespaces" and len(steps) > 2 else ""
    plural, name, *_ = (*steps[2 if namespace else 0 :], "")
    return plural, namespace, name


def _selected(found, namespace, query):
    metadata, label = found["metadata"], query.get("labelSelector", "").partition("=")[0]
    field, _, name = query.get("fieldSelector", "").partition("=")
    return (
        namespace in ("", metadata.get("namespace"))
        and (not label or label in metadata.get("labels", {}))
        and (field != "metadata.name" or name == metadata["name"])
    )


class MemoryApi:
    def __init__(self):
        self.objects = defaultdict(dict)  # By plural, then by namespace and name.
        self.changes = []  # Each is (loop time, plural, type, object). Its position is its version.
        self.changed = asyncio.Condition()
        self.react = lambda plural, found: None  # May edit an object before it is stored.
        self._uids = count()

    def all(self, resource, kind):
        return [view(kind, each) for each in self.objects[resource.plural].values()]

    def states(self, resource, kind):
        """Every state that the objects of this kind went through together, with its time."""
        now = {}
        for moment, plural, change, found in self.changes:
            if plural == resource.plural:
                now[found["metadata"]["name"]] = None if change == "DELETED" else view(kind, found)
                yield moment, [each for each in now.values() if each]

    async def handle(self, method, path, body, query, *, strategic):
        plural, namespace, name = _parse(path)
        if method == "GET" and not name:
            items = [o for o in self.objects[plural].values() if _selected(o, namespace, query)]
            return {"metadata": {"resourceVersion": str(len(self.changes))}, "items": items}
        key = (namespace, name or body["metadata"]["name"])
        old = self.objects[plural].get(key)
        if method == "POST":
            if old:
                raise Conflict("it exists", code=409)
            made = {"uid": f"uid{next(self._uids)}", "creationTimestamp": timestamp(clock.now())}
            made |= {"namespace": namespace} | body["metadata"]
            return await self._store(plural, key, "ADDED", body | {"metadata": made})
        if old is None:
            raise NotFound("no such object", code=404)
        if method == "GET":
            return old
        named = body.get("preconditions" if method == "DELETE" else "metadata", {})
        if any(named.get(f) not in (None, old["metadata"][f]) for f in ("uid", "resourceVersion")):
            raise Conflict("it has changed", code=409)
        if method == "DELETE":
            return await self._store(plural, key, "DELETED", old)
        new = merge(old, body)
        if strategic:
            both = (*old["status"]["conditions"], *body["status"]["conditions"])
            new["status"]["conditions"] = list({each["type"]: each for each in both}.values())
        return old if new == old else await self._store(plural, key, "MODIFIED", new)

    async def _store(self, plural, key, change, found):
        found = deepcopy(found)
        found["metadata"]["resourceVersion"] = str(len(self.changes) + 1)
        self.react(plural, found)
        self.objects[plural][key] = found
        if change == "DELETED":
            del self.objects[plural][key]
        self.changes.append((asyncio.get_running_loop().time(), plural, change, found))
        async with self.changed:
            self.changed.notify_all()
        return found


class Link:
    """The network between one process and the API server."""

    def __init__(self):
        self.lag = 0  # Seconds by which its watches are behind.
        self.down = False
        self.unlistable = ""  # A plural.
        # Given a write's method and path, it returns "fails", "conflicts", "hangs", "is undone",
        # "loses the reply", or None.
        self.fault = lambda method, path: None
        self.writes = []  # The loop time and the path of each that landed.


class MemoryClient(Client):
    def __init__(self, api):
        self.api, self.link = api, Link()

    def within(self, seconds):
        return copy(self)

    async def call(self, method, path, body=None, *, query=None, content_type=""):
        await asyncio.sleep(0.01)
        link, body = self.link, json.loads(msgspec.json.encode(body))
        if link.down or isinstance(body, list):  # A JSON Patch only hands the Lease back.
            raise Unreachable("the link is down")
        if _parse(path)[0] == link.unlistable:
            raise ServerError("its storage is unwell", code=500)
        fault = method != "GET" and link.fault(method, path)
        if fault == "fails":
            raise ServerError("etcd is unwell", code=500)
        if fault == "conflicts":
            raise Conflict("a webhook says so", code=409)
        if fault == "hangs":
            await asyncio.sleep(WRITE_SECONDS)
            raise TimedOut("no answer")
        if fault == "is undone":
            return await self.call("GET", path)
        strategic = "strategic" in content_type
        answer = await self.api.handle(method, path, body, query or {}, strategic=strategic)
        if method != "GET":
            link.writes.append((asyncio.get_running_loop().time(), path))
        if fault:
            raise Unreachable("the reply was lost")
        return json.dumps(answer).encode()

    async def watch(self, path, query, *, silence, opened=lambda: None):
        (wanted, namespace, _), api = _parse(path), self.api
        opened()
        for position in count(int(query["resourceVersion"])):
            async with api.changed:
                await api.changed.wait_for(lambda at=position: at < len(api.changes))
            moment, plural, change, found = api.changes[position]
            if plural == wanted and _selected(found, namespace, query):
                await asyncio.sleep(moment + self.link.lag - asyncio.get_running_loop().time())
                if self.link.down:
                    raise Unreachable("the link is down")
                yield json.dumps({"type": change, "object": found}).encode()
