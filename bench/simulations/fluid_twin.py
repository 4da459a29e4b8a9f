"""samples/15_fluid.cpp in Warp: the same dam, sorted grid and forces."""

# mypy: allow-untyped-decorators

import numpy as np
import warp as wp

WIDTH, HEIGHT, STEPS = 120, 80, 700
COLUMNS = WIDTH + 2
REST_DENSITY, STIFFNESS, REPULSION, VISCOSITY, GRAVITY, WALL_STIFFNESS = 3.0, 0.03, 0.03, 0.04, 0.0004, 0.1

# A particle is a vec4 of its position and its velocity.


@wp.kernel
def find_cells(particles: wp.array[wp.vec4], cells: wp.array[int], order: wp.array[int]) -> None:
    i = wp.tid()
    cells[i] = int(particles[i][1]) * COLUMNS + int(particles[i][0])
    order[i] = i


@wp.kernel
def find_starts(cells: wp.array[int], count: int, starts: wp.array[int]) -> None:
    cell = wp.tid()
    # Warp's search stops at the last element.
    starts[cell] = wp.where(cell > cells[count - 1], count, wp.lower_bound(cells, 0, count, cell))


@wp.kernel
def reorder(particles: wp.array[wp.vec4], order: wp.array[int], in_order: wp.array[wp.vec4]) -> None:
    i = wp.tid()
    in_order[i] = particles[order[i]]


@wp.kernel
def find_densities(particles: wp.array[wp.vec4], starts: wp.array[int], densities: wp.array[wp.vec2]) -> None:
    i = wp.tid()
    me = particles[i]
    total = wp.vec2()
    for row in range(int(me[1]) - 1, int(me[1]) + 2):
        cell = row * COLUMNS + int(me[0])
        for k in range(starts[cell - 1], starts[cell + 2]):
            other = particles[k]
            closeness = 1.0 - wp.length(wp.vec2(other[0] - me[0], other[1] - me[1]))
            if closeness > 0.0:
                total += wp.vec2(1.0, closeness) * (closeness * closeness)
    densities[i] = total


@wp.kernel
def advance(
    particles: wp.array[wp.vec4], starts: wp.array[int], densities: wp.array[wp.vec2], after: wp.array[wp.vec4]
) -> None:
    i = wp.tid()
    me = particles[i]
    inside = wp.vec2(wp.clamp(me[0], 2.0, float(WIDTH) - 0.01), wp.clamp(me[1], 2.0, float(HEIGHT) - 0.01))
    velocity = wp.vec2(me[2], me[3] + GRAVITY) + (inside - wp.vec2(me[0], me[1])) * WALL_STIFFNESS
    for row in range(int(me[1]) - 1, int(me[1]) + 2):
        cell = row * COLUMNS + int(me[0])
        for k in range(starts[cell - 1], starts[cell + 2]):
            to = particles[k] - me
            closeness = 1.0 - wp.length(wp.vec2(to[0], to[1]))
            if closeness > 0.0:
                mean = (densities[i] + densities[k]) / 2.0
                push = (STIFFNESS * (mean[0] - REST_DENSITY) + REPULSION * (mean[1] - 1.0) * closeness) * closeness
                velocity += wp.vec2(to[2], to[3]) * (VISCOSITY * closeness)
                velocity -= wp.vec2(to[0], to[1]) * (push / wp.max(1.0 - closeness, 1e-3))
    x = wp.clamp(me[0] + velocity[0], 1.0, float(WIDTH) + 0.99)
    y = wp.clamp(me[1] + velocity[1], 1.0, float(HEIGHT) + 0.99)
    after[i] = wp.vec4(x, y, x - me[0], y - me[1])


class Twin:
    def __init__(self) -> None:
        rows, columns = (axis.ravel() for axis in np.indices((HEIGHT * 7 // 4, WIDTH * 3 // 4)))
        start = np.stack([2 + 0.42 * (columns + rows % 2 / 2), HEIGHT - 0.38 * rows, 0 * rows, 0 * rows], 1)
        self.particles = wp.array(start, dtype=wp.vec4)
        self.in_order = wp.empty_like(self.particles)
        self.densities = wp.empty(len(start), dtype=wp.vec2)
        # Warp's sort works in the second halves.
        self.cells, self.order = wp.empty(2 * len(start), dtype=int), wp.empty(2 * len(start), dtype=int)
        self.starts = wp.empty(COLUMNS * (HEIGHT + 2) + 1, dtype=int)

    def step(self) -> None:
        count = len(self.particles)
        wp.launch(find_cells, count, [self.particles, self.cells, self.order])
        wp.utils.radix_sort_pairs(self.cells, self.order, count)
        wp.launch(find_starts, len(self.starts), [self.cells, count, self.starts])
        wp.launch(reorder, count, [self.particles, self.order, self.in_order])
        wp.launch(find_densities, count, [self.in_order, self.starts, self.densities])
        wp.launch(advance, count, [self.in_order, self.starts, self.densities, self.particles])

    def run(self) -> None:
        if not wp.get_device().is_cuda:
            for _ in range(STEPS):
                self.step()
            return
        with wp.ScopedCapture() as capture:
            self.step()
        for _ in range(STEPS):
            wp.capture_launch(capture.graph)

    def result(self) -> float:
        """The mean density."""
        return float(self.densities.numpy()[:, 0].mean())
