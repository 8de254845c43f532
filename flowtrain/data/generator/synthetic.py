"""The plain scenes of `data=synthetic`: a background, and textured objects that hide each other."""

from dataclasses import dataclass

from flowtrain.data.generator import textures
from flowtrain.data.generator.canvas import Canvas
from flowtrain.data.generator.layers import Motion, Outline, Surface, pixel_points
from flowtrain.data.randomness import Stream, log_uniform, random_at
from flowtrain.data.sample import Sample


@dataclass(frozen=True)
class GeneratedPairs:
    """Pair `index` is a function of the index and these fields alone."""

    size: tuple[int, int]  # height, width
    max_motion: float  # the largest shift of a layer, in pixels
    pairs: int
    held_out: bool = False  # Held-out pairs have other scenes and other textures.

    def __len__(self) -> int:
        return self.pairs

    def __getitem__(self, index: int) -> Sample:
        if not 0 <= index < self.pairs:
            raise IndexError(index)
        return self._paint(index).sample(index)

    def _paint(self, index: int) -> Canvas:
        random = random_at(Stream.SCENE, self.held_out, index)
        height, width = self.size
        extent = (height * width) ** 0.5
        first_texture = textures.BANK_SIZE * self.held_out
        camera = Motion.draw(random, complex(width, height) / 2, extent / 2, self.max_motion)
        canvas = Canvas(camera.at(pixel_points(height, width)), Surface.draw(random, first_texture))
        for _ in range(random.integers(1, 7)):
            centre = complex(random.uniform(0, width), random.uniform(0, height))
            radius = extent * log_uniform(random, 0.1, 0.6)
            # Half of the objects ride with the background, as in a scene seen by a moving camera.
            carried = camera.shift if random.random() < 0.5 else 0
            motion = Motion.draw(random, centre, radius, self.max_motion, carried)
            outline = Outline.draw(random, centre + motion.shift, radius)
            # Strain can make the object larger in the first frame than its outline.
            canvas.add_object(Surface.draw(random, first_texture), outline, motion, centre, 1.4 * radius)
        return canvas
