"""samples/14_path_tracer.cpp in Warp: the same scene, tree, traversal and materials, with Warp's random numbers."""

# mypy: allow-untyped-decorators

from typing import Any

import numpy as np
import warp as wp

WIDTH, HEIGHT, SAMPLES = 600, 400, 32


@wp.struct
class Sphere:
    center: wp.vec3
    radius: float
    color: wp.vec3
    roughness: float


@wp.struct
class Box:
    low: wp.vec3
    high: wp.vec3


@wp.struct
class Scene:
    spheres: wp.array[Sphere]
    order: wp.array[int]
    nodes: wp.array[Box]


@wp.func
def find_nearest(scene: Scene, origin: wp.vec3, direction: wp.vec3) -> tuple[float, int]:
    slowness = wp.cw_div(wp.vec3(1.0), direction)
    first_leaf = scene.nodes.shape[0] // 2
    # Warp takes a bare literal for a constant.
    nearest, found, node = float(wp.inf), int(-1), int(1)  # noqa: UP018
    while True:
        box = scene.nodes[node]
        a = wp.cw_mul(box.low - origin, slowness)
        b = wp.cw_mul(box.high - origin, slowness)
        if box.low.x <= box.high.x and wp.max(wp.max(wp.min(a, b)), 0.0) <= wp.min(wp.min(wp.max(a, b)), nearest):
            if node < first_leaf:
                node *= 2
                continue
            index = scene.order[node - first_leaf]
            sphere = scene.spheres[index]
            along = wp.dot(sphere.center - origin, direction)
            square = sphere.radius * sphere.radius - wp.length_sq(sphere.center - origin - direction * along)
            if square >= 0.0:
                distance = along - wp.sqrt(square)
                if distance > 1e-3 and distance < nearest:
                    nearest = distance
                    found = index
        node += 1
        while (node & 1) == 0:
            node = node >> 1
        if node == 1:
            break
    return nearest, found


@wp.kernel
def render(scene: Scene, pixels: wp.array2d[wp.vec3]) -> None:
    y, x = wp.tid()
    ahead = wp.normalize(wp.vec3(-13.0, -2.0, -3.0))
    right = wp.normalize(wp.cross(ahead, wp.vec3(0.0, 1.0, 0.0)))
    random = wp.rand_init(1, y * WIDTH + x)
    total = wp.vec3()
    for _sample in range(SAMPLES):
        across = (float(x - WIDTH // 2) + wp.randf(random)) / float(HEIGHT)
        down = (float(y) + wp.randf(random)) / float(HEIGHT) - 0.5
        origin = wp.vec3(13.0, 2.0, 3.0)
        direction = wp.normalize(ahead * 2.8 + right * across - wp.cross(right, ahead) * down)
        color = wp.vec3(1.0)
        for _bounce in range(8):
            distance, index = find_nearest(scene, origin, direction)
            if index < 0:
                total += wp.cw_mul(color, wp.lerp(wp.vec3(1.0), wp.vec3(0.5, 0.7, 1.0), (direction.y + 1.0) / 2.0))
                break
            sphere = scene.spheres[index]
            origin += direction * distance
            normal = wp.normalize(origin - sphere.center)
            mirrored = direction - normal * (2.0 * wp.dot(direction, normal))
            scattered = normal + wp.sample_unit_sphere_surface(random)
            direction = wp.normalize(wp.lerp(mirrored, scattered, sphere.roughness))
            color = wp.cw_mul(color, sphere.color)
    pixels[y, x] = total / float(SAMPLES)


def random_spheres() -> Any:
    rows = [[0, -1000, 0, 1000, 0.5, 0.5, 0.5, 1], [-4, 1, 0, 1, 0.7, 0.2, 0.1, 1]]
    rows += [[0, 1, 0, 1, 0.9, 0.7, 0.3, 0.25], [4, 1, 0, 1, 0.8, 0.8, 0.8, 0]]
    # These are the numbers of std::mt19937.
    draws = iter((np.random.RandomState(5489).randint(0, 2**32, 4000, dtype=np.uint32) >> 8) / 2**24)
    for x in range(-11, 11):
        for z in range(-11, 11):
            center = [x + 0.6 * next(draws), 0.2, z + 0.6 * next(draws)]
            color = [next(draws) ** 2 for _ in range(3)]
            rows.append([*center, 0.2, *color, 1 if next(draws) < 0.8 else next(draws) / 2])
    return np.array(rows, np.float32)


def build() -> Any:
    """The tree is not timed, so the host builds it."""
    spheres = random_spheres()
    cells = np.clip((spheres[:, :3] / 16 + 1) * 512, 0, 1023).astype(int)
    codes = sum((cells[:, axis] >> bit & 1) << (3 * bit + 2 - axis) for bit in range(10) for axis in range(3))
    order = np.argsort(codes, kind="stable")
    leaves = 1 << (len(order) - 1).bit_length()
    nodes = np.tile(np.array([[np.inf], [-np.inf]], np.float32), (2 * leaves, 1, 3))
    centers, radii = spheres[order, :3], spheres[order, 3:4]
    nodes[leaves : leaves + len(order)] = np.stack([centers - radii, centers + radii], 1)
    for k in range(leaves - 1, 0, -1):
        nodes[k] = nodes[2 * k : 2 * k + 2, 0].min(0), nodes[2 * k : 2 * k + 2, 1].max(0)
    scene = Scene()
    scene.spheres = wp.array(spheres.view(Sphere.numpy_dtype()).ravel(), dtype=Sphere)  # type: ignore[attr-defined]
    scene.order = wp.array(order, dtype=int)
    scene.nodes = wp.array(nodes.reshape(-1, 6).view(Box.numpy_dtype()).ravel(), dtype=Box)  # type: ignore[attr-defined]
    return scene


class Twin:
    def __init__(self) -> None:
        self.scene = build()
        self.pixels = wp.zeros((HEIGHT, WIDTH), dtype=wp.vec3)

    def run(self) -> None:
        wp.launch(render, (HEIGHT, WIDTH), [self.scene, self.pixels])

    def result(self) -> float:
        """The mean brightness."""
        return float(np.minimum(np.floor(256 * np.sqrt(self.pixels.numpy())), 255).mean())
