"""How the persistent kernel divides a pass among blocks, threads and shared memory."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from lodcheck.backends.cupy_backend.device import Limits

# As in weight_tiles.cuh and persistent.cu.
TILE_COLUMNS = 4
TILE_COLUMN_BYTES = 128
TILE_BYTES = TILE_COLUMNS * TILE_COLUMN_BYTES
MOST_THREADS = 256
WARP = 32

# Estimates, not yet tuned on a GPU.
MOST_TILES_ALONE = (
    2 * MOST_THREADS
)  # past this, reading shared memory costs more than a barrier between blocks
LONE_BLOCKS_PER_MULTIPROCESSOR = 4  # past this, a block takes several sequences


class Tiling(NamedTuple):
    """One phase's product, as one block sees it."""

    groups: int  # of TILE_COLUMNS columns
    splits: int  # of the inputs

    @property
    def tiles(self) -> int:
        return self.groups * self.splits


@dataclass(frozen=True)
class Plan:
    """The fields are explained at `Teams` in persistent.cu."""

    teams: int
    members: int
    units: int
    batch: int
    pitch: int
    tilings: tuple[Tiling, ...]
    threads: int
    sums_offset: int
    overflow_offset: int
    overflow_bytes: int  # per block: the weights that find no registers
    on_chip: bool  # whether shared memory holds those

    @property
    def shared_bytes(self) -> int:
        return self.overflow_offset + (self.overflow_bytes if self.on_chip else 0)


@lru_cache(maxsize=1024)
def plan_pass(
    limits: Limits, shapes: Sequence[tuple[int, int]], width: int, itemsize: int, slots: int
) -> Plan | None:
    """The plan for phases whose matrices have these shapes; None if not even one vector fits a block."""
    depth = TILE_COLUMN_BYTES // itemsize

    def tilings(units: int) -> tuple[Tiling, ...]:
        return tuple(
            Tiling(_ceil(outputs // width * units, TILE_COLUMNS), _ceil(inputs, depth))
            for inputs, outputs in shapes
        )

    def tiles(units: int) -> int:
        return sum(tiling.tiles for tiling in tilings(units))

    def arrange(members: int) -> Plan | None:
        units = _ceil(width, members)
        members, tiling = _ceil(width, units), tilings(units)
        pitch = max(phase.splits for phase in tiling) * depth
        vector_bytes = pitch * itemsize * (2 if members == 1 else 1)
        sums_bytes = max(phase.tiles for phase in tiling) * TILE_COLUMNS * itemsize
        overflow_bytes = _ceil(max(tiles(units) - MOST_THREADS, 0), WARP) * WARP * TILE_BYTES
        on_chip = overflow_bytes + vector_bytes + sums_bytes <= limits.shared_bytes
        room = limits.shared_bytes - (overflow_bytes if on_chip else 0)
        teams = (
            limits.multiprocessors * LONE_BLOCKS_PER_MULTIPROCESSOR
            if members == 1
            else limits.multiprocessors // members
        )
        batch = min(_ceil(slots, teams), MOST_THREADS // units, room // (vector_bytes + sums_bytes))
        if batch == 0:
            return None
        return Plan(
            teams=_ceil(slots, batch) if members == 1 else min(teams, slots),
            members=members,
            units=units,
            batch=batch,
            pitch=pitch,
            tilings=tiling,
            threads=min(_ceil(max(tiles(units), batch * units), WARP) * WARP, MOST_THREADS),
            sums_offset=batch * vector_bytes,
            overflow_offset=batch * (vector_bytes + sums_bytes),
            overflow_bytes=overflow_bytes,
            on_chip=on_chip,
        )

    if tiles(width) <= MOST_TILES_ALONE and (alone := arrange(1)) and alone.on_chip:
        return alone
    # The smallest team whose registers hold all the weights, or else the whole GPU.
    units_in_registers = bisect_right(range(1, width + 1), MOST_THREADS, key=tiles)
    return arrange(min(_ceil(width, max(units_in_registers, 1)), limits.multiprocessors))


def _ceil(size: int, part: int) -> int:
    return -(-size // part)
