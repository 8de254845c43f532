// The stored number types, for both compilers. The 16-bit ones are summed in float32.
// They are written out, so that no CUDA header and no recent compiler is needed.

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#else
#define INLINE inline __attribute__((always_inline))
#endif

typedef long long i64;

// Named as in torch. Both launchers build a kernel's name from the tensor's dtype.
typedef float float32;
typedef double float64;
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};

#ifdef __CUDACC__
INLINE unsigned bits_of(float value) { return __float_as_uint(value); }
INLINE float float_of(unsigned bits) { return __uint_as_float(bits); }

INLINE float widen(float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

INLINE void narrow(float16& to, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(value)); }
#else
INLINE unsigned bits_of(float value) {
  unsigned bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

INLINE float float_of(unsigned bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// A branch round float arithmetic would keep the calling loop from being vectorised.
INLINE unsigned choose(bool condition, unsigned yes, unsigned no) {
  return no ^ ((yes ^ no) & -static_cast<unsigned>(condition));
}

INLINE float widen(float16 value) {
  const int size = value.bits & 0x7fff;
  const unsigned normal = (size << 13) + (112 << 23);  // the exponent's bias goes from 15 to 127
  const unsigned finite = choose(size < 0x400, bits_of(size * 0x1p-24f), normal);
  return float_of((value.bits & 0x8000u) << 16 | finite | choose(size >= 0x7c00, 0x7f800000, 0));
}

// Rounds to the nearest, and ties to even, as torch does.
INLINE void narrow(float16& to, float value) {
  const unsigned size = bits_of(value) & 0x7fffffff;
  const unsigned normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // Floats just above 0.5 are 2^-24 apart, as float16's subnormals are, so the sum rounds for us.
  const unsigned subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  const unsigned finite = choose(size < bits_of(0x1p-14f), subnormal, normal);
  const unsigned beyond = choose(size > 0x7f800000, 0x7e00, 0x7c00);  // NaN or infinity
  to.bits = (bits_of(value) >> 16 & 0x8000) | choose(size < bits_of(0x1p16f), finite, beyond);
}
#endif

INLINE float widen(bfloat16 value) { return float_of(static_cast<unsigned>(value.bits) << 16); }
INLINE float widen(float value) { return value; }
INLINE double widen(double value) { return value; }

INLINE void narrow(bfloat16& to, float value) {
  const unsigned bits = bits_of(value);
  // Rounding a NaN up could carry into its sign and leave a zero.
  to.bits = (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
INLINE void narrow(float& to, float value) { to = value; }
INLINE void narrow(double& to, double value) { to = value; }

// The type in which values stored as T are summed.
template <typename T>
using Wide = decltype(widen(T()));
