"""Seeded timings for a board's memories, far beyond those of the shipped chips."""

from ndtc.machine.memory import Cache, MemoryTiming


def random_timing(random):
    line = int(random.choice([4, 8, 16, 32]))

    def cache():
        ways = int(random.choice([1, 2, 8, 64]))
        return Cache(line * ways * int(random.choice([1, 4, 64])), ways)

    caches = random.choice(["", "cache", "code_cache", "data_cache", "code_cache data_cache"]).split()
    return MemoryTiming(
        wait_states=int(random.choice([0, 1, 2, 5, 40])),
        line=line,
        prefetch=bool(random.integers(2)),
        fetch=str(random.choice(["own_bus", "own_bus", "shared_bus", "system_bus"])),
        **{name: cache() for name in caches},
    )


def retimed(regions, random):
    """RAM is slow only now and then."""
    return [
        each._replace(
            timing=MemoryTiming() if each.writable and random.random() < 0.8 else random_timing(random)
        )
        for each in regions
    ]
