"""Where a trigger would go in a process, without attaching anything."""

from ..config.settings import Trigger
from ..errors import TailsnapError
from .image import Image
from .planner import Planner


async def survey(pid: int, trigger: Trigger, planner: Planner | None = None) -> str:
    """Pass a planner to share one worker among many surveys."""
    if planner is None:
        with Planner() as own:
            return await survey(pid, trigger, own)
    try:
        image = Image(pid)
    except OSError as error:
        cause = f"cannot inspect process {pid}: {error.strerror}"
        raise TailsnapError(cause, "Run it again with sudo.", reason="no_process") from None
    with image:
        await image.refresh()
        found = await image.find(planner, trigger.spec)
        for spec in trigger.until:
            await image.find(planner, spec)
        places = (f"{each.placement.name} in {image.files.paths[each.file]}" for each in found)
        return ", ".join(dict.fromkeys(places))
