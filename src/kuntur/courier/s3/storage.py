"""All that the rest of the courier asks of S3."""

import errno
import logging
import os
import posixpath
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kuntur.core.values import readable
from kuntur.courier import orders, relay
from kuntur.courier.journals import Journals
from kuntur.courier.routing import NoAccount, Router, Trip
from kuntur.courier.s3 import logs, reading
from kuntur.courier.s3.errand import Errand
from kuntur.courier.s3.janitor import Janitor
from kuntur.courier.s3.objects import Objects, noted_uploads
from kuntur.courier.s3.shelves import Index, Rack
from kuntur.courier.s3.sites import Sites
from kuntur.courier.s3.writing import Writing
from kuntur.courier.traffic import Transfer
from kuntur.protocol.courier import (
    AppendLog,
    Cargo,
    CheckBucket,
    CourierSettings,
    FilePlan,
    LogWritten,
    Manifest,
    PruneShelf,
)
from kuntur.protocol.link import Hold, HoldCode
from kuntur.protocol.peek import Piece, ReadFile
from kuntur.protocol.s3 import KeyFiles, Shelf, Unpublished, Upload
from kuntur.protocol.transfer import Purpose
from kuntur.transfer.errors import INPUTS_FAILED, FileError

RETRY_SECONDS = 1.0
REMEMBERED_ITEMS_MAX = 1_000_000

log = logging.getLogger(__name__)


class Storage:
    """`journals` note each run's incomplete uploads to users' buckets."""

    def __init__(self, settings: CourierSettings, router: Router, journals: str) -> None:
        self._settings, self._router = settings, router
        os.makedirs(journals, 0o700, exist_ok=True)
        self.sites = Sites()
        self.journals = Journals(journals)
        self.janitor = Janitor(lambda: self._errand(""))
        self._log_reader = logs.Reader()
        self._inputs: dict[str, Index] = {}

    def _errand(self, owner: str, run: int = 0, attend: Callable[[], None] = lambda: None) -> Errand:
        return Errand(self._settings, self._router, self.sites, Purpose(owner, run), attend)

    def send(self, transfer: Transfer, trip: Trip, plan: FilePlan) -> None:
        try:
            with self._errand(transfer.grant.owner, transfer.grant.run, transfer.attend) as errand:
                reading.Reading(transfer, errand, self._inputs_of, self._log_reader).serve(trip, plan)
        except FileError as error:
            prefix = INPUTS_FAILED if transfer.grant.run else ""
            raise relay.Undeliverable(error.hold(HoldCode.INPUT_TRANSFER, prefix)) from None

    def _inputs_of(self, rack: Rack) -> Index:
        """Once for all the jobs of a sweep."""
        rack.client.check(rack.folder)
        if (index := self._inputs.get(rack.folder.url)) is None:
            if (index := rack.index((0, 0))) is None:
                raise rack.absence()
            if sum(len(each.items) + 1000 for each in list(self._inputs.values())) > REMEMBERED_ITEMS_MAX:
                self._inputs = {}
            self._inputs[rack.folder.url] = index
        return index

    def receive(self, transfer: Transfer, plan: FilePlan) -> Manifest:
        with self._errand(transfer.grant.owner, transfer.grant.run, transfer.attend) as errand:
            return Writing(transfer, errand, plan, self.journals).serve()

    def publish(self, run: int, owner: str, outputs: Unpublished) -> Hold | None:
        """Waits for as long as a bucket does not answer."""
        left = set(outputs.uploads)

        def complete(objects: Objects, upload: Upload) -> None:
            objects.complete(upload)
            left.discard(upload)

        while True:
            try:
                with self._errand(owner, run) as errand:
                    if left:
                        objects = errand.objects(outputs.keys)
                        objects.client.each(partial(complete, objects), list(left))
                    if shelf := outputs.shelf:
                        errand.rack(shelf.folder).publish(shelf.generation)
                        self.janitor.take(PruneShelf(shelf.folder, [shelf.generation], shelf.generation))
                break
            except FileError as error:
                return error.hold(HoldCode.OUTPUT_TRANSFER)
            except NoAccount as error:
                return Hold(str(error), HoldCode.OUTPUT_TRANSFER, errno.EPERM)
            except OSError:
                time.sleep(RETRY_SECONDS)
        with suppress(OSError):  # Its journal then stays for the next ForgetRuns.
            self.abandon(run, but=set(outputs.uploads))
        return None

    def abandon(self, run: int, but: set[Upload] | None = None) -> None:
        """Aborts a run's uploads, and then deletes their journal. Raises OSError."""
        journal = self.journals.open(run, Cargo.FILES)
        by_keys: dict[KeyFiles, list[Upload]] = {}
        for upload, keys in noted_uploads(journal):
            if not but or upload not in but:
                by_keys.setdefault(keys, []).append(upload)
        for keys, uploads in by_keys.items():
            self.discard(journal.owner, Unpublished(uploads, keys))
        self.journals.delete(run, Cargo.FILES)

    def discard(self, owner: str, outputs: Unpublished) -> None:
        """Raises OSError. What lies on a shelf goes with the job's next outputs, or with its cluster."""
        try:
            if outputs.uploads:
                with self._errand(owner) as errand:
                    objects = errand.objects(outputs.keys)
                    objects.client.each(objects.abort, outputs.uploads)
        except (FileError, NoAccount) as error:
            log.warning("An upload of %s's could not be aborted: %s", owner, error)

    def append(self, order: AppendLog) -> LogWritten:
        try:
            with self._errand(order.owner) as errand:
                logs.append(errand.pool, errand.in_pool(order.path.decode()), order)
        except (FileError, OSError) as error:
            return LogWritten(order.owner, order.path, 0, readable(str(error)))
        return LogWritten(order.owner, order.path, 0)

    def peek(self, order: ReadFile, shelf: Shelf) -> Piece | None:
        try:
            with self._errand(order.owner, attend=orders.deadline(shelf.bucket.encode())) as errand:
                return reading.peek(
                    errand.rack(shelf.folder), posixpath.basename(order.read.path), order.read.window
                )
        except (FileError, OSError) as error:
            return Piece(error=readable(str(error))[:2000])

    def check(self, order: CheckBucket) -> Piece:
        try:
            with self._errand("", attend=orders.deadline(b"the bucket")) as errand:
                client, folder = errand.pool, errand.in_pool(f"{order.url}/check")
                trial = folder.at(f"{folder.key}/{(name := os.urandom(8).hex())}")
                client.call("PUT", trial, body=name.encode())
                is_kept = (
                    name in dict(client.listing(folder)) and client.call("GET", trial).body == name.encode()
                )
                client.delete(trial)
        except (FileError, OSError) as error:
            return Piece(error=readable(str(error))[:2000])
        return Piece(error="" if is_kept else "it does not show an object as soon as that has been written")
