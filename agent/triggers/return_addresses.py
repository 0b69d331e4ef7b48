"""Probes where tail calls were seen to return, so that the next is timed however short it is."""

from contextlib import suppress

from ..errors import TailsnapError
from ..model.snapshot import Region
from .attachment import Attachment
from .image import Image
from .services import Services

MAX_RETURN_ADDRESSES = 16  # of one attachment
_REMEMBERED = 4096


class ReturnAddresses:
    def __init__(self, services: Services, image: Image) -> None:
        self._kernel = services.programs.attachments
        self._planner = services.planner
        self._image = image
        self._told: list[tuple[int, int, Region]] = []  # trigger, address and its region

    async def probe(self, attachment: Attachment, address: int) -> None:
        """An `address` of 0 stands for a caller that the function's file does not show."""
        pid, index = self._image.pid, attachment.definition.index
        if not address:
            with suppress(TailsnapError):
                await attachment.allow_other_callers()
                self._kernel.add_return_probe(pid, index, address, attachment.since)
            return
        files = self._image.files
        region = files.region_at(address)
        if not region or not (file := files.file_of(region)):
            return
        offset = address - region.start + region.offset
        if not attachment.probes_return_address(file, offset):
            if len(attachment.return_addresses) >= MAX_RETURN_ADDRESSES:
                return
            try:
                sites = await self._planner.return_sites(files, file, offset)
                if not sites or attachment.is_withdrawn:
                    return
                await attachment.add_return_address(file, sites[0])
            except TailsnapError:
                return
        self._kernel.add_return_probe(pid, index, address, attachment.since)
        self._told.append((index, address, region))
        if len(self._told) > _REMEMBERED:
            index, address, _ = self._told.pop(0)
            self._kernel.remove_return_probe(pid, index, address)

    def forget_unmapped(self) -> None:
        files, loaded = self._image.files, self._image.loaded
        told, self._told = self._told, []
        for index, address, region in told:
            if files.region_at(address) == region and files.file_of(region) in loaded:
                self._told.append((index, address, region))
            else:
                self._kernel.remove_return_probe(self._image.pid, index, address)
