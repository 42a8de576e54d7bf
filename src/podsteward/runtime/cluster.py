"""The one place from which a feature reads objects, whether they come from watches, lists or files."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from podsteward.core.inheritance import Inheritance
from podsteward.core.objects import Object
from podsteward.core.sharing import Sharing
from podsteward.core.text import is_object_name
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, NotFound
from podsteward.kube.resources import NAMESPACES, Resource
from podsteward.runtime.informer import Informer
from podsteward.runtime.inheriting import InheritingStore
from podsteward.runtime.process import running
from podsteward.runtime.store import Store

T = TypeVar("T", bound=Object)
Names: TypeAlias = Mapping[Store[Any], Collection[str]]  # By store: the only objects to read.

_MAX_NAMED = 16  # For more, one list costs the API server less than a request for each.


def _everything(_: Object) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Selection(Generic[T]):
    """Selection is the objects that one store holds. Equal selections share a store."""

    resource: Resource
    view: type[T]
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    keep: Callable[[T], bool] = _everything
    optional: bool = False  # Its CRD may be absent.

    @property
    def is_small(self) -> bool:
        """Return whether one answer can hold it in any cluster. 10,000 pods would take 100 MB."""
        return bool(self.namespace or self.fields) or self.resource == NAMESPACES

    def informer(self, client: Client, *, from_cache: bool = False) -> Informer[T]:
        return Informer(
            client,
            self.resource,
            self.view,
            namespace=self.namespace,
            labels=self.labels,
            fields=self.fields,
            keep=self.keep,
            optional=self.optional,
            from_cache=from_cache,
        )


class Cluster:
    """Cluster hands out the stores from which features read objects.

    By itself it has no API server, and only the stores that it is given, as under `preview`.
    """

    client: Client | None = None

    def __init__(
        self, given: Callable[[Selection[Any]], Store[Any] | None] = lambda _: None
    ) -> None:
        self._given = given
        self._stores: dict[Selection[Any], Store[Any]] = {}
        self._inheriting: dict[Store[Any], Store[Any]] = {}
        self._asked: list[Store[Any]] = []

    def store(
        self,
        resource: Resource,
        view: type[T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        keep: Callable[[T], bool] = _everything,
        optional: bool = False,
    ) -> Store[T]:
        """Return the store of these objects. Ask for it before the cluster is run or read."""
        selection = Selection(resource, view, namespace, labels, fields, keep, optional)
        if selection not in self._stores:
            self._stores[selection] = self._open(selection)
        self._asked.append(self._stores[selection])
        return self._stores[selection]

    def inheriting(self, pods: Store[T], inheritance: Inheritance) -> Store[T]:
        """Return the pods of a store with what they inherit from their namespaces."""
        namespaces = self.store(NAMESPACES, Object)
        if pods not in self._inheriting:
            self._inheriting[pods] = InheritingStore(pods, namespaces, inheritance)
        return self._inheriting[pods]

    def has(self, resource: Resource, view: type[Object]) -> bool:
        """Return whether an unfiltered store of this resource is open already."""
        return Selection(resource, view) in self._stores

    def may_list(self, resource: Resource) -> bool:
        return True

    @contextmanager
    def recording(self) -> Iterator[list[Store[Any]]]:
        """Give the block a list, which gathers the stores that are asked for inside it."""
        self._asked = []
        try:
            yield self._asked
        finally:
            self._asked = []

    def _open(self, selection: Selection[T]) -> Store[T]:
        given = self._given(selection)
        return Store() if given is None else given


class WatchedCluster(Cluster):
    """WatchedCluster is a cluster whose stores are informers, for the roles."""

    client: Client

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self._informers: dict[Informer[Any], Selection[Any]] = {}

    def _open(self, selection: Selection[T]) -> Store[T]:
        # A leader lists afresh before it acts, so only what follows a watch anyway may be behind.
        informer = selection.informer(self.client, from_cache=selection.is_small)
        self._informers[informer] = selection
        return informer

    async def run(self) -> None:
        async with running(*(informer.run for informer in self._informers)):
            await asyncio.Future()

    def unready(self) -> str | None:
        """Say what is not listed yet. A CRD that somebody has broken concerns only its feature."""
        waiting = [
            informer.resource.plural
            for informer, selection in self._informers.items()
            if not (informer.listed or (selection.optional and informer.failure))
        ]
        return f"waiting for a list of {', '.join(waiting)}" if waiting else None

    def cannot_list(self, stores: Collection[Store[Any]]) -> bool:
        return any(e.failure and not e.synced.is_set() for e in self._informers if e in stores)

    def relist(self) -> None:
        for informer in self._informers:
            informer.relist()

    async def synced(self, stores: Collection[Store[Any]] | None = None) -> None:
        """Wait until these stores, or all, hold their latest list."""
        for informer in self._informers:
            if stores is None or informer in stores:
                await informer.synced.wait()


class ListedCluster(Cluster):
    """ListedCluster is a cluster whose stores are filled once, for a command.

    It may be kept to one namespace.
    """

    client: Client

    def __init__(
        self,
        client: Client,
        namespace: str = "",
        *,
        progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`progress` is told how many objects each page has brought."""
        super().__init__()
        self.client, self._namespace, self._progress = client, namespace, progress
        self.forbidden: dict[str, Forbidden] = {}  # By plural: what this user may not list.

    def may_list(self, resource: Resource) -> bool:
        return resource.plural not in self.forbidden

    async def read(self, names: Names | None = None) -> None:
        """Fill the stores. One of which no name is wanted stays as it is."""
        wanted = ((each, store, (names or {}).get(store)) for each, store in self._scoped())
        await asyncio.gather(*(self._fill(*each) for each in wanted if each[2] is None or each[2]))

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Callable[[], Exception | None]]:
        """Keep what `read` found up to date. The block gets a way to ask why it is not."""
        pairs = [
            (selection.informer(self.client), store)
            for selection, store in self._scoped()
            if self.may_list(selection.resource)
        ]
        async with running(*(informer.run for informer, _ in pairs)):
            for informer, store in pairs:
                await informer.synced.wait()
                store.swap({})
                informer.subscribe(partial(_mirror, store))
            yield lambda: next((each.failure for each, _ in pairs if each.failure), None)

    def _scoped(self) -> Iterator[tuple[Selection[Any], Store[Any]]]:
        for selection, store in self._stores.items():
            if selection.resource.namespaced:
                yield replace(selection, namespace=selection.namespace or self._namespace), store
            elif selection.resource == NAMESPACES and self._namespace and not selection.fields:
                yield replace(selection, fields=f"metadata.name={self._namespace}"), store
            else:
                yield selection, store

    async def _fill(
        self, selection: Selection[Any], store: Store[Any], names: Collection[str] | None
    ) -> None:
        path, selectors = selection.resource.at(selection.namespace), [selection.fields]
        if names and len(names) <= _MAX_NAMED:
            selectors = [f"metadata.name={name}" for name in names if is_object_name(name)]
        found, sharing = [], Sharing()
        try:
            for fields in selectors:
                query = {"labelSelector": selection.labels, "fieldSelector": fields}
                async for page in self.client.pages(path, selection.view, query):
                    for each in page:
                        sharing.compact(each)
                    found += page
                    self._progress(len(page))
        except NotFound:
            return  # There is no such CRD.
        except Forbidden as refusal:
            self.forbidden[selection.resource.plural] = refusal
            found = (
                await self._own_namespace(selection.view)
                if selection.resource == NAMESPACES
                else []
            )
        store.swap({each.key: each for each in found if selection.keep(each)})

    async def _own_namespace(self, view: type[T]) -> list[T]:
        """Read the one namespace, as its own users may do that, and may not list namespaces."""
        with suppress(Forbidden, NotFound):
            if self._namespace:
                return [await self.client.get(NAMESPACES.at(name=self._namespace), view)]
        return []


def _mirror(store: Store[Any], old: Object | None, new: Object | None) -> None:
    store.put((new or old or Object()).key, new)
