// The kernels of stencils_cpu.cpp that reduce each pixel's many channels, such as those of a cost volume.

namespace {

// A contiguous (B, H, W, C) tensor, which is what channels_last maps are.
struct Pixels {
  float* data;
  i64 batch, height, width, channels;

  INLINE float* at(i64 pair, i64 y, i64 x) const { return data + ((pair * height + y) * width + x) * channels; }
};

}  // namespace

// The dot product of each pixel of `first` with some pixels of `second`. `places` holds their numbers, as int64.
extern "C" void stencil_dots(const Pixels* first, const Pixels* second, const Maps* places, const Maps* out,
                             int threads) {
  const i64 channels = first->channels;
  for_each_row(*out, threads, [&](i64 pair, i64 y) {
    for (i64 number = 0; number < out->channels; ++number) {
      float* const to = out->row(pair, number, y);
      const auto targets = reinterpret_cast<const int64_t*>(places->data) + (to - out->data);
      for (i64 x = 0; x < out->width; ++x) {
        const float *const ours = first->at(pair, y, x), *const theirs = second->data + targets[x] * channels;
        Vector sums{};
        for (i64 n = 0; n < channels; n += LANES) sums += load(ours + n, channels - n) * load(theirs + n, channels - n);
        to[x] = total(sums);
      }
    }
  });
}

// The mean of a square window's shifts, weighted by a softmax of `sharpness` times the cost volume.
extern "C" void stencil_expect(const Maps* cost, const Maps* out, int radius, float sharpness, int threads) {
  for_each_row(*cost, threads, [&](i64 pair, i64 y) {
    for (i64 x = 0; x < cost->width; x += LANES) {
      Vector most = cost->read(pair, 0, y, x), sum{}, u{}, v{};
      for (i64 shift = 1; shift < cost->channels; ++shift) most = larger(most, cost->read(pair, shift, y, x));
      for (int i = -radius, shift = 0; i <= radius; ++i) {
        for (int j = -radius; j <= radius; ++j, ++shift) {
          const Vector weight = exponential(sharpness * (cost->read(pair, shift, y, x) - most));
          sum += weight, u += weight * float(j), v += weight * float(i);
        }
      }
      out->write(pair, 0, y, x, u / sum);
      out->write(pair, 1, y, x, v / sum);
    }
  });
}

// For each pixel of the second map, its highest cost in the volume. A pixel outside the first map counts as 0.
extern "C" void stencil_rivals(const Pixels* volume, const Maps* out, int radius, int threads) {
  const i64 side = 2 * radius + 1, height = out->height, width = out->width;
  for_each_row(*out, threads, [&](i64 pair, i64 y) {
    std::vector<float> line(width + 2 * radius);  // It starts `radius` pixels left of the map.
    if (y >= radius && y < height - radius && width > 2 * radius) {
      std::fill(&line[2 * radius], &line[width], -INFINITY);
    }
    const i64 top = std::max<i64>(y - radius, 0), bottom = std::min(y + radius, height - 1);
    for (i64 x = 0; x < width; ++x) {
      for (i64 j = 0; j < side; j += LANES) {
        Vector most = load(&line[x + j], side - j);
        for (i64 row = top; row <= bottom; ++row) {
          most = larger(load(volume->at(pair, row, x) + (y - row + radius) * side + j, side - j), most);
        }
        store(&line[x + j], side - j, most);
      }
    }
    std::copy_n(&line[radius], width, out->row(pair, 0, y));
  });
}

// Adds to each cost its target's `bonus`, a map that is padded by the radius. The sums must not be over `ceiling`.
// The channels of `out` are the x and y of the first best shift, and the sum of exp(sharpness * (cost - ceiling)).
extern "C" void stencil_peaks(const Pixels* volume, const Maps* bonus, const Maps* out, int radius, float sharpness,
                              float ceiling, int threads) {
  const int side = 2 * radius + 1;
  for_each_row(*out, threads, [&](i64 pair, i64 y) {
    for (i64 x = 0; x < out->width; ++x) {
      Vector most = Vector{} - INFINITY, sums{};
      Integers starts{};
      for (int i = 0; i < side; ++i) {
        float* const costs = volume->at(pair, y, x) + i * side;
        const float* const bonuses = bonus->row(pair, 0, y + i) + x;
        for (int j = 0; j < side; j += LANES) {
          const Vector cost = load(costs + j, side - j, -INFINITY) + load(bonuses + j, side - j);
          store(costs + j, side - j, cost);
          starts = cost > most ? Integers{} + (i * side + j) : starts;
          most = larger(cost, most);
          sums += exponential(sharpness * (cost - ceiling));
        }
      }
      int best = starts[0];
      float highest = most[0];
      for (int n = 1; n < LANES; ++n) {
        if (most[n] > highest || (most[n] == highest && starts[n] + n < best)) best = starts[n] + n, highest = most[n];
      }
      out->row(pair, 0, y)[x] = best % side - radius;
      out->row(pair, 1, y)[x] = best / side - radius;
      out->row(pair, 2, y)[x] = total(sums);
    }
  });
}
