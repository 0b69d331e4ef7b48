"""Probes where tail calls were seen to return, so that the next is timed however short it is."""

from contextlib import suppress
from ctypes import c_uint64

from ...bpf import layout
from ..errors import TailsnapError
from ..model.snapshot import Region
from .attachment import Attachment
from .image import Image
from .services import Services

MAX_RETURN_ADDRESSES = 16  # of one attachment
_REMEMBERED = 4096


class ReturnAddresses:
    def __init__(self, services: Services, image: Image) -> None:
        self._programs = services.programs
        self._planner = services.planner
        self._image = image
        self._told: list[tuple[layout.ReturnKey, Region]] = []  # to the kernel

    async def probe(self, attachment: Attachment, key: layout.ReturnKey) -> None:
        files = self._image.files
        region = files.region_at(key.address)
        if not region or not (file := files.file_of(region)):
            return
        offset = key.address - region.start + region.offset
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
        self._programs.return_probes[key] = c_uint64(attachment.since + 1)
        self._told.append((key, region))
        if len(self._told) > _REMEMBERED:
            self._programs.return_probes.discard(self._told.pop(0)[0])

    def forget_unmapped(self) -> None:
        files, loaded = self._image.files, self._image.loaded
        told, self._told = self._told, []
        for key, region in told:
            if files.region_at(key.address) == region and files.file_of(region) in loaded:
                self._told.append((key, region))
            else:
                self._programs.return_probes.discard(key)
