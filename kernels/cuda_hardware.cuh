// What plain C++ cannot say. The emulator, scripts/lib/native/cuda_shim.h, defines its own.

#ifdef __CUDACC__
// The launch gives the size, since a declaration could not ask for more than 48 KB. The emulator checks it.
template <typename Type>
INLINE Type* shared_memory(unsigned /* bytes */) {
  extern __shared__ __align__(16) unsigned char shared_bytes[];
  return reinterpret_cast<Type*>(shared_bytes);
}

// Hides how an address in global memory came about. The compiler would add up its parts again at every load.
template <typename T>
INLINE T* computed_once(T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

// Starts to copy four floats to shared memory, or zeros if they do not exist. GPUs before Ampere finish at once.
INLINE void copy_async(float* to, const float* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(to), bytes = exists ? 16 : 0;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
#else
  *reinterpret_cast<float4*>(to) = exists ? *reinterpret_cast<const float4*>(from) : float4{};
#endif
}

// The copies that this thread has started since the last call become a group.
INLINE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest kLeft groups.
template <int kLeft>
INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
#endif
}
#endif

#define SHARED(Type, name) Type& name = *shared_memory<Type>(sizeof(Type))
