// Two ways to bring a chunk of channels into shared memory while earlier chunks are in use.
// `start` sets the loads off, and `land` finishes them before a barrier. (top, left) is the planes' corner.

// For float32 with vectors along x, at the largest radius. The copies pass by the registers, so several chunks can be under way.
// A thread keeps its places in the plane, and steps through the channels.
template <typename PlaneType, int kChunk, int kThreads>
struct DirectFeed {
  static constexpr int kPlaces = PlaneType::kRowQuads * PlaneType::kHeight;
  static constexpr int kTurns = (kPlaces + kThreads - 1) / kThreads;
  static constexpr int kGroups = kTurns > 1 ? 1 : kThreads / kPlaces;  // of threads, each on other channels

  const Sample<float>& from;
  int group, targets[kTurns];
  unsigned sources[kTurns];
  bool is_inside[kTurns];

  INLINE DirectFeed(const Sample<float>& from, int top, int left) : from(from), group(threadIdx.x / kPlaces) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      unsigned place = turn * kThreads + threadIdx.x % kPlaces;
      const int x = peel<unsigned>(place, PlaneType::kRowQuads) * 4, y = place;
      targets[turn] = PlaneType::index(y, x);
      sources[turn] = from.offset(group, top + y, left + x);
      is_inside[turn] = inside(top + y, from.height) && inside(left + x, from.width);
    }
  }

  INLINE void start(PlaneType* planes, int first_channel) const {
    if (group >= kGroups) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn > 0 && turn * kThreads + threadIdx.x >= kPlaces) break;
#pragma unroll
      for (int c = 0; c < kChunk; c += kGroups) {
        if (c + kGroups > kChunk && c + group >= kChunk) break;
        const bool exists = is_inside[turn] && first_channel + c + group < from.channels;
        const unsigned source = sources[turn] + (first_channel + c) * from.channel_stride;
        copy_async(planes[c + group].values + targets[turn], from.data + source, exists);
      }
    }
  }

  INLINE void land(PlaneType*) const {}
};

// A thread's share of a chunk of any layout. It keeps one channel and x, and steps through y: that needs
// few registers, and neighbouring threads take neighbouring addresses.
template <typename PlaneType, int kChunk, int kThreads>
struct Share {
  static_assert(kChunk % 4 == 0, "a chunk is made of quads along either axis");
  static constexpr int kRowQuads = kChunk * PlaneType::kRowQuads;
  static_assert(kRowQuads <= kThreads, "a turn moves whole rows");
  static constexpr int kTurnRows = kThreads / kRowQuads;
  static constexpr int kTurns = (PlaneType::kHeight + kTurnRows - 1) / kTurnRows;

  bool along_channels, exists;
  int c, y, x;  // where this turn's quad starts

  INLINE Share(int turn, int vectors) : along_channels(vectors == kAlongChannels) {
    const unsigned quad = threadIdx.x % kRowQuads;
    c = along_channels ? quad % (kChunk / 4) * 4 : quad / PlaneType::kRowQuads;
    x = along_channels ? quad / (kChunk / 4) : quad % PlaneType::kRowQuads * 4;
    y = turn * kTurnRows + threadIdx.x / kRowQuads;
    exists = threadIdx.x < kTurnRows * kRowQuads && y < PlaneType::kHeight;
  }

  INLINE void put(PlaneType* planes, const float (&from)[4]) const {
    if (along_channels) {
#pragma unroll
      for (int n = 0; n < 4; ++n) planes[c + n].values[PlaneType::index(y, x)] = from[n];
    } else {
      quad_at(planes[c].values[PlaneType::index(y, x)]) = Quad<float>::of(from);
    }
  }
};

// For any type and layout. One chunk waits in registers, and is widened and turned as it lands.
template <typename T, typename PlaneType, int kChunk, int kThreads>
struct RegisterFeed {
  using Own = Share<PlaneType, kChunk, kThreads>;

  const Sample<T>& from;
  const int top, left;
  Quad<T> quads[Own::kTurns];

  INLINE RegisterFeed(const Sample<T>& from, int top, int left) : from(from), top(top), left(left) {}

  INLINE void start(PlaneType*, int first_channel) {
    // The branch is outside the loop, so that all the loads are under way at once.
    from.vectors == kNoVectors ? fetch<false>(first_channel) : fetch<true>(first_channel);
  }

  template <bool kIsVector>
  INLINE void fetch(int c) {
    const Own first(0, from.vectors);
    const unsigned start = from.offset(c + first.c, top + first.y, left + first.x);
    const unsigned mask = c + first.c < from.channels ? from.columns(left + first.x) : 0;
#pragma unroll
    for (int turn = 0; turn < Own::kTurns; ++turn) {
      const Own own(turn, from.vectors);
      const bool is_inside = own.exists && inside(top + own.y, from.height);
      const unsigned row_start = start + turn * Own::kTurnRows * from.y_stride;
      quads[turn] = from.template load<kIsVector>(row_start, is_inside ? mask : 0);
    }
  }

  INLINE void land(PlaneType* planes) const {
#pragma unroll
    for (int turn = 0; turn < Own::kTurns; ++turn) {
      const Own own(turn, from.vectors);
      float wide[4];
      quads[turn].unpack(wide);
      if (own.exists) own.put(planes, wide);
    }
  }
};

// A kernel with room for several chunks, which are its stages, takes the direct feed.
template <int kStages>
struct Feeds {
  static constexpr int kAhead = kStages - 1;  // chunks under way while one is in use
  template <typename T, typename PlaneType, int kChunk, int kThreads>
  using Type = DirectFeed<PlaneType, kChunk, kThreads>;
};

template <>
struct Feeds<1> {
  static constexpr int kAhead = 1;
  template <typename T, typename PlaneType, int kChunk, int kThreads>
  using Type = RegisterFeed<T, PlaneType, kChunk, kThreads>;
};
