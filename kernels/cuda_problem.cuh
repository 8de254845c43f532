// What every kernel is told besides its tensors' addresses. It stays the same from one step to the next,
// so the host builds it once. Mirrored in flowtrain/ops/cuda_plan.py.

// Along which axis a tensor can be moved in aligned vectors of four. The plan promises that a vector is then
// wholly inside or wholly outside the tensor.
enum Vectors { kNoVectors, kAlongX, kAlongChannels };

struct Layout {
  i64 batch_stride, channel_stride, y_stride, x_stride, vectors;
};

struct Problem {
  i64 batch, channels, height, width, radius_y, radius_x, dilation_y, dilation_x;
  i64 divisor;         // of every sum: the number of channels for a mean, or else 1
  i64 block_channels;  // of one block of the tiled backward kernel
  Layout layouts[5];   // in the order of the kernel's tensors
  i64 window_rows, window_runs;  // what a windowed kernel takes of the search at a time
};

typedef unsigned long long u64;

// As unsigned numbers, negative positions are too large: one comparison does for both.
INLINE bool inside(int position, int size) { return unsigned(position) < unsigned(size); }
INLINE bool inside(i64 position, i64 size) { return u64(position) < u64(size); }

// Takes the fastest-changing coordinate off a flat index.
template <typename Index>
INLINE Index peel(Index& index, Index size) {
  const Index coordinate = index % size;
  index /= size;
  return coordinate;
}
